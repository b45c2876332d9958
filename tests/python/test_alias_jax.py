"""Aliases of `jax.Array`s, on the stock back end and on ours."""

import os
import pickle
import weakref

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import MEMORY_KINDS, refused
from arrays import assert_same, random_array
from jax.experimental.layout import Format, Layout
from jax_types import each_type
from trees import along, increment, rows

import rawbuf

HAS_RAW_BUFFER = jax.__version_info__ >= (0, 11, 1)


@pytest.fixture(params=["cpu", "rawbuf", "rawbuf_cuda"])
def anywhere(request):
    return jax.devices(request.param)[-1]


def test_a_write_is_seen_by_jit_and_numpy():
    array = jnp.zeros(8, jnp.float32)
    view = np.asarray(array)
    with rawbuf.alias(array) as dev:
        assert (dev.nbytes, dev.shape, dev.dtype, dev.writable) == (32, (8,), np.float32, True)
        assert dev.ptr == array.unsafe_buffer_pointer()
        dev.write(np.float32([1, 2]), offset=12).wait()
    assert view.tolist() == [0, 0, 0, 1, 2, 0, 0, 0]
    assert jax.jit(jnp.sum)(array) == 3


@each_type
def test_every_type_is_read_and_written_in_place(anywhere, name):
    rng = np.random.default_rng(1)
    old, new = random_array(rng, name, (3, 5)), random_array(rng, name, (3, 5))
    array = jax.device_put(old, anywhere)
    assert_same(array, old)  # JAX may now cache this.
    with rawbuf.alias(array) as dev:
        assert dev.nbytes == rawbuf.upload(old).nbytes
        assert_same(dev.read_array(), old)
        dev.write_array(new).wait()
    assert_same(array, new)


@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_a_packed_array_has_its_true_size_in_every_kind_of_memory(anywhere, kind):
    mesh = jax.sharding.Mesh([anywhere], "x")
    sharding = jax.NamedSharding(mesh, jax.P(), memory_kind=kind)
    array = jax.device_put(np.array([1, 2, 3, -1], ml_dtypes.int4), sharding)
    with rawbuf.alias(array) as dev:
        assert (dev.read().tobytes().hex(), dev.kind) == ("21f3", kind)


@pytest.mark.parametrize("dims", [(), (0,), (2, 0)])
def test_scalars_and_empty_arrays(anywhere, dims):
    source = np.full(dims, 7, np.int32)
    assert_same(rawbuf.alias(jax.device_put(source, anywhere)).read_array(), source)


def test_a_column_major_array_keeps_its_layout():
    source = np.arange(6, dtype=np.int8).reshape(2, 3)
    array = jnp.array(source)
    array = jax.device_put(array, Format(Layout((1, 0)), array.sharding))
    with rawbuf.alias(array) as dev:
        assert (dev.layout, dev.read().tolist()) == ("s8[2,3]{0,1}", [0, 3, 1, 4, 2, 5])
        assert_same(dev.read_array(), source)


def test_it_waits_for_an_array_that_is_still_being_computed():
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, y: jnp.roll(y, 1) + 1, x))
    array = count(jnp.zeros(1 << 18, jnp.int32))
    assert (rawbuf.alias(array).read_array() == 300).all()


def test_a_closed_alias_raises_and_lets_donation_reuse_the_memory():
    array, ones = jnp.zeros(1 << 21, jnp.int32), np.ones(1 << 21, np.int32)
    address = array.unsafe_buffer_pointer()
    for _ in range(20):
        with rawbuf.alias(array) as dev, dev.slice(4) as part:
            dev.write(ones).wait()
            with refused("invalid offset 0 or size") as _kept_traceback:
                part.write(ones)
        array = increment(array)
        assert array.unsafe_buffer_pointer() == address
    assert (np.asarray(array) == 2).all()
    with refused("closed"):
        dev.write(ones)


def test_an_open_alias_keeps_its_memory_through_donation():
    array = jnp.arange(4096, dtype=jnp.int32)
    with rawbuf.alias(array) as dev:
        result = increment(array)
        assert_same(dev.read_array(), np.arange(4096, dtype=np.int32))
        result.block_until_ready()
    assert result[5] == 6


@pytest.mark.skipif(not HAS_RAW_BUFFER, reason="older JAX does not mark an array that it copies")
@pytest.mark.parametrize("dtype", ["uint8", "uint4"])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_write_to_a_donated_array_raises_and_spares_the_result(dtype, is_sharded):
    array = rawbuf.put(np.zeros(64, dtype), rows() if is_sharded else None)
    dev, gate, data = rawbuf.alias_shards(array)[0], rawbuf.Promise(), np.full(4, 0x77, np.uint8)
    np.asarray(array).sum(), dev.fill(0).wait()
    waiting = dev.write(data, after=gate.event)
    result = increment(array).block_until_ready()
    gate.set()
    for write in (
        waiting.wait,
        lambda: dev.write(data),
        lambda: dev.slice(1).fill(7),
        lambda: dev.write_array(np.ones(dev.shape, dtype)),
        lambda: rawbuf.copy(src=data, dst=dev),
        lambda: rawbuf.get(np.ones(dev.shape, dtype), out=dev),
    ):
        with refused("deleted or donated"):
            write()
    assert_same(result, np.ones(64, dtype))


def test_a_deleted_packed_array_is_held_or_refused(anywhere):
    array = jax.device_put(np.ones(1 << 22, ml_dtypes.int4), anywhere)
    dev = rawbuf.alias(array)
    part, event = dev.slice(), dev.fill(0x22)
    assert HAS_RAW_BUFFER or event.done()
    event.wait()
    array.delete()
    jax.device_put(np.zeros(1 << 22, ml_dtypes.int4), anywhere).block_until_ready()
    for buffer in dev, part:
        if HAS_RAW_BUFFER:
            assert (buffer.read() == 0x22).all()
        else:
            with refused("deleted or donated"):
                buffer.write(np.zeros(4, np.uint8))
            with refused("deleted or donated"):
                rawbuf.copy(src=buffer, dst=bytearray(4), sizes=4)


def test_an_alias_keeps_the_array_until_it_is_closed(anywhere):
    array = jax.device_put(np.arange(4, dtype=np.uint8), anywhere)
    dev, alive = rawbuf.alias(array), weakref.ref(array)
    del array
    assert dev.read().tolist() == [0, 1, 2, 3]
    dev.close()
    assert alive() is None


def test_a_sharded_array_is_aliased_shard_by_shard(devices):
    array = jax.device_put(np.zeros(8, np.uint8), along(devices))
    with refused("sharded over 4 devices: use rawbuf.alias_shards"):
        rawbuf.alias(array)
    for step in 1, 2:
        np.asarray(array), [np.asarray(shard.data) for shard in array.addressable_shards]
        for index, dev in enumerate(rawbuf.alias_shards(array)):
            dev.fill(index * step).wait()
        assert np.asarray(array).tolist() == [i // 2 * step for i in range(8)]


@pytest.mark.parametrize(("mode", "writable"), [("r", False), ("r+", True)])
def test_an_array_over_a_memory_map_is_as_writable_as_its_pages(tmp_path, mode, writable):
    (tmp_path / "data").write_bytes(bytes(8192))
    mapped = np.memmap(tmp_path / "data", np.uint8, mode)
    array = jax.device_put(np.asarray(mapped))
    assert array.unsafe_buffer_pointer() == mapped.ctypes.data
    with rawbuf.alias(array) as dev:
        assert dev.writable == writable
        if writable:
            dev.write(b"x").wait()
        else:
            with refused("jax.Array is read-only"):
                dev.write(b"x")
    assert mapped[0] == (ord("x") if writable else 0)


def test_arrays_without_memory_are_refused():
    array = jnp.zeros(4)
    with refused("outside jit"):
        jax.jit(rawbuf.alias)(array)
    with refused("no plain bytes"):
        rawbuf.alias(jax.random.key(0))
    array.delete()
    with refused("deleted or donated"):
        rawbuf.alias(array)
    with refused("expected a jax.Array, not a numpy.ndarray"):
        rawbuf.refresh(np.zeros(1))


def test_jax_imports_our_memory_without_a_copy():
    buffer = rawbuf.upload(np.arange(6, dtype=ml_dtypes.bfloat16).reshape(2, 3))
    array = jax.dlpack.from_dlpack(buffer)
    assert (array.unsafe_buffer_pointer(), array.sum()) == (buffer.ptr, 15)


def test_refresh_keeps_the_type_of_each_leaf(stock):
    tree = {"weak": jnp.full(2, 1.0), "placed": [jax.device_put(np.ones(2), stock)]}
    fresh = rawbuf.refresh({**tree, "key": jax.random.key(1), "step": 3})
    assert (fresh.pop("step"), fresh.pop("key")) == (3, jax.random.key(1))

    def facts(array):
        return array.aval, array.committed, array.unsafe_buffer_pointer()

    assert jax.tree.map(facts, fresh) == jax.tree.map(facts, tree)


READS = [np.asarray, jax.device_get, lambda x: pickle.loads(pickle.dumps(x)), rawbuf.get]


@pytest.mark.parametrize("dtype", ["uint8", "uint4"])
@pytest.mark.parametrize("name", ["cpu", "rawbuf", "rawbuf_cuda"])
def test_every_read_sees_each_write_through_an_alias(name, dtype, stock):
    array = rawbuf.put(np.zeros(8, dtype), along(jax.devices(name)))

    def assert_all(value):
        found = [read(array) for read in [*READS, lambda x: jax.device_put(x, stock)]]
        found += [shard.data for shard in array.addressable_shards]
        assert {int(it) for values in found for it in np.asarray(values)} == {value}

    assert_all(0)
    with rawbuf.alias_shards(array) as shards:
        rawbuf.join(shard.fill(1.0) for shard in shards).wait()
        assert_all(1)
        twos = np.frombuffer(b"\2\2" if dtype == "uint8" else b"\x22", np.uint8)
        rawbuf.join([shard.write(twos) for shard in shards]).wait()
        assert_all(2)
        for shard in shards:
            rawbuf.get(np.full(2, 3, dtype), out=shard)
        assert_all(3)
    assert [shard.closed for shard in shards] == [True] * 4
    for shard in array.addressable_shards:
        rawbuf.alias(shard.data).fill(4.0).wait()
    assert_all(4)


@pytest.mark.parametrize("is_resident", [False, True])
def test_an_alias_leaves_a_mapped_file_clean(tmp_path, is_resident):
    path = tmp_path / "data"
    path.write_bytes(bytes(8192))
    mapped = np.memmap(path, np.uint8, "r+")
    assert not (is_resident and mapped.any())
    os.utime(path, (1, 1))
    assert rawbuf.alias(jax.device_put(np.asarray(mapped))).writable
    assert path.stat().st_mtime == 1


def test_a_write_never_spills_into_the_next_element():
    packed, words = jnp.array([1, 2, 3, 4, 5], jnp.int4), jnp.zeros(4, np.int32)
    with rawbuf.alias(packed) as dev:
        for write in dev.write, lambda it: rawbuf.copy(src=it, dst=dev):
            with refused("ends within a byte"):
                write(jnp.array([7], jnp.int4))
        dev.write(jnp.array([7], jnp.int4), offset=2).wait()
    assert packed.tolist() == [1, 2, 3, 4, 7]
    with refused("wider than an element"):
        rawbuf.alias(words).fill(np.int64(3))
