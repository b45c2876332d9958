"""Offsets and sizes past 32 bits. Little of each buffer is touched, so this is cheap."""

import numpy as np
from api_helpers import each_device, refused

import rawbuf

SIDE = 65_601
HUGE = SIDE * SIDE
FAR = (1 << 32) + 5


@each_device
def test_copies_reach_far_offsets(where):
    with rawbuf.allocate(HUGE, where) as dev:
        assert dev.nbytes == HUGE
        # An offset that is cut to 32 bits would land here.
        dev.fill(0xEE, size=64).wait()
        dev.write(b"abc", offset=FAR).wait()
        dev.fill(b"xy", offset=FAR + 3, size=4).wait()
        assert dev.read(offset=FAR, size=7).tobytes() == b"abcxyxy"
        dev.slice(HUGE - 2).write(b"zz").wait()
        assert dev.read(offset=HUGE - 2).tobytes() == b"zz"
        assert dev.read(size=64).tobytes() == b"\xee" * 64
        with refused(f"offset {HUGE}"):
            dev.write(b"a", offset=HUGE)


@each_device
def test_batches_widen_narrow_block_numbers(where):
    host, blocks = np.zeros(HUGE, np.uint8), np.array([(1 << 20) + 1], np.int32)
    start = int(blocks[0]) * 4096
    host[start : start + 4096] = 7
    with rawbuf.allocate(HUGE, where) as dev:
        rawbuf.copy_blocks(
            src=host, dst=dev, src_blocks=blocks, dst_blocks=blocks + 1, block_bytes=4096
        ).wait()
        rawbuf.copy(src=dev, dst=host, src_offsets=[start + 4096], dst_offsets=FAR, sizes=2).wait()
    assert host[FAR - 1 : FAR + 3].tolist() == [0, 7, 7, 0]


def test_a_huge_array_is_aliased_and_exported():
    array = np.zeros((SIDE, SIDE), np.uint8)
    with rawbuf.alias(array) as dev:
        assert dev.nbytes == HUGE
        dev.write_region((SIDE - 1, SIDE - 2), np.array([[1, 2]], np.uint8)).wait()
        assert array[-1, -2:].tolist() == [1, 2]
        assert dev.read_region((SIDE - 2, SIDE - 1), (2, 1)).tolist() == [[0], [2]]
        flat = np.from_dlpack(dev.slice(1))
        assert (flat.size, flat[-1]) == (HUGE - 1, 2)
