"""What networks, and whatever else the kernel does not cover, need in order to be fast under XLA."""
