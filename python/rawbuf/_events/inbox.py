"""Runs actions after events that nobody may be waiting for.

Library threads never enter Python. They put a token into an inbox when an event settles, and one
daemon thread, started on first need, takes it out.
"""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable

from rawbuf._native.error import Error
from rawbuf._native.library import api, check, create
from rawbuf._native.table import FOREVER

_tokens = itertools.count(1)
_actions: dict[int, Callable[[], object]] = {}  # By token.
_inboxes: dict[int, int] = {}  # By process id: a forked child needs its own.
_served: dict[int, object] = {}  # The inboxes that have a thread.


def call_after(event: object, action: Callable[[], object]) -> None:
    """Runs `action`, which must not raise, on the daemon thread once the event handle settles."""
    token = next(_tokens)
    _actions[token] = action
    try:
        check(api.inbox_watch(_inbox(), event, token))
    except Error:
        del _actions[token]
        raise


def _inbox() -> int:
    # No lock: a signal handler or a finalizer may come here at any point of any thread.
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
    except (RuntimeError, MemoryError):
        # The process is exiting or out of threads. Waiting works without one; try again next time.
        del _served[inbox]


def _serve(inbox: int) -> None:
    token = ctypes.c_uint64()
    while True:
        check(api.inbox_take(inbox, FOREVER, ctypes.byref(token)))
        _actions.pop(token.value)()


os.register_at_fork(after_in_child=_inboxes.clear)
os.register_at_fork(after_in_child=_served.clear)
