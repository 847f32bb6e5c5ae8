"""Runs blocks on Dask, resumes, and keeps the books: progress, queries, time and memory."""
