"""Starts work that ends in an event, and keeps its host arrays alive until then."""

import contextlib
import ctypes
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from rawbuf._arguments.host import Array
from rawbuf._events import pending
from rawbuf._events.event import READY, Event, Events
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.library import api, check
from rawbuf._native.table import FOREVER


def join(events: Events) -> Event:
    """An event that settles when all of `events` have, with the first error in their order."""
    members = listed(events)
    joined = start(api.event_join, members)
    tokens = {token for member in members for token in member._tokens if token in pending.kept}
    if joined is READY:
        for token in tokens:
            pending.drop(token)
    else:
        joined._tokens = tuple(tokens)
    return joined


def listed(events: Events) -> list[Event]:
    """One event or many, as a list without those that stand for nothing."""
    if type(events) is tuple and not events:
        return []
    members: list[Any] = list(events) if isinstance(events, Iterable) else [events]
    for member in members:
        if not isinstance(member, Event):
            raise invalid(f"expected a rawbuf.Event, not a {type_name(member)}")
    return [member for member in members if member is not READY]


class _InFlight(NamedTuple):
    event: Event
    arrays: tuple[Array, ...]


def start(slot: Callable[..., int | None], after: Events, *arrays: Array) -> Event:
    """Calls `slot(after, after_count, event)`, and keeps `arrays` alive until its work ends."""
    events = listed(after)
    handles = events and (ctypes.c_void_p * len(events))(*[event._handle for event in events])
    handle, token = ctypes.c_void_p(), pending.keep(arrays)
    try:
        check(slot(handles or None, len(events), ctypes.byref(handle)))
    finally:
        event = track(handle.value, token, arrays)
    return event


def track(handle: int | None, token: int, arrays: tuple[Array, ...]) -> Event:
    """Takes over the event, if there is one, of work whose `arrays` are kept under `token`."""
    if handle is None or handle == api.ready_event:
        pending.drop(token)
        return READY
    event = Event(handle)
    event._tokens = (token,)
    if not arrays:
        pending.drop(token)
    elif not event.done():
        pending.kept[token] = _InFlight(event, arrays)
        pending.drop_after(handle, token)
    return event


def settle(event: Event) -> None:
    """Waits for an event, and ignores its error."""
    with contextlib.suppress(Error):
        event.wait()


def finish(event: Event) -> Event:
    """Waits, even through Ctrl-C, for work that depends on nothing. The event keeps its error."""
    if event is not READY:
        api.error_destroy(api.event_wait(event._handle, FOREVER))
    return event


def copies_of(array: Array) -> list[Event]:
    """The work in flight that was given host memory within `array`."""
    return [
        work.event
        for work in pending.kept.copy().values()
        if isinstance(work, _InFlight)
        and any(np.may_share_memory(array, other) for other in work.arrays)
    ]
