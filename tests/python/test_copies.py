"""Ranges, batches, regions and allocation through the public API, against NumPy."""

import copy
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from api_helpers import MEMORY_KINDS, each_device, eventually, fake_cuda, refused, zeros
from arrays import WIDTHS, assert_same, random_array, random_view

import rawbuf


@each_device
def test_write_fill_slice_and_read(where):
    buffer = zeros(12, where)
    buffer.fill(np.uint16(0x0201), 2, 4).wait()
    buffer.slice(8).write(b"\7\10", np.int8(1)).wait()
    buffer.write(buffer.slice(2, 3), 3).wait()
    buffer.write(b"", 12).wait()
    assert buffer.read().tolist() == [0, 0, 1, 1, 2, 1, 0, 0, 0, 7, 8, 0]
    other = zeros(2)
    buffer.read_into(other, 9).wait()
    assert other.read().tolist() == buffer.read(9, 2).tolist() == [7, 8]


@each_device
@pytest.mark.parametrize("offset", [-1, 5, 2**63 - 1, 2**63, 2**64, -(2**64), 1.0, "0", None])
def test_a_bad_offset_is_refused_with_nothing_written(where, offset):
    buffer, ones = zeros(8, where), np.ones(4, np.uint8)
    by_blocks = partial(rawbuf.copy_blocks, src=ones, dst=buffer, src_blocks=0, block_bytes=4)
    for use in (
        lambda: buffer.write(ones, offset),
        lambda: buffer.read_into(ones, offset),
        lambda: buffer.read(offset, 4),
        lambda: buffer.fill(1, offset, 4),
        lambda: buffer.slice(offset, 4),
        lambda: rawbuf.copy(src=ones, dst=buffer, dst_offsets=[0, offset]),
        lambda: rawbuf.copy(src=ones, dst=buffer, dst_offsets=offset),
        lambda: by_blocks(dst_blocks=[0, offset]),
    ):
        with refused("INVALID_ARGUMENT"):
            use()
    assert (buffer.read().sum(), ones.sum()) == (0, 4)


def test_every_use_of_a_closed_buffer_raises():
    buffer, data = rawbuf.upload(np.zeros(4, np.uint8)), np.zeros(4, np.uint8)
    buffer.close()
    buffer.close()
    for use in (
        *(buffer.read, buffer.slice, buffer.read_array, buffer.__enter__, buffer.__dlpack__),
        lambda: buffer.ptr,
        lambda: buffer.write(data),
        lambda: buffer.write_array(data),
        lambda: buffer.fill(0),
        lambda: rawbuf.alias(buffer),
        lambda: rawbuf.copy(src=data, dst=buffer),
    ):
        with refused("closed"):
            use()


def test_handles_cannot_be_duplicated():
    for value in zeros(1), rawbuf.Promise(), rawbuf.Promise().event:
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(value)


@each_device
@pytest.mark.parametrize("index_type", [np.int16, np.uint64, ">i8"])
def test_batches_in_every_direction(where, index_type):
    rng = np.random.default_rng(3)
    source, expected = rng.integers(1, 256, 3200, np.uint8), np.zeros(3200, np.uint8)
    offsets = [rng.permutation(100) * 32 for _ in range(2)]
    table = np.stack([*offsets, rng.integers(0, 33, 100)], 1)
    for start, end, size in table:
        expected[end : end + size] = source[start : start + size]
    starts, ends, sizes = table.astype(index_type).T
    for src in source, rawbuf.upload(source, device=where):
        for dst in bytearray(3200), zeros(3200, where):
            rawbuf.copy(src=src, dst=dst, src_offsets=starts, dst_offsets=ends, sizes=sizes).wait()
            assert_same(rawbuf.alias(dst).read(), expected)


@each_device
def test_block_tables_broadcast(where):
    source, cache = np.arange(8, dtype=np.uint8), zeros(12, where)
    blocks = {"src_blocks": [3, 1], "dst_blocks": [[0, 1], [4, 5]], "block_bytes": 2}
    rawbuf.copy_blocks(src=source, dst=cache, **blocks).wait()
    rawbuf.copy_blocks(src=b"", dst=cache, src_blocks=[], dst_blocks=[], block_bytes=2).wait()
    assert cache.read().tolist() == [6, 7, 2, 3, 0, 0, 0, 0, 6, 7, 2, 3]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"src_offsets": [0, 1], "dst_offsets": [0, 1, 2]}, "do not match"),
        ({"src_offsets": np.uint64([2**63])}, "overflows 64 bits"),
        ({"dst_offsets": np.array([True])}, "dst_offsets must hold integers"),
        ({"dst_offsets": [[0], [0, 1]]}, "not an array of integers"),
        ({"dst_offsets": [0, -3]}, "-3"),
        ({"sizes": [1, -2]}, "-2"),
        ({"src_offsets": np.broadcast_to(0, 2**40)}, "at most 16777216 entries"),
    ],
)
def test_bad_lists_are_named(lists, message):
    with refused(message):
        rawbuf.copy(src=b"a", dst=zeros(8), **lists)


def test_a_block_number_cannot_wrap_round_to_a_legal_offset():
    with refused(f"dst_blocks has {2**62}, but dst has 2 blocks of 4 bytes"):
        rawbuf.copy_blocks(src=b"abcd", dst=zeros(8), src_blocks=0, dst_blocks=2**62, block_bytes=4)


@each_device
@pytest.mark.parametrize("name", WIDTHS)
def test_regions_with_any_strides(where, name):
    rng = np.random.default_rng(4)
    expected = random_array(rng, name, (5, 7, 3))
    buffer = rawbuf.upload(expected, "{1,0,2}", where)
    for _ in range(4):
        expected[1:4, 2:7, 1:] = box = random_view(rng, name, (3, 5, 2))
        buffer.write_region((1, 2, 1), box).wait()
        assert_same(buffer.read_region((0, 3, 0), (5, 2, 3)), expected[:, 3:5])
    assert_same(buffer.read_array(), expected)


def test_plain_bytes_take_any_layout():
    source, buffer = np.array([[1, 2, 3], [4, 5, 6]], ml_dtypes.int4), zeros(3)
    buffer.write_array(source, "\ufeff s4[2,3]{0,1}\r\n").wait()
    assert buffer.read().tobytes().hex() == "415263"
    assert_same(buffer.read_array("s4[3,2]"), source.T)
    tiled = rawbuf.upload(np.uint8([[1, 2, 3], [4, 5, 6]]), "{1,0:T(2,2)}")
    assert (tiled.nbytes, tiled.read(0, 5).tolist()) == (8, [1, 2, 4, 5, 3])


def test_arrays_that_do_not_fit_are_refused():
    buffer = rawbuf.upload(np.zeros((2, 3), np.float32))
    for message, use in {
        "type is float64": lambda: buffer.write_array(np.ones((2, 3))),
        "type is >f4": lambda: buffer.write_array(np.ones((2, 3), ">f4")),
        r"shape is \(1, 3\)": lambda: buffer.write_array(np.ones((1, 3), np.float32)),
        "has 2 dimensions": lambda: buffer.write_region((0,), np.ones((1, 1), np.float32)),
        "INVALID_ARGUMENT": lambda: buffer.write_region((2, 0), np.ones((1, 1), np.float32)),
        "does not fit": lambda: buffer.read_region((0, 0), (-1, 1)),
        "24": lambda: buffer.read_array("f32[7]"),
        "not the shape of one array": lambda: buffer.read_array("(f32[6])"),
        "pass a layout": lambda: zeros(4).read_array(),
        "not a byte": lambda: buffer.fill(256),
    }.items():
        with refused(message):
            use()
    assert not buffer.read().any()


@each_device
@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_allocations_are_counted(where, kind):
    before = rawbuf.memory_stats(where, kind).bytes_in_use
    with rawbuf.allocate(1 << 22, where, kind) as buffer:
        assert (buffer.kind, buffer.ptr % 64) == (kind, 0)
        assert rawbuf.memory_stats(where, kind).bytes_in_use == before + (1 << 22)
    eventually(lambda: rawbuf.memory_stats(where, kind).bytes_in_use == before)


def test_trim_gives_back_cached_memory():
    rawbuf.allocate(1 << 26).close()
    assert rawbuf.trim() >= 1 << 26
    assert rawbuf.trim("cpu") == 0


def test_devices_and_bad_allocations():
    names = [device.name for device in rawbuf.devices()]
    assert names == [f"{backend}:{i}" for backend in ("cpu", "cuda") for i in range(4)]
    assert rawbuf.allocate(1, rawbuf.devices()[-1]).device == "cuda:3"
    for message, args in {
        "RESOURCE_EXHAUSTED": [2**62],
        "-1": [-1],
        "no cuda:9": [1, "cuda:9"],
        "not 'tpu'": [1, "tpu"],
        "not 'pinned'": [1, "cpu", "pinned"],
    }.items():
        with refused(message):
            rawbuf.allocate(*args)


def test_registered_memory_is_pinned_until_its_copies_end():
    live = fake_cuda().fake_cuda_live
    buffer, before = zeros(1 << 16, "cuda"), live(b"registrations")
    with rawbuf.register_host_memory(np.ones(1 << 16, np.uint8)) as host:
        assert live(b"registrations") == before + 1
        with refused("ALREADY_EXISTS"), rawbuf.register_host_memory(host[8:]):
            pass
        event = buffer.write(host[8:])
    assert (event.done(), live(b"registrations")) == (True, before)
    assert buffer.read().sum() == (1 << 16) - 8


@pytest.mark.parametrize("pasted", ["\ufeff{}", "\r\n \ufeff{}", "\t{}\u00a0\ufeff\r\n"])
def test_a_pasted_layout_and_device_read_like_clean_ones(pasted):
    buffer = rawbuf.upload(np.ones((2, 3), np.int8), pasted.format("{0,1}"), pasted.format("cpu:1"))
    assert (buffer.layout, buffer.device) == ("s8[2,3]{0,1}", "cpu:1")
