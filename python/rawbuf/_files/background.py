"""Saves that go on after their call has returned. The next save, or the exit, waits for them."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable

from rawbuf._events.at_exit import after_exit_handlers, fail_exit, skips_exit_handlers
from rawbuf._events.event import Event, Promise, error_watchers
from rawbuf._events.work import settle
from rawbuf._native.error import Error

# Held from the wait for the last save until the next has started, so there is one copy at most.
turn = threading.RLock()
# The saves that are running, or have failed unseen, each with its thread.
_saves: dict[Event, threading.Thread] = {}


def start(work: Callable[[], object]) -> Event:
    promise = Promise()
    run = functools.partial(promise._set_after, work)
    thread = threading.Thread(target=run, name="rawbuf-save", daemon=True)
    try:
        # Once Python is exiting, another thread would outlive what the save needs.
        (thread.start if threading.main_thread().is_alive() else run)()
    except RuntimeError:  # No thread could be started.
        run()
    finally:
        if thread.ident or promise.event.done():
            _saves[promise.event] = thread
    return promise.event


def wait_for_earlier() -> None:
    """Raises the failure of an earlier save that nobody has seen."""
    for error in _unseen_failures():
        raise Error(
            error.code, f"an earlier save failed, and this one was not made: {error.args[1]}"
        )


def _unseen_failures() -> list[Error]:
    """Waits for all saves, and forgets them."""
    events = _settle_all()
    errors = [it._error() for it in events if _saves.pop(it, None)]
    return [it for it in errors if it]


def _settle_all() -> list[Event]:
    events = [
        it for it, thread in _saves.copy().items() if thread is not threading.current_thread()
    ]
    for event in events:
        settle(event)
    return events


def _note_raised(_event: Event, raised: Error) -> None:
    """Any work that follows a save can raise its error."""
    for event in _saves.copy():
        if (error := event.done() and event._error()) and error.args == raised.args:
            _saves.pop(event, None)


def _finish_at_exit() -> None:
    try:
        causes = [*map(str, _unseen_failures())]
    except KeyboardInterrupt:
        causes = ["Ctrl-C ended the wait for it"]
    if causes:
        fail_exit([f"rawbuf: a save was not made: {cause}" for cause in causes])


def _finish_with_main_thread() -> None:
    """A save may need Python's thread pools and JAX's job, so this wait comes before those end."""
    _settle_all()
    if skips_exit_handlers():
        _finish_at_exit()


def _forget() -> None:
    global turn
    turn = threading.RLock()
    _saves.clear()


with contextlib.suppress(RuntimeError):  # Python is exiting already.
    importlib.import_module("concurrent.futures.thread")  # Its hook must be older than ours.
    threading._register_atexit(_finish_with_main_thread)  # type: ignore[attr-defined]
after_exit_handlers(_finish_at_exit)
error_watchers.append(_note_raised)
os.register_at_fork(after_in_child=_forget)
