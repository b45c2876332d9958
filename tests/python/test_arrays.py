"""What JAX can ask of our devices and their arrays, and what it is refused."""

import copy
import gc
import math

import jax
import numpy as np
import pytest
import table
from arrays import assert_same, device_bits, numpy_type
from jax.experimental.layout import Format, Layout
from jax_types import each_type
from trees import SQUARE, along

import rawbuf
from rawbuf._native.library import api

FOUR_MIB = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024).T


def test_devices_and_their_memories(platform, devices):
    assert [(each.id, each.platform) for each in devices] == [(i, platform) for i in range(4)]
    for device in devices:
        kinds = [memory.kind for memory in device.addressable_memories()]
        assert sorted(kinds) == ["device", "pinned_host", "unpinned_host"]
        assert device.default_memory().kind == "device"
        assert all(kind in repr(device.memory(kind)) for kind in kinds)
    assert len(set(map(str, devices))) == len(set(map(repr, devices))) == 4


def test_the_default_back_end_stays_cpu(devices):
    assert jax.default_backend() == "cpu"
    assert not set(jax.devices()) & set(devices)
    assert (jax.numpy.arange(4) * 2).device.platform == "cpu"


def test_a_deleted_array_says_so(device):
    array = jax.device_put(FOUR_MIB, device)
    assert not array.is_deleted()
    array.delete()
    assert array.is_deleted()
    with pytest.raises(RuntimeError, match="deleted"):
        np.asarray(array)


def test_a_host_copy_outlives_its_array(device):
    array = jax.device_put(FOUR_MIB, device)
    on_host = np.asarray(array)
    array.delete()
    jax.device_put(FOUR_MIB[::-1], device).block_until_ready()  # It would reuse freed memory.
    assert_same(on_host, FOUR_MIB)


def test_memory_stats_follow_an_array(devices):
    gc.collect()
    device, other = devices[2:]
    before, other_before = device.memory_stats(), other.memory_stats()
    array = jax.device_put(FOUR_MIB, device).block_until_ready()
    during = device.memory_stats()
    assert during["bytes_in_use"] == before["bytes_in_use"] + FOUR_MIB.nbytes
    assert during["num_allocs"] == before["num_allocs"] + 1
    assert other.memory_stats()["bytes_in_use"] == other_before["bytes_in_use"]
    array.delete()
    after = device.memory_stats()
    assert after["bytes_in_use"] == before["bytes_in_use"]
    assert after["peak_bytes_in_use"] >= during["bytes_in_use"]
    assert after["largest_alloc_size"] >= FOUR_MIB.nbytes


@each_type
def test_size_and_format(device, name):
    bits = device_bits(name)
    for dims in (), (0,), (9,), (3, 5, 7):
        array = jax.device_put(np.zeros(dims, numpy_type(name)), device)
        assert array.on_device_size_in_bytes() == math.ceil(math.prod(dims) * bits / 8)
        layout = array.format.layout
        assert layout.major_to_minor == tuple(range(len(dims)))
        assert not layout.tiling
        assert layout.sub_byte_element_size_in_bits == (bits if bits < 8 else 0)


@pytest.mark.parametrize(
    "compute",
    [lambda x: x + 1, lambda x: x[1], jax.jit(lambda x: x @ x)],
    ids=["arithmetic", "indexing", "jit"],
)
def test_computing_says_what_to_do_instead(device, compute):
    source = np.eye(3, dtype=np.float32)
    array = jax.device_put(source, device)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)UNIMPLEMENTED.*rawbuf.*device_put"):
        compute(array)
    assert_same(array, source)


def test_what_needs_a_program_works_through_the_host(devices):
    rows, backwards = along(devices), along(devices[::-1])
    whole, split = jax.device_put(SQUARE, devices[0]), jax.device_put(SQUARE, rows)
    for x, sharding, refused in [
        (whole, rows, jax.device_put),
        (split, backwards, jax.device_put),
        (split, rows, lambda x, _: copy.deepcopy(x)),
        (whole, whole.sharding, lambda x, to: jax.device_put(x, Format(Layout((1, 0)), to))),
    ]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"put\(numpy.array\(x\), sharding\)"):
            refused(x, sharding)
        moved = jax.device_put(np.array(x), sharding)
        assert moved.sharding == sharding
        assert np.array_equal(moved, SQUARE)
    assert rawbuf.upload(whole, layout="{0,1}").read().tobytes() == SQUARE.T.tobytes()


def test_a_failed_allocation_is_an_exception(device):
    impossible = np.broadcast_to(np.uint8(1), (1 << 25, 1 << 25))  # JAX aborts at much more.
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"RESOURCE_EXHAUSTED.*{1 << 50}"):
        jax.device_put(impossible, device).block_until_ready()
    assert_same(jax.device_put(FOUR_MIB, device), FOUR_MIB)


def test_a_write_through_a_raw_alias_reaches_the_array(device, space):
    expected = np.arange(16, dtype=np.uint8)
    array = jax.device_put(expected.copy(), device)
    with table.jax_alias(space, array) as raw:
        table.run(api.raw_write, raw, 9, b"\xaa\xbb\xcc", 3)
    expected[9:12] = 0xAA, 0xBB, 0xCC
    assert_same(array, expected)
