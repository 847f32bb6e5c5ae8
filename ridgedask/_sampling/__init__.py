"""From f to samples in the store: its noise, its gradients, and matrices of derivatives."""
