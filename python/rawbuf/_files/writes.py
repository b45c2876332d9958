"""The writes to files that are pending, or have failed unseen. `sync`, `close` and exit use them.

There is no lock, as a signal handler may come here at any point. Each step on the record is atomic.
"""

import os
import time

from rawbuf._events.at_exit import after_exit_handlers, fail_exit
from rawbuf._events.event import READY, Event, error_watchers, time_slices
from rawbuf._events.flight import Flight, kept
from rawbuf._native.error import Error
from rawbuf._native.library import WAIT_SLICE_MS, api
from rawbuf._native.table import Code

# The seconds that a write may stand behind a Promise, which the waiter itself may have to set.
PATIENCE = 10.0


class _Write:
    """A write or a sync. It does not keep its file open."""

    __slots__ = ("covers", "error", "event", "file", "is_overdue", "is_seen")

    def __init__(self, file: "Writes", event: Event, covers: "list[_Write]") -> None:
        self.file, self.event, self.covers = file, event, covers
        self.error: tuple[int, str] | None = None
        # Whether the user has been told that it failed, and that it had not ended at `close`.
        self.is_seen = self.is_overdue = False

    def has_ended(self) -> bool:
        """A write that has ended leaves the record, unless its failure is not reported yet."""
        if not self.error:
            if not self.event.done():
                return False
            if failure := self.event._error():
                self.error = _, cause = failure.args
                # `close` has reported an overdue write, so only an error of the file is new.
                self.is_seen |= self.is_overdue and not cause.startswith(f"{self.file.path}: ")
            else:
                self.covers = []
        if self.is_seen or not self.error:
            _record.pop(self, None)
        return True


_record: dict[_Write, None] = {}  # In the order of their start.
_next_sweep = 0


class Writes:
    """The writes to one open file."""

    def __init__(self, path: str) -> None:
        self.path = path

    def add(self, event: Event, covers: "list[_Write] | None" = None) -> Event:
        """Whoever sees this event fail has also been told of the writes that it `covers`."""
        global _next_sweep
        if event is not READY:
            _record[_Write(self, event, covers or [])] = None
        if len(_record) > _next_sweep:
            _next_sweep = 2 * sum(not write.has_ended() for write in _record.copy()) + len(_record)
        return event

    def outstanding(self) -> list[_Write]:
        own = [write for write in _record.copy() if write.file is self]
        return [it for it in own if not it.has_ended() or (it.error and not it.is_seen)]

    def finish(self) -> None:
        """Waits, and raises the first failure, which stands for all."""
        writes = self.outstanding()
        _wait(writes, PATIENCE)
        if errors := _tell(writes):
            raise errors[0]

    def finish_under(self, failure: BaseException) -> None:
        """`finish` during an exception. It waits for no Promise, since nobody may set one now."""
        writes = self.outstanding()
        _wait(writes, 0)
        # An exit or Ctrl-C says nothing about the file, so those leave its failures for later.
        if isinstance(failure, Exception) and (errors := _tell(writes)):
            failure.add_note(f"Closing the file also failed: {errors[0]}")


def _wait(writes: list[_Write], patience: float) -> None:
    """Waits for all but those that stand behind a Promise for `patience` seconds."""
    stuck: set[Flight] = set()
    for write in writes:
        deadline = time.monotonic() + (0 if stuck or write.is_overdue else patience)
        while not write.has_ended():
            flight = write.event._flight
            if flight and time.monotonic() >= deadline and flight.awaits_promise(stuck):
                stuck.add(flight)
                break
            api.error_destroy(api.event_wait(write.event._handle, WAIT_SLICE_MS))


def _tell(writes: list[_Write], unfinished: str = "a Promise that is not set") -> list[Error]:
    """The first error of each file, for the caller to show."""
    errors: dict[Writes, Error] = {}
    for write in writes:
        if write.is_seen or (write.has_ended() and not write.error):
            continue
        code, cause = write.error or (Code.DEADLINE_EXCEEDED, f"a write is held up by {unfinished}")
        start = f"{write.file.path}: "
        errors.setdefault(write.file, Error(code, start + cause.removeprefix(start)))
        write.is_seen, write.is_overdue = bool(write.error), not write.error
    return [*errors.values()]


def _note_raised(event: Event, error: Error) -> None:
    """Marks the writes with this error as seen. Any work that follows them can raise it."""
    for write in _record.copy():
        if write.has_ended() and write.error == error.args:
            for told in [write, *write.covers] if write.event is event else [write]:
                told.is_seen = True


def _finish_at_exit() -> None:
    writes = [*_record.copy()]
    try:
        _wait(writes, PATIENCE)
        _wait_for_other_copies()
        errors = _tell([write for write in writes if write.has_ended() or not write.is_overdue])
    except KeyboardInterrupt:
        errors = _tell(writes, "its work, and Ctrl-C ended the wait")
    if errors:
        fail_exit([f"rawbuf: a file is incomplete: {error}" for error in errors])


def _wait_for_other_copies() -> None:
    """A copy may be writing a mapped file. The wait is bounded, as its kernel may never end."""
    stuck: set[Flight] = set()
    for flight in kept.copy().values():
        if not isinstance(flight, Flight):
            continue
        if flight.awaits_promise(stuck):
            stuck.add(flight)
            continue
        for milliseconds in time_slices(PATIENCE):
            api.error_destroy(api.event_wait(flight.event, milliseconds))
            if api.event_is_done(flight.event):
                break
        else:
            return


after_exit_handlers(_finish_at_exit)
error_watchers.append(_note_raised)
os.register_at_fork(after_in_child=_record.clear)
