"""Reads pinned packages of conda-forge, with no conda."""

import hashlib
import io
import sys
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import zstandard

CHANNEL = "https://conda.anaconda.org/conda-forge"


def read_pins(pins: Path) -> dict[str, str]:
    """Each package's file name, and its SHA-256."""
    lines = (line.partition("#")[0].split() for line in pins.read_text().splitlines())
    return dict(words for words in lines if words)


def download(platform: str, package: str, digest: str) -> bytes:
    try:
        with urllib.request.urlopen(f"{CHANNEL}/{platform}/{package}", timeout=120) as response:
            data: bytes = response.read()
    except OSError as error:
        sys.exit(f"error: cannot download {package}: {error}")
    if (found := hashlib.sha256(data).hexdigest()) != digest:
        sys.exit(f"error: {package} has the SHA-256 {found}, but {digest} is pinned")
    return data


def files(platform: str, package: str, digest: str) -> Iterator[tuple[Path, IO[bytes]]]:
    """Each file's path and contents, which can be read until the next is taken."""
    outer = zipfile.ZipFile(io.BytesIO(download(platform, package, digest)))
    packed = outer.read(f"pkg-{Path(package).stem}.tar.zst")
    with tarfile.open(fileobj=zstandard.open(io.BytesIO(packed)), mode="r|") as archive:
        for member in archive:
            if member.isfile() and (contents := archive.extractfile(member)):
                yield Path(member.name), contents
