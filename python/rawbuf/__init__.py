"""Byte-level access to XLA device memory.

    with rawbuf.alias(array) as dev:
        dev.write(block, offset=4096).wait()

Start with `alias` or `allocate`, which give a `RawBuffer`. Copies give an `Event`, and failures
raise `Error`.
"""

from rawbuf._alias import alias, alias_shards
from rawbuf._batch import copy, copy_blocks
from rawbuf._buffer import RawBuffer
from rawbuf._checked import checked
from rawbuf._compare import Comparison, Mismatch, compare
from rawbuf._devices import Device, devices
from rawbuf._error import Error
from rawbuf._event import Event, Promise
from rawbuf._guarded import (
    GuardedBuffer,
    RedzoneError,
    Redzones,
    Violation,
    check_redzones,
    guarded,
)
from rawbuf._hlo import HloSignature, hlo_signature
from rawbuf._jax import refresh
from rawbuf._kernel_buffers import KernelBuffers
from rawbuf._memory import MemoryStats, allocate, memory_stats, register_host_memory, trim, upload
from rawbuf._paths import include_dir, library_path
from rawbuf._plugin import initialize
from rawbuf._streams import after_stream, stream_wait
from rawbuf._table import Code
from rawbuf._work import join

__all__ = [
    "Code",
    "Comparison",
    "Device",
    "Error",
    "Event",
    "GuardedBuffer",
    "HloSignature",
    "KernelBuffers",
    "MemoryStats",
    "Mismatch",
    "Promise",
    "RawBuffer",
    "RedzoneError",
    "Redzones",
    "Violation",
    "after_stream",
    "alias",
    "alias_shards",
    "allocate",
    "check_redzones",
    "checked",
    "compare",
    "copy",
    "copy_blocks",
    "devices",
    "guarded",
    "hlo_signature",
    "include_dir",
    "initialize",
    "join",
    "library_path",
    "memory_stats",
    "refresh",
    "register_host_memory",
    "stream_wait",
    "trim",
    "upload",
]
