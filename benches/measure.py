"""Times contenders in turn, checks their results, and prints tables in Markdown."""

import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "rawbuf"
WARM_UP_ROUNDS = 3

# Does the work once and gives the seconds that it took. Given True, it then checks the result.
Timer = Callable[[bool], float]


@dataclass(frozen=True)
class Row:
    name: str
    # The host bytes that the work moves. None reports microseconds instead of GB/s.
    nbytes: int | None
    # Sets up the timer of each contender that can do the work.
    contenders: Callable[[], AbstractContextManager[dict[str, Timer]]]
    # How many times as fast as each reference we aim to be.
    targets: dict[str, float]
    # Short work needs more rounds for a steady median, and a new process can afford fewer.
    rounds_factor: float = 1


@dataclass(frozen=True)
class Table:
    name: str
    references: Sequence[str]
    rows: Sequence[Row]
    # The geometric mean of the rows' ratios that we aim for, by reference.
    mean_targets: dict[str, float] = field(default_factory=dict)

    def select(self, words: Sequence[str]) -> list[Row]:
        return [row for row in self.rows if is_wanted(f"{self.name}: {row.name}", words)]


def is_wanted(title: str, words: Sequence[str]) -> bool:
    """Whether the title has one of the words. With no words, every title is wanted."""
    return not words or any(word.strip().lower() in title.lower() for word in words)


def timer(work: Callable[[], Any], is_right: Callable[[Any], bool]) -> Timer:
    """Times `work`. Neither checking its result nor freeing it counts."""

    def run(check: bool) -> float:
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        if check and not is_right(result):
            sys.exit(f"error: {work.__qualname__} gave a wrong result")
        return seconds

    return run


def interleave(timers: dict[str, Timer], rounds: int) -> dict[str, list[float]]:
    """Each contender's times. The order is shuffled, so that none inherits another's cache."""
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    shuffler = random.Random(0)
    for index in range(-WARM_UP_ROUNDS, rounds + 1):
        # Checks disturb the caches, so they get rounds of their own: the first and the last.
        check = index in (-WARM_UP_ROUNDS, rounds)
        for name in shuffler.sample(list(timers), len(timers)):
            taken = timers[name](check)
            if 0 <= index < rounds:
                seconds[name].append(taken)
    return seconds


def speed_cell(row: Row, seconds: list[float]) -> str:
    low, median, high = np.percentile(seconds, [25, 50, 75])
    speed = f"{row.nbytes / median / 1e9:.1f}" if row.nbytes else f"{median * 1e6:.1f} us"
    return f"{speed} ±{(high - low) / 2 / median:.0%}"


def ratio_cell(ratio: float | None, goal: float | None) -> str:
    if ratio is None:
        return ""
    if goal is None:
        return f"{ratio:.2f}"
    return f"{ratio:.2f} ({goal:g}{'' if ratio >= goal else ', MISS'})"


def print_summary(table: Table, ratios: list[dict[str, float]]) -> None:
    print()
    for name in table.references:
        if found := [row[name] for row in ratios if name in row]:
            mean = ratio_cell(statistics.geometric_mean(found), table.mean_targets.get(name))
            print(f"x {name}, {len(found)} rows: geometric mean {mean}, least {min(found):.2f}")


def run_table(table: Table, rows: Sequence[Row], rounds: int) -> None:
    names = [OURS, *table.references]
    titles = [table.name, *names, *(f"x {name}" for name in table.references)]
    widths = [max(len(row.name) for row in rows), *[13] * len(names)]
    widths += [16] * len(table.references)

    def show(cells: Sequence[str]) -> None:
        print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)

    print(f"\nGB/s of host bytes: medians of {rounds} rounds, ± half the interquartile range.")
    print("Then how many times as fast rawbuf is, with the target in brackets.\n")
    show(titles)
    show(["-" * width for width in widths])
    all_ratios = []
    for row in rows:
        with row.contenders() as timers:
            seconds = interleave(timers, math.ceil(rounds * row.rounds_factor))
        speeds = [speed_cell(row, seconds[name]) if name in seconds else "" for name in names]
        ours = statistics.median(seconds[OURS])
        ratios = {name: statistics.median(times) / ours for name, times in seconds.items()}
        cells = [ratio_cell(ratios.get(name), row.targets.get(name)) for name in table.references]
        show([row.name, *speeds, *cells])
        all_ratios.append(ratios)
    if table.mean_targets:
        print_summary(table, all_ratios)
