"""Objects behind a URL, through fsspec."""

import contextlib
import importlib
import itertools
import os
import random
import re
import time
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from rawbuf._arguments.text import PathLike, path_bytes
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.table import Code

# How many requests are under way at once.
CONNECTIONS = 32
# The longest pause, in seconds, before each further try.
_PAUSES = 0.1, 0.3, 1, 3, 8
# What stores call the version of an object, from the best to the worst.
_VERSIONS = "ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime", "created"
_LASTING_STATUSES = {401: Code.PERMISSION_DENIED, 403: Code.PERMISSION_DENIED, 404: Code.NOT_FOUND}
_LASTING_ERRORS = {
    FileNotFoundError: Code.NOT_FOUND,
    PermissionError: Code.PERMISSION_DENIED,
    NotImplementedError: Code.UNIMPLEMENTED,
    **dict.fromkeys([ValueError, TypeError, LookupError, RuntimeError], Code.FAILED_PRECONDITION),
}

_T = TypeVar("_T")
Options = Mapping[str, Any] | None


def resolve(path: PathLike, options: Options) -> "str | Remote":
    """A path on a disk, or else what a URL leads to."""
    if (text := os.fsdecode(path_bytes(path))).startswith("file://"):
        text = urllib.parse.unquote(text.removeprefix("file://"), errors="surrogateescape")
    if not isinstance(options, Mapping | None):
        raise invalid(f"storage_options is a {type_name(options)}, not a mapping")
    if re.match(r"[a-zA-Z][\w+.-]*(::\w+)*://", text):
        return Remote(text, dict(options or {}))
    return text


class Remote:
    """A file system. Its calls take whole URLs, and try again after a passing failure."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        scheme = url.partition("://")[0]
        self.is_http = scheme in ("http", "https")
        # A password, or a signature in the query, goes with every request and into no message.
        url, mark, query = url.partition("?") if self.is_http else (url, "", "")
        user = re.search("(?<=://)[^/]*:[^/]*@", url)
        shown = url.replace(user[0], "", 1) if user else url
        self._user, self._query = user[0] if user and self.is_http else "", mark + query
        self._ends_as_folder = url.endswith("/")
        if scheme in ("s3", "s3a"):
            settings = {"max_pool_connections": CONNECTIONS} | (options.get("config_kwargs") or {})
            options["config_kwargs"] = settings
        try:
            self._fsspec = importlib.import_module("fsspec")
            self._files, path = self._fsspec.url_to_fs(shown if self.is_http else url, **options)
        except ImportError as error:
            package = (getattr(error.__cause__ or error, "name", None) or "fsspec").split(".")[0]
            cause = f"a URL needs the package {package}: pip install {package} ({error})"
            raise Error(Code.FAILED_PRECONDITION, f"{shown}: {cause}") from None
        except (ValueError, TypeError, OSError) as error:
            raise invalid(f"{shown}: {error}") from None
        self.url: str = self._files.unstrip_protocol(path)

    def describe(self, url: str) -> bytes:
        """The size, and then the version."""
        info = self._fresh(self._files.info, url)
        if info.get("type") == "directory":
            raise Error(Code.NOT_FOUND, "it is a folder, not a file")
        if info.get("size") is None:
            raise Error(Code.FAILED_PRECONDITION, "its server does not tell its size")
        return f"{info['size']} {next(filter(None, map(info.get, _VERSIONS)), '')}".encode()

    def is_folder(self) -> bool:
        return self._ends_as_folder or bool(self._fresh(self._files.isdir, self.url))

    def names_in(self, url: str) -> list[str]:
        if self.is_http:
            raise Error(Code.UNIMPLEMENTED, "HTTP cannot list a folder")
        entries = self._fresh(lambda it: self._files.ls(it, detail=False), url)
        paths = [self._files.unstrip_protocol(it).rstrip("/") for it in entries]
        return [it.rpartition("/")[2] for it in paths if it != url.rstrip("/")]

    def read(self, url: str, start: int | None = None, end: int | None = None) -> bytes:
        fetch, extra = self._files.cat_file, {}
        if self.is_http:
            # Its own `cat_file` would take the whole object from a server that ignores ranges.
            fetch = self._fsspec.AbstractFileSystem.cat_file.__get__(self._files)
            extra = {"cache_type": "none", "size": end}
        elif not self._files.async_impl:
            extra = {"cache_type": "none"}
        return _retrying(
            lambda: bytes(fetch(self._with_secrets(url), start=start, end=end, **extra))
        )

    def write(self, url: str, pieces: Callable[[], Iterable[Any]]) -> None:
        """The object appears whole, or not at all."""

        def upload() -> None:
            file = self._files.open(url, "wb", autocommit=False)
            try:
                for piece in _from_caller(pieces()):
                    file.write(piece)
                file.close()
                file.commit()
            except BaseException:
                with contextlib.suppress(Exception):
                    file.closed = True  # Some would publish what they have as they are dropped.
                with contextlib.suppress(Exception):
                    file.discard()
                raise

        _retrying(upload)

    def remove(self, url: str) -> None:
        _retrying(lambda: self._files.rm_file(url))

    def _with_secrets(self, url: str) -> str:
        return url.replace("://", f"://{self._user}", 1) + self._query

    def _fresh(self, ask: Callable[[str], Any], url: str) -> Any:
        def uncached() -> Any:
            self._files.invalidate_cache(url)
            return ask(self._with_secrets(url))

        return _retrying(uncached)


class _CallerError(Exception):
    """Carries what the caller's own code raised, which no further try would mend."""


def _from_caller(pieces: Iterable[_T]) -> Iterator[_T]:
    try:
        yield from pieces
    except Exception as error:
        raise _CallerError(error) from None


def _retrying(call: Callable[[], _T]) -> _T:
    for tries in itertools.count(1):
        try:
            return call()
        except _CallerError as carrier:
            raise carrier.args[0] from None
        except Exception as error:
            code, cause = _explained(error)
            if code != Code.UNAVAILABLE:
                raise Error(code, cause) from None
            if tries > len(_PAUSES):
                raise Error(code, f"{cause} (tried {tries} times)") from None
        time.sleep(_PAUSES[tries - 1] * random.uniform(0.5, 1))
    raise AssertionError


def _explained(error: BaseException) -> tuple[Code, str]:
    """A failure that may pass is UNAVAILABLE."""
    cause = error.__cause__
    # Over HTTP, fsspec calls a file missing whatever kept it from asking.
    is_from_http = type(cause).__module__.startswith(("aiohttp", "builtins"))
    if type(error) is FileNotFoundError and is_from_http:
        error = cause or error
    if isinstance(status := getattr(error, "status", None), int):
        is_passing = status >= 500 or status in (408, 429)
        code = Code.UNAVAILABLE if is_passing else Code.FAILED_PRECONDITION
        answer = f"its server answers {status} {getattr(error, 'message', '')}"
        return _LASTING_STATUSES.get(status, code), answer
    if "support range requests" in str(error):
        advice = "download the file, and open that"
        return Code.FAILED_PRECONDITION, f"its server ignores ranges: {advice}"
    if "range is not satisfiable" in str(error):
        return Code.OUT_OF_RANGE, str(error)
    if isinstance(error, FileNotFoundError):
        return Code.NOT_FOUND, f"it does not exist{f' ({cause})' if cause else ''}"
    if "Credentials" in type(error).__name__:
        return Code.UNAUTHENTICATED, f"{error}: give them in storage_options"
    codes = [code for kind, code in _LASTING_ERRORS.items() if isinstance(error, kind)]
    return (*codes, Code.UNAVAILABLE)[0], f"{type(error).__name__}: {error}"
