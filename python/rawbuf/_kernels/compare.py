"""Compares two arrays where they are, by XLA's rules."""

import ctypes
import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np

from rawbuf._arguments.host import Array
from rawbuf._arguments.shapes import Shape
from rawbuf._buffers.alias import alias
from rawbuf._buffers.memory import upload
from rawbuf._buffers.raw import RawBuffer
from rawbuf._events.event import Events
from rawbuf._events.work import join
from rawbuf._native import table
from rawbuf._native.error import invalid
from rawbuf._native.library import api, check, create


class Mismatch(NamedTuple):
    """One pair of values that failed. For a complex type, they are the part that failed."""

    element: int
    """The flat index, in the order of the layout."""
    actual: float
    expected: float
    error: float
    """The relative error, which is infinite if only one of them is a NaN."""


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It is true if the arrays match, and prints as one line."""

    value_count: int
    """How many values were compared. A complex element has two."""
    mismatch_count: int
    worst: Mismatch | None
    """The first mismatch with the largest error."""
    samples: list[Mismatch]
    """The first five mismatches."""
    message: str

    def __bool__(self) -> bool:
        return self.mismatch_count == 0

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"<rawbuf.Comparison: {self.message}>"


def compare(
    actual: Any,
    expected: Any,
    tolerance: float = 0.1,
    *,
    exact: bool = False,
    layout: str | None = None,
    after: Events = (),
) -> Comparison:
    """Waits for `after`, and compares two arrays of one shape and type. A difference is no error.

    A pair fails if `|a - b| / (max(|a|, |b|) + 1)` exceeds `tolerance`, for integers too. Two NaNs
    are equal, and below float32 an infinity counts as 65504. With `exact`, the bits must be equal.

    Each side is a `RawBuffer`, a NumPy array, or a DLPack producer such as a `jax.Array`. Two on
    one device in one layout stay there; otherwise one is copied to the other. `layout` is XLA shape
    text for the device memory, and is by default its own.
    """
    if not isinstance(tolerance, numbers.Real) or not 0 <= float(tolerance) < np.inf:
        raise invalid(f"the tolerance must be a finite number from 0 up, not {tolerance!r}")
    join(after).wait()
    sides = _side(actual), _side(expected)
    home = next((side for side in sides if isinstance(side, RawBuffer)), None)
    if home is None:
        home = upload(actual, layout)
        sides = home, sides[1]
    shape = home._shape_for(layout)
    first, second = (_beside(home, shape, side, layout) for side in sides)
    limit = table.EXACT if exact else float(tolerance)
    return _take(create(api.raw_compare, first._source(), second._source(), shape, limit, None, 0))


def _side(value: Any) -> RawBuffer | Array:
    if isinstance(value, RawBuffer):
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return alias(value)
    return np.asarray(value)


def _beside(
    home: RawBuffer, shape: Shape, side: RawBuffer | Array, layout: str | None
) -> RawBuffer:
    """`side` in the layout `shape`, and in the same memory as `home`."""
    if isinstance(side, RawBuffer):
        is_there = (side.device, side.kind) == (home.device, home.kind)
        if is_there and side._shape_for(layout).text == shape.text:
            return side
        side = side.read_array(layout)
    return upload(side, shape.text, home.device, home.kind)


def _take(comparison: int) -> Comparison:
    info = table.ComparisonInfo(ctypes.sizeof(table.ComparisonInfo))
    try:
        check(api.comparison_describe(comparison, ctypes.byref(info)))
        samples = ctypes.cast(info.samples, ctypes.POINTER(table.Mismatch))
        return Comparison(
            value_count=info.value_count,
            mismatch_count=info.mismatch_count,
            worst=_mismatch(info.worst) if info.mismatch_count else None,
            samples=[_mismatch(samples[i]) for i in range(info.sample_count)],
            message=info.message.decode(),
        )
    finally:
        api.comparison_destroy(comparison)


def _mismatch(entry: table.Mismatch) -> Mismatch:
    return Mismatch(entry.index, entry.actual, entry.expected, entry.error)
