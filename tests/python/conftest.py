"""Starts JAX with the checkout's package and release library, and gives the shared fixtures."""

import os
import signal
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = str(ROOT / "python")
# scripts/test.sh installs it.
NIXL = str(ROOT / "target/nixl")
FAKE_CUDA = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/libfake_cuda.so"

# Each JAX platform to test, and the back end behind it.
PLATFORMS = {"rawbuf": "cpu", "rawbuf_cuda": "cuda"}

sys.path.insert(0, PACKAGES)
sys.path.append(NIXL)
# Child processes inherit these.
os.environ.update(PYTHONPATH=f"{PACKAGES}:{NIXL}")
os.environ.update(RAWBUF_DEVICE_COUNT="4", JAX_ENABLE_X64="1")
os.environ.update(RAWBUF_CUDA_DRIVER=str(FAKE_CUDA), FAKE_CUDA_DEVICES="4")
os.environ.update(JAX_NUM_CPU_DEVICES="4")
# The threads of OpenBLAS would spin as each process imports NumPy.
os.environ.update(OPENBLAS_NUM_THREADS="1")
os.environ.pop("JAX_PLATFORMS", None)
# A shell's background job ignores Ctrl-C, which tests expect to be caught, in children too.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("arrays", "processes", "trees")


def pytest_configure():
    import rawbuf

    # The tests of PyTorch skip without it, but must not in the environment that is made for them.
    if Path(sys.prefix).resolve() == (ROOT / "target/torch").resolve():
        import torch  # noqa: F401

    rawbuf.initialize()


@pytest.fixture(scope="session", params=PLATFORMS)
def platform(request):
    return request.param


@pytest.fixture(scope="session")
def devices(platform):
    import jax

    return jax.devices(platform)


@pytest.fixture(scope="session")
def device(devices):
    return devices[0]


@pytest.fixture(scope="session")
def stock():
    """A device of JAX's own CPU back end."""
    import jax

    return jax.devices("cpu")[0]


@pytest.fixture(scope="session")
def space(platform):
    """Device memory of the platform's back end, as a handle of our C table."""
    from rawbuf._native.library import api, create, create_client

    client = create_client(backend=PLATFORMS[platform])
    yield create(api.device_memory_space, create(api.client_device, client, 0), None)
    api.client_destroy(client)


@pytest.fixture(params=["handler", "stock"])
def route(request, monkeypatch):
    """Sends every put one way, whatever its size."""
    least = 0 if request.param == "handler" else 1 << 60
    monkeypatch.setattr("rawbuf._trees.putting._LEAST_PROGRAM_BYTES", least)
