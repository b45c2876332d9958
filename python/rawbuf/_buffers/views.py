"""Sees an array of any library as a view of its memory."""

import os
from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from rawbuf._arguments import host, tensors
from rawbuf._arguments.host import Array, DType
from rawbuf._buffers.buffer import Buffer, Side, read_box, run
from rawbuf._events.event import Events
from rawbuf._events.work import join, listed
from rawbuf._interop import dlpack, jax_aliases, jax_arrays
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.library import api
from rawbuf._native.table import Code

if TYPE_CHECKING:
    import jax
    import torch

# The index of a part's first element in the whole array, and the shaped buffer that holds the part.
Shard: TypeAlias = tuple[tuple[int, ...], Buffer]


class View(NamedTuple):
    """An array in its own memory and layout, which the view keeps alive.

    It has either `host`, a NumPy array over that memory, or `shards`. Those are for memory that is
    on a GPU, packed, tiled or sharded, or whose use must be checked. They are the parts that this
    process holds, and replicas have the same origin.
    """

    dtype: DType
    shape: tuple[int, ...]
    host: Array | None = None
    shards: Sequence[Shard] = ()


def view_of(value: object, name: str, *, is_written: bool = False) -> View:
    """The view of an array of any library, a shaped buffer, a scalar or nested lists.

    It copies only a source that has no other form: Python values, a lazily negated or conjugated
    tensor, a GPU's tensor with gaps, or an array on an accelerator that we do not serve.
    """
    found = value if type(value) is ndarray else _memory_of(value, name, is_written)
    if isinstance(found, View):
        return found
    dtype = found.dtype
    if dtype.hasobject:
        raise invalid(f"{name} holds Python objects, not plain bytes")
    if not dtype.isnative:
        raise invalid(
            f"{name} is big-endian, as its type is {dtype}: "
            f'pass {name}.astype("{dtype.newbyteorder().name}")'
        )
    if is_written and not found.flags.writeable:
        raise host.read_only(f"{name}, a {type_name(value)},")
    return View(dtype, found.shape, found)


def to_host(view: View, after: Events = ()) -> tuple[Array, Events]:
    """An array on the host that has the view's values once `after` and the given events settle."""
    if view.host is not None:
        return view.host, after
    parts = dict(view.shards)  # One of each set of replicas.
    out, earlier = host.new_array(view.shape, view.dtype), listed(after)
    boxes = [(part, out[_box_of(origin, part)]) for origin, part in parts.items()]
    if sum(box.size for _, box in boxes) != out.size:
        raise Error(Code.FAILED_PRECONDITION, "some shards of the array are in other processes")
    reads = [
        read_box(part, part._shape_for(None), [0] * out.ndim, box, earlier) for part, box in boxes
    ]
    return out, earlier + reads


def values_of(view: View) -> Array:
    """Blocks, and gives the view's values on the host."""
    array, reads = to_host(view)
    if reads:
        join(reads).wait()
    return array


def bytes_of(value: object, name: str, *, is_written: bool = False) -> Side:
    """A side for a copy of bytes: any buffer of ours, or an array whose bytes are row-major."""
    if type(value) is ndarray and not value.dtype.hasobject:
        side: Side = value
    elif isinstance(value, Buffer):
        return value
    else:
        side = _side_of(value, name, is_written)
    if isinstance(side, ndarray):
        flags = side.flags
        if not flags.c_contiguous:
            raise host.not_contiguous(name, side)
        if is_written and not flags.writeable:
            raise host.read_only(f"{name}, a {type_name(value)},")
    return side


def host_bytes_of(value: object, name: str) -> Array:
    """The same, for what must be on the host."""
    side = bytes_of(value, name)
    if (array := side if isinstance(side, ndarray) else _host_bytes(side)) is None:
        raise invalid(f"{name} is on {side.device}, and is not a host buffer")
    return array


def _side_of(value: object, name: str, is_written: bool) -> Side:
    if not is_written:
        host.check_unmasked(value, name)
    if isinstance(value, ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        return host.as_array(value, name)
    if is_written and jax_arrays.is_array(value):
        raise host.read_only(f"{name}, a jax.Array and not rawbuf.alias of one,")
    view = view_of(value, name, is_written=is_written)
    if view.host is not None:
        return view.host
    part = view.shards[0][1]
    if part.shape != view.shape:
        raise invalid(f"{name} is sharded, so it is not one range: use rawbuf.alias_shards")
    if not part._shape_for(None).is_row_major():
        raise invalid(f"{name} is not contiguous: its layout is {part.layout}")
    return part


def _box_of(origin: tuple[int, ...], part: Buffer) -> tuple[slice | EllipsisType, ...]:
    edges = zip(origin, part.shape or (), strict=True)
    return *(slice(start, start + size) for start, size in edges), ...


def _memory_of(value: object, name: str, is_written: bool) -> Array | View:
    if tensors.is_tensor(value):
        return _of_tensor(value, name, is_written)
    if isinstance(value, Buffer):
        return _of_buffer(value, name, is_written)
    if not is_written:
        value = jax_arrays.value_of(value)
    if jax_arrays.is_array(value):
        return of_jax(value, name, is_written)
    if dlpack.is_producer(value):
        try:
            return _of_producer(value, name, is_written)
        except Error:
            if is_written or not hasattr(value, "__array__"):
                raise
    return _of_host(value, name, is_written)


def _of_host(value: Any, name: str, is_written: bool) -> Array:
    try:
        if is_written:
            return np.asarray(value if isinstance(value, ndarray) else memoryview(value))
        _check_has_values(value)
        is_bytes = type(value) is bytes
        array = np.frombuffer(value, np.uint8) if is_bytes else np.asarray(value)
    except Exception as error:
        wanted = "an array that can be written" if is_written else "an array"
        raise invalid(f"{name} is a {type_name(value)}, not {wanted}: {error}") from error
    for row in value if array.ndim > 1 and isinstance(value, list | tuple) else [value]:
        host.check_unmasked(row, name)
    return array


def _check_has_values(value: Any) -> None:
    """NumPy would index such an object element by element, or take it for one element."""
    protocols = "__array__", "__array_interface__", "__array_struct__"
    if hasattr(value, "shape") and not any(hasattr(value, name) for name in protocols):
        try:
            memoryview(value)
        except TypeError:
            raise TypeError("it has a shape, but offers no way to read its values") from None


def _of_tensor(tensor: "torch.Tensor", name: str, is_written: bool) -> Array | View:
    try:
        if not is_written and tensors.is_lazy(tensor):
            tensor = tensor.detach().resolve_neg().resolve_conj()
        if is_written:
            tensors.bump_version(tensor)
        if tensor.is_cpu:
            return tensors.host_view(tensor, is_written)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(f"cannot view {name}, a {type_name(tensor)}: {error}") from error
    return _of_producer(tensor, name, is_written)


def of_jax(array: "jax.Array", name: str, is_written: bool, exports: bool = True) -> Array | View:
    try:
        shards: list[Shard] = []
        for origin, shard in jax_arrays.placed_shards(array):
            borrowed = jax_aliases.borrow(shard, is_written, array, exports)
            shards.append((origin, Buffer(*borrowed, name="jax.Array")))
    except Error as error:
        if is_written or error.code != Code.UNIMPLEMENTED:
            raise
        return _of_host(array, name, is_written)
    if is_written:
        for _, part in shards:
            part._target()
    elif len(shards) == 1 and shards[0][1].shape == array.shape:
        return _of_buffer(shards[0][1], name, is_written)
    return View(array.dtype, array.shape, shards=shards)


def _of_producer(producer: dlpack.Producer, name: str, is_written: bool) -> Array | View:
    exported = dlpack.Export(producer)
    if is_written and exported.is_copy:
        raise invalid(f"{name}, a {type_name(producer)}, exports only a copy of its memory")
    if not exported.has_gaps():
        buffer = Buffer(*exported.borrow(), name=type_name(producer))
        if buffer.shape is None:
            raise invalid(f"XLA has no type for the elements of {name}, a {type_name(producer)}")
        return _of_buffer(buffer, name, is_written)
    buffer = Buffer(*exported.borrow_span())
    if (span := _host_bytes(buffer)) is None:
        if is_written:
            raise invalid(f"{name} is on {buffer.device}, and is not contiguous")
        span = host.new_array([buffer.nbytes], np.dtype(np.uint8))
        where = 0, host.address(span), span.nbytes
        run(lambda *end: api.raw_read(buffer._source(), *where, *end), (), buffer, span).wait()
    return exported.within(span)


def _of_buffer(buffer: Buffer, name: str, is_written: bool) -> Array | View:
    buffer._target() if is_written else buffer._source()
    if (shape := buffer._shape) is None:
        raise invalid(f"{name} is plain bytes: pass a layout to its read_array, and use that")
    is_plain = shape.strides is not None and not _is_watched(buffer, is_written)
    if is_plain and (span := _host_bytes(buffer)) is not None:
        return ndarray(shape.dims, shape.dtype(), span, 0, shape.strides)
    return View(shape.dtype(), shape.dims, shards=[((0,) * len(shape.dims), buffer)])


def _is_watched(buffer: Buffer, is_written: bool) -> bool:
    """Whether a copy through the handle makes checks that one through NumPy would miss."""
    if owner := buffer._foreign:
        return not owner.is_held or (is_written and owner.writes is not None)
    return "RAWBUF_REDZONE_BYTES" in os.environ


def _host_bytes(buffer: Buffer) -> Array | None:
    """An array over the buffer's bytes, if they are on the host."""
    if buffer._is_on_gpu:
        return None
    start = api.raw_host_pointer(buffer._source()) or buffer.ptr
    check = buffer._foreign.check if buffer._foreign else None
    span = host.over(start, np.dtype(np.uint8), [buffer.nbytes], None, buffer._source(), check)
    span.flags.writeable = buffer.writable
    return span
