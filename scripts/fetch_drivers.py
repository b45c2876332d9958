"""Usage: fetch_drivers.py PIN_FILE DIRECTORY. Puts each pinned package's libcuda there."""

import sys
from pathlib import Path

import conda_forge


def unpack_driver(package: str, digest: str, directory: Path) -> None:
    for path, contents in conda_forge.files("linux-64", package, digest):
        if path.name.startswith("libcuda.so."):
            (directory / path.name).write_bytes(contents.read())
            return
    sys.exit(f"error: {package} holds no libcuda")


def main(pins: Path, directory: Path) -> None:
    for package, digest in conda_forge.read_pins(pins).items():
        unpack_driver(package, digest, directory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
