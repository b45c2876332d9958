"""`BlockPool`, for paged caches. Only `pool` loads without JAX."""
