"""Child processes, for what happens once in a process: start-up, settings and exit."""

import os
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# scripts/test.sh fetches it.
MODEL = ROOT / "target/models/models--HuggingFaceTB--SmolLM2-135M-Instruct"


def run(*command, status=0, cwd=ROOT, **environment):
    """Gives the finished process, which must have ended with `status` unless that is None."""
    child = subprocess.run(
        command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert status in (None, child.returncode), child.stdout + child.stderr
    return child


def run_python(code, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), **options)


def error_in_child(code, **environment):
    """The message of the `rawbuf.Error` that one line of code raises."""
    program = f"import rawbuf\ntry: {code}\nexcept rawbuf.Error as error: print(error)"
    return run_python(program, **environment).stdout


def run_job(code, count=2, imports="pytest, rawbuf", **environment):
    """Runs `code` in each process of a JAX job. Each has two CPU devices, and its `index`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def run_node(index):
        start = f"""
        import jax, numpy as np, {imports}
        index, address = {index}, {address!r}
        jax.distributed.initialize(address, {count}, index, coordinator_bind_address=address)
        """
        program = textwrap.dedent(start) + textwrap.dedent(code)
        run_python(program, JAX_NUM_CPU_DEVICES="2", **environment)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(run_node, range(count)))


def build_library(path, *arguments):
    """Compiles a shared library from C, and gives its path."""
    run("cc", "-shared", "-fPIC", *arguments, "-o", path)
    return str(path)


def hardware_check_settings(folder):
    """Builds the handlers that c_tests/cuda/jobs.py needs, and gives its environment."""
    import jax

    headers = "c_tests", "target/cuda/nvidia/cu13/include", jax.ffi.include_dir()
    sources = "c_tests/harness.c", "c_tests/cuda/driver.c", "c_tests/cuda/planted.c"
    planted = build_library(folder / "planted.so", *(f"-I{it}" for it in headers), *sources)
    path = f"{os.environ['PYTHONPATH']}:{ROOT}/benches"
    return {"GPU_CHECK_REHEARSAL": "1", "PLANTED_LIBRARY": planted, "PYTHONPATH": path}


def published_model():
    """Its folder, in the Hugging Face cache."""
    for weights in MODEL.glob("snapshots/*/model.safetensors"):
        return weights.parent
    pytest.skip("SmolLM2 could not be fetched")
