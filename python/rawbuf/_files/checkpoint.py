"""The tensors of safetensors files, as lazy arrays."""

import ctypes
import functools
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from rawbuf._arguments import shapes
from rawbuf._arguments.text import PathLike
from rawbuf._buffers import forms, plans
from rawbuf._buffers.boxes import Box
from rawbuf._buffers.lazy import LazyArray, LazyArrays, from_memory
from rawbuf._buffers.medium import Medium
from rawbuf._buffers.plans import Progress
from rawbuf._files import summing, urls
from rawbuf._files.serving import open_served
from rawbuf._files.summing import Portion
from rawbuf._native import table
from rawbuf._native.error import Error
from rawbuf._native.handles import Borrowed, Owned
from rawbuf._native.library import api, check, create_owned
from rawbuf._native.table import Code

_parse = functools.lru_cache(maxsize=1024)(shapes.parse)


class _Entry(NamedTuple):
    """What the library tells of a tensor."""

    number: int
    name: str
    shape: str | None
    first_in_file: int
    offset: int
    crc: int | None
    kind: str


class Checkpoint(LazyArrays):
    """A model's tensors by name, in the order of their bytes. `open_safetensors` gives one."""

    __module__ = "rawbuf"

    def __init__(self, handle: Owned | Borrowed, path: str) -> None:
        self.path = path
        self.metadata: dict[str, str] = json.loads(api.checkpoint_metadata(handle))
        rows = enumerate(json.loads(api.checkpoint_contents(handle)))
        self._entries = {row[0]: _Entry(index, *row) for index, row in rows}
        self._arrays: dict[str, LazyArray] = {}
        # The files that lazy arrays refer to, which `close` must reach.
        self._media: dict[int, Medium] = {}
        self._files = Medium(handle, path)

    def __getitem__(self, name: str) -> LazyArray:
        if name not in self._arrays:
            self._arrays.setdefault(name, self._describe(self._entries[name]))
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<rawbuf.Checkpoint of {len(self)} tensors in {self.path}>"

    def close(self) -> None:
        """Closes the files, once copies in flight have ended. The lazy arrays then raise."""
        self._files.close()
        for file in self._media.values():
            file.close()

    def verify(self, *, progress: Progress = None) -> int:
        """Reads every tensor that has a checksum, and gives how many there are.

        A damaged one raises DATA_LOSS. `progress` is as in `put`.
        """
        plans.check_progress(progress)
        entries = [it for it in self._entries.values() if it.crc is not None]
        portions = [Portion(self._bytes(it)._locate()) for it in entries]
        for entry, found in zip(entries, summing.checksums(portions, progress), strict=True):
            if found != entry.crc:
                damage = f"the tensor {entry.name!r} is damaged"
                cause = f"its CRC-32 is {found}, not {entry.crc}"
                raise Error(Code.DATA_LOSS, f"{self.path}: {damage}: {cause}")
        return len(entries)

    def _file_of(self, entry: _Entry) -> Medium:
        """Raises if the tensor cannot be read."""
        handle = self._files._open_handle()
        if not entry.shape or entry.first_in_file not in self._media:
            check(api.checkpoint_view(handle, entry.number, ctypes.byref(view := table.View())))
            file = Medium(Borrowed(view.medium, handle), self.path)
            self._media.setdefault(entry.first_in_file, file)
        return self._media[entry.first_in_file]

    def _describe(self, entry: _Entry) -> LazyArray:
        file, shape = self._file_of(entry), _parse(entry.shape)
        dtype, dims = shape.dtype(), shape.dims
        if "E(4)" in shape.text:  # A peer's snapshot has such values unpacked.
            return from_memory(dtype, dims, functools.partial(_unpacked, self._bytes(entry), shape))
        return LazyArray(dtype, dims, [Box.dense(dims, dtype, entry.offset, file)], entry.kind)

    def _bytes(self, entry: _Entry) -> LazyArray:
        file, byte = self._file_of(entry), shapes.numpy_type("u8")
        size = (_parse(entry.shape).device_size(),)
        return LazyArray(byte, size, [Box.dense(size, byte, entry.offset, file)])


def _unpacked(packed: LazyArray, shape: shapes.Shape) -> forms.Located:
    """Views of a file count in bytes, so values that share one are read whole."""
    form = forms.Form(shape.dtype(), shape.dims, (forms.Part(shape),))
    return plans.snapshot(plans.snapshot(packed._locate())._replace(form=form))


def open_safetensors(
    path: PathLike,
    *,
    direct: bool = False,
    checksums: bool = True,
    storage_options: urls.Options = None,
) -> Checkpoint:
    """Reads only the headers of a model, and gives a mapping of lazy arrays, with `metadata`.

    `path` is a safetensors file, an index whose name ends in ".json", or a folder that has either,
    such as one in the Hugging Face cache. It may be a URL for fsspec, which gets `storage_options`.
    A folder that could mean two models is refused, and so is a read of a file that has changed.

    A copy checks each tensor that it reads whole against its checksum, unless `checksums` is False.
    On a disk, `direct` goes round the page cache, with `O_DIRECT`.
    """
    flags = 0 if checksums else table.UNCHECKED
    if isinstance(place := urls.resolve(path, storage_options), urls.Remote):
        return Checkpoint(open_served(place, flags), place.url)
    where = os.fsencode(place), flags | table.DIRECT * bool(direct)
    return Checkpoint(create_owned(api.checkpoint_destroy, api.checkpoint_open, *where), place)
