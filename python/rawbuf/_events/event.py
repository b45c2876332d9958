"""Events and promises."""

import contextlib
import ctypes
import logging
import math
import numbers
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from threading import current_thread, main_thread
from typing import NoReturn, TypeAlias

from rawbuf._events import inbox
from rawbuf._events.flight import Flight, Gate
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.handles import Finalized, Owned
from rawbuf._native.library import WAIT_SLICE_MS, api, check, create, take_error
from rawbuf._native.table import Code

# The first and the longest pause, in seconds, between the times that `await` polls its event.
_FIRST_POLL, _SLOWEST_POLL = 0.002, 0.5
# Each is called with the error that a wait is about to raise.
error_watchers: list[Callable[["Event", Error], None]] = []


class Event:
    """The end of some work: pending, then settled for good with success or an error.

    Pass events as `after=` to order work. Dropping one does not stop its work. In a coroutine,
    `await event` waits without blocking the loop.
    """

    __module__ = "rawbuf"
    __slots__ = ("__weakref__", "_flight", "_handle")

    def __init__(self, handle: int) -> None:
        self._handle = Owned(handle, api.event_destroy)
        self._flight: Flight | None = None

    def done(self) -> bool:
        """Whether the event has settled, in either way. If so, its work holds nothing any more."""
        if not api.event_is_done(self._handle):
            return False
        if self._flight:
            self._flight.land()
            self._flight.announce()
        return True

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until the event settles, and raises its error, if any.

        After `timeout` seconds it raises DEADLINE_EXCEEDED. That and Ctrl-C end the wait, but not
        the work, which keeps its memory alive.
        """
        for milliseconds in time_slices(timeout):
            if error := api.event_wait(self._handle, milliseconds):
                api.error_destroy(error)
            if self.done():
                # `error` may have been this slice's timeout, so ask again for the event's own.
                if error := error and api.event_wait(self._handle, 0):
                    raise self._tell(take_error(error))
                if self._flight and self._flight.failure:
                    raise Error(*self._flight.failure.args)
                return
        raise timed_out(timeout)

    def _error(self) -> Error | None:
        """That of a settled event. Unlike a wait, this tells no watcher."""
        error = api.event_wait(self._handle, 0)
        return take_error(error) if error else None

    def _tell(self, error: Error) -> Error:
        for watcher in error_watchers:
            watcher(self, error)
        return error

    def add_done_callback(self, callback: Callable[["Event"], object]) -> None:
        """Calls `callback(event)` once: now if the event has settled, or else on a daemon thread.

        `event.wait()` there gives the result. Callbacks run one at a time, so keep them short; an
        exception in one is logged.
        """
        if not callable(callback):
            raise invalid(f"the callback is a {type_name(callback)}, which cannot be called")
        if self.done():
            self._call(callback)
        else:
            inbox.general.call_after(self._handle, lambda: self._call(callback))

    def _call(self, callback: Callable[["Event"], object]) -> None:
        try:
            callback(self)
        except BaseException as error:
            # Only the main thread gets Ctrl-C, and nothing may end the daemon thread.
            if not isinstance(error, Exception) and current_thread() is main_thread():
                raise
            logging.getLogger("rawbuf").exception("the callback %r raised", callback)

    def __await__(self) -> Generator[object, None, None]:
        if not self.done():
            yield from self._until_done().__await__()
        self.wait()

    async def _until_done(self) -> None:
        import asyncio  # Slow to import, and loaded already by whoever awaits.

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(woken.set)

        with contextlib.suppress(Error):
            inbox.general.call_after(self._handle, wake)
        # The daemon thread may be missing, or stuck in a callback, so a timer also wakes us.
        delay = _FIRST_POLL
        while not self.done():
            timer = loop.call_later(delay, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
            woken.clear()
            delay = min(2 * delay, _SLOWEST_POLL)

    def __repr__(self) -> str:
        return f"<rawbuf.Event {'done' if self.done() else 'pending'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Event cannot be copied or pickled")


class _Ready(Event):
    """Stands for all work that ended within its call."""

    __slots__ = ()

    def __init__(self) -> None:
        self._flight = None

    def done(self) -> bool:
        return True

    def wait(self, timeout: float | None = None) -> None:
        pass


READY = _Ready()

Events: TypeAlias = Event | Iterable[Event]


class Promise(Finalized):
    """Settles its `event` when it is set. Dropping it unset fails the event with CANCELLED."""

    __module__ = "rawbuf"

    def __init__(self) -> None:
        self._unset: list[ctypes.c_void_p] = []  # Of racing threads, only one can pop it.
        handle = ctypes.c_void_p()
        self.event = Event(create(api.promise_create, ctypes.byref(handle)))
        self.event._flight = Gate(self.event._handle)
        self._unset.append(handle)
        # `map` is lazy, so this destroys the handle only if it is still unset by then.
        self.__del__ = partial(list, map(api.promise_destroy, self._unset))

    def set(self, error: BaseException | None = None) -> None:
        """Settles the event, once: with success, or with the code and message of `error`."""
        code, message = Code.OK, ""
        if isinstance(error, Error):
            code, message = error.code or Code.UNKNOWN, error.args[1]
        elif isinstance(error, BaseException | str | type):
            code, message = Code.UNKNOWN, repr(error)
        elif error is not None:
            raise invalid(
                f"a promise has no value: call set() or set(exception), not set({error!r})"
            )
        result = api.error_create(code, message.encode(errors="replace"))
        try:
            # No bytecode runs between the two calls, so Ctrl-C cannot leave the event pending.
            check(next(map(api.promise_set, map(list.pop, [self._unset]), [result])))
        except IndexError:
            api.error_destroy(result)
            raise Error(Code.FAILED_PRECONDITION, "the promise is already set") from None

    def _set_after(self, work: Callable[[], object]) -> None:
        """Runs `work`, and settles the event with what it raises, if anything."""
        try:
            work()
        except BaseException as error:
            self.set(error)
        else:
            self.set()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Promise cannot be copied or pickled")


def time_slices(timeout: float | None) -> Iterator[int]:
    """Splits a timeout in seconds into waits in milliseconds, between which Ctrl-C is noticed."""
    if timeout is None:
        timeout = math.inf
    elif not isinstance(timeout, numbers.Real) or math.isnan(timeout):
        raise invalid(f"timeout must be a number of seconds or None, not {timeout!r}")
    left, deadline = max(timeout, 0), time.monotonic() + timeout
    while left >= 0:
        yield math.ceil(min(left * 1000, WAIT_SLICE_MS))
        left = deadline - time.monotonic()


def timed_out(timeout: float | None) -> Error:
    return Error(Code.DEADLINE_EXCEEDED, f"the event is still pending after {timeout} s")
