"""Layouts and regions through our C table, against NumPy's reshapes and pads."""

import json
from contextlib import contextmanager

import arrays
import numpy as np
import pytest
import table
from api_helpers import refused
from arrays import assert_same, assert_same_bytes, expected_bytes, random_array, random_view
from processes import ROOT
from table import host_array, int64s, owned, shape, shape_text

from rawbuf._native.library import api, create, wait

each_width = pytest.mark.parametrize("name", arrays.WIDTHS)
ROUNDS = 60


def random_order(rng, dims):
    return rng.permutation(len(dims)).tolist()


def random_tile(rng, dims):
    rank = rng.integers(1, min(len(dims), 3) + 1)
    sides = [1, 2, 3, 4, 5, 8] if rank == 3 else [1, 2, 3, 4, 7, 8, 16, 32, 128]
    return tuple(rng.choice(sides, rank).tolist())


def in_order(rng, name, dims, minor_to_major):
    """A random dense array whose dimensions lie in memory in that order."""
    major_to_minor = minor_to_major[::-1]
    stored = random_array(rng, name, [dims[axis] for axis in major_to_minor], rng.integers(64))
    return stored.transpose(np.argsort(major_to_minor).tolist())


@contextmanager
def uploaded(space, text, array, host_shape=None):
    """A buffer of the shape `text`. With a host shape, that gives the order in place of strides."""
    source = host_array(array, with_strides=host_shape is None)
    with (
        shape(text) as device_shape,
        owned("buffer", api.buffer_from_literal, space, device_shape, host_shape, source, 1) as new,
    ):
        wait(create(api.buffer_ready_event, new))
        yield new


def check_round_trip(rng, space, name, dims, order, tile=()):
    text = shape_text(name, dims, order, tile)
    source, target = random_view(rng, name, dims), random_view(rng, name, dims, writable=True)
    case = f"{text} from strides {source.strides} to {target.strides}"
    with uploaded(space, text, source) as buffer:
        expected = expected_bytes(source, name, order, tile)
        assert_same_bytes(table.buffer_bytes(buffer), expected, case)
        # Again over set bits, since fresh memory hides padding that is not cleared.
        with owned("raw", api.buffer_alias, buffer) as raw:
            table.run(api.raw_fill, raw, 0, len(expected), b"\xff", 1)
        table.run(api.buffer_write_literal, buffer, None, host_array(source), 1)
        assert_same_bytes(table.buffer_bytes(buffer), expected, case)
        table.run(api.buffer_read_literal, buffer, None, host_array(target), 1)
    assert_same(target, source, case)


def test_device_bytes_equal_those_recorded_from_xla(space):
    vectors = json.loads((ROOT / "tests/data/vectors.json").read_text())["arrays"]
    assert vectors
    for vector in vectors:
        name, dims, order = vector["dtype"], vector["dims"], vector["minor_to_major"]
        source = np.frombuffer(bytes.fromhex(vector["host_hex"]), arrays.numpy_type(name)).reshape(
            dims
        )
        # This also holds the other tests' NumPy reference to account.
        assert expected_bytes(source, name, order).tobytes().hex() == vector["device_hex"], vector
        with uploaded(space, shape_text(name, dims, order), source) as buffer:
            assert table.buffer_bytes(buffer).tobytes().hex() == vector["device_hex"], vector


@each_width
def test_any_minor_to_major_on_either_side(space, name):
    rng = np.random.default_rng([1, *name.encode()])
    for _ in range(ROUNDS):
        dims = arrays.random_dims(rng, 50_000)
        before, on_device, after = (random_order(rng, dims) for _ in range(3))
        source, target = in_order(rng, name, dims, before), in_order(rng, name, dims, after)
        text = shape_text(name, dims, on_device)
        case = f"{text} from {before} to {after}"
        with (
            shape(shape_text(name, dims, before)) as source_shape,
            shape(shape_text(name, dims, after)) as target_shape,
            uploaded(space, text, source, source_shape) as buffer,
        ):
            expected = expected_bytes(source, name, on_device)
            assert_same_bytes(table.buffer_bytes(buffer), expected, case)
            dense = host_array(target, with_strides=False)
            table.run(api.buffer_read_literal, buffer, target_shape, dense, 1)
        assert_same(target, source, case)


@each_width
def test_any_strides_on_the_host(space, name):
    rng = np.random.default_rng([2, *name.encode()])
    for _ in range(ROUNDS):
        dims = arrays.random_dims(rng, 20_000)
        check_round_trip(rng, space, name, dims, random_order(rng, dims))


@each_width
def test_tiled_layouts(space, name):
    rng = np.random.default_rng([3, *name.encode()])
    for _ in range(ROUNDS):
        dims = arrays.random_dims(rng, 2_000, least_rank=1)
        check_round_trip(rng, space, name, dims, random_order(rng, dims), random_tile(rng, dims))


@pytest.mark.parametrize(("name", "dims"), [("u1", (5, 383)), ("s2", (3, 3))])
def test_tile_padding_of_less_than_a_byte_in_all_is_cleared(space, name, dims):
    check_round_trip(np.random.default_rng(8), space, name, dims, [1, 0], (2,))


@each_width
@pytest.mark.parametrize("tile", [(), (8, 128)], ids=["untiled", "tiled"])
def test_layouts_large_enough_for_threads(space, name, tile):
    rng = np.random.default_rng([4, *name.encode()])
    check_round_trip(
        rng, space, name, (2051 // arrays.numpy_type(name).itemsize, 1029), [0, 1], tile
    )


@pytest.mark.parametrize("dims", [(20_001, 130), (301, 2_100), (3, 500, 259)])
def test_padding_between_long_runs_of_whole_tiles_is_cleared(space, dims):
    order = list(reversed(range(len(dims))))
    check_round_trip(np.random.default_rng(9), space, "bf16", dims, order, (8, 128))


@pytest.mark.parametrize(("name", "misalignment"), [("s4", 5), ("bf16", 16), ("f32", 60)])
def test_streamed_transposes_whose_host_rows_all_start_within_a_line(space, name, misalignment):
    rng, dims = np.random.default_rng(10), (4100, 4160 // arrays.numpy_type(name).itemsize)
    source, target = (random_array(rng, name, dims, misalignment) for _ in range(2))
    with uploaded(space, shape_text(name, dims, [0, 1]), source) as buffer:
        assert_same_bytes(table.buffer_bytes(buffer), expected_bytes(source, name, [0, 1]))
        table.run(api.buffer_read_literal, buffer, None, host_array(target), 1)
    assert_same(target, source)


def random_box(rng, dims):
    """An origin and an extent, which is often a whole dimension and now and then empty."""
    extent = [int(rng.choice([size, rng.integers(size + 1)], p=[0.3, 0.7])) for size in dims]
    origin = [int(rng.integers(size - part + 1)) for size, part in zip(dims, extent, strict=True)]
    return origin, extent


def check_region(rng, buffer, model, origin, extent, name, order, tile):
    """Reads a box and then overwrites it, in both the buffer and its model."""
    case = f"{extent} at {origin} of {shape_text(name, model.shape, order, tile)}"
    box = model[(*(slice(at, at + size) for at, size in zip(origin, extent, strict=True)), ...)]
    where = buffer, int64s(origin), int64s(extent)
    trimmed = (*map(slice, extent), ...)

    target = random_view(rng, name, extent, writable=True)[trimmed]
    table.run(api.buffer_read_region, *where, host_array(target))
    assert_same(target, box, case)

    source = random_view(rng, name, extent)
    table.run(api.buffer_write_region, *where, host_array(source))
    arrays.as_bits(box)[...] = arrays.as_bits(source)
    assert_same_bytes(table.buffer_bytes(buffer), expected_bytes(model, name, order, tile), case)


@each_width
@pytest.mark.parametrize("with_tiles", [False, True], ids=["untiled", "tiled"])
def test_regions_leave_their_neighbours_intact(space, name, with_tiles):
    rng = np.random.default_rng([5, with_tiles, *name.encode()])
    for _ in range(ROUNDS // 3):
        dims = arrays.random_dims(rng, 2_000 if with_tiles else 20_000, least_rank=1)
        order, tile = random_order(rng, dims), random_tile(rng, dims) if with_tiles else ()
        model = random_array(rng, name, dims)
        with uploaded(space, shape_text(name, dims, order, tile), model) as buffer:
            for _ in range(4):
                check_region(rng, buffer, model, *random_box(rng, dims), name, order, tile)


@pytest.mark.parametrize("name", ["u1", "s4", "bf16"])
@pytest.mark.parametrize("order", [[1, 0], [0, 1]], ids=["row-major", "column-major"])
def test_regions_large_enough_for_threads(space, name, order):
    rng = np.random.default_rng(6)
    model = random_array(rng, name, (1501, 1303))
    with uploaded(space, shape_text(name, model.shape, order), model) as buffer:
        check_region(rng, buffer, model, [3, 1], [1497, 1301], name, order, ())


def test_a_region_that_leaves_the_array_is_refused_with_nothing_written(space):
    rng = np.random.default_rng(7)
    model, source = random_array(rng, "s4", (3, 5)), random_array(rng, "s4", (2, 2))
    with uploaded(space, "s4[3,5]", model) as buffer:
        where = buffer, int64s([1, 4]), int64s([2, 2])
        with refused("INVALID_ARGUMENT"):
            table.run(api.buffer_write_region, *where, host_array(source))
        assert_same_bytes(table.buffer_bytes(buffer), expected_bytes(model, "s4", [1, 0]))
