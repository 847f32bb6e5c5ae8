"""What is recovered: a sum of ridges, and a network."""
