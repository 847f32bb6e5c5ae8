"""The only code that writes Zarr. docs/reference.md describes the format."""
