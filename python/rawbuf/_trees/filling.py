"""Fills new or donated arrays from their sources: XLA gives the memory, and one plan writes it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax

from rawbuf._buffers.forms import Located
from rawbuf._buffers.gathering import check_media
from rawbuf._buffers.plans import Progress, copy_now
from rawbuf._interop import jax_internals
from rawbuf._trees.paths import Tree
from rawbuf._trees.programs import MOST_ARRAYS, OWN_MEMORY, Launch, program_for
from rawbuf._trees.targets import Target

# For smaller shards, putting them together again would cost more than faulting their pages in.
_LEAST_SHARD_BYTES = 32 << 10


class Fill(NamedTuple):
    """One leaf to be filled from `source`, in the memory of `donor` or else in new memory."""

    leaf: int
    source: Located
    target: Target
    donor: jax.Array | None = None


def fill(tree: Tree, fills: Sequence[Fill], results: list[object], progress: Progress) -> None:
    """Puts each array that a program gives into `results`, even if the copy then fails."""
    groups: dict[tuple[bool, tuple[jax.Device, ...]], list[Fill]] = {}
    # New arrays get programs of their own, which run first: one that fails loses all its donors.
    for each in sorted(fills, key=lambda it: it.donor is not None):
        groups.setdefault((each.donor is not None, each.target.devices), []).append(each)
    launches = [
        _Batch(group[first : first + MOST_ARRAYS])
        for group in groups.values()
        for first in range(0, len(group), MOST_ARRAYS)
    ]
    ordered = [each for launch in launches for each in launch.fills]
    dst = [array for launch in launches for array in launch.destinations()]

    def supply() -> None:
        if any(is_donated for is_donated, _ in groups):
            check_media([each.source for each in ordered])
        for launch in launches:
            launch.run()

    try:
        with tree.blaming([each.leaf for each in ordered]):
            copy_now([each.source for each in ordered], dst, progress, supply)
        for launch in launches:
            launch.collect(results)
    except BaseException:
        for launch in launches:
            launch.collect(results)
        raise


def _suits_a_program_per_device(fills: list[Fill]) -> bool:
    """Whether these are new arrays on several CPU devices, and large enough.

    XLA runs a program for one device on the caller's thread, and so reuses the memory of freed
    arrays as `jax.device_put` does. One for several devices runs on other threads, whose heaps
    glibc unmaps as soon as they are empty.
    """
    first, size = fills[0].target, sum([it.target.nbytes for it in fills])
    is_large = size >= _LEAST_SHARD_BYTES * len(fills) * len(first.devices)
    is_new = fills[0].donor is None and first.is_on_host and len(first.devices) > 1
    # A file is loaded once, into memory that is fresh on any thread.
    return is_new and is_large and not any(it.source.form.is_in_medium for it in fills)


class _Batch:
    """The fills of one program, or of one program for each device."""

    def __init__(self, fills: list[Fill]) -> None:
        self.fills = fills
        donors = [it.donor for it in fills if it.donor is not None]
        columns: Iterable[tuple[Target, ...]] = [tuple([it.target for it in fills])]
        if _suits_a_program_per_device(fills):
            columns = zip(*[it.target.shards for it in fills], strict=True)
        self._launches = [Launch(program_for(it, bool(donors)), donors) for it in columns]
        self._keys = [it.program.take_keys() for it in self._launches]

    def destinations(self) -> list[Located]:
        numbers = [number for it in self._keys for number in it.numbers]
        return [Located(it.target.result_form, numbers, self) for it in self.fills]

    def run(self) -> None:
        for launch, keys in zip(self._launches, self._keys, strict=True):
            launch.run(keys.array)
            launch.program.give_back(keys)

    def collect(self, results: list[object]) -> None:
        given = zip(*[it.arrays() for it in self._launches], strict=False)
        for each, parts in zip(self.fills, given, strict=False):
            array = parts[0] if len(parts) == 1 else assembled(each.target, parts)
            setattr(array, OWN_MEMORY, True)
            results[each.leaf] = array
            if each.donor is not None:
                each.donor.delete()  # Older JAX does not delete a donor that a view made it copy.


def assembled(target: Target, shards: Sequence[jax.Array]) -> jax.Array:
    return jax_internals.new_array(target.aval, target.sharding, shards, target.is_committed)
