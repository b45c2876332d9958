"""The package and its plugin as guests in a process: start-up, settings, exit, fork and Ctrl-C."""

import re
import sys

import pytest
from api_helpers import each_device
from conftest import PLATFORMS
from processes import error_in_child, run, run_python

import rawbuf


@each_device
@pytest.mark.parametrize("ending", ["work()", "atexit.register(work)", "background()"])
def test_exit_is_silent_with_copies_in_flight(where, ending):
    child = run_python(f"""
        import atexit, threading, numpy as np, rawbuf

        def work():
            global gate, view, capsule
            buffer, gate, event = rawbuf.allocate(1 << 25, {where!r}), rawbuf.Promise(), ()
            view, capsule = np.from_dlpack(rawbuf.alias(np.ones(4))), buffer.__dlpack__()
            buffer.write(b"a", after=gate.event).add_done_callback(id)
            for _ in range(4):
                event = buffer.write(np.zeros(1 << 25, np.uint8), after=event)
                event = buffer.read_into(rawbuf.alias(np.empty(1 << 25, np.uint8)), after=event)
                event.add_done_callback(id)
            started.set()

        def background():
            threading.Thread(target=lambda: [work(), gate.event.wait()], daemon=True).start()
            assert started.wait(60)

        started = threading.Event()
        {ending}
    """)
    assert (child.stdout, child.stderr) == ("", "")


@pytest.mark.parametrize("ending", ["", "sys.exit()", "threading.Thread(target=put).start()"])
def test_jax_starts_and_exits_silently_with_work_in_flight(ending):
    child = run_python(f"""
        import sys, threading
        import jax, numpy as np, rawbuf

        def put():
            for first, second, *_ in map(jax.devices, {[*PLATFORMS] * 4}):
                arrays.append(jax.device_put(np.ones((3000, 2000), np.float32).T, first))
                arrays.append(jax.device_put(arrays[-1], second))
            for last_of_a_platform in arrays[-3], arrays[-1]:
                last_of_a_platform.copy_to_host_async()

        rawbuf.initialize()
        rawbuf.initialize()
        arrays = []
        put()
        {ending}
    """)
    assert (child.stdout, child.stderr) == ("", "")


@pytest.mark.parametrize("variable", ["RAWBUF_DEVICE_COUNT", "RAWBUF_SIMD"])
def test_a_bad_setting_is_named_and_leaves_stock_jax_working(variable):
    code = f"""
        import jax, pytest, rawbuf

        rawbuf.initialize()
        assert jax.numpy.arange(4).sum() == 6
        for platform in {[*PLATFORMS]}:
            with pytest.raises(RuntimeError, match='{variable} is "lots"'):
                jax.devices(platform)
    """
    run_python(code, **{variable: "lots"})


def test_initializing_too_late_says_so():
    message = error_in_child("import jax; jax.devices(); rawbuf.initialize()")
    assert message.startswith("FAILED_PRECONDITION: JAX has already started")


def test_an_independent_pjrt_client_finds_no_failure():
    report = run(sys.executable, "-m", "pypjrt.conform", rawbuf.library_path()).stdout
    passed, failed = re.search(r"(\d+) pass\b.* (\d+) FAIL", report).groups()
    assert int(failed) == 0, report
    assert int(passed) >= 30, report


def test_a_forked_child_works_and_is_refused_inherited_handles():
    child = run_python(
        """
        import os, threading, numpy as np, rawbuf

        def work():
            data, gate, called = np.zeros(1 << 22, np.uint8), rawbuf.Promise(), threading.Event()
            event = rawbuf.alias(data).write(rawbuf.upload(data + 1), after=gate.event)
            event.add_done_callback(lambda _: called.set())
            gate.set()
            print(called.wait(60), data.all(), flush=True)

        work()
        old, gate = rawbuf.alias(np.zeros(4)), rawbuf.Promise()
        pending = old.write(b"a", after=gate.event)
        if os.fork() == 0:
            work()
            for use in old.read, lambda: old.write(np.ones(1)).wait(), pending.wait, gate.set:
                try:
                    use()
                except rawbuf.Error as error:
                    print(error.code.name)
            old.close()
            del pending, gate
        else:
            print(os.wait()[1])
            gate.set()
            pending.wait()
    """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    expected = ["True True"] * 2 + ["FAILED_PRECONDITION"] * 4 + ["0"]
    assert (child.stdout.splitlines(), child.stderr) == (expected, "")


def test_ctrl_c_ends_a_wait_but_frees_nothing_in_use():
    child = run_python("""
        import signal, weakref, numpy as np, rawbuf

        buffer, gate, source = rawbuf.allocate(1 << 24), rawbuf.Promise(), np.ones(1 << 24, "u1")
        alive, event = weakref.ref(source), buffer.write(source, after=gate.event)
        del source
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for wait in event.wait, lambda: buffer.read(after=event):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
            except KeyboardInterrupt:
                print(alive() is not None)
        gate.set()
        print(buffer.read(after=event).all())
    """)
    assert child.stdout == "True\n" * 3


def test_the_command_describes_the_installation():
    report = run(sys.executable, "-m", "rawbuf", RAWBUF_SIMD="scalar").stdout
    for part in rawbuf.library_path(), rawbuf.include_dir(), "SIMD level: scalar", "cuda:3 (":
        assert part in report
    assert "unavailable" not in report
    report = run(sys.executable, "-m", "rawbuf", RAWBUF_CUDA_DRIVER="/no/driver.so").stdout
    assert "cpu:0" in report
    assert "/no/driver.so" in report.partition("CUDA is unavailable")[2]


def test_callbacks_resume_after_a_thread_failed_to_start():
    code = """
        import threading, rawbuf
        from unittest import mock

        promise, called = rawbuf.Promise(), threading.Semaphore(0)
        with mock.patch("threading.Thread.start", side_effect=RuntimeError):
            promise.event.add_done_callback(lambda _: called.release())
        promise.event.add_done_callback(lambda _: called.release())
        promise.set()
        print(called.acquire(timeout=30) and called.acquire(timeout=30))
    """
    assert run_python(code).stdout == "True\n"
