"""Asks the kernel whether host memory can be written."""

import ctypes
import mmap
import os
import sys

_MADV_POPULATE_WRITE = 23
_PRESENT, _FILE_OR_SHARED = 1 << 63, 1 << 61  # In an entry of the page map.

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def is_writable(address: int, size: int) -> bool:
    """Whether the mapping that holds the range allows writes. It changes nothing."""
    if size == 0:
        return True
    # This is quick, but also fails on kernels before 5.14 and on some kinds of mapping. It counts
    # as a write, so it would dirty a file.
    page = address - address % mmap.PAGESIZE
    if _is_private(page) and _madvise(page, 1, _MADV_POPULATE_WRITE) == 0:
        return True
    try:
        with open("/proc/self/maps", "rb") as maps:
            for line in maps:
                span, permissions, _ = line.split(b" ", 2)
                if address < int(span.partition(b"-")[2], 16):
                    return b"w" in permissions
    except OSError:
        pass
    return False


def _is_private(page: int) -> bool:
    """Whether the page is known to be in memory, and to belong to no file."""
    try:
        entries = os.open("/proc/self/pagemap", os.O_RDONLY)
        try:
            entry = os.pread(entries, 8, page // mmap.PAGESIZE * 8)
        finally:
            os.close(entries)
    except OSError:
        return False
    return int.from_bytes(entry, sys.byteorder) & (_PRESENT | _FILE_OR_SHARED) == _PRESENT
