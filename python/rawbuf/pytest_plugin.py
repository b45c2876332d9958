"""`--rawbuf-check` and the `guarded` fixture. pytest loads this module by its entry point."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

import rawbuf
from rawbuf._kernels import switch
from rawbuf._kernels.guarded import Guards


def pytest_addoption(parser: Any) -> None:
    add = parser.getgroup("rawbuf").addoption
    # An option whose value may be left out would swallow the path after it.
    add("--rawbuf-check", action="store_true", help="check every custom call")
    add(
        "--rawbuf-check=strict", dest="rawbuf_strict", action="store_true", help="and for reads too"
    )
    for name, meaning in switch.LISTS.items():
        add(f"--rawbuf-{name}", action="append", metavar="PATTERN", help=meaning)


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Before any conftest.py can start JAX."""
    _obey(early_config.known_args_namespace)


def pytest_configure(config: Any) -> None:
    """For where a conftest.py itself names this plugin."""
    _obey(config.option)


def _obey(options: Any) -> None:
    if options.rawbuf_check or options.rawbuf_strict or switch.active:
        lists = {name: getattr(options, f"rawbuf_{name}") for name in switch.LISTS}
        switch.turn_on(options.rawbuf_strict, lists)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if switch.active:
        terminalreporter.write_line(switch.active.summary())


@pytest.fixture
def guarded() -> Iterator[Callable[..., rawbuf.GuardedBuffer]]:
    """Like `rawbuf.guarded`, and fails the test at teardown if any guard is damaged."""
    kept: list[Guards] = []

    def allocate(*args: Any, **options: Any) -> rawbuf.GuardedBuffer:
        options.setdefault("name", f"buffer {len(kept)}")
        buffer = rawbuf.guarded(*args, **options)
        # A second hold on the guards, since the test may close its buffer.
        kept.append(Guards(buffer._open_owner(), buffer._check_slot))
        return buffer

    yield allocate
    reports = []
    for guards in kept:
        try:
            guards.check()
        except rawbuf.RedzoneError as error:
            reports.append(error.args[1])
        guards.close()
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)
