"""New memory holds zeros, whatever the process had in it before."""

import mmap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from api_helpers import MEMORY_KINDS, each_device
from processes import run_python

import rawbuf

# From the heap, from a shared region, and large enough to give pages back, with a ragged end.
SIZES = 100, 70_000, (2 << 20) + 100


def leave_old_data(size, where, kind="device"):
    """The next allocations of about this size get memory that is full of 0x5A."""
    buffers = [rawbuf.allocate(size + more, where, kind) for more in (0, 0, 512, 512)]
    rawbuf.join([buffer.fill(0x5A) for buffer in buffers]).wait()


def kernel_buffers(size, where):
    shape = f"u8[{size}]"
    made = rawbuf.KernelBuffers([shape], shape, device=where, should_init_buffers=False, width=256)
    return made.inputs + made.outputs


GUARDED = {
    "guarded": lambda size, where: [rawbuf.guarded(size, device=where, width=256)],
    "Redzones": lambda size, where: [rawbuf.Redzones(where, width=256).allocate(size)],
    "KernelBuffers": kernel_buffers,
}


@each_device
@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_allocate(where, kind):
    for size in SIZES:
        leave_old_data(size, where, kind)
        assert not rawbuf.allocate(size, where, kind).read().any()


@each_device
@pytest.mark.parametrize("call", GUARDED)
def test_guarded_buffers(where, call):
    for size in SIZES:
        leave_old_data(size, where)
        assert not any(buffer.read().any() for buffer in GUARDED[call](size, where))


def test_block_pools():
    for size in SIZES:
        leave_old_data(size, "cpu", "pinned_host")
        cache = np.ones((2, size), np.uint8)
        with rawbuf.BlockPool(cache, slots=1) as pool:
            assert not pool.buffer.read().any()
            assert not pool.holds(0)


@each_device
@pytest.mark.parametrize(
    ("dtype", "cast", "layout"),
    [
        (np.int8, None, "{1,0:T(8,128)}"),
        (np.int8, None, "{1,0:L(65536)}"),
        (np.int8, np.float16, "{1,0:T(8,128)}"),
        (np.int8, np.float16, "{1,0:L(65536)}"),
        (ml_dtypes.int4, None, "{1,0}"),
        (ml_dtypes.int4, None, "{0,1:E(8)}"),
        (ml_dtypes.int2, None, "{0,1:T(8,128)}"),
    ],
)
def test_the_padding_of_an_upload(where, dtype, cast, layout):
    array = np.zeros((601, 501), dtype)
    leave_old_data(rawbuf.upload(array, layout, where, dtype=cast).nbytes, where)
    assert not rawbuf.upload(array, layout, where, dtype=cast).read().any()


def test_guard_mode():
    code = f"""
    import rawbuf
    for where in "cpu", "cuda":
        for size in {SIZES} * 2:
            with rawbuf.allocate(size, where) as buffer:
                assert not buffer.read().any()
                buffer.fill(0x5A).wait()
            rawbuf.check_redzones()
    """
    run_python(code, RAWBUF_REDZONE_BYTES="256")


def test_large_allocations_touch_no_pages():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    size, before = 1 << 28, resident()
    for _fresh_then_reused in range(2):
        with rawbuf.allocate(size), rawbuf.guarded(size, width=256):
            assert resident() - before < size // 8
