"""Keeps a donation that has to copy from running out of memory.

On the CPU, XLA copies a donated array of which a view is alive. If that copy fails, the array is
gone all the same, and so is every other array of the program. Nothing says whether there is a view.
"""

import mmap

import jax

from rawbuf._buffers.raw import RawBuffer
from rawbuf._interop import jax_arrays, jax_internals
from rawbuf._interop.owner import Owner, wrap
from rawbuf._native.error import Error
from rawbuf._native.table import Code
from rawbuf._trees.filling import Fill, assembled
from rawbuf._trees.paths import Tree
from rawbuf._trees.programs import program_for
from rawbuf._trees.targets import Target

# A process that lacks even this much cannot go on anyway.
_TRIFLE = 1 << 20


def make_room(tree: Tree, fills: list[Fill]) -> None:
    """If memory is too short to copy all donors, detaches each from its views now, one at a time.

    Each donor keeps its values, whether this succeeds or raises.
    """
    donated = [it for it in fills if it.donor is not None and it.target.is_on_host]
    if _has_room(sum([it.target.nbytes for it in donated])):
        return
    for fill in donated:
        try:
            _part_from_views(fill.donor, fill.target)
        except Error as error:
            raise tree.blame(error, fill.leaf) from None


def _has_room(size: int) -> bool:
    try:
        if size >= _TRIFLE:
            mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def _part_from_views(array: jax.Array, target: Target) -> None:
    """Donates the array to a program that writes nothing, and points it at the result."""
    places, kept = jax_arrays.addresses(array), jax_arrays.raw_references(array)
    program = program_for((target,), True)
    try:
        executed = program.execute([program.take_keys().array, array])
        (result,) = jax.block_until_ready(program.take_results(executed))
        jax_internals.replacer(assembled(target, jax_internals.local_shards(result) or ()))(array)
    except RuntimeError as error:
        cause = "a view of the array, such as one from `get`, is alive, so donating it needs a copy"
        raise Error(Code.RESOURCE_EXHAUSTED, f"{cause}: {error}") from None
    finally:
        if array.is_deleted() and all(kept):
            jax_internals.replacer(_revived(target, places, kept))(array)


def _revived(target: Target, places: list[int], kept: tuple[object, ...]) -> jax.Array:
    """An array over the memory that a failed donation has left to the views."""
    size, shards = target.shard.device_size(), []
    for place, keeper, device in zip(places, kept, target.devices, strict=True):
        memory = RawBuffer(wrap(place, size, True, owner=Owner(keeper)), "cpu:0", target.shard)
        shards.append(jax.device_put(jax.dlpack.from_dlpack(memory), device))
    return assembled(target, shards)
