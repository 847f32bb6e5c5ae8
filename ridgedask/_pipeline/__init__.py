"""Each method as a short list of stages."""
