"""Compares two arrays where they are."""

import contextlib
import ctypes
import dataclasses
import numbers
from typing import NamedTuple

import numpy as np

from rawbuf._arguments.host import Array
from rawbuf._buffers.alias import alias
from rawbuf._buffers.buffer import Buffer
from rawbuf._buffers.memory import upload
from rawbuf._buffers.views import values_of, view_of
from rawbuf._events.event import Events
from rawbuf._events.work import join
from rawbuf._interop import dlpack
from rawbuf._native import table
from rawbuf._native.error import Error, invalid
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, create_owned, filled

_XLA_TOLERANCE = 0.1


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
    actual: object,
    expected: object,
    tolerance: float | None = None,
    *,
    exact: bool = False,
    layout: str | None = None,
    after: Events = (),
) -> Comparison:
    """Waits for `after`, and compares two arrays of one shape and type. A difference is no error.

    A pair fails if `|a - b| / (max(|a|, |b|) + 1)` exceeds `tolerance`. Unless you give one, it is
    0 for integers and bools, and XLA's 0.1 for floats. Two NaNs are equal, and below float32 an
    infinity counts as 65504. With `exact`, the bits must be equal.

    Each side is a `RawBuffer` or an array of any library. Two on one device in one layout stay
    there; otherwise one is copied to the other. `layout` is XLA shape text for a `RawBuffer`, and
    is by default its own. A side with the same type and dimensions keeps its own layout if it is
    another library's array, or if the other side is a `RawBuffer` that differs in layout.
    """
    is_number = isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < np.inf
    if not (tolerance is None or is_number):
        raise invalid(f"the tolerance must be a finite number from 0 up, not {tolerance!r}")
    join(after).wait()
    sides = [_side(actual, "actual"), _side(expected, "expected")]
    if layout is not None:
        sides = _in_layout(sides, [isinstance(each, Buffer) for each in (actual, expected)], layout)
    home = next((side for side in sides if isinstance(side, Buffer)), None)
    if home is None:
        home = sides[0] = upload(sides[0], layout)
    if home._shape_for(None).has_padding():  # The comparator takes every bit for a value.
        dense = upload(home, None, home.device, home.kind)
        home, sides = dense, [dense if side is home else side for side in sides]
    shape = home._shape_for(None)
    first, second = (_beside(home, side) for side in sides)
    if tolerance is None:
        tolerance = 0 if shape.element_type.startswith(("s", "u", "pred")) else _XLA_TOLERANCE
    limit = table.EXACT if exact else float(tolerance)
    arguments = first._source(), second._source(), shape, limit, None, 0
    return _described(create_owned(api.comparison_destroy, api.raw_compare, *arguments))


def _side(value: object, name: str) -> Buffer | Array:
    """The memory itself if it is one range, so that it need not move, or else the values."""
    if isinstance(value, Buffer):
        return value
    if dlpack.is_producer(value):
        with contextlib.suppress(Error):
            return alias(value)
    return values_of(view_of(value, name))


def _in_layout(
    sides: list[Buffer | Array], are_raw: list[bool], layout: str
) -> list[Buffer | Array]:
    """The sides, with `layout` in place of their own where it is meant for them."""
    pairs = zip(sides, are_raw, strict=True)
    raw_layouts = {side.layout for side, is_raw in pairs if is_raw and isinstance(side, Buffer)}

    def seen(side: Buffer | Array, is_raw: bool) -> Buffer | Array:
        if not isinstance(side, Buffer):
            return side
        own, shape = side._shape, side._shape_for(layout)
        fits = own and (own.element_type, own.dims) == (shape.element_type, shape.dims)
        if fits and not (is_raw and len(raw_layouts) == 1):
            return side
        return Buffer(side._source(), side.device, shape)

    return list(map(seen, sides, are_raw))


def _beside(home: Buffer, side: Buffer | Array) -> Buffer:
    """`side` in the same layout and memory as `home`."""
    place = home.layout, home.device, home.kind
    if isinstance(side, Buffer) and (side.layout, side.device, side.kind) == place:
        return side
    return upload(side, *place)


def _described(comparison: Owned) -> Comparison:
    info = filled(table.ComparisonInfo, api.comparison_describe, comparison)
    samples = ctypes.cast(info.samples, ctypes.POINTER(table.Mismatch))
    return Comparison(
        value_count=info.value_count,
        mismatch_count=info.mismatch_count,
        worst=_mismatch(info.worst) if info.mismatch_count else None,
        samples=[_mismatch(samples[i]) for i in range(info.sample_count)],
        message=info.message.decode(),
    )


def _mismatch(entry: table.Mismatch) -> Mismatch:
    return Mismatch(entry.index, entry.actual, entry.expected, entry.error)
