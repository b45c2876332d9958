"""Usage: fetch_drivers.py PIN_FILE DIRECTORY. Puts each pinned package's libcuda there."""

import hashlib
import io
import sys
import tarfile
import urllib.request
import zipfile
from pathlib import Path

import zstandard

CHANNEL = "https://conda.anaconda.org/conda-forge/linux-64"


def download(package: str, digest: str) -> bytes:
    try:
        with urllib.request.urlopen(f"{CHANNEL}/{package}", timeout=120) as response:
            data: bytes = response.read()
    except OSError as error:
        sys.exit(f"error: cannot download {package}: {error}")
    if (found := hashlib.sha256(data).hexdigest()) != digest:
        sys.exit(f"error: {package} has the SHA-256 {found}, but {digest} is pinned")
    return data


def unpack_driver(package: str, data: bytes, directory: Path) -> None:
    packed = zipfile.ZipFile(io.BytesIO(data)).read(f"pkg-{Path(package).stem}.tar.zst")
    with tarfile.open(fileobj=zstandard.open(io.BytesIO(packed)), mode="r|") as files:
        for member in files:
            name = Path(member.name).name
            if name.startswith("libcuda.so.") and member.isfile():
                contents = files.extractfile(member)
                assert contents
                (directory / name).write_bytes(contents.read())
                return
    sys.exit(f"error: {package} holds no libcuda")


def main(pins: Path, directory: Path) -> None:
    for line in pins.read_text().splitlines():
        if words := line.partition("#")[0].split():
            package, digest = words
            unpack_driver(package, download(package, digest), directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
