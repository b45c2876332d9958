"""Usage: fetch_rust_source.py PIN_FILE VERSION DIRECTORY. Puts the standard library there."""

import sys
from pathlib import Path

import conda_forge

LIBRARY = Path("lib/rustlib/src/rust/library")


def main(pins: Path, version: str, directory: Path) -> None:
    for package, digest in conda_forge.read_pins(pins).items():
        if package.startswith(f"rust-src-{version}-"):
            for path, contents in conda_forge.files("noarch", package, digest):
                if path.is_relative_to(LIBRARY):
                    target = directory / path.relative_to(LIBRARY)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(contents.read())
            return
    sys.exit(f"error: {pins} has no Rust {version}: run `rustup component add rust-src`")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
