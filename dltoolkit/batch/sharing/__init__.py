"""Which jobs of a store can share a GPU."""
