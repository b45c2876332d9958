"""`Agent`: shares this process's memory, and attaches that of others."""

import contextlib
import ctypes
import functools
import math
import numbers
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rawbuf._arguments.annotations import PyTree
from rawbuf._arguments.text import PathLike, clean, path_bytes
from rawbuf._blocks.pool import BlockPool
from rawbuf._buffers import forms
from rawbuf._buffers.buffer import Buffer
from rawbuf._events.event import Event, Promise
from rawbuf._events.work import finish, interruptibly, start
from rawbuf._files.checkpoint import Checkpoint
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.handles import Borrowed, Closing, Owned
from rawbuf._native.library import api, check, create, create_owned, handle_array
from rawbuf._native.table import FOREVER
from rawbuf._peers import nixl
from rawbuf._peers.remote import RemoteArrays, RemoteBuffer


class Agent(Closing):
    """This process's place among its peers. It needs NIXL.

    By default it opens no port, and reaches only this user's processes on this host. With
    `trusted_network` it uses TCP or RDMA on one `interface`, such as "eth0", and whoever can reach
    it there can read and write the whole process.

    Copies fail once their peer has been silent for `timeout` seconds, and a peer that is idle for
    as long loses its version of our arrays. `library` is NIXL's libnixl_capi.so, which by default
    is found in its wheel.
    """

    __module__ = "rawbuf"

    def __init__(
        self,
        interface: str = "lo",
        *,
        trusted_network: bool = False,
        timeout: float | None = 60,
        library: PathLike | None = None,
    ) -> None:
        if not isinstance(trusted_network, bool):
            raise invalid(f"trusted_network must be True or False, not {trusted_network!r}")
        if not (isinstance(interface, str) and clean(interface).isprintable()):
            raise invalid(f"the interface is a name, such as 'eth0', not {interface!r}")
        if not (timeout is None or (isinstance(timeout, numbers.Real) and timeout > 0)):
            raise invalid(f"timeout must be a positive number of seconds or None, not {timeout!r}")
        self.interface, self.timeout = clean(interface), timeout
        self.trusted_network = trusted_network
        path = nixl.find_library() if library is None else library
        self._limit = FOREVER if timeout is None else math.ceil(min(timeout * 1000, 2**62))
        slot = api.agent_create_trusted if trusted_network else api.agent_create
        settings = self.interface.encode(), path and path_bytes(path), self._limit
        self._handle = create_owned(api.agent_destroy, slot, *settings)
        # For each card of arrays, their layout and the lock of its refreshes.
        self._snapshots: dict[bytes, tuple[forms.Layout, threading.Lock]] = {}
        # At exit too, before Python frees the arrays that peers may be reading.
        self._close = weakref.finalize(self, api.agent_close, self._handle)

    def share(self, shared: PyTree) -> bytes:
        """Gives a card, to be sent to peers by any channel. The memory is kept until `unshare`.

        Peers read and write a `RawBuffer` or a `BlockPool` in place. Of a tree of arrays, they read
        a snapshot that is taken now, with each leaf named by its dotted path: see `refresh`. Of an
        array that lies in several processes, each shares its own shards.
        """
        buffer = shared.buffer if isinstance(shared, BlockPool) else shared
        if not isinstance(buffer, Buffer):
            return self._share_arrays(shared)
        if buffer._foreign and not buffer._foreign.is_held:
            raise invalid("this alias cannot keep its memory, so peers cannot be given it")
        buffer._wait_for_memory()
        card = _new_card(api.agent_share, self._handle, buffer._source())
        buffer._source().keep_owner_for_exports()
        return card

    def refresh(self, card: bytes, arrays: PyTree) -> int:
        """Publishes the next version of the arrays of one of this agent's cards, and returns it.

        The card stays the same, and peers keep the versions that they have attached. If they hold
        two, this waits until one is closed, or its readers have died or are idle past the timeout.
        """
        from rawbuf._peers import snapshot

        if (known := self._snapshots.get(card := _checked(card))) is None:
            raise invalid("the card is not for arrays that this agent shares")
        layout, refreshing = known
        snapshot.check_fit(found := snapshot.locate(arrays), layout)
        with refreshing:
            return self._fill(card, [found[name] for name in layout])

    def unshare(self, card: bytes) -> None:
        """Refuses all later use of one of this agent's cards, and lets go of its memory."""
        check(api.agent_unshare(self._handle, card := _checked(card), len(card)))
        self._snapshots.pop(card, None)

    def attach(self, card: bytes | Sequence[bytes], *, newer_than: int | None = None) -> Any:
        """Connects to a card's owner. It gives a `RemoteBuffer`, or for a tree its `RemoteArrays`.

        Those are the newest version, and stay so until they are closed. A list of cards, one from
        each process of a trainer, gives whole arrays of one version. It waits, for up to the
        agent's timeout, until there is a version that is later than `newer_than`.
        """
        cards = [*map(_checked, card if isinstance(card, list | tuple) else [card])]
        if not cards:
            raise invalid("there is no card to attach")
        try:
            oldest = 0 if newer_than is None else min(max(operator.index(newer_than), 0), 2**62)
        except TypeError:
            raise invalid(f"newer_than is a version, not a {type_name(newer_than)}") from None
        give_up = Promise()
        try:
            return interruptibly(functools.partial(self._attach, cards, oldest, give_up.event))
        finally:
            give_up.set()

    def close(self) -> None:
        """Stops answering, cancels its copies in flight, and lets go of what it shares."""
        self._close()

    def __repr__(self) -> str:
        reach = f"on {self.interface}" if self.trusted_network else "for this user and host"
        return f"<rawbuf.Agent {reach}{'' if self._close.alive else ', closed'}>"

    def _attach(
        self, cards: list[bytes], newer_than: int, give_up: Event
    ) -> RemoteBuffer | RemoteArrays:
        count = len(cards)
        media, arrays = (ctypes.c_void_p * count)(), (ctypes.c_void_p * count)()
        given = (ctypes.c_char_p * count)(*cards), (ctypes.c_size_t * count)(*map(len, cards))
        waiting = newer_than, self._limit, give_up._handle
        check(api.agent_attach_all(self._handle, *given, count, *waiting, media, arrays))
        owned = [Owned(it, api.medium_destroy) for it in media]
        # Each keeps its agent open.
        if not arrays[0]:
            return RemoteBuffer(Borrowed(media[0] or 0, (owned, self)), "a peer's buffer")
        handles = [Borrowed(it or 0, (Owned(it, api.checkpoint_destroy), self)) for it in arrays]
        return RemoteArrays([Checkpoint(it, "a peer") for it in handles])

    def _share_arrays(self, arrays: PyTree) -> bytes:
        from rawbuf._peers import snapshot

        layout = snapshot.layout_of(found := snapshot.locate(arrays))
        shapes = [forms.row_major(*form) for form in layout.values()]
        names = (ctypes.c_char_p * len(layout))(*map(str.encode, layout))
        described = names, handle_array(shapes), len(layout)
        card = _new_card(api.agent_share_arrays, self._handle, *described)
        try:
            self._fill(card, [*found.values()])
        except BaseException:
            with contextlib.suppress(Error):
                self.unshare(card)
            raise
        self._snapshots[card] = layout, threading.Lock()
        return card

    def _fill(self, card: bytes, sources: list[forms.Located]) -> int:
        share, views = (self._handle, card, len(card)), forms.views_of(sources)
        event = start(lambda *end: api.agent_refresh(*share, *views, *end), (), [sources])
        try:
            event.wait()
        except BaseException:
            # Ctrl-C ends a wait for readers, but not a copy, whose sources may change next.
            api.error_destroy(api.agent_cancel_refresh(*share))
            finish(event)
            raise
        return create(api.agent_version, *share)


def _new_card(slot: Callable[..., int | None], *args: object) -> bytes:
    card = create_owned(api.card_destroy, slot, *args)
    return ctypes.string_at(api.card_data(card), api.card_size(card))


def _checked(card: object) -> bytes:
    if not isinstance(card, bytes | bytearray | memoryview):
        raise invalid(f"a card is bytes, not a {type_name(card)}")
    return bytes(card)
