"""Owns a raw-buffer handle, and whatever Python object its memory belongs to."""

import ctypes
import sys
from collections.abc import Callable

from rawbuf._arguments.devices import space_handle
from rawbuf._events import pending
from rawbuf._native.error import Error
from rawbuf._native.library import api, create
from rawbuf._native.table import READ_ONLY


class Handle(ctypes.c_void_p):
    """A `rawbuf_raw *` that ends with its last reference, and so never during a call.

    Pass it straight to a slot: a traceback that kept it in a variable would keep the memory held.
    """

    # A slice keeps its parent, so that the last of them to go lets go of the owner.
    parent: "Handle | None" = None
    _owner_token = 0

    def owned_by(self, owner: object) -> "Handle":
        """Keeps `owner` until no handle, copy or exported tensor uses the memory."""
        self._owner_token = pending.keep(owner)
        return self

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting():
            return
        if not self._owner_token:
            api.raw_destroy(self)
            return
        try:
            released = create(api.raw_release_event, self)
        except Error:
            return  # It was inherited through fork, and nothing inherited is released.
        api.raw_destroy(self)
        if api.event_is_done(released):
            pending.drop(self._owner_token)
        else:
            pending.drop_after(released, self._owner_token)
        api.event_destroy(released)


def wrap(
    address: int, size: int, is_writable: bool, device: str = "cpu:0", kind: str = "device"
) -> Handle:
    """A handle over memory that the caller keeps alive."""
    space, flags = space_handle(device, kind), 0 if is_writable else READ_ONLY
    return Handle(create(api.raw_wrap, space, address, size, flags, None, None))
