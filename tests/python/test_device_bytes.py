"""Our device bytes against those of JAX's own CPU back end."""

import ctypes

import arrays
import jax
import numpy as np
import pytest
import table
from arrays import WIDTHS, assert_same, device_bits, numpy_type, random_array, random_view
from jax_types import each_type

# Past the sizes at which work is spread over threads, and at which stores bypass the cache.
THREADED_BYTES, STREAMED_BYTES = 3 << 20, 12 << 20


def stock_bytes(stock, source, name):
    array = jax.device_put(source, stock).block_until_ready()
    bits = source.size * device_bits(name)
    data = ctypes.string_at(array.unsafe_buffer_pointer(), -(-bits // 8))
    data = np.frombuffer(bytearray(data), np.uint8)
    if bits % 8:
        data[-1] &= (1 << bits % 8) - 1  # XLA leaves garbage in the padding bits. We clear them.
    return data


@pytest.fixture
def compare(device, stock, space):
    def check(source, name):
        case = f"{name}{list(source.shape)} with strides {source.strides}"
        array = jax.device_put(source, device)
        with table.jax_alias(space, array) as raw:
            arrays.assert_same_bytes(table.read_raw(raw), stock_bytes(stock, source, name), case)
        return array, case

    return check


@each_type
def test_random_shapes_and_strides(compare, name):
    rng = np.random.default_rng([1, *name.encode()])
    for _ in range(25):
        source = random_view(rng, name, arrays.random_dims(rng, 30_000))
        array, case = compare(source, name)
        assert_same(array, source, case)


@pytest.mark.parametrize("name", ["s2", "u2", "s4", "u4", "f4e2m1fn"])
def test_the_spare_bits_of_host_bytes_are_ignored(compare, name):
    source = random_array(np.random.default_rng(2), "u8", (67, 515)).view(numpy_type(name))
    compare(source, name)
    compare(source.T, name)


@pytest.mark.parametrize("name", WIDTHS)
def test_random_arrays_that_take_several_threads(compare, name):
    rng = np.random.default_rng([3, *name.encode()])
    for _ in range(3):
        inner = arrays.random_dims(rng, 3_000)[:2]
        outer = THREADED_BYTES // numpy_type(name).itemsize // int(np.prod(inner)) + 1
        source = random_view(rng, name, rng.permutation([outer, *inner]).tolist())
        array, case = compare(source, name)
        assert_same(array, source, case)


STREAMED_VIEWS = {
    "contiguous": lambda flat: flat,
    "transposed": lambda flat: flat[: flat.size // 2048 * 2048].reshape(-1, 2048).T,
    "transposed, odd": lambda flat: flat[: flat.size // 1003 * 1003].reshape(-1, 1003).T,
    "channels first": lambda flat: (
        flat[: flat.size // 9408 * 9408].reshape(-1, 56, 56, 3).transpose(0, 3, 1, 2)
    ),
}


@pytest.mark.parametrize("name", ["s4", "u8", "bf16", "f32"])
def test_arrays_that_are_streamed(compare, name):
    count = STREAMED_BYTES * 8 // device_bits(name) + 1
    flat = random_array(np.random.default_rng(4), name, (count,), misalignment=16)
    for kind, view in STREAMED_VIEWS.items():
        array, case = compare(view(flat), name)
        if kind == "contiguous":  # The others read back in the same way.
            assert_same(array, flat, case)
