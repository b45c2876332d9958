"""Whole trees of sharded arrays: `put`, `assign` and `get`. Only `calls` loads without JAX."""
