"""What the tests of the public API share."""

import ctypes
import os
import time

import pytest

import rawbuf

MEMORY_KINDS = "device", "pinned_host", "unpinned_host"
each_device = pytest.mark.parametrize("where", ["cpu", "cuda:1"])


def refused(match):
    """The text of an error starts with the name of its code."""
    return pytest.raises(rawbuf.Error, match=match)


def eventually(condition):
    """For what another thread or process does."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def fake_cuda():
    return ctypes.CDLL(os.environ["RAWBUF_CUDA_DRIVER"])


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, source):
        self.source, self.streams = source, []

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.source.__dlpack__(stream=stream, max_version=max_version)


def zeros(size, where="cpu", kind="device"):
    return rawbuf.allocate(size, where, kind)
