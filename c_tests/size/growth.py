"""Checks that instructions and memory grow linearly with the input, and that refusals cost little.

usage: growth.py PROGRAM, which is growth.c
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# The larger input has eight times the items, so a quadratic cost would be eight times as much for
# each. Lists that double, and trees, account for the slack.
MOST_GROWTH_FOR_EACH_ITEM = 2.0
# What a call may spend whatever its input, such as to start a thread.
FIXED_INSTRUCTIONS = 200_000
FIXED_BYTES = 64 << 10
REFUSAL_INSTRUCTIONS = 50_000
REFUSAL_BYTES = 16 << 10


@dataclass
class Cost:
    items: int
    instructions: int
    bytes: int


def measure(program: str, case: str) -> dict[str, list[Cost]]:
    with tempfile.TemporaryDirectory() as directory:
        counts = Path(directory, "counts")
        command = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={counts}"]
        command += ["--zero-before=start_measuring", "--dump-before=measured", "--fair-sched=yes"]
        output = subprocess.check_output([*command, program, "cpu", case], text=True)
        costs = defaultdict(list)
        for number, line in enumerate(output.splitlines(), 1):
            call, items, size = line.split("\t")
            dump = Path(f"{counts}.{number}").read_text()
            (instructions,) = re.findall(r"^totals: (\d+)", dump, re.MULTILINE)
            costs[call].append(Cost(int(items), int(instructions), int(size)))
    assert costs, f"{case} measured nothing"
    return costs


def is_linear(small: Cost, large: Cost) -> bool:
    factor = MOST_GROWTH_FOR_EACH_ITEM * large.items / small.items
    return (
        large.instructions <= factor * small.instructions + FIXED_INSTRUCTIONS
        and large.bytes <= factor * small.bytes + FIXED_BYTES
    )


def is_cheap(refusal: Cost) -> bool:
    return refusal.instructions <= REFUSAL_INSTRUCTIONS and refusal.bytes <= REFUSAL_BYTES


def main(program: str) -> int:
    growth = measure(program, "inputs_of_two_sizes")
    refusals = measure(program, "limits_passed_by_far")
    faults = [call for call, costs in growth.items() if not is_linear(*costs)]
    faults += [call for call, costs in refusals.items() if not is_cheap(*costs)]
    for call, costs in (growth | refusals).items():
        print("FAILED" if call in faults else "ok", call, *costs)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
