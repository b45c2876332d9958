"""Aliases of NumPy arrays, Python buffers and DLPack producers, and our own exports."""

import array
import mmap
import weakref

import ml_dtypes
import numpy as np
import pytest
from api_helpers import Producer, each_device, eventually, refused, zeros
from arrays import TYPES, assert_same, random_array

import rawbuf


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


each_producer = pytest.mark.parametrize("producer", [Producer, LegacyProducer])


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("order", "CF")
def test_numpy_arrays_of_every_type(name, order):
    rng = np.random.default_rng(2)
    target, new = random_array(rng, name, (3, 5)).copy(order), random_array(rng, name, (3, 5))
    with rawbuf.alias(target) as dev:
        assert (dev.ptr, dev.nbytes, dev.dtype) == (target.ctypes.data, target.nbytes, target.dtype)
        dev.write_array(new).wait()
        assert_same(target, new)
        out = np.empty_like(new)
        dev.write(new).wait()
        dev.read_into(out).wait()
        assert_same(out, new)


@pytest.mark.parametrize(
    "make", [bytearray, lambda n: mmap.mmap(-1, n), lambda n: array.array("B", bytes(n))]
)
def test_python_buffers(make):
    target = make(4)
    with rawbuf.alias(target) as dev:
        dev.write(b"ab", 1).wait()
        assert dev.shape is None
    assert bytes(target) == b"\0ab\0"


def test_a_dlpack_producer_is_a_side_of_a_copy():
    buffer = zeros(2)
    buffer.write(LegacyProducer(np.uint8([1, 2]))).wait()
    assert buffer.read().tolist() == [1, 2]
    buffer.write(LegacyProducer(zeros(2, "cuda"))).wait()
    assert buffer.read().tolist() == [0, 0]


def test_a_bytearray_cannot_move_until_the_alias_is_closed():
    data = bytearray(4)
    with rawbuf.alias(data), pytest.raises(BufferError):
        data.extend(bytes(4096))
    data.extend(bytes(4096))


def test_writes_to_read_only_objects_are_refused_by_name():
    frozen = np.frombuffer(b"abcd", np.uint8)
    for source, name in (b"abcd", "bytes"), (frozen, "ndarray"), (Producer(frozen), "Producer"):
        with rawbuf.alias(source) as dev, refused(f"{name} is read-only"):
            assert (dev.writable, dev.read().tobytes()) == (False, b"abcd")
            dev.slice(1).write(np.zeros(1, np.uint8))
    with refused("out, a bytes, is read-only"):
        zeros(4).read_into(b"abcd")
    with refused("dst, a numpy.ndarray, is read-only"):
        rawbuf.copy(src=b"efgh", dst=frozen)
    assert not np.from_dlpack(rawbuf.alias(frozen)).flags.writeable


def test_objects_that_are_not_one_range_of_bytes_are_refused_by_name():
    data = np.zeros(8, np.uint8)
    for source in data[::2], data[::-1], np.broadcast_to(data, (2, 8)), memoryview(data)[::2]:
        with refused("is not contiguous"):
            rawbuf.alias(source)
        with refused("src is not contiguous"):
            zeros(16).write(source)
    with refused("Producer: the tensor is not contiguous"):
        rawbuf.alias(Producer(data[::2]))
    for use in rawbuf.alias, zeros(8).write, zeros(8).read_into:
        with refused("Python objects"):
            use(np.array([None]))
        with refused("Python objects"):
            use(memoryview(np.zeros(1, [("field", object)])))
        with refused("list, not a host buffer"):
            use([1])


@each_producer
def test_a_dlpack_producer_lives_as_long_as_its_last_slice(producer):
    source = np.zeros((2, 3), np.int16, order="F")
    dev, alive = rawbuf.alias(producer(source)), weakref.ref(source)
    assert dev.layout == "s16[2,3]{0,1}"
    dev.write_region((1, 1), np.int16([[5, 6]])).wait()
    assert source.tolist() == [[0, 0, 0], [0, 5, 6]]
    part = dev.slice(10)
    del source
    dev.close()
    assert (alive() is not None, part.read().tolist()) == (True, [6, 0])
    part.close()
    assert alive() is None


def test_an_export_keeps_the_owner_after_close():
    source = np.arange(4.0)
    with rawbuf.alias(source) as dev:
        view, unused, alive = np.from_dlpack(dev), dev.__dlpack__(), weakref.ref(source)
    del source
    assert view.tolist() == [0, 1, 2, 3]
    del view
    assert alive() is not None
    del unused
    eventually(lambda: alive() is None)


@each_device
@each_producer
def test_dlpack_both_ways(where, producer):
    before = rawbuf.memory_stats(where).bytes_in_use
    source = np.arange(6, dtype=ml_dtypes.bfloat16).reshape(2, 3)
    with rawbuf.upload(source, "{0,1}", where) as original:
        offered = producer(original)
        dev = rawbuf.alias(offered)
        assert (dev.ptr, dev.device, dev.layout) == (original.ptr, original.device, original.layout)
        expected = ((1, 0), [None]) if where == "cpu" else ((2, 1), [1])
        assert (dev.__dlpack_device__(), offered.streams) == expected
        dev.write_array(source[::-1]).wait()
        assert_same(original.read_array(), source[::-1])
    assert_same(dev.read_array(), source[::-1])
    dev.close()
    eventually(lambda: rawbuf.memory_stats(where).bytes_in_use == before)


def test_numpy_views_pinned_memory():
    pinned = zeros(4, "cuda", "pinned_host")
    np.from_dlpack(pinned)[1] = 9
    assert pinned.read().tolist() == [0, 9, 0, 0]


class Copier(Producer):
    """Copies unless it is forbidden to, and never says so."""

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        return self.source.__dlpack__(stream=stream, copy=copy is not False)


def test_an_alias_forbids_its_producer_to_copy():
    source = np.zeros(1, np.uint8)
    rawbuf.alias(Copier(source)).write(b"a").wait()
    assert source.tobytes() == b"a"


@each_device
def test_an_export_is_a_copy_where_the_consumer_asks(where):
    source = np.arange(6, dtype=np.int16).reshape(2, 3)
    original = rawbuf.upload(source, "{0,1}", where)
    copy = np.from_dlpack(original, device="cpu", copy=True)
    assert_same(copy, source)
    copy[0, 0] = 9
    assert_same(original.read_array(), source)
    assert_same(np.from_dlpack(original, device="cpu"), source)

    flagged = Producer(original)
    flagged.__dlpack__ = lambda **_: original.__dlpack__(max_version=(1, 0), copy=True)
    with refused("exports only a copy"):
        rawbuf.alias(flagged)


def test_an_export_refuses_another_device_and_a_forbidden_copy():
    with pytest.raises(BufferError, match="copy is False"):
        np.from_dlpack(zeros(4, "cuda"), device="cpu", copy=False)
    with pytest.raises(BufferError, match=r"not to \(10, 0\)"):
        zeros(4).__dlpack__(dl_device=(10, 0))


def test_an_empty_export_reaches_numpy_and_jax():
    import jax.numpy as jnp

    empty = rawbuf.upload(np.zeros((2, 0), np.float32))
    assert np.from_dlpack(empty).shape == jnp.from_dlpack(empty).shape == (2, 0)
