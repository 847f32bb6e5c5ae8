"""Test a model on fresh queries, and say whether to trust it."""
