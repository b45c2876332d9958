"""`get`: copies all leaves to the host as one batch."""

from typing import Any, NamedTuple

import jax
import numpy as np

from rawbuf._arguments import host
from rawbuf._buffers import view_tables
from rawbuf._buffers.view_tables import Located, locate
from rawbuf._buffers.views import view_of
from rawbuf._interop import jax_arrays
from rawbuf._native.error import Error, invalid
from rawbuf._trees import sources
from rawbuf._trees.copies import Copies, Progress
from rawbuf._trees.paths import Tree
from rawbuf._trees.targets import target_of


class _Read(NamedTuple):
    """One leaf's result and, unless it is complete already, the copy that fills it."""

    result: Any
    source: Located | None = None
    destination: Located | None = None


def get_tree(values: Any, dtype: Any, out: Any, progress: Progress) -> Any:
    tree = Tree(values)
    outs = [None] * len(tree.leaves) if out is None else tree.match(out, "out")
    reads = tree.each(_plan, tree.spread(dtype, "dtype"), outs)
    leaves = [leaf for leaf, read in enumerate(reads) if read.source]
    src = [read.source for read in reads if read.source]
    dst = [read.destination for read in reads if read.destination]
    with Copies(progress) as copies:
        views = *view_tables.arguments(src), *view_tables.arguments(dst)
        try:
            copied = copies.start(views, (src, dst))
        except Error as error:
            raise tree.blame_array(error, leaves) from None
        copies.wait(copied)
    return tree.structure.unflatten([read.result for read in reads])


def _plan(value: Any, dtype: Any, out: Any) -> _Read:
    if sources.is_jax(value):
        jax_arrays.check_live(value)
        if not (value.is_fully_addressable or value.is_fully_replicated):
            raise invalid("some shards of the array are in other processes")
    if dtype is None and out is None and _is_free_in_jax(value):
        return _Read(jax.device_get(jax_arrays.computed(value) if sources.is_jax(value) else value))
    source = sources.source_of(value)
    shape = source.form.shape
    wanted = source.form.dtype if dtype is None else sources.named(dtype)
    result = host.new_array(shape, wanted) if out is None else out
    view = view_of(result, "out", is_written=True)
    if view.shape != shape:
        raise invalid(f"the array's shape is {shape}, but that of out is {view.shape}")
    if view.dtype != wanted:
        advice = ": pass dtype to cast" if dtype is None else ""
        raise invalid(f"the array is {wanted}, but out is {view.dtype}{advice}")
    return _Read(result, sources.castable(source, wanted), locate(view))


def _is_free_in_jax(value: Any) -> bool:
    """Whether `jax.device_get` copies nothing, or is the only way."""
    if not sources.is_jax(value):
        return isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__")
    if sources.is_opaque(value):
        return True
    found = target_of(value)
    return found.is_on_host and value.is_fully_replicated and found.shard.element_bits >= 8
