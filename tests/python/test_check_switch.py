"""`RAWBUF_CHECK`, `python -m rawbuf check` and `pytest --rawbuf-check`, on unedited programs."""

import os
import re
import signal
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import handlers
import jax
import pytest
from processes import ROOT, run

# What makes JAX find a plugin that is not installed.
PLUGIN = "from rawbuf import initialize"
PYTEST = "-m", "pytest", "-prawbuf.pytest_plugin", "--rawbuf-check"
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
def python(tmp_path):
    """Runs Python with some arguments and then a script, checks its status and gives its output."""
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/installed.py").write_text(PLUGIN)
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent), str(tmp_path)])
    common = {"PYTHONPATH": path, "HANDLERS": handlers.build(), "TMPDIR": str(tmp_path)}

    def run_script(code, *arguments, status=0, **environment):
        (tmp_path / "test_script.py").write_text(textwrap.dedent(code))
        command = sys.executable, *arguments, "test_script.py"
        child = run(*command, status=status, cwd=tmp_path, **common | environment)
        assert not list(tmp_path.glob("rawbuf-check-*"))
        return child.stdout + child.stderr

    return run_script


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
    output = python(code, *arguments.replace("-sp", "-s -p").split(), status=120, **environment)
    assert "rawbuf.checked: early: result 0 (f32[13]): 4 bytes written on the right" in output
    assert "rawbuf.checked: late: argument 0 (f32[13]): input modified" in output
    assert ("late: argument 0 (f32[13]): read on the right" in output) == (failures == 3)
    assert len(re.findall(f"checked 3 calls of 2 targets.*, and {failures} failed", output)) == 1
    assert re.search("  early: 1 calls( in 1 runs)?, 1 FAILED", output)
    assert ("1 not fully checked for reads" in output) == ("RAWBUF_CHECK_STATEFUL" in environment)


@pytest.mark.parametrize(
    "ending",
    [
        "handlers.overrun_later()",
        "handlers.overrun_later(sharding=jax.NamedSharding(jax.make_mesh((4,), ('x',)), jax.P()))",
        "atexit.register(handlers.overrun_later)",
    ],
)
def test_a_failure_that_nobody_reads_fails_the_process(python, tmp_path, ending):
    code = f"""
        import atexit, sys
        atexit.register(print, "an earlier exit handler ran")
        import jax, handlers
        handlers.register()
        left_open = open("buffered", "w")
        left_open.write("flushed")
        {ending}
        sys.exit(0)
    """
    output = python(code, RAWBUF_CHECK="1", status=120)
    report = "rawbuf.checked: planted: result 0 (f32[64,64]): 4 bytes written on the right"
    assert output.index(report) < output.index("rawbuf: checked")
    assert "an earlier exit handler ran" in output
    assert (tmp_path / "buffered").read_text() == "flushed"


def test_pytest_fails_the_tests_that_caused_failures(python):
    code = """
        import subprocess, sys, handlers, pytest, rawbuf
        handlers.register()
        def test_unread(): handlers.overrun_later()
        def test_innocent(): handlers.plant()
        def test_caught():
            with pytest.raises(Exception): handlers.plant("write", 13)
        @pytest.mark.xfail
        def test_xfail(): handlers.plant("write", 13)
        def test_expected():
            with rawbuf.expect_check_failure("right") as found:
                handlers.overrun_later()
                handlers.plant("write", 13)
            assert len(found) == 2
        def test_another_than_expected():
            with rawbuf.expect_check_failure("left"):
                handlers.overrun_later()
                handlers.plant("write", -1)
        def test_none_came():
            with rawbuf.expect_check_failure(): handlers.plant()
        def test_child():
            code = "import handlers as it; it.register(); it.overrun_later()"
            subprocess.run([sys.executable, "-c", code])
    """
    output = python(code, *PYTEST, status=1)
    failed = " ".join(re.findall(r"^FAILED test_script.py::test_(\w+)", output, re.M))
    assert failed == "unread caught xfail another_than_expected none_came child", output
    assert "6 failed, 2 passed" in output


def test_a_failure_in_a_worker_fails_its_parent(python):
    code = """
        import multiprocessing
        def work():
            import handlers
            handlers.register()
            try: handlers.plant("write", 13)
            except Exception: pass
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(work)
    """
    output = python(code, "-m", "rawbuf", "check", status=120)
    assert "1 checks failed here or in child processes" in output


def test_strict_repeats_only_pure_calls_with_a_warm_cache_too(python, tmp_path):
    code = """
        import ctypes, os, handlers, jax, numpy as np
        handlers.register()
        hits = []
        jax.monitoring.register_event_listener(lambda it, **_: hits.append("cache_hits" in it))
        for has_side_effect in False, True, False:
            handlers.plant(has_side_effect=has_side_effect)
        print("runs", ctypes.CDLL(os.environ["HANDLERS"]).run_count(), "warm", sum(hits) == 3)
    """
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for mode, expected in [
        ("strict", "runs 9 warm False"),
        ("0", "runs 3 warm False"),
        ("strict", "runs 9 warm True"),
    ]:
        assert expected in (output := python(code, RAWBUF_CHECK=mode, **cache))
    assert "planted: 3 calls in 9 runs, 1 not fully checked for reads" in output


def test_the_installed_package_checks_cuda_targets_whichever_plugin_starts_first(python, tmp_path):
    code = """
        import ctypes, os, site, sys
        site.addsitedir("site")
        import jax
        from jaxlib import xla_client
        capsule = jax.ffi.pycapsule(ctypes.CDLL(os.environ["HANDLERS"]).planted)
        jax.ffi.register_ffi_target("gpu", capsule, platform="CUDA")
        given = {}
        registrar = lambda name, handler, *_: given.update({name: handler})
        xla_client.register_custom_call_handler("CUDA", registrar)
        jax.devices()
        print("is wrapped:", given["gpu"] is not capsule)
    """
    (tmp_path / "site").mkdir()
    assert "JAX had started its CUDA platform" in python(code, RAWBUF_CHECK="1", status=120)
    (tmp_path / "site/rawbuf_check.pth").symlink_to(ROOT / "python/rawbuf_check.pth")
    assert "is wrapped: True" in python(code, RAWBUF_CHECK="1")


def test_a_variable_set_below_the_imports_counts_and_a_pattern_must_match(python):
    code = """
        import os, rawbuf, handlers
        os.environ["RAWBUF_CHECK"] = "1"
        handlers.register()
        handlers.plant()
    """
    assert "no target matches misspelt" in python(code, RAWBUF_CHECK_INCLUDE="misspelt", status=120)


def test_without_the_switch_nothing_is_hooked(python):
    code = """
        import jax, rawbuf
        from jaxlib import _jax, xla_client
        jax.devices()
        assert xla_client.register_custom_call_handler.__name__ == "register_custom_call_handler"
        assert _jax.register_custom_call_target in xla_client._custom_callback_handler.values()
    """
    assert python(code, RAWBUF_CHECK="0") == ""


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
    output = python(code, "-m", "rawbuf", "check", "--exclude", "many_1?")
    assert "checked 2 calls of 2 targets, and 0 failed" in output
    assert "not checked (untyped): old\n" in output
    assert "not checked (excluded): many_10, many_11," in output
    unseen = output.partition("not checked (registered from C++): ")[2].partition("\n")[0]
    assert "xla_ffi_python_cpu_callback" in unseen
    assert "never checked: Pallas kernels" in output
    assert "rawbuf_fill" not in output


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="rawbuf knows all the types of this JAX")
def test_a_buffer_of_an_unknown_type_is_passed_on_and_listed(python):
    code = """
        import handlers, jax, numpy as np, rawbuf
        handlers.register("copy", "copy_bytes")
        x = np.ones(8, jax.numpy.float6_e2m3fn)
        copy = jax.ffi.ffi_call("copy", jax.ShapeDtypeStruct([1], np.uint8))
        assert copy(x, size=1, offset=0, byte=0) != 0
        with rawbuf.expect_check_failure("result 0 .* written on the right"):
            copy(x, size=2, offset=0, byte=0)
    """
    output = python(code, RAWBUF_CHECK="strict")
    assert "2 with buffers not checked (argument 0: the size of XLA's type" in output


UNCHECKED = {
    "RAWBUF_CHECK is 'strcit'": "jax.devices()",
    "cannot hook this version": "del client._custom_callback_handler; import rawbuf",
    "this version of JAX registered its targets past the hook": (
        "old = client.register_custom_call_handler; import rawbuf\n"
        "client.register_custom_call_handler = old; jax.devices()"
    ),
    "JAX had started": "shutil.rmtree('jax_plugins'); jax.devices(); import rawbuf",
}


@pytest.mark.parametrize("cause", UNCHECKED)
def test_an_unchecked_run_is_never_clean(python, cause):
    code = "import shutil, jax, jaxlib.xla_client as client\n" + UNCHECKED[cause]
    output = python(code, status=120, RAWBUF_CHECK="strcit" if "strcit" in cause else "1")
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
    # Half of the time would go into optimizing XLA's code between the calls.
    settings = {"OMP_NUM_THREADS": "1", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    plain = python(code, **settings)
    for mode in "1", "strict":
        output = python(code, RAWBUF_CHECK=mode, **settings)
        assert output.split()[0] == plain.split()[0], output
        assert re.search(r"checked \d\d+ calls .* 0 failed.*lapack_zgesdd.*nufft1d1", output, re.S)


@pytest.mark.skipif(not find_spec("klujax"), reason="scripts/test.sh installs klujax")
def test_klujax_solves_and_frees_its_handle_once_under_strict(python):
    code = """
        import jax, jax.numpy as jnp, klujax, numpy as np
        rng = np.random.default_rng(0)
        a, b = rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.4) + 5 * np.eye(7), rng.random(7)
        i, j = np.int32(a.nonzero())
        sparse = lambda x: klujax.solve(i, j, x, b).sum()
        dense = lambda x: jnp.linalg.solve(jnp.zeros((7, 7)).at[i, j].set(x), b).sum()
        for ours, theirs in zip(*(jax.value_and_grad(it)(a[i, j]) for it in (sparse, dense))):
            np.testing.assert_allclose(ours, theirs, atol=1e-12)
        symbolic = klujax.analyze(i, j, 7)
        @jax.jit
        def solve_and_free(x):
            numeric = klujax.factor(i, j, x, symbolic)
            y = klujax.solve_with_numeric(numeric, b, symbolic)
            klujax.free_numeric(numeric, y)
            return y
        np.testing.assert_allclose(a @ solve_and_free(a[i, j]), b, atol=1e-12)
    """
    output = python(code, RAWBUF_CHECK="strict")
    assert "free_numeric: 1 calls in 1 runs" in output
    assert "solve_with_numeric_f64: 1 calls in 4 runs\n" in output
    assert "lapack_dgetrf_ffi: 1 calls in 4 runs\n" in output


def test_a_handler_that_crashes_is_named_before_the_earlier_signal_handler_runs(python):
    here, elsewhere = "in this handler", "on another thread while this handler ran"
    cases = [
        ("crash", 64, signal.SIGSEGV, here),
        ("recurse", 1 << 40, signal.SIGSEGV, here),
        ("crash on a thread", 0, signal.SIGABRT, elsewhere),
        *(("signal", int(it), it, here) for it in (signal.SIGBUS, signal.SIGFPE, signal.SIGILL)),
    ]
    code = f"""
        import faulthandler, os, resource, sys, handlers
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for index, (bug, at) in enumerate({[case[:2] for case in cases]}):
            if not (child := os.fork()):
                faulthandler.enable() if index % 2 == 0 else None
                handlers.register(), handlers.plant(bug, at), os._exit(0)
            print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=sys.stderr)
    """
    output = python(code, "-m", "rawbuf", "check", "--strict")
    endings = re.findall(r"(.*?)status (-?\d+)\n", output, re.S)
    for index, ((text, status), (_, _, sent, place)) in enumerate(zip(endings, cases, strict=True)):
        _, named, rest = text.partition(f"rawbuf.checked: planted: {sent.name} {place}\n")
        assert (bool(named), int(status)) == (True, -sent), text
        assert ("Fatal Python error" in rest) == (index % 2 == 0), text


def test_a_crash_is_named_though_pytest_captures_stderr(python):
    code = "import handlers\ndef test_it(): handlers.register(); handlers.plant('crash', 64)"
    output = python(code, *PYTEST, status=-signal.SIGSEGV)
    assert output.index("planted: SIGSEGV in this handler") < output.index("Segmentation fault")


def test_a_call_without_room_for_its_copies_runs_unchecked_and_is_listed(python):
    code = """
        import handlers, resource
        handlers.register()
        (double := handlers.program())(handlers.X).block_until_ready()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        assert (double(handlers.X).tolist() == 2 * handlers.X).all()
    """
    assert "1 with buffers not checked (cannot map" in python(code, RAWBUF_CHECK="strict")


def test_the_signal_handler_is_there_only_during_a_call(python):
    code = """
        import re, handlers
        handlers.register(), handlers.plant()
        caught = re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1]
        assert not any(int(caught, 16) >> number - 1 & 1 for number in (4, 6, 7, 8, 11))
    """
    python(code, RAWBUF_CHECK="strict")


@pytest.mark.parametrize("mode", ["1", "strict"])
def test_address_sanitizer_gives_the_line_of_a_stray_read(python, mode):
    built = handlers.build("-g", "-fsanitize=address")
    found = [run("cc", f"-print-file-name=lib{it}.so").stdout.strip() for it in ("asan", "stdc++")]
    settings = {"HANDLERS": built, "LD_PRELOAD": " ".join(found), "ASAN_OPTIONS": "detect_leaks=0"}
    code = "import handlers; handlers.register(); handlers.plant(); handlers.plant('read', 13)"
    output = python(code, status=1, RAWBUF_CHECK=mode, **settings)
    source = Path(__file__).with_name("checked_handlers.cc").read_text()
    line = source[: source.index('bug == "read")')].count("\n") + 1
    assert re.search(rf"READ of size 4.*\n.* in Planted .*checked_handlers.cc:{line}\b", output)
