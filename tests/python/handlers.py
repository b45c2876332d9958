"""Builds checked_handlers.cc, and calls its planted bugs. It does not import rawbuf."""

import ctypes
import os
import subprocess
import zlib
from pathlib import Path

import jax
import numpy as np

X = np.arange(13, dtype=np.float32)


def build(*options):
    """It takes seconds, so all runs of pytest share the result."""
    source = Path(__file__).resolve().with_name("checked_handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", *options]
    command = [os.environ.get("CXX", "c++"), *flags, "-isystem", jax.ffi.include_dir(), source]
    key = zlib.crc32(f"{command} {jax.__version__} {source.read_text()}".encode())
    if not (built := source.parents[2] / f"target/handlers-{key:08x}.so").exists():
        subprocess.run([*command, "-o", draft := f"{built}.{os.getpid()}"], check=True)
        os.replace(draft, built)
    return str(built)


def register(name="planted", symbol="planted", **options):
    """In a child process, from the library that its environment names."""
    handler = jax.ffi.pycapsule(ctypes.CDLL(os.environ["HANDLERS"])[symbol])
    jax.ffi.register_ffi_target(name, handler, platform="cpu", **options)


def program(bug="", at=0, target="planted", **options):
    def call(x):
        function = jax.ffi.ffi_call(target, [jax.typeof(x)] * 2, **options)
        return function(x, bug=bug, at=np.int64(at))[0]

    return jax.jit(call)


def plant(bug="", at=0, target="planted", x=X, **options):
    return np.asarray(program(bug, at, target, **options)(x))


def overrun_later(target="planted", sharding=None):
    """Starts an overrun that is still to come when this returns, and drops its result."""
    x = jax.device_put(np.ones((64, 64), np.float32), sharding)
    # XLA would run a cheaper program at once, on this thread.
    result = jax.jit(lambda x: program("write late", x.size, target)(x @ x))(x)
    assert not result.is_ready()
