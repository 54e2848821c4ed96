"""One renewing lease, and the blocks on top of it."""
