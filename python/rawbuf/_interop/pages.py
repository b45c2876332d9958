"""Asks the kernel whether host memory can be written."""

import ctypes
import mmap

_MADV_POPULATE_WRITE = 23

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def is_writable(address: int, size: int) -> bool:
    """Whether the mapping that holds the range allows writes. No byte changes."""
    if size == 0:
        return True
    # This is quick, but also fails on kernels before 5.14 and on some kinds of mapping.
    if _madvise(address - address % mmap.PAGESIZE, 1, _MADV_POPULATE_WRITE) == 0:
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
