"""These run under stock CUDA JAX on two fake devices: `scripts/test.sh cuda_jax`.

XLA's own kernels are skipped there, so arrays come from `jax.device_put` and go to `np.asarray`.
"""

import contextlib
import ctypes
import os
import sys
import threading
from pathlib import Path

import pytest

# For the helpers that both suites share.
sys.path.append(str(Path(__file__).parents[1] / "python"))


class Fake:
    def __init__(self):
        self._library = ctypes.CDLL(os.environ["RAWBUF_CUDA_DRIVER"])
        self._library.fake_cuda_calls.restype = ctypes.c_uint64

    def calls(self, name):
        return self._library.fake_cuda_calls(name.encode())

    @contextlib.contextmanager
    def counting(self, *names):
        """Gives a dict, which at the end has the counts that grew."""
        before, grown = {name: self.calls(name) for name in names}, {}
        yield grown
        grown |= {name: more for name in names if (more := self.calls(name) - before[name])}

    @contextlib.contextmanager
    def busy(self):
        """Stops the devices, and fails if the block waits for them."""
        waited = threading.Event()
        timer = threading.Timer(20, lambda: (waited.set(), self._library.fake_cuda_hold(False)))
        self._library.fake_cuda_hold(True)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._library.fake_cuda_hold(False)
        assert not waited.is_set(), "it waited for the busy devices"


@pytest.fixture(scope="session")
def fake():
    return Fake()
