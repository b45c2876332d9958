"""The `guarded` fixture. pytest loads this module by its entry point; `import rawbuf` does not."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

import rawbuf
from rawbuf._kernels.guarded import Guards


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
