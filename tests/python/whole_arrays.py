"""Arrays past 4 GiB, moved whole. A test touches 9 GiB, so pytest runs this only by name."""

import gc

import jax
import numpy as np
import pytest
from api_helpers import each_device

import rawbuf

SIDE = 65_601


@pytest.fixture(autouse=True)
def free_memory():
    yield
    gc.collect()


def huge_array():
    """Its rows and its columns follow different noise."""
    rows, columns = np.random.default_rng(0).integers(0, 256, (2, SIDE), np.uint8)
    return rows[:, None] + columns


def test_jax_puts_a_huge_array_on_a_device(device):
    array = huge_array()
    on_device = jax.device_put(array, device).block_until_ready()
    with rawbuf.alias(on_device) as dev:
        assert dev.nbytes == SIDE * SIDE
        for row in [*range(0, SIDE, 997), SIDE - 1]:
            assert np.array_equal(dev.read(offset=row * SIDE, size=SIDE), array[row])


@each_device
def test_a_huge_array_is_transposed_and_read_back(where):
    array = huge_array()
    row, column = array[-1].copy(), array[:, -1].copy()
    with rawbuf.upload(array, "{0,1}", where) as dev:
        del array
        gc.collect()
        found = dev.read().reshape(SIDE, SIDE)
    assert np.array_equal(found[-1], column)
    assert np.array_equal(found[:, -1], row)
