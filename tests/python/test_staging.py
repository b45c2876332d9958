"""A source array is the caller's again as soon as `jax.device_put` returns."""

import jax
import numpy as np
import pytest


@pytest.mark.parametrize("view", [np.ravel, np.transpose])
def test_a_staging_array_can_be_reused_at_once(device, view):
    staging = np.empty((2048, 1024), np.float32)
    for _ in range(5):
        staging[:] = 1
        stored = jax.device_put(view(staging), device)
        staging[-1] = 2
        assert (np.asarray(stored) == 1).all()
