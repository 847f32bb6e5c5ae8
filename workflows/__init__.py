"""Studies that use ridgedask as any user would.

Run one from the checkout as ``python -m workflows.NAME [--quick] [--out results]``. Each writes
NAME.csv and NAME.png, and skips the rows that NAME.csv already holds.
"""
