"""The user's function: its domain, checks and loaders, and random test networks."""
