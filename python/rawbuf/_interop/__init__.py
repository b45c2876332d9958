"""Other libraries: their memory, and our place in JAX."""
