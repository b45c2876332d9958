"""rawbuf.checked around C++ handlers and jaxlib's own, under jit on JAX's CPU back end."""

import ctypes
import functools
import itertools
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import processes
import pytest
from api_helpers import refused
from handlers import X, build, plant, program
from jax.experimental import serialize_executable
from jaxlib import lapack

import rawbuf

NAMES = (f"checked_target_{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def on_stock_cpu(stock):
    with jax.default_device(stock):
        yield


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(build())


def register(handler):
    name = next(NAMES)
    jax.ffi.register_ffi_target(name, handler, platform="cpu")
    return name


def checked(function, **options):
    return register(rawbuf.checked(jax.ffi.pycapsule(function), **options))


def run(target, x, aliases=None, **attributes):
    call = jax.ffi.ffi_call(target, jax.typeof(x), input_output_aliases=aliases)
    return np.asarray(jax.jit(lambda x: call(x, **attributes))(x))


def copy(target, x, size, offset=0, byte=0):
    return run(target, x, size=size, offset=offset, byte=byte)


def reports(text):
    return pytest.raises(jax.errors.JaxRuntimeError, match=re.escape(text))


each_strictness = pytest.mark.parametrize(
    "options", [{}, {"unwritten_results": True}, {"strict": True}], ids=["guards", "all", "strict"]
)


@each_strictness
def test_a_correct_handler_gives_the_same_result(library, options):
    plain = run(register(jax.ffi.pycapsule(library.double_range)), X, first=0, end=13)
    wrapped = run(checked(library.double_range, **options), X, first=0, end=13)
    assert wrapped.tolist() == plain.tolist() == (2 * X).tolist()


def test_an_overrun_names_the_buffer_and_the_side(library):
    target = checked(library.double_range)
    with reports("result 0 (f32[13]): 4 bytes written on the right, at bytes 0..3 past the end"):
        run(target, X, first=0, end=14)
    with reports("result 0 (f32[13]): 8 bytes written on the left"):
        run(target, X, first=-2, end=13)
    with reports("argument 0 (f32[13]): 1 byte written on the right, at byte 8 past the end"):
        copy(checked(library.copy_bytes), X, 52, offset=60)
    assert run(target, X, first=0, end=13).tolist() == (2 * X).tolist()


def test_an_overrun_fails_as_the_manual_shows(library):
    page = (processes.ROOT / "docs/checked.md").read_text()
    with reports(re.search(r"^DATA_LOSS: .*", page, re.MULTILINE)[0]):
        run(checked(library.double_range), X, first=0, end=14)


def test_an_overrun_that_copies_one_guard_into_another_is_found(library):
    with reports("result 0 (f32[13]): 4 bytes written on the right"):
        copy(checked(library.copy_bytes), X, X.nbytes + 4)


def test_an_empty_result_has_guards(library):
    call = jax.ffi.ffi_call(checked(library.double_range), jax.typeof(X[:0]), has_side_effect=True)
    with reports("result 0 (f32[0]): 4 bytes written on the right"):
        jax.jit(lambda x: call(x, first=0, end=1))(X[:0]).block_until_ready()


def test_wider_guards_reach_further(library):
    with reports("at byte 999948 past the end"):
        copy(checked(library.copy_bytes, redzone_bytes=1 << 20), X, 52, offset=1_000_000)


def test_the_error_of_a_handler_passes_unchanged(library):
    with pytest.raises(Exception, match=r"^INVALID_ARGUMENT: the range runs backwards"):
        run(checked(library.double_range), X, first=1, end=0)


@each_strictness
def test_an_aliased_result_shares_its_copy(library, options):
    target = checked(library.increment, **options)
    assert run(target, X, {0: 0}, end=5).tolist() == (X + (X < 5)).tolist()
    with reports("argument 0 and result 0 (f32[13]): 4 bytes written on the right"):
        run(target, X, {0: 0}, end=14)


@each_strictness
def test_a_bundle_keeps_its_state(library, options):
    register_counter_type(library)
    stages = {"instantiate": library.new_counter, "execute": library.count}
    bundle = {stage: jax.ffi.pycapsule(function) for stage, function in stages.items()}
    wrapped = rawbuf.checked(bundle, **options)
    assert wrapped.keys() == bundle.keys()
    for handler in bundle, wrapped:
        count = jax.jit(jax.ffi.ffi_call(register(handler), jax.typeof(np.float32(0))))
        assert [float(count()) for _ in range(3)] == [1, 2, 3]


def test_a_bundle_loses_the_stage_that_would_replace_its_execution(library):
    bundle = dict.fromkeys(["prepare", "execute", "record"], jax.ffi.pycapsule(library.count))
    assert list(rawbuf.checked(bundle, "cuda")) == ["prepare", "execute"]


def test_our_declarations_agree_with_this_jaxlibs_header():
    tools = "cargo", os.environ.get("CC", "cc")
    processes.run("c_tests/layout/check.sh", *tools, "xla_ffi", jax.ffi.include_dir())


@functools.cache
def register_counter_type(library):
    parts = {}
    for part in "type_id", "type_info":
        getter = library[f"counter_{part}"]
        getter.restype = ctypes.c_void_p
        parts[part] = jax.ffi.pycapsule(ctypes.c_void_p(getter()))
    jax.ffi.register_ffi_type("checked_counter", parts, platform="cpu")


@each_strictness
def test_int4_is_packed(library, options):
    x = np.arange(-6, 7).astype(jnp.int4)
    target = checked(library.copy_bytes, **options)
    plain = copy(register(jax.ffi.pycapsule(library.copy_bytes)), x, 7)
    assert copy(target, x, 7).tolist() == plain.tolist() == x.tolist()
    with reports("argument 0 (s4[13]): 1 byte written on the right, at byte 0 past the end"):
        copy(target, x, 7, offset=7)


@each_strictness
def test_the_lapack_calls_of_jaxlib_give_the_same_results(options):
    matrix = np.random.default_rng(0).normal(size=(2, 9, 9)).astype(np.float32)
    jax.lax.linalg.lu(matrix)  # This loads LAPACK.
    handlers = {name: handler for name, handler, _ in lapack.registrations()["cpu"]}
    shape = jax.ShapeDtypeStruct
    results = {
        "lapack_sgetrf_ffi": [jax.typeof(matrix), shape((2, 9), np.int32), shape((2,), np.int32)],
        "lapack_sgeqrf_ffi": [jax.typeof(matrix), shape((2, 9), np.float32)],
    }
    for (name, shapes), aliases in itertools.product(results.items(), [None, {0: 0}]):
        plain, wrapped = (
            jax.jit(jax.ffi.ffi_call(target, shapes, input_output_aliases=aliases))(matrix)
            for target in (name, register(rawbuf.checked(handlers[name], **options)))
        )
        for ours, theirs in zip(wrapped, plain, strict=True):
            # LAPACK may sum in another order at another alignment.
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_modified_input_is_reported_by_default(library):
    x = jnp.arange(13, dtype=np.uint8)
    lenient = checked(library.copy_bytes, modified_inputs=False)
    assert copy(lenient, x, 13, offset=3, byte=9).tolist() == list(range(13))
    with reports("argument 0 (u8[13]): input modified in 1 of 13 values; element 3 is 9.0, not 3"):
        copy(checked(library.copy_bytes), x, 13, offset=3, byte=9)
    assert x.tolist() == list(range(13))


def test_unwritten_bytes_are_reported_on_request(library):
    assert run(checked(library.double_range), X, first=0, end=12)[11] == 22
    with reports("result 0 (f32[13]): 4 bytes never written, at bytes 48..51 (element 12)"):
        run(checked(library.double_range, unwritten_results=True), X, first=0, end=12)


def test_a_result_that_equals_the_fill_is_not_unwritten(library):
    x = np.arange((2 << 20) + 5).astype(np.uint8)  # Whatever the fill, this holds it.
    target = checked(library.copy_bytes, unwritten_results=True)
    np.testing.assert_array_equal(copy(target, x, x.size), x)
    with reports(f"1 byte never written, at byte {x.size - 1} "):
        copy(target, x, x.size - 1)


@each_strictness
def test_a_future_is_checked_when_it_ends(library, options):
    target = checked(library.double_later, **options)
    assert run(target, X, first=0, end=13).tolist() == (2 * X).tolist()
    with reports("result 0 (f32[13]): 4 bytes written on the right"):
        run(target, X, first=0, end=14)
    with reports("INVALID_ARGUMENT: the range runs backwards"):
        run(target, X, first=1, end=0)


FAR = 10_000_000
RESULT, ARGUMENT = "result 0 (f32[13]): ", "argument 0 (f32[13]): "
OVERRUN = "written on the right, at bytes 0..3 past the end (element 13); found"
READ_RIGHT, READ_LEFT = (f"{ARGUMENT}read on the {side}, at byte" for side in ("right", "left"))
WRITES = [
    ("write", 13, f"4 bytes {OVERRUN} 1.5"),
    ("write", -1, RESULT + "4 bytes written on the left, at bytes 1..4 before the start"),
    ("write input", 3, ARGUMENT + "input modified in 1 of 13 values; element 3 is 1.5, not 3"),
    ("add in place", 13, RESULT + "4 bytes written on the right"),
    ("write and fail", 13, "found 1.5\nthe handler also failed: its own"),
]
STRICT_ONLY = [
    ("read", 13, f"{READ_RIGHT} 0 past the end (element 13); element 0 of result 0"),
    ("read", 15, f"{READ_RIGHT} 8 past the end (element 15); "),
    ("max", 13, "and with other bytes there, 1.3"),
    ("read", -1, f"{READ_LEFT} 4 before the start (element -1); in Planted"),
    ("read", 16, f"{READ_RIGHT} 12 past the end (element 16); in Planted"),
    ("read", -FAR, f"{READ_LEFT} {4 * FAR} before the start"),
    ("read on a thread", FAR, f"{READ_RIGHT} {4 * FAR - 52} past the end"),
    ("write", FAR, f"past the end (element {FAR}); found 1.5; in Planted at "),
    ("write", -FAR, RESULT + "4 bytes written on the left"),
    ("write input", FAR, ARGUMENT + "4 bytes written on the right"),
    ("run away", FAR, RESULT + "4096 bytes written on the right"),
    ("min in place", 13, f"{OVERRUN} 3.0"),
    # That far out, it finds a NaN, and so stores what was there.
    ("min in place", FAR, f"{RESULT}read on the right, at byte {4 * FAR - 52} past the end"),
    ("+=", 0, RESULT + "its initial contents are read; element 1 of result 0 (f32[13]) is 2.0"),
]


@pytest.mark.parametrize(
    ("strict", "bug", "at", "message"),
    [(False, *case) for case in WRITES] + [(True, *case) for case in WRITES + STRICT_ONLY],
)
def test_a_planted_bug_is_caught_at_the_first_call(library, strict, bug, at, message):
    name = next(NAMES)
    target = checked(library.planted, name=name, strict=strict)
    with reports(message) as caught:
        plant(bug, at, target)
    assert str(caught.value).startswith(f"DATA_LOSS: rawbuf.checked: {name}: ")
    assert "result 1" not in str(caught.value)
    assert plant(target=target).tolist() == (2 * X).tolist()


@pytest.mark.parametrize("oddity", ["", "coin", "alternate", "address"])
def test_repeats_raise_no_false_alarm(library, oddity):
    target = checked(library.planted, strict=True)
    for size in [*range(1, 20), 1024]:
        x = np.arange(size, dtype=np.float32)
        assert np.array_equal(plant(oddity, 0, target, x)[1:], 2 * x[1:])


@pytest.mark.parametrize("size", [13, 16])
def test_a_stray_index_crashes_nothing_and_is_blamed(library, size):
    def gather(**options):
        result = jax.ShapeDtypeStruct([size], "f4")
        call = jax.ffi.ffi_call(checked(library.gather, **options), result)
        return np.asarray(call(X, np.zeros(size, np.int32)))

    gather()
    with reports(f"argument 1 (s32[{size}]): read on the right, at byte 0 past the end"):
        gather(strict=True)


def runs_of(library, function):
    before = library.run_count()
    function(X).block_until_ready()
    return library.run_count() - before


@pytest.mark.parametrize(
    ("options", "oddity", "runs"),
    [
        ({}, "", 1),
        ({"strict": True}, "", 4),
        ({"strict": True}, "count", 6),
        ({"strict": True, "stateful": True}, "", 1),
    ],
)
def test_the_number_of_runs_is_the_manuals(library, options, oddity, runs):
    assert runs_of(library, program(oddity, 0, checked(library.planted, **options))) == runs


@pytest.mark.parametrize("option", ["strict", "unwritten_results"])
def test_of_one_targets_calls_only_the_pure_are_repeated(library, option):
    target = checked(library.planted, **{option: True})
    pure, effectful = (program("read", 13, target, has_side_effect=it) for it in (False, True))
    allowed = [jax.export.DisabledSafetyCheck.custom_call(target)]
    exported = jax.export.export(effectful, disabled_checks=allowed)(X).call
    for _ in range(2):
        assert runs_of(library, effectful) == runs_of(library, exported) == 1
        with rawbuf.expect_check_failure("read on the right" if option == "strict" else "never"):
            pure(X).block_until_ready()


def test_a_saved_executable_has_no_trace_of_the_checks_and_runs_once(library, stock):
    target = checked(library.planted, strict=True)
    lowered = program(target=target).lower(X)
    compiled = lowered.compile()
    saved = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=[stock])
    assert (runs_of(library, compiled), runs_of(library, loaded)) == (4, 1)
    assert "rawbuf_pure" in compiled.as_text()
    assert "rawbuf_pure" not in loaded.as_text() + lowered.as_text()


def test_an_expected_failure_must_come_and_must_match(library):
    target = checked(library.planted)
    with rawbuf.expect_check_failure("on the right") as found:
        plant("write", 13, target)
    assert len(found) == 1
    with pytest.raises(AssertionError, match="no check failed"), rawbuf.expect_check_failure():
        plant(target=target)
    with reports("on the left"), rawbuf.expect_check_failure("on the right"):
        plant("write", -1, target)


def test_results_can_be_exempt(library):
    with reports("result 1 (f32[13]): 52 bytes never written"):
        plant(target=checked(library.planted, unwritten_results=True))
    plant(target=checked(library.planted, unwritten_results=True, exempt_results=[1]))
    plant("+=", target=checked(library.planted, strict=True, exempt_results=[0]))


def test_a_write_far_into_a_guard_may_be_a_neighbours(library):
    with reports("found 1.5; it may have come from a neighbour, such as "):
        plant("write", 10_000, checked(library.planted))


def test_the_wrong_platform_is_an_error(library):
    with reports('wrapped for the platform "cuda", but the call runs on the CPU'):
        run(checked(library.double_range, platform="CUDA"), X, first=0, end=13)


def test_bad_arguments_are_refused(library):
    capsule = jax.ffi.pycapsule(library.count)
    for handler, options, cause in [
        (library.count, {}, "jax.ffi.pycapsule makes one"),
        ({"instantiate": capsule}, {}, 'no "execute" handler'),
        (capsule, {"platform": "tpu"}, "not 'tpu'"),
        (capsule, {"redzone_bytes": 0}, "must be positive"),
        (capsule, {"exempt_results": [-1]}, "negative index -1"),
        (capsule, {"name": 7}, "must be text"),
    ]:
        with refused(cause):
            rawbuf.checked(handler, **options)
