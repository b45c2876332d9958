"""The Python package and its binding of our C table."""

import ctypes
import pickle
import shutil
import threading
from pathlib import Path

import pytest
from api_helpers import refused
from processes import ROOT, error_in_child, run, run_python

import rawbuf
from rawbuf._native import table
from rawbuf._native.library import api, check, create, wait


def test_small_work_needs_only_numpy_and_the_standard_library_and_starts_no_thread():
    child = run_python("""
        import sys, threading
        before = set(sys.modules)
        import rawbuf
        with rawbuf.alias(bytearray(4)) as dev:
            dev.write(b"ab").wait()
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*(added - sys.stdlib_module_names - {"numpy"}), threading.active_count())
    """)
    assert (child.stdout, child.stderr) == ("rawbuf 1\n", "")


def test_paths_in_a_checkout():
    assert rawbuf.library_path() == str(ROOT / "target/release/librawbuf.so")
    assert rawbuf.include_dir() == str(ROOT / "include")


@pytest.fixture
def installed(tmp_path):
    """A copy of the Python files outside the checkout."""
    return Path(shutil.copytree(ROOT / "python/rawbuf", tmp_path.resolve() / "site/rawbuf"))


def test_paths_in_an_installed_package(installed):
    shutil.copy(rawbuf.library_path(), installed)
    shutil.copytree(rawbuf.include_dir(), installed / "include")
    code = "import rawbuf; print(rawbuf.library_path()); print(rawbuf.include_dir())"
    child = run_python(code, PYTHONPATH=str(installed.parent))
    assert child.stdout.splitlines() == [f"{installed}/librawbuf.so", f"{installed}/include"]


def test_a_missing_library_says_how_to_get_one_and_leaves_jax_working_and_silent(installed):
    message = error_in_child("rawbuf.library_path()", PYTHONPATH=str(installed.parent))
    assert message.startswith(f"NOT_FOUND: found neither {installed}/librawbuf.so")
    assert "cargo build --release" in message
    code = """
        import jax, pytest, rawbuf
        rawbuf.initialize()
        pytest.raises(RuntimeError, jax.devices, "rawbuf").match("found neither")
        print(jax.default_backend())
    """
    child = run_python(code, PYTHONPATH=str(installed.parent))
    assert (child.stdout, child.stderr) == ("cpu\n", "")


def test_an_error_has_a_code_and_a_message_that_survive_pickling():
    with pytest.raises(rawbuf.Error) as raised:
        check(api.error_create(15, "lost \N{DEGREE SIGN}".encode()))
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert (error.code, str(error)) == (15, "DATA_LOSS: lost \N{DEGREE SIGN}")


def test_the_binding_covers_the_whole_table():
    assert (api.struct_size, api.version) == (ctypes.sizeof(table.Api), table.API_VERSION)


def test_struct_layouts_equal_the_c_compilers(tmp_path):
    checks = ['#include "rawbuf.h"']
    for name, struct in vars(table).items():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure):
            c_name = "rawbuf" + "".join(f"_{c.lower()}" if c.isupper() else c for c in name)
            facts = {f"sizeof({c_name})": ctypes.sizeof(struct)}
            for field, ctype in struct._fields_:
                facts[f"offsetof({c_name}, {field})"] = getattr(struct, field).offset
                facts[f"sizeof((({c_name} *)0)->{field})"] = ctypes.sizeof(ctype)
            checks += [f'_Static_assert({c} == {value}, "{c}");' for c, value in facts.items()]
    assert len(checks) > len(table.Api._fields_)
    (tmp_path / "layout.c").write_text("\n".join(checks))
    run("cc", "-fsyntax-only", "-I", rawbuf.include_dir(), tmp_path / "layout.c")


def test_a_wait_lets_other_threads_run_and_keeps_the_events_own_timeout_error():
    promise = ctypes.c_void_p()
    event = create(api.promise_create, ctypes.byref(promise))
    failure = api.error_create(table.Code.DEADLINE_EXCEEDED, b"too slow")
    threading.Timer(0.12, api.promise_set, [promise, failure]).start()
    with refused("DEADLINE_EXCEEDED: too slow"):
        wait(event)


def test_ctrl_c_interrupts_a_wait():
    child = run_python("""
        import ctypes, signal
        from rawbuf._native.library import api, create, wait

        event = create(api.promise_create, ctypes.byref(ctypes.c_void_p()))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            wait(event)
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert child.stdout == "interrupted\n"
