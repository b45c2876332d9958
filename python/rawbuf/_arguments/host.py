"""Sees host buffers as NumPy arrays, which keep their memory alive and in place."""

import ctypes
from typing import Any, TypeAlias

import numpy as np

from rawbuf._arguments.tensors import with_fixed_storage
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.library import capsule_pointer
from rawbuf._native.table import HostArray

Array: TypeAlias = np.ndarray[Any, Any]


class _ArrayInterface(ctypes.Structure):
    """The start of `PyArrayInterface`, which the capsule `__array_struct__` points to."""

    _fields_ = (
        ("two", ctypes.c_int),
        ("nd", ctypes.c_int),
        ("typekind", ctypes.c_char),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_int),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("data", ctypes.c_void_p),
    )


DATA_FIELD = _ArrayInterface.data.offset


def address(array: Array) -> int:
    """Where the element with all indices 0 is."""
    # This is twice as quick as `array.ctypes` and, unlike a memoryview, works for bf16 and fp8.
    interface = array.__array_struct__
    return ctypes.c_size_t.from_address(capsule_pointer(interface, None) + DATA_FIELD).value


def as_array(buffer: Any, name: str) -> Array:
    """A view of an array, a NumPy scalar or a host tensor, or the bytes of a contiguous buffer."""
    if isinstance(buffer, (np.ndarray, np.generic)):
        if buffer.dtype.hasobject:
            raise invalid(f"{name} holds Python objects, not plain bytes")
        array = np.asarray(buffer)
        if isinstance(buffer, np.generic):
            array.flags.writeable = False  # It is a copy, so a write would be lost.
        return array
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError) as error:
        if hasattr(buffer, "__dlpack__"):
            return _view_tensor(buffer, name)
        raise invalid(f"{name} is a {type_name(buffer)}, not a host buffer: {error}") from None
    if not view.c_contiguous:
        raise not_contiguous(name, view)
    if "O" in "".join(view.format.split(":")[::2]):  # Colons enclose the names of fields.
        raise invalid(f"{name} holds Python objects, not plain bytes")
    return np.frombuffer(view, np.uint8)


def _view_tensor(tensor: Any, name: str) -> Array:
    try:
        return np.from_dlpack(with_fixed_storage(tensor))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise invalid(
            f"NumPy cannot view {name}, a {type_name(tensor)}; pass rawbuf.alias({name}): {error}"
        ) from None


def contiguous(buffer: object, name: str, *, is_written: bool = False) -> Array:
    """Like `as_array`, for a buffer whose bytes are in row-major order."""
    array = as_array(buffer, name)
    if not array.flags.c_contiguous:
        raise not_contiguous(name, array)
    if is_written and not array.flags.writeable:
        raise read_only(f"{name}, a {type_name(buffer)},")
    return array


def not_contiguous(name: str, array: Array | memoryview) -> Error:
    return invalid(
        f"{name} is not contiguous: its shape is {array.shape} and its strides are {array.strides}"
    )


def read_only(name: str) -> Error:
    return invalid(f"{name} is read-only")


def describe(array: Array) -> HostArray:
    """The C description of an array with any strides, which the caller keeps alive."""
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(span for span in spans if span < 0) if array.size else 0
    size = sum(map(abs, spans)) + array.itemsize if array.size else 0
    strides = ctypes.cast((ctypes.c_int64 * array.ndim)(*array.strides), ctypes.c_void_p)
    described = HostArray(address(array) - before, size, before, strides)
    described.kept = strides
    return described
