"""Finds the work in flight that was given some host memory, without looking at all work."""

import bisect
import os
from collections import defaultdict
from threading import RLock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from rawbuf._arguments.host import Array
from rawbuf._events.flight import Flight, kept, unseen

# The sorted (start, end, token) of each held array, by the number of bits in its size.
_spans: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
_lock = RLock()


def copies_of(array: Array) -> list[Flight]:
    """The work that holds host memory within `array`."""
    if not array.size:
        return []
    low, high = byte_bounds(array)
    tokens: set[int] = set()
    with _lock:
        _catch_up()
        for bits, spans in list(_spans.items()):
            first, last = (bisect.bisect(spans, (edge,)) for edge in (low - (1 << bits), high))
            tokens.update(token for _, end, token in spans[first:last] if end > low)
    return [flight for flight in map(kept.get, tokens) if isinstance(flight, Flight)]


def _catch_up() -> None:
    has_overflowed = len(unseen) == unseen.maxlen
    new = [unseen.popleft() for _ in range(len(unseen))]
    is_mostly_over = sum(map(len, _spans.values())) > 4 * len(kept)
    if has_overflowed or is_mostly_over:
        _spans.clear()
        new = list(kept.copy())
    for token in new:
        flight = kept.get(token)
        for held in flight.held.copy() if isinstance(flight, Flight) else ():
            if isinstance(held, np.ndarray) and held.size:
                start, end = byte_bounds(held)
                bisect.insort(_spans[(end - start).bit_length()], (start, end, token))


def _renew_lock() -> None:
    global _lock
    _lock = RLock()


os.register_at_fork(after_in_child=_renew_lock)
