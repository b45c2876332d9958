"""Buffers between guard bands, and the reports of writes into those."""

import ctypes
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, NoReturn, Self

from rawbuf._arguments import shapes
from rawbuf._arguments.annotations import DTypeLike
from rawbuf._arguments.devices import Device, full_name, space_handle
from rawbuf._arguments.integers import int64
from rawbuf._arguments.shapes import Dimensions
from rawbuf._arguments.text import name_bytes
from rawbuf._buffers.raw import RawBuffer
from rawbuf._events.event import Events
from rawbuf._events.work import join
from rawbuf._interop.owner import Handle
from rawbuf._native import table
from rawbuf._native.error import Error, invalid
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, create, create_owned, filled
from rawbuf._native.table import Code

# XLA's defaults. Beside an array of floats, the pattern 0xFF becomes a signalling NaN.
WIDTH, PATTERN = 8 << 20, 0xFF


class Violation(NamedTuple):
    """The damage to one side of one buffer."""

    name: str
    """The buffer's name and shape, such as "out (f32[13])"."""
    side: str
    """Either "left" or "right"."""
    first: int
    """The lowest damaged byte: 0 is the one after the buffer, and -1 the one before it."""
    last: int
    """The highest damaged byte, counted in the same way."""
    nbytes: int
    """How many bytes differ from the pattern."""
    element: int | None
    """The flat index of the damaged element nearest to the buffer, or None without a shape."""
    pattern: int
    found: bytes
    """The bytes from `first` to `last`, or the first 16 of them."""


class RedzoneError(Error):
    """Something wrote outside a buffer. `violations` has one entry for each damaged side."""

    __module__ = "rawbuf"

    def __init__(self, code: int, message: str, violations: Iterable[Violation] = ()) -> None:
        super().__init__(code, message)
        self.violations = list(violations)


class Guards:
    """The guards of some buffers. A `with` block ends with a check, and then closes them."""

    def __init__(self, owner: Owned, check_slot: Callable[..., int | None]) -> None:
        self._owner: Owned | None = owner
        self._check_slot = check_slot

    def check(self, after: Events = ()) -> None:
        """Waits for `after`, and raises `RedzoneError` with all the damage to the guards.

        It repairs them, so the next check starts clean. For a kernel on a CUDA stream, pass
        `after=rawbuf.after_stream(...)`.
        """
        join(after).wait()
        check_now = partial(create_owned, api.report_destroy, self._check_slot)
        _raise_damage(check_now(self._open_owner(), None, 0))

    def close(self) -> None:
        """Ends the checks, without a last one. Each buffer lasts until it is closed itself."""
        self._owner = None

    def __enter__(self) -> Self:
        self._open_owner()
        return self

    def __exit__(self, *raised: object) -> None:
        try:
            if raised[0] is None and self._owner:
                self.check()
        finally:
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")

    def _open_owner(self) -> Owned:
        if self._owner is None:
            raise Error(Code.FAILED_PRECONDITION, f"the {type(self).__name__} is closed")
        return self._owner


class Redzones(Guards):
    """Allocates guarded buffers, and keeps them until it is closed. One `check` covers them all.

    Each side of a buffer has `width` bytes, rounded up to a multiple of 256, of the byte `pattern`.
    `limit` is the most bytes that all buffers may take together, without their guards.
    """

    __module__ = "rawbuf"

    def __init__(
        self,
        device: str | Device = "cpu",
        *,
        width: int = WIDTH,
        pattern: int = PATTERN,
        limit: int | None = None,
    ) -> None:
        if limit is not None and int64(limit, "limit") <= 0:
            raise invalid(f"the limit must be a positive number of bytes or None, not {limit}")
        size = ctypes.sizeof(table.RedzoneOptions)
        options = table.RedzoneOptions(size, width_field(width), pattern_field(pattern), limit or 0)
        handle = create(api.redzones_create, space_handle(device, "device"), ctypes.byref(options))
        super().__init__(Owned(handle, api.redzones_destroy), api.redzones_check)
        self._device, self._count = full_name(device), 0

    def allocate(
        self, shape: Dimensions, dtype: DTypeLike = None, *, name: str | None = None
    ) -> RawBuffer:
        """A buffer of zeros. The arguments are those of `guarded`."""
        name = f"buffer {self._count}" if name is None else name
        handle, array = self._allocate(shape, dtype, name)
        return RawBuffer(handle, self._device, array)

    def _allocate(
        self, shape: Dimensions, dtype: DTypeLike, name: str
    ) -> tuple[Handle, shapes.Shape]:
        label, array = name_bytes(name), shapes.of_dimensions(shape, dtype)
        handle = Handle(create(api.redzones_allocate_zeroed, self._open_owner(), label, array))
        self._count += 1
        return handle, array


class GuardedBuffer(RawBuffer, Guards):
    """A `RawBuffer` with guards of its own, from `guarded`. A `with` block ends with a check."""

    __module__ = "rawbuf"

    def __init__(self, redzones: Redzones, shape: Dimensions, dtype: DTypeLike, name: str) -> None:
        handle, array = redzones._allocate(shape, dtype, name)
        RawBuffer.__init__(self, handle, redzones._device, array)
        Guards.__init__(self, redzones._open_owner(), api.redzones_check)

    def close(self) -> None:
        """Lets go of the memory, without a check."""
        RawBuffer.close(self)
        Guards.close(self)

    def __exit__(self, *raised: object) -> None:
        Guards.__exit__(self, *raised)


def guarded(
    shape: Dimensions,
    dtype: DTypeLike = None,
    *,
    name: str = "buffer",
    device: str | Device = "cpu",
    width: int = WIDTH,
    pattern: int = PATTERN,
) -> GuardedBuffer:
    """A new array of zeros between guard bands.

    Give a kernel its `ptr`, or share it through DLPack, and then call `check`. `shape` is the
    dimensions of a row-major array of the NumPy type `dtype` (by default, bytes), or else XLA shape
    text such as "bf16[8,128]{0,1}". Reports use `name`. `width` and `pattern` are as in `Redzones`.
    """
    return GuardedBuffer(Redzones(device, width=width, pattern=pattern), shape, dtype, name)


def check_redzones() -> None:
    """Raises `RedzoneError` for damage to any allocation, live or freed since the last check.

    It needs the guard mode: set `RAWBUF_REDZONE_BYTES` before rawbuf or JAX first uses a device.
    """
    _raise_damage(create_owned(api.report_destroy, api.client_check_redzones, None))


def _raise_damage(report: Owned) -> None:
    """Raises a report's violations, if any."""
    if violations := [_violation(report, index) for index in range(api.report_count(report))]:
        message = api.report_message(report).decode(errors="replace")
        raise RedzoneError(Code.DATA_LOSS, message, violations)


def _violation(report: Owned, index: int) -> Violation:
    entry = filled(table.Violation, api.report_violation, report, index)
    return Violation(
        name=entry.name.decode(errors="replace"),
        side=table.Side(entry.side).name.lower(),
        first=entry.first,
        last=entry.last,
        nbytes=entry.count,
        element=entry.element if entry.has_element else None,
        pattern=entry.expected,
        found=ctypes.string_at(entry.found, entry.found_size),
    )


def width_field(width: int) -> int:
    """The width for an options struct, in which 0 would mean the default."""
    if int64(width, "width") < 0:
        raise invalid(f"the width cannot be negative: {width}")
    return width or table.OFF


def pattern_field(pattern: int) -> int:
    """The same for the pattern."""
    if not 0 <= int64(pattern, "pattern") <= 255:
        raise invalid(f"the pattern {pattern} is not a byte")
    return pattern or table.OFF
