"""Element types, seeded random arrays, and NumPy's idea of what device bytes should be."""

import math

import ml_dtypes
import numpy as np

FLOAT8_KINDS = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
# By XLA's name: the NumPy type, and the bits of its value.
TYPES = {
    "pred": (np.bool_, 1),
    **{f"s{bits}": (f"int{bits}", bits) for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", bits) for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"c{bits}": (f"complex{bits}", bits) for bits in (64, 128)},
    "bf16": (ml_dtypes.bfloat16, 16),
    "f4e2m1fn": (ml_dtypes.float4_e2m1fn, 4),
    **{f"f6{kind}": (f"float6_{kind}", 6) for kind in ("e2m3fn", "e3m2fn")},
    **{f"f8{kind}": (f"float8_{kind}", 8) for kind in FLOAT8_KINDS},
}

# One type for each width that an element can have on the device.
WIDTHS = ["u1", "s2", "s4", "u8", "bf16", "f32", "s64", "c128"]


def numpy_type(name):
    return np.dtype(TYPES[name][0])


def device_bits(name):
    """XLA packs neither `pred` nor the 6-bit floats."""
    bits = TYPES[name][1]
    return 8 if name == "pred" or bits == 6 else bits


def random_array(rng, name, dims, misalignment=0):
    """Random bit patterns, NaNs included, that start `misalignment` bytes past a cache line."""
    dtype, bits = numpy_type(name), TYPES[name][1]
    size = math.prod(dims) * dtype.itemsize
    storage = np.frombuffer(bytearray(rng.bytes(size + 64)), np.uint8)
    storage &= (1 << min(bits, 8)) - 1
    start = (misalignment - storage.ctypes.data) % 64
    return storage[start : start + size].view(dtype).reshape(dims)


def random_dims(rng, most_elements, least_rank=0):
    """Sizes that mix tiny dimensions, odd ones, and whole numbers of vectors."""
    dims = []
    for _ in range(rng.integers(least_rank, 6)):
        size = rng.choice(
            [rng.integers(1, 5), rng.integers(1, 40), rng.integers(1, 700), 2 ** rng.integers(3, 9)]
        )
        dims.append(int(min(size, max(1, most_elements // math.prod(dims)))))
    return tuple(dims[axis] for axis in rng.permutation(len(dims)))


def random_view(rng, name, dims, writable=False):
    """An array with its dimensions permuted, stepped, reversed or (unless `writable`) broadcast."""
    order = rng.permutation(len(dims))
    choices = [1, 1, 1, 1, 1, -1, 2, -3] + ([] if writable else [0])
    steps = [int(rng.choice(choices)) for _ in dims]
    stored = [max(1, size * abs(step)) for size, step in zip(dims, steps, strict=True)]
    base = random_array(rng, name, [stored[axis] for axis in order], rng.choice([0, 1, 4, 16, 37]))
    picks = [slice(None, None, step or 1) for step in steps]
    view = base.transpose(np.argsort(order))[(*picks, ...)]
    return view if writable else np.broadcast_to(view, dims)


def as_bits(array):
    """A view that compares bit for bit, and that NumPy can copy and pad quickly."""
    size = array.dtype.itemsize
    return array.view(f"u{size}" if size <= 8 else f"V{size}")


def host_bytes(array):
    """The row-major bytes, with one byte for each sub-byte element."""
    return np.ascontiguousarray(as_bits(array)).reshape(-1).view(np.uint8)


def assert_same_bytes(actual, expected, case=""):
    assert len(actual) == len(expected), case
    if not np.array_equal(actual, expected):
        wrong = np.flatnonzero(actual != expected)
        raise AssertionError(
            f"{case}: {len(wrong)} of {len(expected)} bytes differ, first at {wrong[:8]}: "
            f"{actual[wrong[:8]]} should be {expected[wrong[:8]]}"
        )


def assert_same(actual, expected, case=""):
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    assert_same_bytes(host_bytes(actual), host_bytes(expected), case)


def expected_bytes(array, name, minor_to_major, tile=()):
    """The array in a device layout, with zeros for all padding."""
    physical = as_bits(array).transpose(minor_to_major[::-1])
    flat = host_bytes(tiled(physical, tile) if tile else physical)
    bits = device_bits(name)
    if bits >= 8:
        return flat
    each_bit = np.unpackbits(flat[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(each_bit, bitorder="little")


def tiled(array, tile):
    """Pads the last dimensions to whole tiles, and makes each tile contiguous."""
    outer = array.shape[: -len(tile)]
    counts = [-(-size // side) for size, side in zip(array.shape[len(outer) :], tile, strict=True)]
    pairs = list(zip(counts, tile, strict=True))
    padded = np.zeros((*outer, *map(math.prod, pairs)), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    split = padded.reshape(*outer, *(size for pair in pairs for size in pair))
    axes = range(split.ndim)
    return split.transpose(*axes[: len(outer)], *axes[len(outer) :: 2], *axes[len(outer) + 1 :: 2])
