"""From a stack of matrices to the rank-1 matrices that span it. Nothing here knows of f."""
