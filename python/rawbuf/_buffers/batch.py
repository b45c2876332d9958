"""Many ranges in one call, with one event."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rawbuf._arguments import host
from rawbuf._arguments.integers import int64, int64_array
from rawbuf._buffers.buffer import Buffer, Side, run
from rawbuf._buffers.views import bytes_of
from rawbuf._events.event import Event, Events
from rawbuf._interop.owner import Handle, wrap
from rawbuf._native.error import invalid
from rawbuf._native.library import api

# The library's own limit, checked here before broadcasting takes any memory.
_MAX_ENTRIES = 2**24

_c_array: Any = (ctypes.c_int64 * 0).from_buffer


def copy(
    *,
    src: Any,
    dst: Any,
    src_offsets: ArrayLike = 0,
    dst_offsets: ArrayLike = 0,
    sizes: ArrayLike | None = None,
    after: Events = (),
) -> Event:
    """Copies `sizes[i]` bytes from `src_offsets[i]` in `src` to `dst_offsets[i]` in `dst`.

    Each side is a `RawBuffer` or a contiguous array or buffer. The three lists are integers or
    integer arrays, which broadcast as in NumPy; the default size is all of `src`.

    Every range is checked before a byte moves. Ranges run in no fixed order, so bytes that one
    writes and another touches are unspecified; one range that overlaps itself is fine.
    """
    src, dst = _sides(src, dst)
    starts = int64_array(src_offsets, "src_offsets"), int64_array(dst_offsets, "dst_offsets")
    return _copy(
        src, dst, *starts, int64_array(src.nbytes if sizes is None else sizes, "sizes"), after
    )


def copy_blocks(
    *,
    src: Any,
    dst: Any,
    src_blocks: ArrayLike,
    dst_blocks: ArrayLike,
    block_bytes: int,
    after: Events = (),
) -> Event:
    """Copies block `src_blocks[i]` of `src` to block `dst_blocks[i]` of `dst`, as in a paged cache.

    Block `n` is the `block_bytes` bytes at `n * block_bytes`. The rest is as in `copy`.
    """
    src, dst = _sides(src, dst)
    size = int64(block_bytes, "block_bytes")
    if size <= 0:
        raise invalid(f"block_bytes must be positive, not {size}")
    src_offsets = _block_offsets(src_blocks, "src", src.nbytes // size, size)
    dst_offsets = _block_offsets(dst_blocks, "dst", dst.nbytes // size, size)
    return _copy(src, dst, src_offsets, dst_offsets, np.asarray(size, np.int64), after)


def _block_offsets(blocks: ArrayLike, side: str, count: int, size: int) -> NDArray[np.int64]:
    numbers = int64_array(blocks, f"{side}_blocks")
    # As unsigned, negative numbers are too large as well. What passes cannot overflow.
    if numbers.size and numbers.view(np.uint64).max() >= count:
        bad = numbers[(numbers < 0) | (numbers >= count)][0]
        raise invalid(f"{side}_blocks has {bad}, but {side} has {count} blocks of {size} bytes")
    return np.asarray(numbers * size)


def _sides(src: object, dst: object) -> tuple[Side, Side]:
    return bytes_of(src, "src"), bytes_of(dst, "dst", is_written=True)


def _copy(
    src: Side,
    dst: Side,
    src_offsets: NDArray[np.int64],
    dst_offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    after: Events,
) -> Event:
    shape = _common_shape(src_offsets, dst_offsets, sizes)
    src_list, dst_list = _flat(src_offsets, shape), _flat(dst_offsets, shape)
    size_list = _flat(sizes, shape) if sizes.ndim else None

    def submit(*end: object) -> Any:
        return api.copy_ranges(
            src._source() if isinstance(src, Buffer) else _wrap(src),
            src_list,
            dst._target() if isinstance(dst, Buffer) else _wrap(dst),
            dst_list,
            *((None, int(sizes)) if size_list is None else (size_list, 0)),
            math.prod(shape),
            *end,
        )

    return run(submit, after, src, dst)


def _wrap(array: host.Array) -> Handle:
    return wrap(host.address(array), array.nbytes, array.flags.writeable)


def _common_shape(*lists: NDArray[np.int64]) -> tuple[int, ...]:
    try:
        shape = np.broadcast(*lists).shape
    except ValueError:
        found = ", ".join(str(each.shape) for each in lists)
        raise invalid(f"the sources, destinations and sizes do not match: {found}") from None
    if math.prod(shape) > _MAX_ENTRIES:
        raise invalid(f"a batch has at most {_MAX_ENTRIES} entries, not {math.prod(shape)}")
    return shape


def _flat(values: NDArray[np.int64], shape: tuple[int, ...]) -> object:
    """A C array that keeps the values, broadcast to `shape`."""
    flat = (values if values.shape == shape else np.broadcast_to(values, shape)).ravel()
    return _c_array(flat if flat.flags.behaved else flat.copy())  # Aligned and writable.
