"""Hatchling's hook for the wheel: builds the library, adds it and the headers, and sets the tag."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "librawbuf.so"
MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}

# Minor versions of glibc 2: the oldest that Rust supports, and the first with packed relocations.
OLDEST_GLIBC, RELR_GLIBC = 17, 36


class WheelHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if version == "editable":
            # The package then runs from the checkout, and looks for the library there.
            build_library(root, "--target-dir", str(root / "target"))
            return
        library = build_library(root)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(library)}"
        build_data["force_include"][str(library)] = f"rawbuf/{LIBRARY}"
        build_data["force_include"][str(root / "include")] = "rawbuf/include"


def build_library(root: Path, *options: str) -> Path:
    """Runs cargo, and gives the library's path, which cargo's own settings may move."""
    if sys.platform != "linux":
        sys.exit(f"error: rawbuf runs only on Linux, and this is {sys.platform}")
    if not shutil.which("cargo"):
        sys.exit("error: building rawbuf needs cargo on PATH: install Rust from https://rustup.rs")
    command = "cargo build --release --lib --locked --message-format=json-render-diagnostics"
    cargo = subprocess.run([*command.split(), *options], cwd=root, stdout=subprocess.PIPE)
    if cargo.returncode != 0:
        sys.exit(f"error: cargo could not build {LIBRARY}: its messages are above")
    messages = [json.loads(line) for line in cargo.stdout.splitlines() if line.startswith(b"{")]
    built = [Path(name) for message in messages for name in message.get("filenames", [])]
    return next(path for path in built if path.name == LIBRARY)


def platform_tag(library: Path) -> str:
    """Names the processor that the library is for, and the oldest glibc that can load it."""
    with library.open("rb") as file:
        elf = ELFFile(file)
        machine, versions = elf["e_machine"], needed_versions(elf)
    if machine not in MACHINES:
        sys.exit(f"error: rawbuf runs on x86-64 and AArch64, and cargo built it for {machine}")
    minors = [int(found[1]) for name in versions if (found := re.match(r"GLIBC_2\.(\d+)", name))]
    if not minors:  # Another C library, for which we promise nothing beyond this machine.
        return f"linux_{MACHINES[machine]}"
    floor = RELR_GLIBC if "GLIBC_ABI_DT_RELR" in versions else OLDEST_GLIBC
    return f"manylinux_2_{max(floor, *minors)}_{MACHINES[machine]}"


def needed_versions(elf: ELFFile) -> set[str]:
    """The symbol versions that the loader will ask of other libraries, such as GLIBC_2.34."""
    return {
        version.name
        for section in elf.iter_sections()
        if isinstance(section, GNUVerNeedSection)
        for _library, versions in section.iter_versions()
        for version in versions
    }
