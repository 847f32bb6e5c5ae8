"""From directions to the profiles along them, and the affine part."""
