"""Builds native.c against the library, and runs its tables."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import rawbuf

TABLES = ["footprint", "sizes", "small", "instructions", "guards", "growth"]
INSTRUCTION_TARGET = 300


def run_tables(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as directory:
        program = build(Path(directory))
        for name in names:
            print(flush=True)
            if name == "instructions":
                count_instructions(program)
            else:
                subprocess.run([program, name], check=True)


def build(directory: Path) -> Path:
    program, library = directory / "native", Path(rawbuf.library_path())
    flags = "-O3", "-std=c11", "-Wall", "-Wextra", "-Werror", "-pthread"
    paths = f"-I{rawbuf.include_dir()}", f"-L{library.parent}", f"-Wl,-rpath,{library.parent}"
    source = Path(__file__).with_suffix(".c")
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *flags, *paths, source, "-lrawbuf", "-o", program], check=True)
    return program


def count_instructions(program: Path) -> None:
    """Counts a small copy under Callgrind, the caller's own loop included."""
    profile = program.with_suffix(".profile")
    options = "--toggle-collect=small_copies", "--collect-systime=yes", "--compress-strings=no"
    callgrind = "valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"
    copies = int(subprocess.check_output([*callgrind, *options, program, "counted"]))
    text = profile.read_text()
    instructions, system_calls = [
        *map(int, re.findall(r"^totals: (.*)", text, re.M)[0].split()),
        0,
    ][:2]
    allocators = (
        r"^cfn=(?:malloc|calloc|realloc|posix_memalign|aligned_alloc)\ncalls=\d+.*\n\S+ [1-9]"
    )
    allocates = "yes, MISS" if re.search(allocators, text, re.M) else "no"
    miss = "" if instructions / copies < INSTRUCTION_TARGET else ", MISS"
    print("| Work | instructions | system calls | allocates |\n|---|---|---|---|")
    print(
        f"| 64-byte write, wait and release | {instructions / copies:.0f}"
        f" (under {INSTRUCTION_TARGET}{miss}) | {system_calls / copies:g} | {allocates} |"
    )
