"""Child processes, for what happens once in a process: start-up, settings and exit."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **environment):
    """Gives the finished process, which must have succeeded."""
    child = subprocess.run(
        command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True, timeout=600
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child


def run_python(code, **environment):
    return run(sys.executable, "-c", textwrap.dedent(code), **environment)
