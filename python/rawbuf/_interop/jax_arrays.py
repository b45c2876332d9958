"""What is special about a `jax.Array`. JAX is imported only by a caller who has one."""

import contextlib
import functools
import sys
import weakref
from typing import Any

from rawbuf._arguments import shapes
from rawbuf._events.flight import Audit
from rawbuf._interop import pages
from rawbuf._interop.owner import Handle, Owner, wrap
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.table import Code

_DONATED = (
    "the jax.Array was donated or deleted while a copy into it was pending, so the result of the "
    "step may lack those bytes: wait for the copy and close the alias before you donate"
)


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def refresh(array: Any) -> Any:
    """A new `jax.Array` over the same memory, with no cached host copy; or a pytree of them.

    JAX keeps the first host copy of a packed, sharded or GPU array, so `np.asarray`, `print`,
    pickling and resharding miss later writes; `jit` sees them. No bytes move, and deleting or
    donating either array takes the memory of both. Other leaves of a tree stay as they are.
    """
    jax = sys.modules.get("jax")
    if jax is None or jax.tree_util.all_leaves([array]):
        return _refreshed(array)
    return jax.tree.map(lambda leaf: _refreshed(leaf) if is_array(leaf) else leaf, array)


def _refreshed(array: Any) -> Any:
    if is_array(array):
        jax = sys.modules["jax"]
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            data = _refreshed(jax.random.key_data(array))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
    return _rebuilt(array, [_rebuilt(shard, [shard]) for shard in shards(array)])


def _rebuilt(array: Any, parts: list[Any]) -> Any:
    # The public constructor would commit the array and drop its weak type.
    return type(array)(array.aval, array.sharding, parts, committed=array.committed)


def shards(array: Any) -> list[Any]:
    """The one-device arrays that this process holds of `array`."""
    check_usable(array)
    return [shard.data for shard in array.addressable_shards]


def placed_shards(array: Any) -> list[tuple[tuple[int, ...], Any]]:
    """The same, each after the index of its first element in `array`."""
    check_usable(array)
    if len(array.sharding.device_set) == 1:
        return [((0,) * array.ndim, array)]
    return [
        (tuple(part.start or 0 for part in shard.index), shard.data)
        for shard in array.addressable_shards
    ]


def borrow(array: Any, is_written: bool = True) -> tuple[Handle, str, shapes.Shape]:
    """A handle over the memory, its device and its shape. Without `is_written` it is read-only."""
    check_usable(array)
    if (count := len(array.sharding.device_set)) != 1:
        raise invalid(f"the jax.Array is sharded over {count} devices: use rawbuf.alias_shards")
    device, kind = _device_of(array), array.sharding.memory_kind or "device"
    address = computed(array).unsafe_buffer_pointer()
    shape, size = _stored_form(array.dtype, array.shape, array.format.layout)
    is_on_gpu = device.startswith("cuda") and kind == "device"
    is_writable = is_written and (is_on_gpu or pages.is_writable(address, size))
    return wrap(address, size, is_writable, device, kind, _owner_of(array)), device, shape


def computed(array: Any) -> Any:
    """Blocks until the array has its contents, and gives it back."""
    try:
        return array.block_until_ready()
    except RuntimeError as error:
        raise Error(Code.FAILED_PRECONDITION, f"the jax.Array has no contents: {error}") from error


def _owner_of(array: Any) -> Owner:
    if (hold := _hold(array)) is None:
        return Owner(array, check=functools.partial(_check_not_deleted, array), is_held=False)
    return Owner(array, hold, audit_write=functools.partial(_watch_for_donation, array))


def _watch_for_donation(array: Any) -> list[Audit]:
    """The audit of a write that starts now."""
    # If it is gone already, the caller knowingly writes to memory that only the alias has.
    return [] if array.is_deleted() else [functools.partial(_audit_donation, [array])]


def _audit_donation(reference: list[Any]) -> str | None:
    """Takes the array out of `reference`, so that the audit no longer keeps it alive."""
    if not reference:
        return None
    array = reference.pop()
    if array.is_deleted():
        return _DONATED
    if hasattr(array, "unsafe_raw_buffer"):
        return None
    # Older JAX does not delete an array that it copies in place of a donation. The only sign is
    # that nobody has the array any more.
    alive = weakref.ref(array)
    del array
    return _DONATED if alive() is None else None


def _check_not_deleted(array: Any) -> None:
    if array.is_deleted():
        raise Error(Code.FAILED_PRECONDITION, "the jax.Array has been deleted or donated")


def check_usable(array: Any) -> None:
    if not is_array(array):
        raise invalid(f"expected a jax.Array, not a {type_name(array)}")
    check_live(array)
    if shapes.xla_type(array.dtype) is None:
        raise invalid(f"a jax.Array of {array.dtype} has no plain bytes")


def check_live(array: Any) -> None:
    if isinstance(array, sys.modules["jax"].core.Tracer):
        raise invalid("the jax.Array is a tracer, which has no memory: call rawbuf outside jit")
    _check_not_deleted(array)


def _device_of(array: Any) -> str:
    (device,) = array.sharding.device_set
    if name := device_name(device):
        return name
    raise Error(Code.UNIMPLEMENTED, f"the jax.Array is on {device}, which is neither CPU nor CUDA")


def device_name(device: Any) -> str | None:
    """Our name for a JAX device, if we serve its platform."""
    if device.platform in ("cpu", "rawbuf"):
        return "cpu:0"
    if device.platform == "rawbuf_cuda" or "cuda" in device.client.platform_version.lower():
        return f"cuda:{device.local_hardware_id}"
    return None


@functools.lru_cache(maxsize=256)  # Each step of a donating loop asks for the same answer.
def _stored_form(dtype: Any, dims: tuple[int, ...], layout: Any) -> tuple[shapes.Shape, int]:
    """The shape, and its size in bytes: JAX's own answer is too large for some packed arrays."""
    element_type = shapes.xla_type(dtype)
    assert element_type is not None
    order = range(len(dims)) if layout is None else layout.major_to_minor
    shape = shapes.build(element_type, dims, order[::-1], tiles=(layout and layout.tiling) or ())
    return shape, shape.device_size()


def _hold(array: Any) -> object:
    """An object that keeps the memory through deletion and donation, if JAX offers one."""
    # Packed types and our own platforms have no export.
    with contextlib.suppress(RuntimeError, BufferError):
        return array.__dlpack__()
    # Older JAX lacks this, and so does the stock CUDA plugin.
    with contextlib.suppress(RuntimeError, AttributeError):
        return array.unsafe_raw_buffer()
    return None
