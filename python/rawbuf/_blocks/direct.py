"""An offload or a restore outside a trace: a program for JAX's arrays, and a table for the rest."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np

from rawbuf._arguments.annotations import PyTree
from rawbuf._arguments.host import Array
from rawbuf._blocks import step
from rawbuf._blocks.leaves import Leaf, Share, served_name, shares_of
from rawbuf._blocks.memory import Request, c_column
from rawbuf._buffers import forms
from rawbuf._buffers.forms import Form, Located
from rawbuf._buffers.tables import Column
from rawbuf._buffers.views import view_of
from rawbuf._events.work import start
from rawbuf._interop import jax_arrays, jax_internals
from rawbuf._native.error import Error, invalid
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, create_owned
from rawbuf._native.table import Code
from rawbuf._trees.paths import Tree
from rawbuf._trees.programs import MOST_ARRAYS, Launch, Program, is_gpu, program_for, words_on
from rawbuf._trees.sources import is_jax
from rawbuf._trees.targets import Target, target_of

# A call pads its lists to this, or to a power of four times it, so that few are compiled.
_LEAST_COUNT = 256

_Group: TypeAlias = "_Programmed | _Foreign"


def move(request: Request, tree: Tree, leaves: list[Leaf], numbers: Column) -> PyTree:
    """Whatever is raised, the caller's caches stay usable."""
    refs = [i for i, it in enumerate(tree.leaves) if type(it) is jax.Ref]
    caches = list(tree.leaves)
    for index in refs:
        caches[index] = jax_internals.ref_array(caches[index])
    if len({*map(id, caches)}) < len(caches):
        raise invalid("one array stands at two leaves of the caches")
    groups = _plan(request, tree, leaves, caches)
    request.memory.order.catch_up()
    _check_held(request, groups, numbers)
    launches: list[tuple[list[int], Launch]] = []
    try:
        for group in groups:
            if not group.run(request, caches, numbers, launches):
                _check_held(request, groups, numbers)
                raise Error(Code.ABORTED, "a device could not move its blocks")
        results = list(caches)
        for indices, launch in launches:
            for index, array in zip(indices, launch.arrays(), strict=False):
                results[index] = array
        for index in refs:
            if request.restores:
                jax_internals.replacer(results[index])(caches[index])
            results[index] = tree.leaves[index]
        return tree.structure.unflatten(results)
    except BaseException:
        for _, launch in launches:
            request.memory.order.follow(launch.status())
            launch.undo_donation()
        raise


def _plan(
    request: Request, tree: Tree, leaves: list[Leaf], caches: list[PyTree]
) -> Sequence[_Group]:
    """Checks all the caches before any is consumed. Those of JAX are planned once."""
    known = None
    if jax_internals.ARRAY.cached in {*map(type, caches)} and all(map(is_jax, caches)):
        if any(map(jax_internals.ARRAY.cached.is_deleted, caches)):
            tree.each(lambda _, it: jax_arrays.check_live(it), caches)
        known = request.flags, *leaves, *map(target_of, caches)
        if (planned := request.memory.plans.get(known)) is not None:
            return list(planned)
    found = tree.each(functools.partial(_find, request), caches, leaves)
    members: dict[object, list[int]] = {}
    for index, each in enumerate(found):
        members.setdefault(each.devices if isinstance(each, Target) else None, []).append(index)
    groups = [
        (_Foreign if devices is None else _Programmed)(request, some, leaves, found)
        for devices, indices in members.items()
        for some in (indices[i : i + MOST_ARRAYS] for i in range(0, len(indices), MOST_ARRAYS))
    ]
    if known:
        request.memory.plans[known] = groups
    return groups


def _find(request: Request, _given: object, value: object, leaf: Leaf) -> PyTree:
    if is_jax(value):
        jax_arrays.check_live(value)
        request.check_form(found := target_of(value), leaf)
        return found
    view = view_of(value, "the cache", is_written=request.restores)
    request.check_form(view, leaf)
    if request.layer is None:
        return forms.locate(view, is_written=request.restores)
    if view.host is None:
        raise Error(Code.UNIMPLEMENTED, "a stacked cache must be JAX's, or in host memory")
    one = forms.locate_host(view.host[None if request.is_sliced else (request.layer, None)])
    part = one.form.parts[0]._replace(origin=(request.layer, *[0] * (len(leaf.shape) - 1)))
    return one._replace(form=Form(leaf.dtype, leaf.shape, (part,)))


def _check_held(request: Request, groups: Sequence[_Group], numbers: Column) -> None:
    if request.restores and not request.memory.has([], numbers[1]).all():
        shares: list[Share] = []
        for leaf, form in (it for group in groups for it in group.forms):
            shares += shares_of(leaf, form.parts, request.layer)
        for slot in numbers[1, ~request.memory.has(shares, numbers[1])] if shares else ():
            cause = "it was never written, or was discarded, or only partly written by this process"
            raise Error(Code.FAILED_PRECONDITION, f"slot {slot} holds no whole block: {cause}")


def _table(request: Request, leaves: Sequence[Leaf], found: Sequence[Located]) -> Owned:
    views = forms.views_of(found, tuple([leaf.number for leaf in leaves]))
    make = functools.partial(create_owned, api.block_table_destroy)
    pool = request.memory.open_handle()
    if request.refills:
        return make(api.block_table_create_layer, pool, *views, request.layer is not None)
    return make(api.block_table_create, pool, *views)


class _Foreign:
    """Some caches whose memory we can reach ourselves."""

    def __init__(
        self, request: Request, indices: list[int], leaves: list[Leaf], found: list[Located]
    ) -> None:
        self._found = [found[i] for i in indices]
        self.forms = [(leaves[i], found[i].form) for i in indices]
        self._table = _table(request, [leaves[i] for i in indices], self._found)

    def run(self, request: Request, _caches: object, numbers: Column, _launches: object) -> bool:
        slot = api.block_table_restore if request.restores else api.block_table_offload
        lists = [*map(c_column, numbers)]
        start(lambda *end: slot(self._table, *lists, len(lists[0]), *end), (), [self._found]).wait()
        forms.check_copied(self._found)
        return True


class _Programmed:
    """Some arrays of JAX on the same devices. An offload reads them, and a restore takes them."""

    def __init__(
        self, request: Request, indices: list[int], leaves: list[Leaf], found: list[Target]
    ) -> None:
        self._indices, self._targets = indices, tuple([found[i] for i in indices])
        self.forms = [(leaves[i], found[i].form) for i in indices]
        self._check(request)
        self._shards = self._describe_shards()
        self._programs: dict[int, PyTree] = {}
        request.memory.prepare(self._targets[0].devices)

    def _check(self, request: Request) -> None:
        """Has the library plan these shards, at an address that it will not touch."""
        for it in self._targets:
            served_name(it.devices[0])
            if not (it.can_be_filled and it.is_row_major):
                cause = f"a cache must be row-major and in device memory, but has {it.layout}"
                raise Error(Code.UNIMPLEMENTED, f"{cause} on {it.sharding}")
        shares = [
            it for leaf, form in self.forms for it in shares_of(leaf, form.parts, request.layer)
        ]
        nowhere = [Located(Form(it.dtype, it.shape, (part,)), [64], None) for it, part in shares]
        _table(request, [leaf for leaf, _ in shares], nowhere)

    def _describe_shards(self) -> Array:
        """The end of each device's plan. An offload reads the first of some replicas."""
        rows: list[list[int]] = [[] for _ in self._targets[0].devices]
        for leaf, form in self.forms:
            origins = [part.origin or () for part in form.parts]
            for device, origin in enumerate(origins):
                rows[device] += [leaf.number, origins.index(origin) == device, *origin]
        return np.array(rows, np.int32)

    def _program(self, request: Request, count: int, width: int) -> Program:
        arguments = self._targets, True, request.restores, width
        if not is_gpu(self._targets[0].devices[0]):
            return program_for(*arguments)
        leaves = [leaf for leaf, _ in self.forms]
        return program_for(*arguments, request.outline(step.DEFERS_ERRORS, count, leaves))

    def _plans(self, request: Request, numbers: Column, count: int) -> Array:
        used = numbers.shape[1]
        first = 5 + 2 * count + (request.layer is not None)
        rows = np.full((len(self._shards), first + self._shards.shape[1]), -1, np.int32)
        rows[:, :5] = request.flags | step.DEFERS_ERRORS, 0, *request.key_words, count
        rows[:, 5 : 5 + used], rows[:, 5 + count : 5 + count + used] = numbers
        rows[:, first:] = self._shards
        if request.layer is not None:
            rows[:, first - 1] = request.layer
        return rows

    def run(
        self,
        request: Request,
        caches: list[PyTree],
        numbers: Column,
        launches: list[tuple[list[int], Launch]],
    ) -> bool:
        """Gives whether it succeeded. The program itself must not fail, or its arrays are lost."""
        count = _LEAST_COUNT
        while count < numbers.shape[1]:
            count *= 4
        rows = self._plans(request, numbers, count)
        if (program := self._programs.get(count)) is None:
            program = self._programs[count] = self._program(request, count, rows.shape[1])
        launch = Launch(program, [caches[i] for i in self._indices])
        launches.append((self._indices, launch))
        launch.run(words_on(program.devices, rows))
        request.memory.order.check()
        with jax.transfer_guard_device_to_host("allow"):
            return not any(np.asarray(it)[0] for it in launch.status())
