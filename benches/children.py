"""Runs a contender in a child process, for settings that a process reads only once."""

import functools
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

from benches.measure import Timer

import rawbuf

# The allocator never gives memory back. Most of stock JAX's time goes to page faults, and without
# them the comparison is one of kernels.
WARM_HEAP = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "MALLOC_ARENA_MAX": "1",
}
# The heap has stopped growing after this many rounds in a row with next to no page fault.
QUIET_ROUNDS, QUIET_FAULTS, MAX_ROUNDS = 8, 16, 60

_timer: Timer  # The child's.


def in_child(
    settings: dict[str, str], make_timer: Callable[[], Timer], warms_heap: bool = True
) -> Timer:
    """The timer that `make_timer`, which must pickle, sets up under these environment variables.

    It replaces the last timer that was made with the same ones.
    """
    child = _child(*settings.items())
    with mock.patch.dict(os.environ, settings):
        child.submit(_set_up, make_timer, warms_heap).result()
    return lambda check: child.submit(_run, check).result()


@functools.cache
def _child(*_settings: tuple[str, str]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), rawbuf.initialize)


def _set_up(make_timer: Callable[[], Timer], warms_heap: bool) -> None:
    global _timer
    _timer, quiet = make_timer(), 0
    if not warms_heap:
        return
    for _ in range(MAX_ROUNDS):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        _timer(False)
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        quiet = quiet + 1 if faults < QUIET_FAULTS else 0
        if quiet == QUIET_ROUNDS:
            return
    print(f"(In the next row, a child process's heap still grew after {MAX_ROUNDS} rounds.)")


def _run(check: bool) -> float:
    return _timer(check)
