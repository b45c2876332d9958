"""Usage: conda_install.py PIN_FILE PREFIX. Installs exactly those packages of conda-forge there.

Each line of the file has a package's path in the channel, and its SHA-256.
"""

import asyncio
import hashlib
import sys
import tempfile
from pathlib import Path

import rattler
from rattler.package_streaming import download_to_path

CHANNEL = "https://conda.anaconda.org/conda-forge"


async def fetch(package: str, digest: str, directory: Path) -> rattler.RepoDataRecord:
    archive = directory / Path(package).name
    await download_to_path(rattler.Client.default_client(), f"{CHANNEL}/{package}", archive)
    if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != digest:
        sys.exit(f"error: {package} has the SHA-256 {found}, but {digest} is pinned")
    return await rattler.RepoDataRecord.from_package_archive(archive)


async def main(pins: Path, prefix: Path) -> None:
    lines = [line.split() for line in pins.read_text().splitlines() if not line.startswith("#")]
    # Beside the prefix, so that files are linked into it and not copied.
    with tempfile.TemporaryDirectory(dir=prefix.parent) as name:
        cache = Path(name)
        records = await asyncio.gather(*(fetch(path, digest, cache) for path, digest in lines))
        await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
