"""What is recovered: a layer of ridges between a front and a back, and the verdict on it."""
