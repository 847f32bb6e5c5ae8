"""What f is like, measured before any method is chosen: its noise, its shape, its ends."""
