"""DLPack capsules, in and out."""

import contextlib
import ctypes
from typing import Any

from rawbuf._arguments import shapes, tensors
from rawbuf._interop.owner import Handle, Owner
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.library import api, capsule_pointer, create, immortal, is_capsule, new_capsule
from rawbuf._native.table import BORROW, Source, SourceKind

CPU, CUDA, _CUDA_MANAGED = 1, 2, 13
_LEGACY_STREAM = 1
_IS_COPIED, _IS_PADDED = 2, 4

# A capsule points to its name, and may outlive this module.
_LEGACY_NAME, _VERSIONED_NAME = immortal(b"dltensor"), immortal(b"dltensor_versioned")

# XLA's name for each of DLPack's pairs of type code and bits.
_FLOAT8_FORMS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_TYPES = {
    **{(0, bits): f"s{bits}" for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{(1, bits): f"u{bits}" for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{(2, bits): f"f{bits}" for bits in (16, 32, 64)},
    **{(5, bits): f"c{bits}" for bits in (64, 128)},
    **{(code, 8): f"f8{form}" for code, form in enumerate(_FLOAT8_FORMS, 7)},
    (4, 16): "bf16",
    (6, 8): "pred",
    (17, 4): "f4e2m1fn",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def export(raw: Handle, shape: shapes.Shape | None, is_versioned: bool, is_copy: bool) -> object:
    """A capsule whose tensor keeps the memory of `raw`."""
    raw.keep_owner_for_exports()
    tensor = create(api.raw_to_dlpack, raw, shape, is_versioned)
    if is_versioned and is_copy:
        _Versioned.from_address(tensor).flags |= _IS_COPIED
    name = _VERSIONED_NAME if is_versioned else _LEGACY_NAME
    return new_capsule(tensor, name, api.dlpack_capsule_destructor)


def borrow(producer: Any) -> tuple[Handle, str, shapes.Shape | None]:
    """A handle over the producer's memory, its device, and its shape if XLA has its type.

    The capsule stays unconsumed, so Python calls the deleter, and no library thread does.
    """
    try:
        is_cuda = producer.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)
        stream = _LEGACY_STREAM if is_cuda else None
        capsule = _ask(tensors.with_fixed_storage(producer), stream)
        check = tensors.storage_check(producer) if tensors.is_tensor(producer) else None
    except Exception as error:
        raise invalid(f"the {type_name(producer)} has no DLPack export: {error}") from error
    is_versioned = is_capsule(capsule, _VERSIONED_NAME)
    if not is_versioned and not is_capsule(capsule, _LEGACY_NAME):
        raise invalid(f"the {type_name(producer)} gave {capsule!r}, not an unused DLPack capsule")
    managed = capsule_pointer(capsule, _VERSIONED_NAME if is_versioned else _LEGACY_NAME)
    kind = SourceKind.SOURCE_DLPACK_VERSIONED if is_versioned else SourceKind.SOURCE_DLPACK
    source = Source(ctypes.sizeof(Source), kind, managed, stream=stream, flags=BORROW)
    try:
        handle = Handle(create(api.raw_alias, ctypes.byref(source)), Owner(capsule, check=check))
    except Error as error:
        message = f"cannot alias the {type_name(producer)}: {error.args[1]}"
        raise Error(error.code, message) from None
    # The library has checked the version and the tensor.
    flags = _Versioned.from_address(managed).flags if is_versioned else 0
    if flags & _IS_COPIED:
        raise invalid(f"the {type_name(producer)} exports only a copy of its memory")
    tensor = _Tensor.from_address(managed + (_Versioned.tensor.offset if is_versioned else 0))
    device = f"cuda:{tensor.device_id}" if tensor.device_type in (CUDA, _CUDA_MANAGED) else "cpu:0"
    return handle, device, _shape_of(tensor, is_packed=not flags & _IS_PADDED)


def _ask(producer: Any, stream: int | None) -> object:
    """Asks with `copy=False`, since an unversioned tensor has no flag that says it is a copy.

    Older producers know fewer keywords.
    """
    with contextlib.suppress(TypeError):
        return producer.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    with contextlib.suppress(TypeError):
        return producer.__dlpack__(stream=stream, max_version=(1, 1))
    return producer.__dlpack__(stream=stream)


def _shape_of(tensor: _Tensor, is_packed: bool) -> shapes.Shape | None:
    element_type = _TYPES.get((tensor.code, tensor.bits))
    dims = [tensor.shape[axis] for axis in range(tensor.ndim)]
    order: list[int] | None = list(reversed(range(tensor.ndim)))
    if tensor.strides:
        order = shapes.dense_order(dims, tensor.strides[: tensor.ndim], 1)
    if element_type is None or order is None or tensor.lanes != 1:
        return None
    return shapes.build(element_type, dims, order, is_packed=is_packed)
