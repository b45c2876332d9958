"""What NVIDIA's, DLPack's and JAX's rules ask of the Python layer. The fake aborts at a race."""

import contextlib
import sys

import pytest
from processes import hardware_check_settings, run, run_python

import rawbuf

DRIVER = """
        import ctypes, os, numpy as np, rawbuf
        from ctypes import byref, c_size_t, c_void_p
        cuda = ctypes.CDLL(os.environ["RAWBUF_CUDA_DRIVER"])
"""


@pytest.mark.parametrize("stream", ["own.value", "None", "1", "2"])
def test_a_dlpack_consumer_follows_our_writes_and_precedes_the_reuse(stream):
    run_python(f"""{DRIVER}
        size, context, own = 4096, c_void_p(), c_void_p()
        raw, seen = rawbuf.allocate(size, "cuda"), rawbuf.allocate(size, "cuda")
        cuda.cuDevicePrimaryCtxRetain(byref(context), 0), cuda.cuCtxSetCurrent(context)
        cuda.cuStreamCreate(byref(own), 1)
        stream, address = {stream}, raw.ptr

        cuda.fake_cuda_hold(True)
        raw.slice(0, size).fill(7)
        capsule = raw.__dlpack__(stream=stream)
        ends = c_void_p(seen.ptr), c_void_p(address)
        assert cuda.cuMemcpyDtoDAsync_v2(*ends, c_size_t(size), c_void_p(stream)) == 0
        del capsule, raw
        assert rawbuf.memory_stats("cuda").bytes_in_use == 2 * size
        cuda.fake_cuda_hold(False)

        while (again := rawbuf.allocate(size, "cuda")).ptr != address:
            again.close()
        again.fill(9).wait()
        assert set(seen.read(after=rawbuf.after_stream(stream))) == {{7}}
    """)


def test_a_dlpack_stream_is_checked():
    raw = rawbuf.allocate(4, "cuda")
    raw.__dlpack__(stream=-1)
    with pytest.raises(BufferError, match="-2 is not a CUDA stream"):
        raw.__dlpack__(stream=-2)


def test_jax_on_the_cpu_alone_makes_no_driver_call():
    run_python(
        f"""{DRIVER}
        import jax
        rawbuf.initialize()
        rawbuf.get(rawbuf.assign(rawbuf.put(np.ones(8)), np.zeros(8)), dtype="float32")
        assert cuda.fake_cuda_calls(None) == 0
        """,
        JAX_PLATFORMS="cpu",
    )


def test_a_tensor_is_exported_with_its_own_device_current(monkeypatch):
    torch = pytest.importorskip("torch", reason="PyTorch is in the other JAX's environment")
    memory, current = rawbuf.allocate(4, "cuda:1"), [0]

    @contextlib.contextmanager
    def device(which):
        current.append(which.index)
        yield
        current.pop()

    class OnSecondGpu(torch.Tensor):
        """This build of PyTorch has no CUDA. Its rule is that of `torch.Tensor.__dlpack__`."""

        is_cuda, device = True, torch.device("cuda:1")

        def __dlpack_device__(self):
            return memory.__dlpack_device__()

        def __dlpack__(self, **options):
            if current[-1] != 1:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return memory.__dlpack__(**options)

    monkeypatch.setattr(torch.cuda, "device", device)
    tensor = torch.zeros(4, dtype=torch.uint8).as_subclass(OnSecondGpu)
    assert (rawbuf.alias(tensor).ptr, current) == (memory.ptr, [0])


def test_the_jobs_of_the_hardware_check_run_on_the_cpu(tmp_path):
    pytest.importorskip("torch", reason="PyTorch is in the other JAX's environment")
    run("bash", "-c", "source scripts/env.sh && ensure_cuda_tools")
    settings = hardware_check_settings(tmp_path)
    child = run(sys.executable, "c_tests/cuda/jobs.py", JAX_ENABLE_X64="0", **settings)
    assert [row.split("\t")[0] for row in child.stdout.splitlines()] == ["ok"] * 29, child
