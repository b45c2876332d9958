"""The raw buffer."""

from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_size_t, c_void_p
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from rawbuf._arguments import devices, host, shapes
from rawbuf._arguments.host import DATA_FIELD, Array
from rawbuf._arguments.integers import INT64_MAX, coordinates, int64
from rawbuf._events.event import READY, Event, Events
from rawbuf._events.flight import Audit, kept, tokens
from rawbuf._events.work import finish, join, settle, start, track
from rawbuf._interop import dlpack
from rawbuf._interop.owner import Handle
from rawbuf._native.error import Error, invalid
from rawbuf._native.library import api, capsule_pointer, check, create
from rawbuf._native.table import Code

_pointer_at, _as_int64, _NO_EVENTS = c_void_p.from_address, c_int64.from_param, c_size_t(0)


class RawBuffer:
    """A range of bytes on a device or the host, from `alias`, `allocate`, `upload` or `slice`.

    Offsets and sizes are in bytes. A range that does not fit is refused, with nothing written. A
    copy waits for the events in `after` and for nothing else, not even for earlier copies. It keeps
    both sides alive until it ends; do not touch its host buffer before then.

    Close the buffer, or use it in a `with` block, to let go of its memory.
    """

    __module__ = "rawbuf"

    def __init__(
        self,
        handle: Handle,
        device: str,
        shape: shapes.Shape | None = None,
        *,
        name: str = "buffer",
    ) -> None:
        self._handle: Handle | None = handle
        self._foreign = handle.owner
        self._device, self._shape, self._name = device, shape, name
        self._nbytes: int = api.raw_size(handle)
        self._writable: bool = api.raw_is_mutable(handle)
        self._kind: str = api.memory_space_kind(api.raw_memory_space(handle)).decode()
        self._writes_directly = self._writable and not (handle.owner and handle.owner.check)

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._nbytes

    @property
    def ptr(self) -> int:
        """The address of the first byte on its device. It is valid until `close`."""
        self._wait_for_memory()
        return api.raw_device_pointer(self._source()) or 0

    @property
    def writable(self) -> bool:
        """Whether the bytes may be written."""
        return self._writable

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._handle is None

    @property
    def device(self) -> str:
        """The name of the device, such as "cpu:0" or "cuda:1"."""
        return self._device

    @property
    def kind(self) -> str:
        """The kind of memory: "device", "pinned_host" or "unpinned_host"."""
        return self._kind

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The dimensions of the array in the buffer, or None for plain bytes."""
        return self._shape.dims if self._shape else None

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The NumPy type of the array in the buffer, or None for plain bytes."""
        return self._shape.dtype() if self._shape else None

    @property
    def layout(self) -> str | None:
        """The array's XLA shape text, such as "f32[2,3]{1,0}", or None for plain bytes."""
        return self._shape.text if self._shape else None

    def close(self) -> None:
        """Lets go of the memory, without blocking. Later use raises, and a second call is fine.

        Copies in flight, slices and DLPack exports keep the memory until they end.
        """
        self._writes_directly = False
        owner, self._handle, self._foreign = self._foreign, None, None
        if owner and owner.exports_end:
            owner.exports_end.done()  # If no export is left, this lets go of the owner now.

    def write(self, src: Any, offset: int = 0, after: Events = ()) -> Event:
        """Copies all of `src`, a contiguous host buffer or a RawBuffer, to `offset`."""
        if not (
            type(src) is ndarray
            and self._writes_directly
            and type(offset) is int
            and 0 <= offset <= INT64_MAX
            and after == ()
            and src.flags.c_contiguous
            and not src.dtype.hasobject
        ):
            return self._write(src, int64(offset, "offset"), after)
        # `host.address` and `run`, inlined: each Python call is a few percent of a small write.
        event, token, interface = c_void_p(), next(tokens), src.__array_struct__
        kept[token] = held = [src, self._foreign]
        error = api.raw_write_unconverted(
            self._handle,
            _as_int64(offset),
            _pointer_at(capsule_pointer(interface, None) + DATA_FIELD),
            _as_int64(src.nbytes),
            None,
            _NO_EVENTS,
            byref(event),
        )
        if event.value == api.ready_event:
            del kept[token]
            return READY
        started = track(event.value, token, held, [], self._write_audits())
        check(error)
        return started

    def _write(self, src: Any, offset: int, after: Events) -> Event:
        if isinstance(src, RawBuffer):
            return _copy_between(src, 0, self, offset, src.nbytes, after)
        array = host.contiguous(src, "src")
        where = offset, host.address(array), array.nbytes
        return run(lambda *end: api.raw_write(self._target(), *where, *end), after, array, self)

    def read(
        self, offset: int = 0, size: int | None = None, after: Events = ()
    ) -> NDArray[np.uint8]:
        """Blocks, and gives `size` bytes at `offset` as a new array; by default, all the rest."""
        offset, size = self._range(offset, size)
        out = _new_array((size,), np.dtype(np.uint8))
        self.read_into(out, offset, after).wait()
        return out

    def read_into(self, out: Any, offset: int = 0, after: Events = ()) -> Event:
        """Fills all of `out`, a contiguous host buffer or a RawBuffer, from `offset`."""
        offset = int64(offset, "offset")
        if isinstance(out, RawBuffer):
            return _copy_between(self, offset, out, 0, out.nbytes, after)
        array = host.contiguous(out, "out", is_written=True)
        where = offset, host.address(array), array.nbytes
        return run(lambda *end: api.raw_read(self._source(), *where, *end), after, self, array)

    def fill(
        self, value: Any, offset: int = 0, size: int | None = None, after: Events = ()
    ) -> Event:
        """Repeats `value` over `size` bytes at `offset`; by default, over all the rest.

        An int is one byte. Bytes, or a NumPy scalar such as `np.float32(1)`, are a pattern of 1, 2,
        4, 8 or 16 bytes.
        """
        if isinstance(value, int):
            if not 0 <= value <= 255:
                raise invalid(f"the value {value} is not a byte: pass a NumPy scalar of its type")
            value = bytes([value])
        pattern = host.contiguous(value, "value")
        what = *self._range(offset, size), host.address(pattern), pattern.nbytes
        return run(lambda *end: api.raw_fill(self._target(), *what, *end), after, None, self)

    def slice(self, offset: int = 0, size: int | None = None) -> "RawBuffer":
        """A buffer over `size` bytes at `offset`. It shares the memory, and is closed by itself."""
        return self._view(*self._range(offset, size), None)

    def write_region(
        self, origin: Sequence[int], src: ArrayLike, layout: str | None = None, after: Events = ()
    ) -> Event:
        """Writes the array `src`, with any strides, into the box that starts at index `origin`.

        `layout` is XLA shape text for the whole buffer, and is by default the buffer's own.
        Neighbours in the same byte of a packed array stay as they were.
        """
        shape, array = self._shape_for(layout), np.asarray(src)
        shape.check_type(array)
        return self._write_box(shape, origin, array, after)

    def read_region(
        self,
        origin: Sequence[int],
        extent: Sequence[int],
        layout: str | None = None,
        after: Events = (),
    ) -> Array:
        """Blocks, and gives the box of size `extent` at index `origin` as a new array."""
        shape = self._shape_for(layout)
        dims = tuple(coordinates(extent, "extent", len(shape.dims)))
        if not all(0 <= size <= bound for size, bound in zip(dims, shape.dims, strict=True)):
            raise invalid(f"the extent {dims} does not fit {shape.text}")
        out = _new_array(dims, shape.dtype())
        box = _box(shape, origin, out)
        run(lambda *end: api.raw_read_region(self._source(), *box, *end), after, self, out).wait()
        return out

    def write_array(self, src: ArrayLike, layout: str | None = None, after: Events = ()) -> Event:
        """Writes the whole array `src`, with any strides, in the bytes that XLA would use.

        `layout` is shape text such as "s4[8,128]{0,1}", or just "{0,1}". The default is the
        buffer's own or, for plain bytes, row-major.
        """
        array = np.asarray(src)
        shape = self._shape_for(layout) if self._shape else shapes.of_array(array, layout)
        shape.check_whole(array)
        return self._write_box(shape, [0] * array.ndim, array, after)

    def read_array(self, layout: str | None = None, after: Events = ()) -> Array:
        """Blocks, and gives the array that the bytes hold in `layout`, by default their own."""
        dims = self._shape_for(layout).dims
        return self.read_region([0] * len(dims), dims, layout, after)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares the memory, as its array or else as bytes. Wait for your copies first.

        With `copy=True`, or with the CPU as the `dl_device` of a GPU's buffer, it blocks and gives
        a copy.
        """
        own = self.__dlpack_device__()
        target = tuple(dl_device or own)
        if target not in (own, (dlpack.CPU, 0)):
            raise BufferError(f"a RawBuffer exports to its own device or the CPU, not to {target}")
        if target != own and copy is False:
            raise BufferError("a GPU's buffer needs a copy to reach the CPU, but copy is False")
        source = self
        if copy or target != own:
            source = self._copy_in(self._device, self._kind) if target == own else self._copy_in()
        elif self._foreign and not self._foreign.is_held:
            raise BufferError("this version of JAX cannot hold the array's memory for an export")
        source._wait_for_memory()
        is_versioned = max_version is not None and max_version[0] >= 1
        try:
            return dlpack.export(source._source(), self._shape, is_versioned, source is not self)
        except Error as error:
            raise BufferError(str(error)) from None

    def __dlpack_device__(self) -> tuple[int, int]:
        backend, index = devices.parse(self._device)
        is_on_gpu = backend == "cuda" and self._kind == "device"
        return (dlpack.CUDA, index) if is_on_gpu else (dlpack.CPU, 0)

    def __enter__(self) -> Self:
        self._source()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        notes = ("" if self._writable else ", read-only") + (", closed" if self.closed else "")
        contents = self.layout or f"{self._nbytes} bytes"
        return f"<rawbuf.{type(self).__name__} {contents} in {self._device} {self._kind}{notes}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a RawBuffer cannot be copied or pickled: use slice() or read()")

    def _source(self) -> Handle:
        """The handle, to be read through."""
        if self._foreign and self._foreign.check:
            self._foreign.check()
        return self._handle or self._refuse_closed()

    def _target(self) -> Handle:
        """The handle, to be written through."""
        if not self._writable and not self.closed:
            raise host.read_only(f"the {self._name}")
        return self._source()

    def _write_audits(self) -> Sequence[Audit]:
        owner = self._foreign
        return owner.audit_write() if owner and owner.audit_write else ()

    def _refuse_closed(self) -> NoReturn:
        raise Error(Code.FAILED_PRECONDITION, "the RawBuffer is closed")

    def _wait_for_memory(self) -> None:
        Event(create(api.raw_allocation_event, self._source())).wait()

    def _range(self, offset: int, size: int | None) -> tuple[int, int]:
        offset = int64(offset, "offset")
        size = max(self._nbytes - offset, 0) if size is None else int64(size, "size")
        if offset < 0 or size < 0 or offset + size > self._nbytes:
            raise invalid(f"{size} bytes at offset {offset} do not fit {self._nbytes} bytes")
        return offset, size

    def _view(self, offset: int, size: int, shape: shapes.Shape | None) -> "RawBuffer":
        owner = self._foreign  # First, since another thread may close this buffer.
        handle = Handle(create(api.raw_slice, self._source(), offset, size), owner)
        return RawBuffer(handle, self._device, shape, name=self._name)

    def _copy_in(self, device: str = "cpu:0", kind: str = "device") -> "RawBuffer":
        space = devices.space_handle(device, kind)
        copy = RawBuffer(Handle(create(api.raw_allocate, space, self._nbytes)), device)
        copy.write(self).wait()
        return copy

    def _shape_for(self, layout: str | None) -> shapes.Shape:
        if layout is not None:
            return shapes.resolve(layout, self.layout or "")
        if self._shape is None:
            raise invalid('the buffer is plain bytes: pass a layout, such as "f32[2,3]{1,0}"')
        return self._shape

    def _write_box(
        self, shape: shapes.Shape, origin: Sequence[int], src: Array, after: Events
    ) -> Event:
        box = _box(shape, origin, src)
        return run(lambda *end: api.raw_write_region(self._target(), *box, *end), after, src, self)


Side: TypeAlias = RawBuffer | Array


def run(slot: Callable[..., int | None], after: Events, src: Side | None, dst: Side) -> Event:
    """Starts a copy, which holds both sides. If one cannot be held, it also finishes the copy."""
    held: list[object] = []
    can_stay_in_flight = True
    for side in src, dst:
        if isinstance(side, ndarray):
            held.append(side)
        elif side is not None and (owner := side._foreign):
            held.append(owner)
            can_stay_in_flight &= owner.is_held
            del owner  # A traceback would keep it.
    if can_stay_in_flight:
        return start(slot, after, held, () if isinstance(dst, ndarray) else dst._write_audits())
    ready = join(after)
    settle(ready)  # First, so that the check for deletion comes just before the copy.
    return finish(start(slot, ready, held))


def _box(shape: shapes.Shape, origin: Sequence[int], array: Array) -> tuple[object, ...]:
    """The arguments that the two region slots share."""
    rank = len(shape.dims)
    box = coordinates(origin, "origin", rank), coordinates(array.shape, "src's shape", rank)
    return shape, *box, byref(host.describe(array))


def _copy_between(
    src: RawBuffer, src_offset: int, dst: RawBuffer, dst_offset: int, size: int, after: Events
) -> Event:
    def copy(*end: object) -> Any:
        return api.raw_copy(src._source(), src_offset, dst._target(), dst_offset, size, *end)

    return run(copy, after, src, dst)


def _new_array(dims: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(dims, dtype)
    except (MemoryError, ValueError) as error:
        raise Error(Code.RESOURCE_EXHAUSTED, str(error)) from None
