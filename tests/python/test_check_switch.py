"""`RAWBUF_CHECK`, `python -m rawbuf check` and `pytest --rawbuf-check`, on unedited programs."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import handlers
import pytest

# What makes JAX find a plugin that is not installed.
PLUGIN = "from rawbuf import initialize"
BUGGY = """
    import jax, handlers
    handlers.register("early")
    jax.devices()
    handlers.register("late")
    for target, bug in [("early", "write"), ("late", "read"), ("late", "write input")]:
        try:
            handlers.plant(bug, 3 if "input" in bug else 13, target)
        except jax.errors.JaxRuntimeError as error:
            print(error)
"""


@pytest.fixture
def python(tmp_path, tmp_path_factory):
    """Runs Python with some arguments and then a script, and gives its status and its output."""
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/installed.py").write_text(PLUGIN)
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent), str(tmp_path)])
    common = {"PYTHONPATH": path, "HANDLERS": handlers.build(tmp_path_factory.getbasetemp())}

    def run(code, *arguments, **environment):
        (tmp_path / "test_script.py").write_text(textwrap.dedent(code))
        child = subprocess.run(
            [sys.executable, *arguments, "test_script.py"],
            env=os.environ | common | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return child.returncode, child.stdout + child.stderr

    return run


@pytest.mark.parametrize(
    ("arguments", "environment", "failures"),
    [
        ("", {"RAWBUF_CHECK": "\ufeff1\r\n"}, 2),
        ("", {"RAWBUF_CHECK": "strict", "RAWBUF_CHECK_STATEFUL": "x, l*"}, 2),
        ("-m rawbuf check --strict", {}, 3),
        ("-m pytest -sp rawbuf.pytest_plugin --rawbuf-check=strict", {}, 3),
        ("-m pytest -sp rawbuf.pytest_plugin --rawbuf-include=e*,late --rawbuf-check", {}, 2),
    ],
)
def test_each_way_checks_targets_from_before_and_after_the_start(
    python, arguments, environment, failures
):
    code = textwrap.dedent(BUGGY) + "def test_nothing_more(): pass"
    status, output = python(code, *arguments.replace("-sp", "-s -p").split(), **environment)
    assert status == 0, output
    assert "rawbuf.checked: early: result 0 (f32[13]): 4 bytes written on the right" in output
    assert "rawbuf.checked: late: argument 0 (f32[13]): input modified" in output
    assert ("late: argument 0 (f32[13]): read on the right" in output) == (failures == 3)
    assert len(re.findall(f"checked 3 calls of 2 targets.*, and {failures} failed", output)) == 1
    assert "  early: 1 calls, 1 FAILED" in output
    assert ("1 not fully checked for reads" in output) == ("RAWBUF_CHECK_STATEFUL" in environment)


def test_without_the_switch_nothing_is_hooked(python):
    code = """
        import jax, rawbuf
        from jaxlib import _jax, xla_client
        jax.devices()
        assert xla_client.register_custom_call_handler.__name__ == "register_custom_call_handler"
        assert _jax.register_custom_call_target in xla_client._custom_callback_handler.values()
    """
    assert python(code, RAWBUF_CHECK="0") == (0, "")


def test_the_summary_names_what_was_not_checked(python):
    code = """
        import ctypes, os, jax, numpy as np, handlers, rawbuf
        from jaxlib import xla_client
        handlers.register("old", "untyped", api_version=0)
        for index in range(1000):
            handlers.register(f"many_{index}")
        capsule = jax.ffi.pycapsule(ctypes.CDLL(os.environ["HANDLERS"]).planted)
        jax.ffi.register_ffi_target("twice", rawbuf.checked(capsule))
        handlers.plant(target="twice"), handlers.plant(target="many_999")
        rawbuf.assign(rawbuf.put(handlers.X), handlers.X)

        given = {}
        jax.ffi.register_ffi_target("gpu", capsule, platform="CUDA", traits=1)
        registrar = lambda name, *rest: given.update({name: rest})
        xla_client.register_custom_call_handler("CUDA", registrar)
        assert given["gpu"][0] is not capsule and given["gpu"][1:] == ("CUDA", 1, 0)
    """
    status, output = python(code, "-m", "rawbuf", "check", "--exclude", "many_1?")
    assert status == 0, output
    assert "checked 2 calls of 2 targets, and 0 failed" in output
    assert "not checked (untyped): old\n" in output
    assert "not checked (excluded): many_10, many_11," in output
    assert re.search(
        r"not checked \(registered from C\+\+\): .*xla_ffi_python_cpu_callback", output
    )
    assert "rawbuf_fill" not in output


@pytest.mark.parametrize(
    ("code", "mode", "cause"),
    [
        ("import jax; jax.devices()", "strcit", "RAWBUF_CHECK is 'strcit'"),
        (
            "import jax; from jaxlib import xla_client as it; del it._custom_callback_handler\n"
            "import rawbuf",
            "1",
            "cannot hook this version",
        ),
        (
            "import jax, jaxlib.xla_client as it; old = it.register_custom_call_handler\n"
            "import rawbuf; it.register_custom_call_handler = old; jax.devices()",
            "1",
            "this version of JAX registered its targets past the hook",
        ),
        (
            "import shutil, jax; shutil.rmtree('jax_plugins'); jax.devices(); import rawbuf",
            "1",
            "JAX had started",
        ),
    ],
)
def test_an_unchecked_run_is_never_clean(python, code, mode, cause):
    status, output = python(code, RAWBUF_CHECK=mode)
    assert status == 3
    assert f"custom calls are NOT being checked: {cause}" in output


def test_jaxlib_and_finufft_give_equal_results_and_no_alarm(python):
    code = """
        import hashlib, jax, jax.numpy as jnp, jax.scipy.linalg as sl, jax_finufft, numpy as np
        rng, la, results = np.random.default_rng(0), jnp.linalg, []
        for dtype in np.float32, np.complex128:
            for size in 13, 32:
                a = rng.normal(size=(2, size, size)).astype(dtype)
                square = a @ a.conj().mT + np.eye(size, dtype=dtype)
                everything = lambda a, square: [
                    la.qr(a[..., :7]), la.svd(a), la.svdvals(a[:, :5]), la.eig(a), la.eigvals(a),
                    la.eigh(square), la.cholesky(square), la.solve(a, square), sl.lu(a[0]),
                    sl.schur(a[0]), sl.hessenberg(a), sl.qr(a, pivoting=True),
                    jax.lax.linalg.tridiagonal(square),
                ]
                results.append(jax.jit(everything)(a, square))
        x, c = rng.uniform(-3, 3, 101), rng.normal(size=101) + 0j
        modes = jax_finufft.nufft1(51, c, x)
        results += [modes, jax_finufft.nufft2(modes, x), jax_finufft.nufft1((9, 11), c, x, -x)]
        everything = b"".join(np.asarray(it).tobytes() for it in jax.tree.leaves(results))
        print(hashlib.sha256(everything).hexdigest())
    """
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    status, plain = python(code, **threads)
    assert status == 0, plain
    for mode in "1", "strict":
        status, output = python(code, RAWBUF_CHECK=mode, **threads)
        assert (status, output.split()[0]) == (0, plain.split()[0]), output
        assert re.search(r"checked \d\d+ calls .* 0 failed.*lapack_zgesdd.*nufft1d1", output, re.S)


@pytest.mark.parametrize("options", [[], ["-Xfaulthandler"]])
def test_a_fault_that_is_not_ours_is_passed_on(python, options):
    code = "import handlers; handlers.register(); handlers.plant('crash', 64)"
    status, output = python(code, *options, RAWBUF_CHECK="strict")
    assert (status, "Segmentation fault" in output) == (-11, bool(options))


def test_the_signal_handler_is_there_only_during_a_strict_call(python):
    code = """
        import re, handlers
        handlers.register(), handlers.plant()
        caught = re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1]
        assert not int(caught, 16) & 1 << 10
    """
    assert python(code, RAWBUF_CHECK="strict")[0] == 0


@pytest.mark.parametrize("mode", ["1", "strict"])
def test_address_sanitizer_gives_the_line_of_a_stray_read(python, tmp_path_factory, mode):
    built = handlers.build(tmp_path_factory.getbasetemp(), "-g", "-fsanitize=address")
    found = [
        subprocess.check_output(["cc", f"-print-file-name=lib{it}.so"], text=True)
        for it in ("asan", "stdc++")
    ]
    status, output = python(
        "import handlers; handlers.register(); handlers.plant(); handlers.plant('read', 13)",
        RAWBUF_CHECK=mode,
        HANDLERS=built,
        LD_PRELOAD=" ".join(map(str.strip, found)),
        ASAN_OPTIONS="detect_leaks=0",
    )
    source = Path(__file__).with_name("checked_handlers.cc").read_text()
    line = source[: source.index('bug == "read")')].count("\n") + 1
    assert status != 0
    assert re.search(rf"READ of size 4.*\n.* in Planted .*checked_handlers.cc:{line}\b", output), (
        output
    )
