"""The library's pool, and the calls on it that move no block of a cache."""

import ctypes
import itertools
import threading
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from rawbuf._arguments import shapes
from rawbuf._arguments.annotations import PyTree
from rawbuf._arguments.devices import device_handle, full_name, space_handle
from rawbuf._arguments.host import Array
from rawbuf._arguments.integers import int64
from rawbuf._arguments.text import PathLike, path_bytes
from rawbuf._blocks import step
from rawbuf._blocks.leaves import Leaf, Selection, Share, describe, served_name
from rawbuf._blocks.order import Order
from rawbuf._buffers.forms import Form, Located, views_of
from rawbuf._buffers.raw import RawBuffer
from rawbuf._buffers.tables import Column, columns
from rawbuf._events.event import Event, Promise
from rawbuf._events.work import finish, join, start
from rawbuf._interop import jax_internals
from rawbuf._interop.owner import Handle, Owner
from rawbuf._native.error import Error, invalid
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, check, create, create_owned, handle_array
from rawbuf._native.table import Code
from rawbuf._trees.paths import Tree
from rawbuf._trees.programs import is_gpu

_pool_numbers = itertools.count(1)


class Memory:
    """What a `BlockPool` and its parts share."""

    def __init__(self, caches: PyTree, slots: int, axis: PyTree, path: PathLike | None) -> None:
        tree = Tree(caches)
        leaves = tree.each(describe, range(len(tree.leaves)), tree.spread(axis, "axis"))
        if not leaves:
            raise invalid("the caches have no array")
        self.whole, self.slots = Selection(tree.structure.unflatten(leaves)), int64(slots, "slots")
        # Compiled code names the pool by this, so it is part of the key of JAX's persistent cache.
        # No two pools of a process share it, but a later run that does the same gets it again.
        text = str([(leaf.whole.text, leaf.axis) for leaf in leaves])
        self.key = zlib.crc32(text.encode()) << 32 | next(_pool_numbers)
        device = max(leaf.device for leaf in leaves)  # A GPU, if there is one.
        wholes = handle_array([leaf.whole for leaf in leaves])
        axes = (ctypes.c_size_t * len(leaves))(*[leaf.axis for leaf in leaves])
        names = (ctypes.c_char_p * len(leaves))(*_names(self.whole.leaves))
        file = None if path is None else path_bytes(path)
        arguments = (
            device_handle(device),
            wholes,
            axes,
            names,
            len(leaves),
            self.slots,
            file,
            self.key,
        )
        made = create_owned(api.block_pool_destroy, api.block_pool_create_named, *arguments)
        self._handle: Owned | None = made
        self.slot_bytes: int = api.block_pool_slot_bytes(made)
        self.leaf_count, self.has_alike_layers = len(leaves), _are_split_alike(leaves)
        self.order = Order(self.key)
        owner = Owner(catch_up=self.order.catch_up)
        whole = Handle(create(api.block_pool_buffer, made), owner)
        self.buffer = RawBuffer(whole, full_name(device))
        # What direct calls have planned.
        self.plans: dict[object, PyTree] = {}
        self.prepare({d for it in leaves if it.sharding for d in it.sharding.addressable_devices})

    def prepare(self, devices: Iterable[jax.Device]) -> None:
        """Gets now what calls on these devices need, which within a program could deadlock."""
        for device in filter(is_gpu, devices):
            space = space_handle(served_name(device), "device")
            check(api.block_pool_prepare(self.open_handle(), space))
            self.order.checker = weakref.WeakMethod(self._raise_refusal)

    def _raise_refusal(self) -> None:
        if (handle := self._handle) is not None:
            check(api.block_pool_check(handle))

    def open_handle(self) -> Owned:
        if (handle := self._handle) is None:
            raise Error(Code.FAILED_PRECONDITION, "the block pool is closed")
        return handle

    def has(self, shares: Sequence[Share], slots: Column) -> Array:
        """Whether each slot holds the shares, or with none, a whole block."""
        views, held = _views(shares) if shares else (None, 0), (ctypes.c_bool * len(slots))()
        check(api.block_pool_holds(self.open_handle(), *views, c_column(slots), len(slots), held))
        return np.array(memoryview(held), bool)

    def holds(self, part: Selection, slots: ArrayLike) -> Array:
        self.order.catch_up()
        listed, _ = columns((slots, 0), ("slots", "slots"))
        held = listed >= 0
        held[held] = self.has([*itertools.chain(*part.shares.values())], listed[held])
        return held.reshape(np.shape(slots)) if held.size == np.size(slots) else held

    def discard(self, slots: ArrayLike) -> None:
        listed = c_column(_without_padding(slots))
        self.order.catch_up()
        check(api.block_pool_discard(self.open_handle(), listed, len(listed)))

    def prefetch(self, part: Selection, slots: ArrayLike) -> Event:
        handle, listed = self.open_handle(), c_column(_without_padding(slots))
        self.order.check()

        # It needs no wait for programs: an offload discards what was prefetched from its slots.
        def fetch(device: str, own: list[Share]) -> Event:
            where = handle, space_handle(device, "device"), *_views(own), listed, len(listed)
            return start(lambda *end: api.block_pool_prefetch(*where, *end), (), [])

        return join([*itertools.starmap(fetch, part.shares.items())])

    def landed(self) -> Event:
        handle, runs = self.open_handle(), self.order.pending()
        if not runs or jax_internals.is_in_callback():
            return _landed(handle)
        promise = Promise()

        def watch() -> None:
            self.order.wait_for(runs)
            _landed(handle).wait()

        threading.Thread(target=promise._set_after, args=[watch], name="rawbuf-landed").start()
        return promise.event

    def close(self) -> None:
        if self._handle is not None:
            self.order.wait_for(self.order.pending())
        handle, self._handle = self._handle, None
        if handle is not None:
            self.buffer.close()
            self.plans.clear()
            finish(_landed(handle))


def _are_split_alike(leaves: Sequence[Leaf]) -> bool:
    """Whether a device's shard of one leaf tells its shards of all the leaves of that shape."""
    splits: dict[object, object] = {}
    for leaf in leaves:
        split = None
        if isinstance(named := leaf.sharding, jax.NamedSharding) and not named.is_fully_replicated:
            split = step.split_of(named.spec, len(leaf.shape)), named.mesh.shape_tuple
        if splits.setdefault((leaf.whole.text, leaf.axis), split) != split:
            return False
    return True


class Request(NamedTuple):
    """What is asked of all the leaves of one call."""

    memory: Memory
    restores: bool
    # The one layer of stacked caches that moves, and whether the caches are that layer alone.
    layer: PyTree = None
    is_sliced: bool = False
    # Whether the caches are one layer of many, stacked or not, so an offload may begin a refill.
    refills: bool = False

    @property
    def flags(self) -> int:
        layers = step.ONE_LAYER * (self.layer is not None) | step.IS_SLICED * self.is_sliced
        way = step.RESTORES if self.restores else step.MAY_KEEP
        return way | layers | step.REFILLS * self.refills

    @property
    def key_words(self) -> Array:
        return np.array([self.memory.key], np.uint64).view(np.int32)

    def outline(self, flags: int, count: int, leaves: Sequence[Leaf]) -> tuple[int, ...]:
        """A plan for `count` blocks, with stand-ins for all that only a device knows."""
        head = self.flags | flags | step.IS_TRACED, 0, *self.key_words.tolist(), count
        rows = [(leaf.number, 1, *[0] * len(self.shape_of(leaf))) for leaf in leaves]
        return *head, *[0] * (2 * count + (self.layer is not None)), *itertools.chain(*rows)

    def shape_of(self, leaf: Leaf) -> tuple[int, ...]:
        return leaf.shape[self.is_sliced :]

    def check_form(self, value: shapes.Typed, leaf: Leaf) -> None:
        if value.shape != self.shape_of(leaf) or value.dtype != leaf.dtype:
            given = f"{value.dtype}{list(value.shape)}"
            raise invalid(f"the cache is {given}, but the pool was made for {leaf}")


def _names(tree: PyTree) -> list[bytes]:
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
    return [path.encode(errors="backslashreplace") for path in paths]


def _landed(handle: Owned) -> Event:
    return start(lambda _after, _count, event: api.block_pool_landed(handle, event), (), [])


def _without_padding(slots: ArrayLike) -> Column:
    listed, _ = columns((slots, 0), ("slots", "slots"))
    return listed[listed >= 0]


def c_column(numbers: Column) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(numbers)).from_buffer_copy(numbers.tobytes())


def _views(shares: Sequence[Share]) -> tuple[object, int]:
    forms = [Located(Form(leaf.dtype, leaf.shape, (part,)), [0], None) for leaf, part in shares]
    return views_of(forms, tuple([leaf.number for leaf, _ in shares]))
