"""The library: finding it, calling its table, and its errors."""
