"""Random trees, shardings and checks for the tests of put, assign and get."""

import jax
import ml_dtypes
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

TYPES = [
    *map(np.dtype, ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]),
    *map(np.dtype, (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn)),
    *map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2)),
]
SQUARE = np.arange(64, dtype=np.float32).reshape(8, 8)
increment = jax.jit(lambda x: x + jax.numpy.ones_like(x), donate_argnums=0)


def mesh(shape=(2, 2), order=(0, 1, 2, 3), axis_type=AxisType.Auto):
    devices = np.array([jax.devices("cpu")[index] for index in order]).reshape(shape)
    return Mesh(devices, ("a", "b"), (axis_type,) * len(shape))


def along(devices):
    """Splits the first dimension among the devices."""
    return NamedSharding(Mesh(devices, "x"), P("x"))


def split(*spec):
    return NamedSharding(mesh(), P(*spec))


def rows():
    return split(("a", "b"))


def columns():
    return split(None, ("a", "b"))


def random_sharding(rng, shape):
    devices = jax.devices("cpu")
    choice = rng.integers(8)
    if choice < 3:
        return [None, devices[1], jax.sharding.make_single_device_sharding(devices[2])][choice]
    grid = [
        mesh(),
        mesh(order=(3, 1, 0, 2)),
        mesh(axis_type=AxisType.Explicit),
        mesh((2, 1), (2, 0)),
        mesh((4, 1)),
    ][choice - 3]
    spec = [() for _ in shape]
    for axis, size in grid.shape.items():
        dim = rng.integers(len(shape) + 1)
        if dim == len(shape):
            continue
        if shape[dim] % (size * np.prod([grid.shape[it] for it in spec[dim]])) == 0:
            spec[dim] += (axis,)
    return NamedSharding(grid, P(*[axes or None for axes in spec]))


def random_shape(rng):
    sizes, odds = [0, 1, 3, 4, 6, 8, 20, 36], [0.02] + [0.14] * 7
    return tuple(int(rng.choice(sizes, p=odds)) for _ in range(rng.integers(4)))


def random_array(rng, shape, dtype):
    """Small values in memory with random order, steps and directions."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 2, -1], len(shape))
    padded = [shape[axis] * abs(steps[axis]) for axis in order]
    least, most = (0, 8) if dtype.name.startswith(("u", "bool")) else (-2, 2)
    base = np.asarray(rng.integers(least, most, padded)).astype(dtype)
    return base.transpose(np.argsort(order))[(*[slice(None, None, step) for step in steps], ...)]


def addresses(tree):
    return [
        shard.data.unsafe_buffer_pointer()
        for array in jax.tree.leaves(tree)
        for shard in array.addressable_shards
        if array.size
    ]


def assert_equal(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(found, expected)


def assert_like_stock(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(ours) == jax.typeof(theirs)
        assert (ours.format, ours.committed) == (theirs.format, theirs.committed)
        for shard, other in zip(ours.addressable_shards, theirs.addressable_shards, strict=True):
            assert (shard.device, shard.index) == (other.device, other.index)
            assert_equal(shard.data, other.data)
