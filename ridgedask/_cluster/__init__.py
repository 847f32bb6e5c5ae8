"""The only code that starts clusters or speaks to SLURM."""
