"""Guarded buffers, kernel buffers, the comparator, the guard mode and the pytest fixture."""

import copy
import ctypes
import functools
import pickle
import sys
import tomllib

import jax
import ml_dtypes
import numpy as np
import pytest
from api_helpers import each_device, refused
from arrays import FLOAT8_KINDS
from conftest import PLATFORMS
from processes import ROOT, run, run_python

import rawbuf
from rawbuf._interop.owner import wrap

PERIOD = 10069
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
WIDE = ["float32", "bfloat16", "float8_e8m0fnu", "complex64"]
NARROW = ["float16", "float4_e2m1fn", *[f"float8_{it}" for it in FLOAT8_KINDS if it != "e8m0fnu"]]
TYPES = ["bool", *INTEGERS, *WIDE, *NARROW, "float64", "complex128"]


@pytest.fixture(params=PLATFORMS.values())
def backend(request):
    return request.param


@pytest.fixture
def small(backend):
    """Options for narrow guards, since the fake driver interprets its kernels."""
    return {"device": backend, "width": 256}


def poke(buffer, offset, data=b"\0"):
    """Writes as a kernel would, without regard to the buffer's bounds."""
    handle = wrap(buffer.ptr + offset, len(data), True, buffer.device)
    rawbuf.RawBuffer(handle, buffer.device).write(data).wait()


def damage(guards):
    with pytest.raises(rawbuf.RedzoneError) as caught:
        guards.check()
    return caught.value


def test_an_overrun_is_reported_as_text_and_data_and_then_repaired(small):
    out = rawbuf.guarded((13,), "float32", name="out", pattern=0xA5, **small)
    assert isinstance(out, rawbuf.RawBuffer)
    assert (out.shape, out.dtype, out.nbytes) == ((13,), np.float32, 52)
    poke(out, 52, b"abcd")
    error = damage(out)
    assert isinstance(error, rawbuf.Error)
    assert str(error) == (
        "DATA_LOSS: out (f32[13]): 4 bytes written on the right, at bytes 0..3 past the end "
        "(element 13)"
    )
    assert error.violations == [("out (f32[13])", "right", 0, 3, 4, 13, 0xA5, b"abcd")]
    assert pickle.loads(pickle.dumps(error)).violations == error.violations
    out.check()


@pytest.mark.parametrize("size", [0, 1, 3, 4, 255, 4097])
def test_both_ends_of_both_guards_are_watched_and_the_buffer_is_not(small, size):
    buffer = rawbuf.guarded(size, **small)
    buffer.fill(0).wait()
    buffer.check()
    for offset in (-256, -1, 0, 255):
        poke(buffer, offset if offset < 0 else size + offset)
        (found,) = damage(buffer).violations
        side = "left" if offset < 0 else "right"
        assert (found.side, found.first, found.last) == (side, offset, offset)


def test_dlpack_shares_the_memory_and_the_default_guard_is_8_mib():
    out = rawbuf.guarded((2, 3), np.int16)
    out.write_array(np.arange(6, dtype=np.int16).reshape(2, 3)).wait()
    view = np.from_dlpack(out)
    assert (view.ctypes.data, view.tolist()) == (out.ptr, [[0, 1, 2], [3, 4, 5]])
    ctypes.memset(out.ptr - (8 << 20), 0, 1)
    assert damage(out).violations[0].first == -(8 << 20)


def test_shapes_may_be_text_or_packed(small):
    assert rawbuf.guarded("bf16[2,3]{0,1}", **small).layout == "bf16[2,3]{0,1}"
    assert rawbuf.guarded((), "float64", **small).nbytes == 8
    for packed in (rawbuf.guarded(5, "int4", **small), rawbuf.guarded("s4[5]", **small)):
        packed.write_array(np.arange(5).astype(ml_dtypes.int4)).wait()
        assert packed.read(size=2).tobytes() == b"\x10\x32"
        poke(packed, 3)
        assert damage(packed).violations[0].element == 6


def test_a_with_block_checks_unless_it_raised(small):
    with pytest.raises(rawbuf.RedzoneError), rawbuf.guarded(4, **small) as buffer:
        poke(buffer, 4)
    with refused("closed"):
        buffer.check()
    with pytest.raises(KeyError), rawbuf.guarded(4, **small) as buffer:  # noqa: PT012
        poke(buffer, 4)
        raise KeyError


def test_a_check_waits_for_its_events(small):
    promise = rawbuf.Promise()
    promise.set(rawbuf.Error(rawbuf.Code.ABORTED, "the kernel failed"))
    with refused("the kernel failed"):
        rawbuf.guarded(4, **small).check(after=promise.event)


def test_one_check_reports_every_buffer_and_the_limit_adds_up(small):
    before = rawbuf.memory_stats(small["device"]).bytes_in_use
    with rawbuf.Redzones(limit=100, **small) as redzones:
        a, b, c = (redzones.allocate(8, "int32", name=name) for name in ("a", "b", None))
        with refused(r"RESOURCE_EXHAUSTED.*limit of 100"):
            redzones.allocate(5)
        for buffer, offset in ((a, -1), (a, 32), (c, 40)):
            poke(buffer, offset)
        assert [(each.name, each.side, each.element) for each in damage(redzones).violations] == [
            ("a (s32[8])", "left", -1),
            ("a (s32[8])", "right", 8),
            ("buffer 2 (s32[8])", "right", 10),
        ]
        assert rawbuf.memory_stats(small["device"]).bytes_in_use > before
        with pytest.raises(TypeError):
            copy.copy(redzones)
    b.fill(1).wait()
    with refused("closed"):
        redzones.allocate(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rawbuf.guarded((2, -1)), "negative"),
        (lambda: rawbuf.guarded(2.5), "integer"),
        (lambda: rawbuf.guarded(2, "floaty"), "not a NumPy type"),
        (lambda: rawbuf.guarded(2, object), "no type"),
        (lambda: rawbuf.guarded("f32[2]", "int8"), "own type"),
        (lambda: rawbuf.guarded("(f32[2])"), "one array"),
        (lambda: rawbuf.guarded(2, name="a\0"), "name"),
        (lambda: rawbuf.guarded(2, pattern=2**32), "not a byte"),
        (lambda: rawbuf.guarded(2, width=-1), "width"),
        (lambda: rawbuf.Redzones(limit=0), "limit"),
        (lambda: rawbuf.KernelBuffers("f32[2]"), "list of shapes"),
        (lambda: rawbuf.KernelBuffers([3]), "a shape is"),
        (lambda: rawbuf.KernelBuffers([], mode="all"), "inputs_and_outputs"),
        (lambda: rawbuf.KernelBuffers([], "((f32[2]))"), "tuple"),
        (lambda: rawbuf.compare([1], [1], -1), "tolerance"),
        (lambda: rawbuf.compare([1], [1, 2]), "shape"),
        (lambda: rawbuf.compare(rawbuf.upload([1]), rawbuf.upload([1.0])), "type"),
        (lambda: rawbuf.compare(rawbuf.allocate(4), rawbuf.allocate(4)), "pass a layout"),
        (rawbuf.check_redzones, "RAWBUF_REDZONE_BYTES"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with refused(cause):
        call()


@pytest.mark.parametrize(
    ("mode", "result", "sizes", "output_shape"),
    [
        ("inputs", "f32[3]", [], None),
        ("inputs_and_outputs", "f32[3]", [12], "f32[3]{0}"),
        ("inputs_and_outputs", ("f32[3]", "u8[5]"), [12, 5], "(f32[3]{0}, u8[5]{0})"),
        ("inputs_and_outputs_but_scratch", "(f32[3], u8[5])", [12], "f32[3]{0}"),
        ("inputs_and_outputs_but_scratch", "f32[3]", [12], "f32[3]{0}"),
    ],
)
def test_the_modes_choose_the_outputs(small, mode, result, sizes, output_shape):
    inputs = [jax.ShapeDtypeStruct((2, 3), np.int16), "token[]"]
    with rawbuf.KernelBuffers(inputs, result, mode=mode, **small) as buffers:
        assert [each.shape for each in buffers.inputs] == [(2, 3), None]
        assert [each.nbytes for each in buffers.outputs] == sizes
        assert buffers.output_shape == output_shape
    assert buffers.inputs[0].closed


def test_arithmetic_on_an_inputs_guard_shows_in_an_outputs():
    buffers = rawbuf.KernelBuffers(["f32[13]"], "f32[13]", width=256)
    x, y = (
        np.ctypeslib.as_array((ctypes.c_float * 16).from_address(each.ptr))
        for each in buffers.inputs + buffers.outputs
    )
    with np.errstate(invalid="ignore"):
        np.multiply(x, 2, out=y)
    assert "result 0 (f32[13]): 12 bytes written on the right" in str(damage(buffers))


def test_values_that_print_alike_are_told_apart_by_their_bits():
    found = rawbuf.compare(np.int64([2**60 + 1]), np.int64([2**60]), exact=True)
    assert "has the bits 0x1000000000000001, not 0x1000000000000000" in str(found)


def test_without_checks_only_the_rounding_is_guarded(backend):
    flags = {"should_check_correctness": False, "should_init_buffers": False}
    before = rawbuf.memory_stats(backend).bytes_in_use
    buffers = rawbuf.KernelBuffers(["u8[5]"], device=backend, **flags)
    assert rawbuf.memory_stats(backend).bytes_in_use - before < 4096
    poke(buffers.inputs[0], 7)
    assert damage(buffers).violations[0][:3] == ("input 0 (u8[5])", "right", 2)


def test_buffers_come_from_hlo_text(small):
    lowered = jax.jit(lambda x, y: (x @ y, x.sum())).lower(*map(np.ones, [(2, 3), (3, 4)]))
    buffers = rawbuf.KernelBuffers.from_hlo(lowered.as_text("hlo"), **small)
    assert [each.shape for each in buffers.inputs + buffers.outputs] == [(2, 3), (3, 4), (2, 4), ()]
    poke(buffers.outputs[1], 8)
    assert damage(buffers).violations[0].name == "result 1 (f64[])"


@functools.cache
def twister_words():
    return np.random.RandomState(5489).randint(0, 2**32, 2 * PERIOD, np.uint32)


def seeded_table(name):
    """XLA's table for a type or, if it is complex, for its parts."""
    words = twister_words()
    if name in ("float64", "complex128"):
        return (words[::2] + words[1::2] * 2.0**32) / 2.0**64
    draws = np.minimum(words[:PERIOD].astype("f4") / 2**32, np.nextafter(np.float32(1), 0))
    if name in WIDE:
        return draws if name == "complex64" else draws.astype(name)
    if name in NARROW:
        return (draws * np.float32(0.1)).astype(name)
    return (draws + 0.5).astype(np.int32).astype(name)


def test_the_reference_tables_begin_as_those_of_xla():
    ends = seeded_table("float32").view("u4")[[0, 1, -1]]
    assert ends.tolist() == [0x3F5091BB, 0x3E0ABA7C, 0x3D9C22B2]
    assert seeded_table("float64")[0] == 0.1354770042967805
    assert seeded_table("int32").sum() == 5093


def assert_seeded(name, counts, small):
    *inputs, result = (np.empty(count, name) for count in counts)
    buffers = rawbuf.KernelBuffers(inputs, result, **small)
    values = np.concatenate([each.read_array() for each in buffers.inputs + buffers.outputs])
    parts = 2 if name.startswith("complex") else 1
    assert values.tobytes() == np.resize(seeded_table(name), parts * sum(counts)).tobytes()
    buffers.check()


@pytest.mark.parametrize("name", TYPES)
def test_one_run_of_initial_values_goes_through_inputs_and_outputs(small, name):
    assert_seeded(name, [7, 0, PERIOD + 2, 33], small)


@pytest.mark.parametrize(("name", "count"), [("float64", 45_001), ("int4", 330_001)])
def test_initial_values_repeat_through_a_long_buffer(small, name, count):
    assert_seeded(name, [3, count], small)


def relative_errors(*arrays):
    """XLA's rule for each pair of values."""
    dtype = arrays[0].dtype
    if dtype.kind == "c":
        return relative_errors(*(each.view(each.real.dtype) for each in arrays))
    with np.errstate(all="ignore"):
        a, b = (each.astype("f8" if dtype == np.float64 else "f4") for each in arrays)
        if dtype.itemsize < 4:
            a, b = (np.where(np.isinf(each), np.copysign(65504, each), each) for each in (a, b))
        errors = (abs(a - b) / (np.maximum(abs(a), abs(b)) + 1)).astype("f4")
    errors[np.isnan(errors)] = np.inf
    errors[(a == b) | np.isnan(a) & np.isnan(b)] = 0
    return errors


@pytest.mark.parametrize("name", TYPES)
def test_the_comparator_agrees_with_numpy(backend, name):
    random = np.random.default_rng(0)
    values = random.uniform(0, 4, 61) * random.choice([0, 1, 1, 30], 61)
    pair = np.stack([values, values * random.choice([0, 1, 1.05, 1.3], 61)])
    if name not in ("bool", *INTEGERS):
        inf, nan = np.inf, np.nan
        pair[:, 40:46] = [[nan, nan, inf, inf, inf, 0.0], [nan, 1, inf, -inf, 65504, -0.0]]
    with np.errstate(all="ignore"):
        actual, expected = pair.astype(name)
    if name.startswith("complex"):
        actual.imag[3] = 9
    errors, parts = relative_errors(actual, expected), 2 if name.startswith("complex") else 1
    on_device = rawbuf.upload(actual, device=backend)
    for tolerance in (0.1, 0.01):
        failed = np.flatnonzero(errors > np.float32(tolerance))
        report = rawbuf.compare(on_device, expected, tolerance)
        assert not report
        assert (report.value_count, report.mismatch_count) == (errors.size, failed.size)
        assert [(each.element, each.error) for each in report.samples] == [
            (index // parts, errors[index]) for index in failed[:5]
        ]
        assert report.worst.element == errors.argmax() // parts
        assert report.worst.error == errors.max()
    bits = [each.view("u1").reshape(errors.size, -1) for each in (actual, expected)]
    exact = rawbuf.compare(on_device, expected, exact=True)
    assert exact.mismatch_count == (bits[0] != bits[1]).any(axis=1).sum()
    assert rawbuf.compare(on_device, actual, exact=True)


def test_the_comparator_takes_any_layout_device_and_library(backend, device):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    forms = [matrix, np.asfortranarray(matrix), jax.device_put(matrix, device)]
    forms += [rawbuf.upload(matrix, layout, backend) for layout in ("{0,1}", "{1,0}")]
    for actual in forms:
        for expected in forms:
            assert str(rawbuf.compare(actual, expected, exact=True)) == "all 6 values match"
    report = rawbuf.compare(forms[-1].slice(), np.float32([0, 1, 7]), layout="f32[3]")
    assert report.worst == (2, 2, 7, 0.625)
    assert "element 2 is 2.0, not 7.0" in repr(report)


def test_the_guard_mode_raises_when_jax_reads_back():
    code = f"""
        import jax, numpy as np, pytest, rawbuf
        from rawbuf._interop.owner import wrap

        def overrun_array():
            array = jax.device_put(np.zeros(13, "f4"), jax.devices(platform)[0])
            end = array.block_until_ready().unsafe_buffer_pointer() + 52
            rawbuf.RawBuffer(wrap(end, 4, True, device), device).fill(0).wait()
            return array

        rawbuf.initialize()
        for platform, device in {PLATFORMS}.items():
            with pytest.raises(Exception, match="52 bytes.*4 bytes written on the right"):
                np.asarray(overrun_array())
            rawbuf.check_redzones()
            live = overrun_array()
            overrun_array().delete()
            with pytest.raises(rawbuf.RedzoneError) as caught:
                rawbuf.check_redzones()
            assert [each.side for each in caught.value.violations] == ["right"] * 2
            assert not np.asarray(live).any()
    """
    run_python(code, RAWBUF_REDZONE_BYTES="256")


def test_the_fixture_fails_a_test_that_overruns(tmp_path):
    # What an installation would write, so that pytest finds the plugin by its entry point.
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "plugin-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[pytest11]\nrawbuf = {points['pytest11']['rawbuf']}")
    (tmp_path / "test_kernel.py").write_text("""
import ctypes

def test_fits(guarded):
    ctypes.memset(guarded(13, "float32").ptr, 0, 52)

def test_overruns(guarded):
    first, out = guarded(4), guarded(13, "float32", name="out")
    ctypes.memset(first.ptr - 1, 0, 1)
    ctypes.memset(out.ptr, 0, 56)
    out.close()
""")
    child = run(sys.executable, "-m", "pytest", status=1, cwd=tmp_path)
    assert "teardown of test_overruns" in child.stdout
    assert "teardown of test_fits" not in child.stdout
    assert "buffer 0 (u8[4]): 1 byte written on the left" in child.stdout
    assert "out (f32[13]): 4 bytes written on the right" in child.stdout


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_arithmetic_in_place_shows_in_a_guard_that_still_reads_as_nan(dtype):
    out = rawbuf.guarded((13,), dtype, width=256)
    memory = (ctypes.c_char * (14 * out.dtype.itemsize)).from_address(out.ptr)
    beyond = np.frombuffer(memory, out.dtype)[13:]
    with np.errstate(invalid="ignore"):
        assert np.isnan(beyond[0])
        out.check()
        beyond *= out.dtype.type(2)
    with pytest.raises(rawbuf.RedzoneError, match=r"written on the right.*element 13"):
        out.check()


@each_device
@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.int8, -100), (np.uint16, 1000), (np.int64, 2**60), (ml_dtypes.uint4, 14), (np.bool_, 0)],
)
def test_integers_must_be_equal_unless_a_tolerance_is_given(where, dtype, value):
    expected = np.array([1, value]).astype(dtype)
    actual = rawbuf.upload(np.array([1, value + 1]).astype(dtype), device=where)
    assert rawbuf.compare(actual, actual.read_array())
    assert [sample.element for sample in rawbuf.compare(actual, expected).samples] == [1]
    assert rawbuf.compare(actual, expected, 0.5 if dtype is np.bool_ else 0.1)


def test_floats_keep_xlas_tolerance():
    assert rawbuf.compare([100.0], [91.0])
    assert not rawbuf.compare([100.0], [89.0])


def test_a_pattern_or_a_width_of_zero_is_taken_at_its_word():
    buffer = rawbuf.guarded(1, "uint8", width=0, pattern=0)
    ctypes.memset(buffer.ptr + 1, 0xFF, 1)
    assert damage(buffer).violations[0].pattern == 0
