"""One folder a method: its way of finding terms. What several of them share stands beside those."""
