"""Finds NIXL's C library in its wheel, without importing that."""

import importlib.metadata
import os
from pathlib import Path

from rawbuf._arguments.text import clean
from rawbuf._native.error import Error
from rawbuf._native.table import Code

# Its C interface has no version of its own, so an untested release is not opened unasked.
VERSION = "1.5.2"
_WHEELS = "nixl_cu12", "nixl_cu13"


def _named_library() -> str:
    return clean(os.environ.get("RAWBUF_NIXL_LIBRARY", ""))


def find_library() -> Path | None:
    """None leaves it to `RAWBUF_NIXL_LIBRARY` or the loader."""
    if _named_library():
        return None
    found = [(name, it) for name in _WHEELS for it in importlib.metadata.distributions(name=name)]
    for name, wheel in found:
        if wheel.version == VERSION:
            return Path(str(wheel.locate_file(f".{name}.mesonpy.libs/libnixl_capi.so")))
    if found:
        raise Error(
            Code.UNAVAILABLE,
            f"NIXL {found[0][1].version} is untested: run `pip install --no-deps "
            f"nixl-cu12=={VERSION}`, or give the path of its libnixl_capi.so as `library`",
        )
    return None


def describe() -> str:
    """Which library an agent would open. It opens nothing."""
    try:
        path = find_library() or _named_library()
    except Error as error:
        return str(error.args[1])
    return str(path or "no wheel is installed")
