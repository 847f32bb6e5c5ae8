"""`compare`: change a reference in the ways that ports go wrong, until it fits f."""
