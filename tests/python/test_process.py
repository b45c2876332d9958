"""The plugin as a guest in JAX's process: start-up, settings and exit."""

import re
import sys

import pytest
from processes import run, run_python

import rawbuf


@pytest.mark.parametrize("ending", ["", "sys.exit()", "threading.Thread(target=put).start()"])
def test_start_and_exit_are_silent_with_work_in_flight(platform, ending):
    child = run_python(f"""
        import sys, threading
        import jax, numpy as np, rawbuf

        def put():
            first, second, *_ = jax.devices({platform!r})
            for _ in range(4):
                arrays.append(jax.device_put(np.ones((3000, 2000), np.float32).T, first))
                arrays.append(jax.device_put(arrays[-1], second))
            arrays[-1].copy_to_host_async()

        rawbuf.initialize()
        rawbuf.initialize()
        arrays = []
        put()
        {ending}
    """)
    assert (child.stdout, child.stderr) == ("", "")


@pytest.mark.parametrize("variable", ["RAWBUF_DEVICE_COUNT", "RAWBUF_SIMD"])
def test_a_bad_setting_is_named_and_leaves_stock_jax_working(platform, variable):
    code = f"""
        import jax, rawbuf

        rawbuf.initialize()
        print(jax.numpy.arange(4).sum())
        try:
            jax.devices({platform!r})
        except RuntimeError as error:
            print(error)
    """
    total, message = run_python(code, **{variable: "lots"}).stdout.split("\n", 1)
    assert total == "6"
    assert f'{variable} is "lots"' in message


def test_initializing_too_late_says_so():
    child = run_python("""
        import jax, rawbuf

        jax.devices()
        try:
            rawbuf.initialize()
        except rawbuf.Error as error:
            print(error)
    """)
    assert child.stdout.startswith("FAILED_PRECONDITION: JAX has already started")


def test_an_independent_pjrt_client_finds_no_failure():
    report = run(sys.executable, "-m", "pypjrt.conform", rawbuf.library_path()).stdout
    passed, failed = re.search(r"(\d+) pass\b.* (\d+) FAIL", report).groups()
    assert int(failed) == 0, report
    assert int(passed) >= 30, report
