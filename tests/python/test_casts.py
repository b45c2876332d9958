"""Casts beside NumPy's `astype`, bit for bit. test_simd_levels.py runs these at each level."""

import functools
import itertools
import tracemalloc

import jax
import ml_dtypes
import numpy as np
import pytest
from api_helpers import refused
from arrays import as_bits

import rawbuf
from rawbuf._arguments import shapes

FLOATS = [np.dtype(it) for it in ("f8", "f4", "f2", ml_dtypes.bfloat16)]
FLOATS += [np.dtype(it) for it in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)]
INTEGERS = [np.dtype(it) for it in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]]
PACKED = [np.dtype(it) for it in (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2)]
PAIRS = [(a, b) for a, b in itertools.product(FLOATS + INTEGERS + PACKED, FLOATS) if a != b]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@functools.cache
def inputs(dtype):
    """Every value of a narrow type. For a wide one, those at and beside every tie of a narrower."""
    if dtype in PACKED or dtype.kind == "b":
        return np.arange(256).astype(dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(unsigned).view(dtype)
    noise = np.frombuffer(np.random.default_rng(0).bytes(1 << 16), unsigned)
    if dtype.kind == "f":
        # A tie of a narrow type is a short number too. So are the edges of each range.
        short = np.ldexp(np.arange(-4096.0, 4096, 1)[:, None], np.arange(-36, 6, 3)).ravel()
        exponents = -160, -150, -142, -134, 119, 120
        far = np.ldexp(np.arange(-512.0, 512, 1)[:, None], exponents).ravel()
        near_one = 1 + np.arange(9) * 2.0**-24
        ties = np.concatenate([short, far, near_one]).astype(dtype).view(unsigned)
    else:
        shifts = np.arange(8 * dtype.itemsize, dtype=unsigned)
        short = np.concatenate([np.arange(512), 2**24 + np.arange(4)]).astype(unsigned)
        ties = (short[:, None] << shifts).ravel()
        ties = np.concatenate([ties, -ties])
    return np.concatenate([noise, ties, ties + 1, ties - 1]).view(dtype)


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(found), is_nan)
    assert np.array_equal(as_bits(found[~is_nan]), as_bits(expected[~is_nan]))


@pytest.mark.parametrize(("old", "new"), PAIRS, ids=str)
def test_every_value_rounds_as_in_numpy(old, new):
    values = inputs(old)
    assert_same_bits(rawbuf.upload(values, dtype=new).read_array(), values.astype(new))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("seed", range(12))
def test_any_layout_is_cast_in_both_directions(device, seed):
    rng = np.random.default_rng(seed)
    for _ in range(4):
        old, new = PAIRS[rng.integers(len(PAIRS))]
        shape = [(700, 300), (5, 3, 2000), (33, 17, 3), (7,), ()][rng.integers(5)]
        values = np.asarray(rng.choice(inputs(old)[:65536], shape))
        values = values.transpose(rng.permutation(len(shape)))
        layout = "{" + ",".join(map(str, rng.permutation(len(shape)))) + "}" if shape else None
        expected = values.astype(new)
        buffer = rawbuf.upload(np.zeros_like(expected), layout, device)
        buffer.write_array(values, cast=True).wait()
        assert_same_bits(buffer.read_array(), expected)

        # Fields of a record have gaps, and every other one is not aligned.
        records = np.zeros(values.shape[::-1], [("pad", "u1", seed % 2), ("field", new)])
        out = records["field"].T
        rawbuf.get(rawbuf.upload(values, layout, device), dtype=new, out=out)
        assert_same_bits(out, expected)
        assert not records["pad"].any()


@pytest.mark.parametrize(("old", "new"), [("f4", "bfloat16"), ("u1", "f4"), ("f2", "f8")])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_arrays_past_the_caches(old, new, axes):
    values = np.random.default_rng(0).integers(256, size=(1501, 1203, 3), dtype=np.uint8)
    values = values.astype(old).transpose(axes)
    found = rawbuf.upload(values, dtype=new).read_array()
    assert np.array_equal(as_bits(found), as_bits(values.astype(new)))


def test_subnormals_survive_xla_s_threads():
    values = np.float64([1e-40, -1e-44, 1.5e-45] * 4)
    array = rawbuf.assign(jax.device_put(np.zeros(12, np.float32)), values, cast=True)
    assert_same_bits(np.asarray(array), values.astype(np.float32))


def test_a_cast_must_be_asked_for():
    buffer = rawbuf.upload(np.zeros(3, np.float16))
    with refused("float32"):
        buffer.write_array(np.ones(3, np.float32))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("old", shapes.XLA_NAMES)
def test_every_type_casts_to_every_other(old):
    if not hasattr(ml_dtypes, old) and not hasattr(np, old):
        pytest.skip("this ml_dtypes lacks the type")
    numbers = np.concatenate([np.arange(-130, 130, 1 / 8), 1.5 ** np.arange(-30, 30), [np.inf]])
    values = (numbers * (1 + 1j) if "complex" in old else numbers).astype(old)
    wide = values.astype(np.complex128 if "complex" in old else np.float64)
    for new in [it for it in shapes.XLA_NAMES if hasattr(ml_dtypes, it) or hasattr(np, it)]:
        # What a NaN, or a number out of range, becomes as an integer is not defined.
        is_defined = ~np.isnan(wide)
        if "int" in new:
            limits = ml_dtypes.iinfo(new)
            is_defined &= (limits.min <= wide.real) & (wide.real <= limits.max / 2)
        expected = (wide if new == "bool" or "complex" in new else wide.real)[is_defined]
        expected = expected.astype(new).astype(np.complex128)
        found = rawbuf.upload(values[is_defined], dtype=new).read_array().astype(np.complex128)
        assert np.array_equal(found, expected, equal_nan=True), new


def test_a_cast_to_a_packed_type_takes_little_memory():
    values = np.broadcast_to(np.float32([-3, 7.5]), (8 << 20, 2))
    tracemalloc.start()
    found = rawbuf.put(values, dtype="int4")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 << 20
    assert (np.asarray(found).view(np.uint8) == [13, 7]).all()
