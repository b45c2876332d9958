"""Finds the values for each leaf of a tree by its dotted path, such as `layers.10.w`."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping

import jax
import numpy as np

from rawbuf._arguments.annotations import PyTree
from rawbuf._native.error import invalid, type_name
from rawbuf._trees import kinds, layouts, sources
from rawbuf._trees.paths import with_dicts

# An error lists this many leaves of each kind.
_MOST_LISTED = 12

KeyPath = tuple[object, ...]


def by_name(values: PyTree, like: PyTree, role: str) -> list[PyTree]:
    """The value for each leaf of `like`. One error tells of all that do not fit."""
    leaves = _named(like, {}, f"two leaves of {role}")
    found = {name: kinds.as_number(it) for name, it in _named(values, leaves).items()}
    odd = [
        f"{name} is {_shape(found[name], leaf)}, not {np.shape(leaf)}"
        for name, leaf in leaves.items()
        if name in found and _shape(found[name], leaf) != np.shape(leaf)
    ]
    missing, extra = (
        [it for it in leaves if it not in found],
        [it for it in found if it not in leaves],
    )
    faults = {"missing": missing, "extra": extra, "of another shape": odd}
    if lines := [f"{len(it)} {kind}: {_listed(it)}" for kind, it in faults.items() if it]:
        raise invalid("\n  ".join([f"the leaves do not fit {role}", *lines]))
    return [found[name] for name in leaves]


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """The leaves that a save or a share stores."""
    if "" in (found := _named(_in_order(tree), {})) and found[""] is tree:
        raise invalid(f"a {type_name(tree)} has no name: give a tree of arrays, such as a dict")
    return found


def all_leaves(tree: PyTree) -> list[PyTree]:
    """The same leaves, whatever is wrong with their names."""
    return _flatten(jax.tree.leaves, _in_order(tree))


def _in_order(tree: PyTree) -> PyTree:
    return OrderedDict(tree) if type(tree) is dict else tree  # JAX sorts the keys of a dict.


def _flatten(how: Callable[[PyTree], list[PyTree]], tree: PyTree) -> list[PyTree]:
    try:
        return how(with_dicts(tree))
    except ValueError as error:
        raise invalid(f"JAX cannot flatten the tree: {error}") from None


def _named(
    tree: PyTree, wanted: Mapping[str, object], culprits: str = "two leaves"
) -> dict[str, PyTree]:
    """The leaves by name. A list that stands where one of the `wanted` arrays does is stacked."""
    variables: set[KeyPath] = set()

    def name(path: KeyPath) -> str:
        own = path[:-1] if variables and path[:-1] in variables else path
        return str(jax.tree_util.keystr(own, simple=True, separator="."))

    def is_one_array(path: KeyPath, node: PyTree) -> bool:
        if _is_variable(node.__class__) and jax.tree.structure(node).num_nodes == 2:
            variables.add(path)
        return isinstance(node, list | tuple) and name(path) in wanted

    leaves = _flatten(lambda it: jax.tree.leaves_with_path(it, is_one_array, True), tree)
    found: dict[str, PyTree] = {}
    for path, leaf in leaves:
        if (key := name(path)) in found:
            raise invalid(f"{culprits} are named {key!r}")
        found[key] = layouts.lazy(leaf) if isinstance(leaf, list | tuple) else leaf
    return found


@functools.lru_cache(maxsize=256)
def _is_variable(kind: type) -> bool:
    """Flax wraps each array in one of these, whose field is no part of the array's name."""
    names = [it.__name__ for it in kind.__mro__ if it.__module__.startswith("flax.")]
    return not {"Variable", "VariableState", "AxisMetadata"}.isdisjoint(names)


def _shape(value: PyTree, like: PyTree) -> tuple[int, ...]:
    """Keys may come as their bits, which have one more axis."""
    shape = tuple(value.shape if hasattr(value, "shape") else np.shape(value))
    if hasattr(like, "dtype") and sources.has_keys(like):
        bits = jax.eval_shape(jax.random.key_data, like).shape
        is_odd = np.shape(sources.bits(value)) != bits and not kinds.has_other_keys(like, value)
        return (*shape, -1) if is_odd else like.shape
    return shape


def _listed(names: list[str]) -> str:
    return "; ".join(names[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED))
