"""The public functions and `Result`: check the arguments, choose a method, run it."""
