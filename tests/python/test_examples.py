"""The demo and the benchmarks, which check their own results."""

import re
import sys

from processes import run


def test_the_demo_shows_the_main_job():
    # The script takes the newest JAX, so any other has to run the demo directly.
    is_newest = sys.version_info >= (3, 12)
    child = run("scripts/demo.sh") if is_newest else run(sys.executable, "examples/demo.py")
    assert "[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]" in child.stdout
    assert "[-8, -1, 1, 2, 3, 4, -2, 5]" in child.stdout
    assert re.search(r"out.*right|right.*out", child.stdout)
    assert len(re.findall(r"\d\.\d +\d+\.\d +\d+\.\dx\n", child.stdout)) == 3


def test_the_benchmark_runs_the_rows_that_it_is_asked_for():
    output = run(sys.executable, "-m", "benches", "--rounds=1", "256 BYTES", "contig").stdout
    _titles, _rule, *rows = re.findall(r"^\|.*", output, re.MULTILINE)
    measured = [(row.split("|")[1].strip(), row.count("%")) for row in rows]
    assert measured == [("contiguous, 64 MiB", 5), ("256 bytes", 2)]
