"""`Agent`: shares this process's memory, and attaches that of others."""

import ctypes
import math
import numbers
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

from rawbuf._arguments.text import PathLike, clean, path_bytes
from rawbuf._blocks.pool import BlockPool
from rawbuf._buffers import view_tables
from rawbuf._buffers.buffer import Buffer
from rawbuf._events.event import time_slices
from rawbuf._events.work import finish, start
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.handles import Borrowed, Owned
from rawbuf._native.library import api, check, create
from rawbuf._native.table import FOREVER, Code
from rawbuf._peers import nixl
from rawbuf._peers.remote import RemoteArrays, RemoteBuffer


class Agent:
    """This process's place on a network. It needs NIXL.

    It listens on one `interface`, such as "eth0". Whoever can reach it there can read and write the
    whole process, so the network must be trusted. Copies fail once their peer has been silent for
    `timeout` seconds. `library` is NIXL's libnixl_capi.so, which by default is found in its wheel.
    """

    __module__ = "rawbuf"

    def __init__(
        self, interface: str = "lo", *, timeout: float | None = 60, library: PathLike | None = None
    ) -> None:
        if not (isinstance(interface, str) and clean(interface).isprintable()):
            raise invalid(f"the interface is a name, such as 'eth0', not {interface!r}")
        if not (timeout is None or (isinstance(timeout, numbers.Real) and timeout > 0)):
            raise invalid(f"timeout must be a positive number of seconds or None, not {timeout!r}")
        self.interface, self.timeout = clean(interface), timeout
        path = nixl.find_library() if library is None else library
        limit = FOREVER if timeout is None else math.ceil(min(timeout * 1000, 2**62))
        handle = create(api.agent_create, self.interface.encode(), path and path_bytes(path), limit)
        self._handle = Owned(handle, api.agent_destroy)
        self._refreshing = threading.Lock()
        self._layouts: dict[bytes, Any] = {}
        # At exit too, before Python frees the arrays that peers may be reading.
        self._close = weakref.finalize(self, api.agent_close, self._handle)

    def share(self, shared: Any) -> bytes:
        """Gives a card, to be sent to peers by any channel. The memory is kept until `close`.

        Peers read and write a `RawBuffer` or a `BlockPool` in place. Of a dict of arrays, which are
        as the leaves of `put`, they read a snapshot that is taken now: see `refresh`.
        """
        if isinstance(shared, Mapping):
            return self._share_arrays(shared)
        buffer = shared.buffer if isinstance(shared, BlockPool) else shared
        if not isinstance(buffer, Buffer):
            raise invalid(
                f"cannot share a {type_name(shared)}: give a RawBuffer, BlockPool or dict"
            )
        if buffer._foreign and not buffer._foreign.is_held:
            raise invalid("this alias cannot keep its memory, so peers cannot be given it")
        buffer._wait_for_memory()
        card = _bytes_of(create(api.agent_share, self._handle, buffer._source()))
        buffer._source().keep_owner_for_exports()
        return card

    def refresh(self, card: bytes, arrays: Mapping[str, Any]) -> None:
        """Replaces the snapshot of one of this agent's cards with the next version of its arrays.

        The card stays the same. A peer that is still reading the last version gets ABORTED.
        """
        from rawbuf._peers import snapshot

        if (layout := self._layouts.get(card := _checked(card))) is None:
            raise invalid("the card is not for arrays that this agent shares")
        snapshot.check_fit(found := snapshot.locate(arrays), layout)
        self._fill(card, [found[name] for name in layout])

    def attach(self, card: bytes) -> Any:
        """Connects to a card's owner. It gives a `RemoteBuffer`, or for a dict its `RemoteArrays`.

        Those are of the newest version. During a refresh it waits, for up to the agent's timeout.
        """
        card, medium, arrays = _checked(card), ctypes.c_void_p(), ctypes.c_void_p()
        for milliseconds in time_slices(self.timeout):
            places = ctypes.byref(medium), ctypes.byref(arrays)
            try:
                check(api.agent_attach(self._handle, card, len(card), milliseconds, *places))
                break
            except Error as error:
                if error.code != Code.DEADLINE_EXCEEDED:
                    raise
        else:
            cause = "it is frozen, or has no complete version of its arrays"
            raise Error(Code.DEADLINE_EXCEEDED, f"waited {self.timeout} s for the peer: {cause}")
        memory = Owned(medium, api.medium_destroy)
        # Each keeps its agent open.
        if arrays:
            tensors = Borrowed(arrays.value or 0, (Owned(arrays, api.checkpoint_destroy), self))
            return RemoteArrays(tensors, "a peer")
        return RemoteBuffer(Borrowed(medium.value or 0, (memory, self)), "a peer's buffer")

    def close(self) -> None:
        """Stops listening, cancels its copies in flight, and lets go of what it shares."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<rawbuf.Agent on {self.interface}{'' if self._close.alive else ', closed'}>"

    def _share_arrays(self, arrays: Mapping[str, Any]) -> bytes:
        from rawbuf._peers import snapshot

        layout = snapshot.layout_of(found := snapshot.locate(arrays))
        shapes = [view_tables.row_major(*form) for form in layout.values()]
        names = (ctypes.c_char_p * len(layout))(*map(str.encode, layout))
        handles = (ctypes.c_void_p * len(layout))(*[it._as_parameter_ for it in shapes])
        card = _bytes_of(create(api.agent_share_arrays, self._handle, names, handles, len(layout)))
        self._fill(card, [*found.values()])
        self._layouts[card] = layout
        return card

    def _fill(self, card: bytes, sources: list[view_tables.Located]) -> None:
        given = self._handle, card, len(card), *view_tables.arguments(sources)
        # Not even Ctrl-C ends this wait, since the caller may donate the sources next.
        with self._refreshing:
            finish(start(lambda *end: api.agent_refresh(*given, *end), (), [sources])).wait()


def _bytes_of(handle: int) -> bytes:
    card = Owned(handle, api.card_destroy)
    return ctypes.string_at(api.card_data(card), api.card_size(card))


def _checked(card: Any) -> bytes:
    if not isinstance(card, bytes | bytearray | memoryview):
        raise invalid(f"a card is bytes, not a {type_name(card)}")
    return bytes(card)
