"""A file as a side of `copy` and `copy_blocks`."""

import os

from rawbuf._arguments.integers import int64
from rawbuf._arguments.text import PathLike, path_bytes
from rawbuf._buffers.medium import Medium
from rawbuf._events.event import Event, Events
from rawbuf._events.work import start
from rawbuf._native.error import invalid
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, create
from rawbuf._native.table import DIRECT


class File(Medium):
    """An open file. `open_file` gives one."""

    __module__ = "rawbuf"

    @property
    def path(self) -> str:
        """The path that it was opened by."""
        return self._name

    def sync(self, after: Events = ()) -> Event:
        """Once `after` has succeeded, makes all that has been written outlast a power cut."""
        return start(lambda *end: api.medium_sync(self._open_handle(), *end), after, [])


def open_file(
    path: PathLike, mode: str = "r", *, size: int | None = None, direct: bool = False
) -> File:
    """Opens a file, to be the `src` or `dst` of `copy` and `copy_blocks`.

    `mode` is "r", "r+", "w" (create or empty it) or "x" (create it). With `size`, the file gets at
    least that many bytes, and room for them on the disk. Copies must lie within the file, unless it
    is created without a size: it then grows. `direct` goes round the page cache, with `O_DIRECT`.
    """
    if not (isinstance(mode, str) and mode.strip().isprintable()):
        raise invalid(f'the mode is "r", "r+", "w" or "x", not {mode!r}')
    if (least := -1 if size is None else int64(size, "size")) < 0 and size is not None:
        raise invalid(f"the size cannot be {size}")
    encoded = path_bytes(path)
    handle = create(api.file_open, encoded, mode.encode(), least, DIRECT if direct else 0)
    grows = size is None and "r" not in mode
    return File(Owned(handle, api.medium_destroy), os.fsdecode(encoded), grows=grows)
