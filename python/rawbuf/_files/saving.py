"""`save_safetensors`: takes the arrays, and has each process write its own shards."""

import functools
import hashlib
import math
import operator
import sys
import traceback
from collections.abc import Callable
from typing import NamedTuple

import jax

from rawbuf._arguments import host, shapes
from rawbuf._arguments.annotations import PyTree
from rawbuf._arguments.integers import int64
from rawbuf._arguments.text import PathLike
from rawbuf._buffers.batch import copy
from rawbuf._buffers.forms import Form, Part, locate_host, row_major
from rawbuf._buffers.plans import Progress, check_progress, copy_now
from rawbuf._events.event import READY, Event
from rawbuf._files import background, headers, summing, urls
from rawbuf._files.capturing import captured
from rawbuf._files.draft import Draft
from rawbuf._files.file import File
from rawbuf._files.headers import Header, Tensor
from rawbuf._files.holdings import Holding, check_same, holding_of, processes_of, whole_holders
from rawbuf._files.summing import Portion, Run
from rawbuf._files.team import Json, Team
from rawbuf._files.uploading import Upload
from rawbuf._native.error import Error, invalid
from rawbuf._native.table import Code
from rawbuf._trees import kinds, matching, sources


class Settings(NamedTuple):
    shard_bytes: int | None
    durable: bool
    progress: Progress
    timeout: float
    storage_options: urls.Options


def save(path: PathLike, tree: PyTree, metadata: object, wait: bool, settings: Settings) -> Event:
    job = _Save(settings)
    if wait:
        job.guard(_Save.save_now, path, tree, metadata)
        return READY
    with background.turn:
        if job.guard(_Save.take, path, tree, metadata, True):
            return background.start(lambda: job.guard(_Save.finish))
    job.guard(_Save.finish)
    return READY


class _Save:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._draft = settings, Draft()
        self._upload: Upload | None = None
        self._portions: dict[str, Portion] = {}
        self._holdings: dict[str, Holding] = {}
        self._refusal: Exception | None = None

    def guard(self, step: Callable[..., object], *arguments: object) -> object:
        """Runs a step, and closes the save if that fails."""
        handled = sys.exception()
        try:
            return step(self, *arguments)
        except BaseException as error:
            _clear_frames(error, handled)
            self._close()
            raise

    def save_now(self, path: PathLike, tree: PyTree, metadata: object) -> None:
        self.take(path, tree, metadata, False)
        self.finish()

    def take(self, path: PathLike, tree: PyTree, metadata: object, captures: bool) -> bool:
        """Does all that needs no other process. If it gives False, `finish` raises the cause."""
        self._team = Team("save", processes_of(matching.all_leaves(tree)), self._settings.timeout)
        try:
            # The sources are taken before any wait, during which another thread could donate them.
            tensors = [self._hold(*it) for it in matching.named_leaves(tree).items()]
            self._lay_out(tensors, metadata)
            background.wait_for_earlier()
            self._aim_at(urls.resolve(path, self._settings.storage_options))
            if captures:
                self._capture()
        except Exception as error:
            self._refusal = error  # The other processes must hear of it.
        return self._refusal is None

    def finish(self) -> None:
        team = self._team
        reports = team.step(self._report)
        if upload := self._upload:
            upload.run(self._headers, self._portions, self._is_sharded, self._settings.progress)
        else:
            if not team.is_alone:
                self._agree(team, reports)
            terms = team.step(lambda: self._write_tensors(team.leads))
            team.step(lambda: self._commit([*terms.values()]) if team.leads else None)
        self._close()

    def _close(self) -> None:
        self._portions, self._refusal = {}, None
        self._draft.close()

    def _hold(self, name: str, leaf: object) -> Tensor:
        source = sources.named_source(name, array := kinds.as_stored(leaf))
        tensor = Tensor.of(name, source.form.dtype, source.form.shape, kinds.kind_of(leaf))
        self._holdings[name], boxes = holding_of(array)
        portion = Portion(source, boxes)
        self._portions[name] = _packed(name, portion) if tensor.element_bits < 8 else portion
        return tensor

    def _lay_out(self, tensors: list[Tensor], metadata: object) -> None:
        check_progress(self._settings.progress)
        self._is_sharded = (size := self._settings.shard_bytes) is not None
        if size is not None and (size := int64(size, "shard_bytes")) < 1:
            raise invalid(f"shard_bytes must be positive, not {size}")
        self._headers = headers.lay_out(tensors, metadata, size)
        names = [tensor.name for header in self._headers for tensor in header.tensors]
        self._portions = {name: self._portions[name] for name in names}

    def _aim_at(self, place: str | urls.Remote) -> None:
        if isinstance(place, str):
            self._draft.aim_at(place, len(self._headers) * self._is_sharded)
            if self._team.leads:
                self._draft.create()
        elif not self._team.is_alone:
            cause = "arrays that lie in several processes cannot be saved to a URL"
            raise Error(Code.UNIMPLEMENTED, f"{place.url}: {cause}: use a shared disk")
        else:
            self._upload = Upload(place)

    def _capture(self) -> None:
        """An array that is whole here is kept whole, since the processes may have to compare it."""
        wanted = [
            Portion(it.source) if self._holdings[name].is_whole else it
            for name, it in self._portions.items()
        ]
        for name, source in zip(self._portions, captured(wanted), strict=True):
            self._portions[name] = self._portions[name]._replace(source=source)

    def _report(self) -> dict[str, object]:
        """Gives what the other processes need to know."""
        if self._refusal:
            raise self._refusal
        if self._team.is_alone:
            return {}
        outlines = b"".join([it.outline for it in self._headers])
        return {
            "draft": self._draft.path and self._draft.path.name,
            "target": self._draft.target.name,
            "headers": f"{self._is_sharded} {hashlib.sha256(outlines).hexdigest()}",
            "holdings": self._holdings,
        }

    def _agree(self, team: Team, reports: dict[int, Json]) -> None:
        """Raises unless all mean the same files. The first that has all of an array writes it."""
        self._draft.join(reports[min(reports)]["draft"])
        for key, complaint in [
            ("target", "the file's name differs"),
            ("headers", "the names, shapes, types or metadata differ"),
        ]:
            check_same(complaint, {process: it[key] for process, it in reports.items()})
        holders: dict[str, list[int]] = {}
        own: dict[str, Portion] = {}
        for name, portion in self._portions.items():
            holdings = {process: Holding(*it["holdings"][name]) for process, it in reports.items()}
            if len(processes := whole_holders(name, holdings)) > 1:
                holders[name] = processes
                own |= {name: Portion(portion.source)} if jax.process_index() in processes else {}
            if jax.process_index() in processes[1:]:
                self._portions[name] = portion._replace(boxes=())
        if holders:
            whole = [*own.values()]
            sums = team.step(lambda: dict(zip(own, summing.checksums(whole), strict=True)))
            for name, processes in holders.items():
                found = {it: sums[it][name] for it in processes}
                check_same(f"at {name!r}: the values differ", found)

    def _write_tensors(self, leads: bool) -> list[int]:
        """Gives this process's term of each tensor's checksum."""
        terms: list[int] = []

        def write(files: dict[Header, File]) -> None:
            runs = []
            for header, file in files.items():
                portions = [self._portions[it.name] for it in header.tensors]
                runs.append(Run(portions, file._open_handle(), header.data_start))
            terms.extend(summing.write(runs, self._progress_after(len(terms))))

        # The leader syncs once it has written the headers.
        self._draft.update(self._headers, write, self._settings.durable and not leads)
        return terms

    def _progress_after(self, count: int) -> Progress:
        """Makes one total of several copies. The first `count` tensors are written."""
        if (progress := self._settings.progress) is None:
            return None
        sizes = [it.own_bytes for it in self._portions.values()]
        before, total = sum(sizes[:count]), sum(sizes)
        return lambda done, _: (done or not count) and progress(before + done, total)

    def _commit(self, terms: list[list[int]]) -> None:
        combined = [functools.reduce(operator.xor, it) for it in zip(*terms, strict=True)]
        sums = dict(zip(self._portions, combined, strict=True))

        def write(files: dict[Header, File]) -> None:
            for header, file in files.items():
                copy(src=header.with_checksums(sums), dst=file).wait()

        self._draft.update(self._headers, write, self._settings.durable)
        self._draft.commit(self._headers, self._settings.durable)


def _clear_frames(error: BaseException | None, callers: BaseException | None) -> None:
    """Whoever keeps the exception would otherwise keep the sources held and the draft open."""
    while error is not None and error is not callers:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _packed(name: str, portion: Portion) -> Portion:
    """The bytes of 4-bit values, which a file has in pairs along the last axis."""
    dtype, dims = portion.source.form.dtype, portion.source.form.shape
    if not dims or dims[-1] % 2 or portion.boxes is not None:
        cause = "needs an even last axis, and all its shards in this process"
        raise invalid(f"at {name!r}: to be saved, an array of {dtype} {cause}")
    packed = locate_host(host.new_array([math.prod(dims) // 2], shapes.numpy_type("u8")))
    form = Form(dtype, dims, (Part(row_major(dtype, dims)),))
    copy_now([portion.source], [packed._replace(form=form)])
    return Portion(packed)
