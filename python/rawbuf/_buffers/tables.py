"""The integer tables of a batch, in the forms that serving code has them."""

import math
import warnings
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rawbuf._arguments import host, shapes
from rawbuf._arguments.integers import int64
from rawbuf._buffers.views import values_of, view_of
from rawbuf._native.error import invalid

Column: TypeAlias = NDArray[np.int64]

# The library's own limit, checked here before broadcasting takes any memory.
_MAX_ENTRIES = 2**24
# Up to this many entries, Python's own functions are quicker than NumPy's.
_FEW = 32
# Sorting one entry takes about a hundredth of the time to copy this much.
_BYTES_PER_CHECKED_ENTRY = 4096
_ALWAYS_CHECKED = 256

_INT64 = np.dtype(np.int64)


def columns(**tables: Any) -> list[Column]:
    """The tables, broadcast together and flat, without the entries that any of them masks."""
    plain = [*tables.values()]
    for table in plain:
        if type(table) is not np.ndarray or table.dtype is not _INT64 or table.ndim != 1:
            break
        if len(table) != len(plain[0]) or len(table) > _MAX_ENTRIES:
            break
    else:
        return plain
    arrays = [_integers(table, name) for name, table in tables.items()]
    shape = _common_shape(arrays)
    arrays = [each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays]
    masks = [mask for mask in map(host.mask_of, plain) if mask is not None]
    if not masks:
        return [each.ravel() for each in arrays]
    is_used = ~np.any([np.broadcast_to(mask, shape) for mask in masks], axis=0)
    return [each[is_used] for each in arrays]


def first_outside(column: Column, count: int) -> int | None:
    """The first entry that is not in `range(count)`."""
    # As unsigned, negative numbers are too large as well.
    unsigned = column.view(np.uint64)
    if len(column) and (max(unsigned.tolist()) if len(column) <= _FEW else unsigned.max()) >= count:
        return int(column[unsigned >= count][0])
    return None


def warn_of_repeats(sources: Column, targets: Column, sizes: Column | int, name: str) -> None:
    """Warns if entries with different sources write at the same place.

    Of a long list of small entries it checks only as many as cost little beside the copy.
    """
    count = len(targets)
    if count <= _FEW:
        if len(set(targets.tolist())) == count:
            return
    else:
        total = sizes * count if isinstance(sizes, int) else int(sizes.sum())
        ordered = np.sort(targets[: max(total // _BYTES_PER_CHECKED_ENTRY, _ALWAYS_CHECKED)])
        if not np.count_nonzero(ordered[1:] == ordered[:-1]):
            return
    is_moved = np.broadcast_to(sizes, count) > 0
    sources, targets = sources[is_moved], targets[is_moved]
    order = np.argsort(targets)
    sources, targets = sources[order], targets[order]
    clashes = targets[1:][(targets[1:] == targets[:-1]) & (sources[1:] != sources[:-1])]
    if len(clashes):
        message = (
            f"destinations repeat among the {count} entries that the tables broadcast to: {name} "
            f"has {clashes[0]} for several sources, so the bytes there are unspecified"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _common_shape(arrays: list[Column]) -> tuple[int, ...]:
    try:
        shape = np.broadcast(*arrays).shape
    except ValueError:
        found = ", ".join(str(each.shape) for each in arrays)
        raise invalid(f"the sources, destinations and sizes do not match: {found}") from None
    _check_count(math.prod(shape))
    return shape


def _check_count(count: int) -> None:
    if count > _MAX_ENTRIES:
        raise invalid(f"a batch has at most {_MAX_ENTRIES} entries, not {count}")


def _integers(table: Any, name: str) -> Column:
    """An integer or an array of them, as int64."""
    array = _as_array(table, name)
    if array.dtype is _INT64 or not array.size:
        return array if array.dtype is _INT64 else np.empty(array.shape, np.int64)
    _check_count(array.size)
    if array.dtype.kind not in "iu" and (shapes.xla_type(array.dtype) or " ")[0] not in "su":
        raise invalid(f"{name} must hold integers that fit 64 bits, not {array.dtype}")
    if array.dtype.kind == "u" and array.itemsize == 8:
        int64(array.max(), f"an entry of {name}")
    return array.astype(np.int64)


def _as_array(table: Any, name: str) -> host.Array:
    if isinstance(table, np.ndarray):
        return np.asarray(table if host.mask_of(table) is None else np.ma.filled(table, 0))
    if type(table) is int:
        return np.asarray(int64(table, name), np.int64)
    if hasattr(table, "__dlpack__"):
        return values_of(view_of(table, name))
    if isinstance(table, range) and table[_MAX_ENTRIES:]:
        raise invalid(f"a batch has at most {_MAX_ENTRIES} entries, but {name} is {table}")
    try:
        array = np.asarray(table)
    except Exception as error:
        raise invalid(f"{name} is not an array of integers: {error}") from None
    for row in table if array.ndim > 1 and isinstance(table, list | tuple) else ():
        host.check_unmasked(row, f"a row of {name}")
    return array
