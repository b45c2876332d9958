"""A hidden file that takes the place of another once it is whole."""

import contextlib
import errno
import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from rawbuf._arguments.text import PathLike, path_bytes
from rawbuf._native.error import Error, invalid
from rawbuf._native.table import Code

_CODES = {
    errno.ENOENT: Code.NOT_FOUND,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], Code.PERMISSION_DENIED),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], Code.RESOURCE_EXHAUSTED),
}
_ENDING = ".rawbuf-draft"


class Draft:
    """The draft of `target`. Its maker locks it, so that one left by a killed process shows."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._descriptor: int | None = None

    def aim_at(self, path: PathLike) -> None:
        name = os.fsdecode(path_bytes(path))
        self.target = Path(os.path.realpath(name))
        with self._errors():
            if name.endswith("/") or (self.target.exists() and not self.target.is_file()):
                raise invalid(f"{self.target} is not a file")

    def create(self) -> str:
        """Makes the draft, and gives its name."""
        # The target's own name may leave no room for more.
        start = "." + hashlib.sha256(os.fsencode(self.target.name)).hexdigest()[:16]
        with self._errors():
            for other in self.target.parent.glob(f"{start}-*{_ENDING}"):
                _remove_if_abandoned(other)
            path = self.join(f"{start}-{secrets.token_hex(8)}{_ENDING}")
            mode = 0o600 if self.target.exists() else 0o666
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
            # Where nothing locks, nothing looks abandoned either.
            with contextlib.suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            os.write(self._descriptor, b"\0")
        return path.name

    def join(self, name: str) -> Path:
        """Takes the draft that another process made."""
        self.path = self.target.with_name(name)
        return self.path

    def commit(self, durable: bool) -> None:
        assert self.path is not None
        with self._errors():
            with contextlib.suppress(OSError):  # There may be no old file, or no modes on the disk.
                shutil.copymode(self.target, self.path)
            self.path.replace(self.target)
            if durable:
                folder = os.open(self.target.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every disk can.
                        raise
                finally:
                    os.close(folder)

    def close(self) -> None:
        """Removes the draft, unless it was committed."""
        if self.path:
            with contextlib.suppress(OSError):
                self.path.unlink()
        if self._descriptor is not None:
            os.close(self._descriptor)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            code = _CODES.get(error.errno or 0, Code.FAILED_PRECONDITION)
            raise Error(code, f"{self.target}: {error.strerror}") from None


def _remove_if_abandoned(path: Path) -> None:
    with contextlib.suppress(OSError), path.open("r+b") as file:
        # An empty one may be about to be locked.
        if os.fstat(file.fileno()).st_size:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
