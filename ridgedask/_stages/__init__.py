"""One file a stage: cut the work into blocks, run them, record the outcome."""
