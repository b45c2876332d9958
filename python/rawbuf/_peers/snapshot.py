"""Describes a tree of arrays to the library, as the contents of a snapshot."""

import functools
import math

from rawbuf._arguments.annotations import PyTree
from rawbuf._arguments.host import DType
from rawbuf._buffers.forms import Form, Layout, Located
from rawbuf._buffers.plans import snapshot
from rawbuf._interop import jax_arrays
from rawbuf._native.error import invalid
from rawbuf._peers.entries import Entry
from rawbuf._trees import kinds, matching, sources


def locate(arrays: PyTree) -> dict[str, Located]:
    """The memory of each array once it has been computed, or of its shards in this process."""
    found = {}
    for name, array in matching.named_leaves(arrays).items():
        if not name.isprintable():
            raise invalid(f"{name!r} cannot be the name of an array")
        source = sources.named_source(name, sources.bits(jax_arrays.value_of(array)))
        keys = kind if (kind := kinds.kind_of(array)).startswith(kinds.KEY) else ""
        if source.fit:
            source, _ = source.fit(None)
        if (shards := _shards_of(source.form)) is None:
            whole = Entry(name, source.form.shape, (0,) * len(source.form.shape), keys)
            found[whole.text() if keys else name] = source
        for origin, (index, form) in (shards or {}).items():
            entry = Entry(name, tuple(source.form.shape), origin, keys)
            found[entry.text()] = source._replace(form=form, places=[source.places[index]])
    # Peers may read a version as soon as it is filled, so a source must pass its check before that.
    return {name: snapshot(it) if it.check else it for name, it in found.items()}


@functools.lru_cache(maxsize=4096)
def _shards_of(form: Form) -> dict[tuple[int, ...], tuple[int, Form]] | None:
    """By origin, a part's index and its form as an array of its own; or None if all are here."""
    parts = {tuple(part.origin or ()): (index, part) for index, part in enumerate(form.parts)}
    if sum(math.prod(part.shape.dims) for _, part in parts.values()) == math.prod(form.shape):
        return None
    shards = {}
    for origin, (index, part) in parts.items():
        alone, space = (part._replace(origin=None),), form.spaces[index : index + 1]
        shards[origin] = index, Form(form.dtype, part.shape.dims, alone, form.field, space)
    return shards


def layout_of(found: dict[str, Located]) -> Layout:
    return {name: (it.form.dtype, tuple(it.form.shape)) for name, it in found.items()}


def check_fit(found: dict[str, Located], layout: Layout) -> None:
    given = layout_of(found)
    for name in given | layout:
        if given.get(name) != layout.get(name):
            old, new = (_describe(it.get(name)) for it in (layout, given))
            array, _, shard = name.partition("\t")
            where = f"at {array!r}" + (shard and f", for the shape, origin and kind {shard}")
            raise invalid(f"{where}: the card has {old}, but the refresh has {new}")


def _describe(form: tuple[DType, tuple[int, ...]] | None) -> str:
    return f"{form[0]}{list(form[1])}" if form else "nothing"
