"""`assign`: checks each pair of leaves, and keeps sources from being overwritten too early."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from rawbuf._interop import jax_arrays
from rawbuf._native.error import invalid
from rawbuf._trees import putting, sources
from rawbuf._trees.copies import Copies, Progress
from rawbuf._trees.filling import OWN_MEMORY, Fill
from rawbuf._trees.paths import Tree
from rawbuf._trees.targets import Target, target_of


class Overwrite(NamedTuple):
    """A leaf that JAX overwrites by itself: keys, a move between accelerators, another platform."""

    dst: Any
    src: Any

    def run(self) -> Any:
        dst, src = self
        if any(device.platform.startswith("rawbuf") for device in dst.devices()):
            dst.delete()  # These devices run no programs.
            return src
        form = dst.sharding if _has_keys(dst) else dst.format
        return _overwriter(form if dst.committed else None)(dst, src)


@functools.lru_cache(maxsize=256)
def _overwriter(form: Any) -> Any:
    return jax.jit(lambda _dst, src: src, donate_argnums=0, keep_unused=True, out_shardings=form)


def assign_tree(dst: Any, src: Any, cast: bool, progress: Progress) -> Any:
    tree = Tree(dst)
    are_apart = all(hasattr(it, OWN_MEMORY) or not sources.is_jax(it) for it in tree.leaves)
    pairs = _Pairs(cast, id if are_apart else _memory_of)
    plans = tree.each(pairs.plan, range(len(tree.leaves)), tree.match(src, "src"))
    results = list(tree.leaves)
    try:
        with Copies(progress) as copies:
            putting.make(tree, _without_overlap(plans), copies, results)
    except BaseException as error:
        error.destination = tree.structure.unflatten(pairs.tied(results))  # type: ignore[attr-defined]
        raise
    return tree.structure.unflatten(pairs.tied(results))


class _Pairs:
    """Plans the leaves in order. Memory that several of them share is donated by the first."""

    def __init__(self, cast: bool, memory_of: Callable[[Any], object]) -> None:
        self._cast, self._memory_of = cast, memory_of
        # The first leaf in each piece of memory, and its source.
        self._first: dict[object, tuple[int, Any]] = {}
        self._ties: dict[int, int] = {}

    def tied(self, results: list[Any]) -> list[Any]:
        for leaf, first in self._ties.items():
            results[leaf] = results[first]
        return results

    def plan(self, dst: Any, leaf: int, src: Any) -> Any:
        if not sources.is_jax(dst):
            _check_shape(np.shape(dst), np.shape(src))
            return putting.plan(src, leaf, None, None)
        jax_arrays.check_live(dst)
        first, first_src = self._first.setdefault(self._memory_of(dst), (leaf, src))
        if first != leaf and src is first_src:
            self._ties[leaf] = first
            return None
        donor = dst if first == leaf else None
        if type(src) in sources.SCALARS and not _has_keys(dst):
            self._check_type(dst, np.result_type(dst.dtype, src))
            src = sources.scalar_array(src, dst.dtype)
        if _has_keys(dst) or _needs_jax(wanted := target_of(dst), src):
            return self._plan_for_jax(dst, src, donor)
        source = sources.source_of(src)
        _check_shape(dst.shape, source.form.shape)
        self._check_type(dst, source.form.dtype)
        return Fill(leaf, sources.castable(source, dst.dtype), wanted, donor)

    def _plan_for_jax(self, dst: Any, src: Any, donor: Any) -> Any:
        if sources.is_jax(src):
            jax_arrays.check_live(src)
        else:
            source = sources.source_of(src)
            src = sources.on_host(source, source.form.dtype)
        _check_shape(dst.shape, src.shape)
        self._check_type(dst, src.dtype)
        # A copy is taken now, since the source may be a destination too.
        stays = not (dst.committed or getattr(src, "committed", False))
        dtype = None if src.dtype == dst.dtype else dst.dtype
        moved = putting.Move(src, None if stays else dst.sharding, dtype).run()
        return putting.Move(moved, None, None) if donor is None else Overwrite(dst, moved)

    def _check_type(self, dst: Any, given: Any) -> None:
        if given == dst.dtype:
            return
        can_cast = isinstance(given, np.dtype) and not _has_keys(dst)
        if not (can_cast and (self._cast or sources.canonical(given) == dst.dtype)):
            advice = ": pass cast=True" if can_cast else ""
            raise invalid(f"the source is {given}, but the destination is {dst.dtype}{advice}")


def _check_shape(wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
    if tuple(given) != wanted:
        raise invalid(f"the source's shape is {tuple(given)}, but the destination's is {wanted}")


def _has_keys(array: Any) -> bool:
    return not isinstance(array.dtype, np.dtype)


def _needs_jax(wanted: Target, src: Any) -> bool:
    if not wanted.can_be_filled or not sources.is_jax(src):
        return not wanted.can_be_filled
    if sources.is_opaque(src):
        return True
    jax_arrays.check_live(src)
    return not (wanted.is_on_host or target_of(src).is_on_host)


def _memory_of(array: Any) -> object:
    """Equal for arrays that share their memory, as `jax.device_put` of a placed array does."""
    if _has_keys(array) or not (array.size and target_of(array).can_be_filled):
        return id(array), "object"
    return array._arrays[0].unsafe_buffer_pointer()


def _without_overlap(plans: list[Any]) -> list[Any]:
    """Copies aside each source whose memory is donated.

    A NumPy or DLPack view needs none of that: XLA sees it, and gives the result other memory.
    """
    fills = [it for it in plans if type(it) is Fill]
    at_risk = [it for it in fills if not isinstance(it.source.owner, np.ndarray)]
    if not at_risk:
        return plans
    donors = [it.donor for it in fills if it.donor is not None]
    donors += [it.dst for it in plans if type(it) is Overwrite and not _has_keys(it.dst)]
    donated = {place for donor in donors for place in sources.addresses(donor)}
    for fill in at_risk:
        if not donated.isdisjoint(sources.places_of(fill.source)):
            plans[fill.leaf] = fill._replace(source=sources.snapshot(fill.source))
    return plans
