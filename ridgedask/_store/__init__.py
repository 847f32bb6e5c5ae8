"""The only code that writes Zarr. docs/store.md describes the format."""
