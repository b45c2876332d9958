"""Checks kernels for stray writes and wrong results."""
