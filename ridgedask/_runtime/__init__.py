"""Runs blocks on Dask and keeps the books: progress, queries, time and memory."""
