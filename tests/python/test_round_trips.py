"""`jax.device_put` to our devices, and back."""

import pickle

import jax
import ml_dtypes
import numpy as np
import pytest
from api_helpers import MEMORY_KINDS
from arrays import WIDTHS, assert_same, random_array
from jax.sharding import Mesh, NamedSharding, make_single_device_sharding
from jax.sharding import PartitionSpec as P
from jax_types import each_type

VIEWS = {
    "transposed": lambda array: array.transpose(2, 0, 1),
    "column-major": lambda array: array.T,
    "reversed": lambda array: array[::-1, :, ::-1],
    "sliced": lambda array: array[1::2, 3:-2, ::3],
    "broadcast": lambda array: np.broadcast_to(array[:, :1, :], array.shape),
    "broadcast scalar": lambda array: np.broadcast_to(array[0, 0, :1], array.shape),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@each_type
def test_every_type_in_every_rank_and_when_empty(device, rng, name):
    for dims in [(), (1,), (9,), (3, 5), (67, 129), (2, 3, 1, 5, 7), (0,), (3, 4, 9, 0)]:
        source = random_array(rng, name, dims)
        array = jax.device_put(source, device)
        assert array.devices() == {device}
        assert_same(array, source, dims)


@each_type
def test_every_type_from_views(device, rng, name):
    for kind, view in VIEWS.items():
        source = view(random_array(rng, name, (5, 19, 37)))
        assert_same(jax.device_put(source, device), source, kind)


@pytest.mark.parametrize("name", WIDTHS)
def test_unaligned_addresses(device, rng, name):
    for misalignment in 1, 2, 4, 17, 63:
        source = random_array(rng, name, (33, 70), misalignment)
        assert_same(jax.device_put(source, device), source, misalignment)
        assert_same(jax.device_put(source.T, device), source.T, misalignment)


def test_strides_that_are_no_multiple_of_the_element(device):
    records = np.zeros((9, 40), [("flag", "u1"), ("value", "f4")])
    records["value"] = np.arange(360).reshape(9, 40)
    assert_same(jax.device_put(records["value"], device), records["value"])


@pytest.mark.parametrize("value", [True, -7, 2.5, 1 - 2j])
def test_python_scalars(device, value):
    assert_same(jax.device_put(value, device), np.asarray(value))


def test_negative_int4_values(device):
    array = jax.device_put(np.array([-8, -1, 0, 7, 3], ml_dtypes.int4), device)
    assert np.asarray(array).tolist() == [-8, -1, 0, 7, 3]


def test_the_other_ways_to_read_back(device):
    source = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same(jax.device_get(jax.device_put(source, device)), source)
    assert_same(pickle.loads(pickle.dumps(jax.device_put(source, device))), source)
    assert "[3., 4., 5.]" in repr(jax.device_put(source, device))
    array = jax.device_put(source, device)
    array.copy_to_host_async()
    assert_same(array, source)


@pytest.mark.parametrize("name", ["f32", "s4"])
def test_a_ready_array_no_longer_reads_a_source_that_it_had_to_copy(device, rng, name):
    source = random_array(rng, name, (1500, 1100)).T
    original = source.copy()
    array = jax.device_put(source, device).block_until_ready()
    assert array.is_ready()
    source[...] = 0
    assert_same(array, original)


@pytest.mark.parametrize("view", [np.ravel, np.transpose])
def test_a_staging_array_can_be_reused_at_once(device, view):
    staging = np.empty((2048, 1024), np.float32)
    for _ in range(5):
        staging[:] = 1
        stored = jax.device_put(view(staging), device)
        staging[-1] = 2
        assert (np.asarray(stored) == 1).all()


@pytest.mark.parametrize("name", ["bf16", "s4"])
@pytest.mark.parametrize("spec", [P(), P("x"), P(None, "y"), P("x", "y"), P(("y", "x"))], ids=str)
def test_named_sharding_over_four_devices(devices, stock, rng, name, spec):
    mesh = Mesh(np.reshape(devices, (2, 2)), ("x", "y"))
    source = random_array(rng, name, (12, 10))
    array = jax.device_put(source, NamedSharding(mesh, spec))
    assert {shard.device for shard in array.addressable_shards} == set(devices)
    for shard in array.addressable_shards:
        assert_same(shard.data, source[shard.index])
    assert_same(array, source)
    assert_same(jax.device_put(array, devices[3]), source)
    assert_same(jax.device_put(array, stock), source)


def test_resharding(devices, stock, rng):
    mesh = Mesh(np.array(devices), ("x",))
    source = random_array(rng, "f32", (8, 12))
    by_rows = jax.device_put(jax.device_put(source, stock), NamedSharding(mesh, P("x")))
    by_columns = jax.device_put(by_rows, NamedSharding(mesh, P(None, "x")))
    assert [shard.data.shape for shard in by_columns.addressable_shards] == [(8, 3)] * 4
    assert_same(by_columns, source)


@pytest.mark.parametrize("name", ["f32", "s4"])
@pytest.mark.parametrize("dims", [(), (0, 3), (3, 3), (1100, 1000)], ids=str)
def test_moves_between_devices_and_stock_cpu(devices, stock, rng, name, dims):
    source = random_array(rng, name, dims)
    array = source
    for target in stock, *devices, devices[0], stock:
        array = jax.device_put(array, target)
        assert array.devices() == {target}
    assert_same(array, source)


@pytest.mark.parametrize("start", MEMORY_KINDS)
@pytest.mark.parametrize("end", MEMORY_KINDS)
@pytest.mark.parametrize("end_device", [0, 1])
def test_moves_between_memory_kinds(devices, rng, start, end, end_device):
    source = random_array(rng, "s4", (3, 3))
    first = jax.device_put(source, make_single_device_sharding(devices[0], memory_kind=start))
    target = make_single_device_sharding(devices[end_device], memory_kind=end)
    second = jax.device_put(first, target)
    for array, kind in (first, start), (second, end):
        assert array.sharding.memory_kind == kind
        # JAX takes unpinned memory to be unpacked without asking, on its own back end too.
        if kind != "unpinned_host":
            assert array.on_device_size_in_bytes() == 5
        assert_same(array, source)


def test_a_move_outlives_the_deletion_of_its_source(devices, rng):
    source = random_array(rng, "f32", (2000, 1500)).T
    first = jax.device_put(source, devices[0])
    second = jax.device_put(first, devices[1])
    first.delete()
    assert_same(second, source)


def test_stock_jit_computes_on_moved_data(device, stock):
    array = jax.device_put(np.arange(1000, dtype=np.int32)[::-1], device)
    assert jax.jit(lambda x: x[0] + x.sum())(jax.device_put(array, stock)) == 999 + 499_500
