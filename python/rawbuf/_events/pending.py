"""Keeps objects alive while native work uses them, and runs callbacks.

Library threads never enter Python. They put a token into an inbox when an event settles, and one
daemon thread, started on first need, takes it out.
"""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable

from rawbuf._native.error import Error
from rawbuf._native.library import api, check, create, immortal
from rawbuf._native.table import FOREVER, Code

# By token. What is still here at exit is never released, since a copy may be running.
kept: dict[int, object] = immortal({})
tokens = itertools.count(1)

_callbacks: dict[int, Callable[[], None]] = {}
_inboxes: dict[int, int] = {}  # By process id: a forked child needs its own.
_served: dict[int, object] = {}  # The inboxes that have a thread.


def keep(value: object) -> int:
    """Keeps `value` until the token is dropped. Call it first, so that Ctrl-C can only leak."""
    token = next(tokens)
    kept[token] = value
    return token


def drop(token: int) -> None:
    kept.pop(token, None)


def drop_after(event: int, token: int) -> None:
    """Never raises for lack of memory, since the work goes on: its waiter then drops the token."""
    try:
        _watch(event, token)
    except Error as error:
        if error.code != Code.RESOURCE_EXHAUSTED:
            raise


def call_after(event: int, callback: Callable[[], None]) -> None:
    """Runs `callback`, which must not raise, on the daemon thread."""
    token = next(tokens)
    _callbacks[token] = callback
    try:
        _watch(event, token)
    except Error:
        del _callbacks[token]
        raise


def _watch(event: int, token: int) -> None:
    check(api.inbox_watch(_inbox(), event, token))


def _inbox() -> int:
    # No lock: a finalizer may come here at any point of any thread.
    process = os.getpid()
    if process not in _inboxes:
        inbox = create(api.inbox_create)
        if _inboxes.setdefault(process, inbox) != inbox:
            api.inbox_destroy(inbox)
    _ensure_served(_inboxes[process])
    return _inboxes[process]


def _ensure_served(inbox: int) -> None:
    claim = object()
    if _served.setdefault(inbox, claim) is not claim:
        return
    try:
        threading.Thread(target=_serve, args=[inbox], name="rawbuf", daemon=True).start()
    except RuntimeError:
        # The process is exiting or out of threads. Waiting works without one; try again next time.
        del _served[inbox]


def _serve(inbox: int) -> None:
    token = ctypes.c_uint64()
    while True:
        check(api.inbox_take(inbox, FOREVER, ctypes.byref(token)))
        drop(token.value)
        if token.value in _callbacks:
            _callbacks.pop(token.value)()


os.register_at_fork(after_in_child=_inboxes.clear)
os.register_at_fork(after_in_child=_served.clear)
