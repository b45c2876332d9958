"""Hidden files that take the place of a save on a disk once they are whole."""

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from rawbuf._events.work import join
from rawbuf._files import replacing
from rawbuf._files.file import File, open_file
from rawbuf._files.headers import Header, index_text
from rawbuf._files.hub_cache import refuse_blob
from rawbuf._native.error import Error, invalid
from rawbuf._native.handles import Finalized
from rawbuf._native.table import Code

_CODES = {
    errno.ENOENT: Code.NOT_FOUND,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], Code.PERMISSION_DENIED),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], Code.RESOURCE_EXHAUSTED),
}
_ENDING = ".rawbuf-draft"
# Where a lock proves nothing, a draft is abandoned once nobody has written it for so many seconds.
_STALE_AFTER = 3600
# A commit holds its folder's lock for far fewer seconds, so after these it is another program's.
_LOCK_PATIENCE = 5
# So many shards are open, and are written side by side, at a time.
_OPEN_FILES = 16


class _Descriptor(Finalized):
    """Closes with its last reference. It is opened with no bytecode, so Ctrl-C cannot leak it."""

    def __init__(self, path: Path, flags: int, mode: int = 0) -> None:
        self._numbers: list[int] = []
        self.__del__ = partial(list, map(os.close, self._numbers))
        self._numbers.extend(map(os.open, [path], [flags], [mode]))

    def fileno(self) -> int:
        return self._numbers[0]


class Draft:
    """The draft of `target`, or of its index and shards, whose drafts are named after that one.

    It is locked, so an unlocked one was left by a killed process. It is also the folder that
    `replacing` works on.
    """

    def __init__(self) -> None:
        self.path: Path | None = None
        self._lock: _Descriptor | None = None
        self._folder_lock: _Descriptor | None = None
        self._shard_count, self._durable = 0, False
        self._shards: list[str] = []

    def aim_at(self, name: str, shard_count: int) -> None:
        refuse_blob(name)
        self._shard_count, (folder, last) = shard_count, os.path.split(name)
        # Shards lie beside the name that leads to their index, so that name is not followed.
        self.target = (
            Path(os.path.realpath(folder), last) if shard_count else Path(os.path.realpath(name))
        )
        with self._errors():
            if name.endswith("/") or (self.target.exists() and not self.target.is_file()):
                raise invalid(f"{self.target} is not a file: name one, such as model.safetensors")
        refuse_blob(replacing.index_of(name))

    def create(self) -> None:
        """Removes the folder's abandoned drafts, and makes this one."""
        host = "." + hashlib.sha256(os.fsencode(os.uname().nodename)).hexdigest()[:16]
        with contextlib.suppress(OSError):
            names = sorted(os.listdir(self.target.parent), reverse=True)
            for name in [it for it in names if it.endswith(_ENDING) and it.startswith(".")]:
                paths = [self._beside(it) for it in names if it.startswith(name)]
                _remove_if_abandoned(paths, name.startswith(host))
        with self._errors():
            mode = 0o666 if self._predecessor() is None else 0o600
            # Until it is locked, another save could take it for abandoned.
            while not (self.path and self.path.exists()):
                path = self.join(f"{host}-{secrets.token_hex(8)}{_ENDING}")
                self._lock = _Descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
                with contextlib.suppress(OSError):  # Not every disk has locks.
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
            for path in self._shard_drafts():
                _Descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    def join(self, name: str) -> Path:
        """Takes the draft that another process made."""
        self.path = self.target.with_name(name)
        return self.path

    def update(
        self, headers: Sequence[Header], write: Callable[[dict[Header, File]], None], syncs: bool
    ) -> None:
        """Gives `write` the files of the tensors, a few at a time."""
        assert self.path is not None
        pairs = [*zip(headers, self._shard_drafts() or [self.path], strict=True)]
        try:
            for first in range(0, len(pairs), _OPEN_FILES):
                some = pairs[first : first + _OPEN_FILES]
                write(files := {it: open_file(path, "r+", size=it.file_size) for it, path in some})
                join([file.sync() for file in files.values() if syncs]).wait()
        except Error as error:
            hint = "" if self._lock or error.code != Code.NOT_FOUND else "; is its folder shared?"
            drafts = re.compile(rf"{re.escape(str(self.path))}(\.\d+)?")
            message = drafts.sub(lambda _: f"the draft of {self.target}", error.args[1])
            raise Error(error.code, message + hint) from None

    def commit(self, headers: Sequence[Header], durable: bool) -> None:
        self._durable = durable
        self._shards = replacing.new_shard_names(self.target.name, self._shard_count)
        with self._errors():
            self._lock_folder()
            replacing.replace(self, self.target.name, self._shards, lambda: self._publish(headers))

    def close(self) -> None:
        """Removes what was not committed."""
        if self.path and os.path.lexists(self.path):
            for path in *self._shard_drafts(), *map(self._beside, self._shards), self.path:
                with contextlib.suppress(OSError):
                    path.unlink()
        self._lock = self._folder_lock = None

    def has(self, name: str) -> bool:
        return os.path.isfile(self._beside(name))

    def read(self, name: str) -> bytes:
        return self._beside(name).read_bytes()

    def create_empty(self, name: str) -> None:
        self._beside(name).touch()
        self._sync(self.target.parent)

    def remove(self, name: str) -> None:
        self._beside(name).unlink(missing_ok=True)
        self._sync(self.target.parent)

    def names(self) -> list[str]:
        return os.listdir(self.target.parent)

    def is_locked(self) -> bool:
        return self._folder_lock is not None

    def _lock_folder(self) -> None:
        """Keeps other saves from taking our shards for left over, where the disk has such locks."""
        deadline = time.monotonic() + _LOCK_PATIENCE
        with contextlib.suppress(OSError):
            folder = _Descriptor(self.target.parent, os.O_RDONLY)
            while not self._folder_lock and time.monotonic() < deadline:
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._folder_lock = folder
                except BlockingIOError:
                    time.sleep(0.005)

    def _publish(self, headers: Sequence[Header]) -> None:
        assert self.path is not None
        name, drafts = self.target.name, self._shard_drafts()
        if self._shards:
            name = replacing.index_of(name)
            self.path.write_bytes(index_text(headers, self._shards))
            self._sync(self.path)
        if old := self._predecessor():
            with contextlib.suppress(OSError):  # Not every disk has modes.
                for draft in *drafts, self.path:
                    shutil.copymode(old, draft)
        for draft, shard in zip(drafts, self._shards, strict=True):
            draft.replace(self._beside(shard))
        if self._shards:
            self._sync(self.target.parent)
        self.path.replace(self._beside(name))
        self._sync(self.target.parent)

    def _predecessor(self) -> Path | None:
        """The file whose permissions the save keeps."""
        names = self.target.name, replacing.index_of(self.target.name)
        return next(map(self._beside, filter(self.has, names)), None)

    def _shard_drafts(self) -> list[Path]:
        return [Path(f"{self.path}.{number}") for number in range(self._shard_count)]

    def _beside(self, name: str) -> Path:
        return self.target.parent / name

    def _sync(self, path: Path) -> None:
        try:
            if self._durable:
                os.fsync(_Descriptor(path, os.O_RDONLY))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every disk can.
                raise

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            code = _CODES.get(error.errno or 0, Code.FAILED_PRECONDITION)
            raise Error(code, f"{self.target}: {error.strerror}") from None


def _remove_if_abandoned(paths: list[Path], is_from_this_host: bool) -> None:
    """The last path has the lock, and the others are its shards."""
    with contextlib.suppress(OSError):
        draft = _Descriptor(paths[-1], os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            fcntl.flock(draft, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_certain = is_from_this_host  # Some shared disks keep each host's locks apart.
        except BlockingIOError:
            return
        except OSError:
            is_certain = False
        if is_certain or time.time() - max(it.stat().st_mtime for it in paths) > _STALE_AFTER:
            for path in paths:
                path.unlink()
