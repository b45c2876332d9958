"""What is special about a `jax.Array`. JAX is imported only by a caller who has one."""

import contextlib
import sys
from typing import Any

from rawbuf import _pages, _shape
from rawbuf._error import Error, invalid, type_name
from rawbuf._handle import Handle, wrap
from rawbuf._table import Code


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def refresh(array: Any) -> Any:
    """A new `jax.Array` over the same memory, with no cached host copy.

    JAX keeps the first host copy of a packed, sharded or GPU array, so `np.asarray` and `print`
    miss later writes; `jit` sees them. No bytes move, and deleting or donating either array takes
    the memory of both.
    """
    parts = [_rebuilt(shard, [shard]) for shard in shards(array)]
    return _rebuilt(array, parts)


def _rebuilt(array: Any, parts: list[Any]) -> Any:
    import jax

    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, parts)


def shards(array: Any) -> list[Any]:
    """The one-device arrays that this process holds of `array`."""
    _check_usable(array)
    return [shard.data for shard in array.addressable_shards]


def borrow(array: Any) -> tuple[Handle, str, _shape.Shape, bool]:
    """A handle over the memory, its device, its shape, and whether the handle holds the memory."""
    _check_usable(array)
    if (count := len(array.sharding.device_set)) != 1:
        raise invalid(f"the jax.Array is sharded over {count} devices: use rawbuf.alias_shards")
    device, kind = _device_of(array), array.sharding.memory_kind or "device"
    try:
        address = array.block_until_ready().unsafe_buffer_pointer()
    except RuntimeError as error:
        raise Error(Code.FAILED_PRECONDITION, f"the jax.Array has no contents: {error}") from error
    shape = _shape_of(array)
    size = shape.device_size()  # JAX's own answer is too large for some packed arrays.
    is_on_gpu = device.startswith("cuda") and kind == "device"
    is_writable = is_on_gpu or _pages.is_writable(address, size)
    hold = _hold(array)
    handle = wrap(address, size, is_writable, device, kind).owned_by((array, hold))
    return handle, device, shape, hold is not None


def check_not_deleted(array: Any) -> None:
    if array.is_deleted():
        raise Error(Code.FAILED_PRECONDITION, "the jax.Array has been deleted or donated")


def _check_usable(array: Any) -> None:
    if not is_array(array):
        raise invalid(f"expected a jax.Array, not a {type_name(array)}")
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise invalid("the jax.Array is a tracer, which has no memory: call rawbuf outside jit")
    if _shape.xla_type(array.dtype) is None:
        raise invalid(f"a jax.Array of {array.dtype} has no plain bytes")
    check_not_deleted(array)


def _device_of(array: Any) -> str:
    (device,) = array.sharding.device_set
    if device.platform in ("cpu", "rawbuf"):
        return "cpu:0"
    if device.platform == "rawbuf_cuda" or "cuda" in device.client.platform_version.lower():
        return f"cuda:{device.local_hardware_id}"
    raise Error(Code.UNIMPLEMENTED, f"the jax.Array is on {device}, which is neither CPU nor CUDA")


def _shape_of(array: Any) -> _shape.Shape:
    layout, element_type = array.format.layout, _shape.xla_type(array.dtype)
    assert element_type is not None
    order = range(array.ndim) if layout is None else layout.major_to_minor
    tiles = layout and layout.tiling
    return _shape.build(element_type, array.shape, order[::-1], tiles=tiles or ())


def _hold(array: Any) -> object:
    """An object that keeps the memory through deletion and donation, if JAX offers one."""
    # Packed types and our own platforms have no export.
    with contextlib.suppress(RuntimeError, BufferError):
        return array.__dlpack__()
    # Older JAX lacks this, and so does the stock CUDA plugin.
    with contextlib.suppress(RuntimeError, AttributeError):
        return array.unsafe_raw_buffer()
    return None
