"""`save_safetensors`: lays the arrays out, and has each process write its own shards."""

import contextlib
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rawbuf._arguments import shapes
from rawbuf._arguments.text import PathLike
from rawbuf._buffers.batch import copy
from rawbuf._buffers.lazy import dense_strides
from rawbuf._buffers.view_tables import Box, Form, Located, locate_medium, medium_form
from rawbuf._files.draft import Draft
from rawbuf._files.file import open_file
from rawbuf._files.team import Team
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._trees import sources
from rawbuf._trees.copies import Copies, Progress

_MAX_HEADER = 100_000_000
_TYPES = {
    **{name: name.upper() for name in ("f16", "bf16", "f32", "f64", "c64")},
    **{f"s{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"f8{form}": f"F8_{form.upper()}" for form in ("e5m2", "e4m3fnuz", "e5m2fnuz")},
    "f8e4m3fn": "F8_E4M3",
    "f8e8m0fnu": "F8_E8M0",
    "pred": "BOOL",
}


def save(
    path: PathLike, arrays: Any, metadata: Any, durable: bool, progress: Progress, timeout: float
) -> None:
    sources.check_mapping(arrays)
    placed = [it.sharding.device_set for it in arrays.values() if _is_placed(it)]
    processes = {device.process_index for devices in placed for device in devices}
    if processes and jax.process_index() not in processes:
        return  # The processes that have the shards save them.
    team = Team(processes, timeout)
    with contextlib.closing(Draft()) as draft:
        job = _Save(team, draft)
        digests, drafts, wholes = zip(
            *team.step(lambda: job.prepare(path, arrays, metadata)), strict=True
        )
        draft.join(drafts[0])
        if len(set(digests)) > 1:
            raise invalid("the processes differ in their names, shapes, types or metadata")
        taken = {name for names in wholes[: team.rank] for name in names}
        team.step(lambda: job.write(arrays, taken, durable, progress))
        team.step(lambda: draft.commit(durable) if team.leads else None)


class _Save:
    def __init__(self, team: Team, draft: Draft) -> None:
        self._team, self._draft = team, draft

    def prepare(self, path: PathLike, arrays: Mapping[Any, Any], metadata: Any) -> tuple[Any, ...]:
        """Gives the header's digest, the leader's draft, and which arrays are all here."""
        self._draft.aim_at(path)
        found = {name: _source_of(name, array) for name, array in arrays.items()}
        # With the widest types first, every tensor is aligned.
        names = sorted(found, key=lambda name: (-found[name].form.dtype.itemsize, name))
        self._sources = {name: found[name] for name in names}
        self._header, self._offsets = _header({name: found[name].form for name in names}, metadata)
        digest, wholes = (
            hashlib.sha256(self._header).hexdigest(),
            [n for n in names if _is_whole(arrays[n])],
        )
        return digest, self._draft.create() if self._team.leads else "", wholes

    def write(
        self, arrays: Mapping[str, Any], taken: set[str], durable: bool, progress: Progress
    ) -> None:
        """An earlier process writes the arrays that are `taken`."""
        forms = []
        for (name, source), offset in zip(self._sources.items(), self._offsets, strict=False):
            dtype, shape = source.form.dtype, source.form.shape
            strides, boxes = (
                dense_strides(shape, dtype.itemsize),
                () if name in taken else _share(arrays[name]),
            )
            forms.append(medium_form(dtype, shape, tuple(strides), offset, boxes))
        path, leads = str(self._draft.path), self._team.leads
        try:
            with open_file(path, "r+", size=self._offsets[-1]) as file, Copies(progress) as copies:
                if leads:
                    copy(src=self._header, dst=file).wait()
                dst = [locate_medium(form, file._open_handle()) for form in forms]
                copies.run([*self._sources.values()], dst)
                if durable:
                    file.sync().wait()
        except Error as error:
            hint = "" if leads or error.code.name != "NOT_FOUND" else "; is its folder shared?"
            message = error.args[1].replace(path, f"the draft of {self._draft.target}")
            raise Error(error.code, message + hint) from None


def _share(array: Any) -> tuple[Box, ...] | None:
    """The boxes that this process writes, where None is all."""
    if _is_whole(array):
        return None
    writers: dict[Box, int] = {}
    for device, index in array.sharding.devices_indices_map(array.shape).items():
        edges = [range(size)[edge] for size, edge in zip(array.shape, index, strict=True)]
        box = tuple(edge.start for edge in edges), tuple(map(len, edges))
        writers[box] = min(writers.get(box, device.process_index), device.process_index)
    return _joined([box for box, writer in writers.items() if writer == jax.process_index()])


def _is_placed(array: Any) -> bool:
    return sources.is_jax(array) and not isinstance(array, jax.core.Tracer)


def _is_whole(array: Any) -> bool:
    return not _is_placed(array) or array.is_fully_addressable


def _joined(boxes: list[Box]) -> tuple[Box, ...]:
    """One box for all, if they fill one: its rows are longer."""
    if len(boxes) < 2:
        return tuple(boxes)
    origins, extents = np.array(boxes).transpose(1, 0, 2)
    low, high = origins.min(axis=0), (origins + extents).max(axis=0)
    is_full = np.prod(high - low) == np.prod(extents, axis=1).sum()
    return ((tuple(low.tolist()), tuple((high - low).tolist())),) if is_full else tuple(boxes)


def _source_of(name: Any, array: Any) -> Located:
    if not isinstance(name, str) or name == "__metadata__":
        raise invalid(f"{name!r} cannot be the name of a tensor")
    source = sources.named_source(name, array)
    if shapes.xla_type(source.form.dtype) not in _TYPES:
        raise invalid(f"at {name!r}: {source.form.dtype} cannot be saved in safetensors")
    return source


def _header(forms: dict[str, Form], metadata: Any) -> tuple[bytes, list[int]]:
    """All that precedes the tensors, and where each of them starts and the last one ends."""
    members: dict[str, Any] = {} if metadata is None else {"__metadata__": _checked(metadata)}
    ends = [0]
    for name, form in forms.items():
        ends.append(ends[-1] + math.prod(form.shape) * form.dtype.itemsize)
        kind = _TYPES[shapes.xla_type(form.dtype) or ""]
        members[name] = {"dtype": kind, "shape": form.shape, "data_offsets": ends[-2:]}
    try:
        text = json.dumps(members, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeError as error:
        raise invalid(f"a name or the metadata is not valid Unicode: {error}") from None
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER:
        raise invalid(f"the header of {len(text)} bytes is past the limit of {_MAX_HEADER}")
    header = len(text).to_bytes(8, "little") + text
    return header, [len(header) + end for end in ends]


def _checked(metadata: Any) -> dict[str, str]:
    if not isinstance(metadata, Mapping):
        raise invalid(f"metadata is a {type_name(metadata)}, not a mapping")
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise invalid(f"metadata holds only strings, not {key!r}: {value!r}")
    return dict(sorted(metadata.items()))
