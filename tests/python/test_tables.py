"""Block tables and offsets, in the forms that serving code has them."""

import contextlib

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import each_device, refused

import rawbuf

pytestmark = pytest.mark.filterwarnings("error")


def by_blocks(sources, targets, count=4):
    out = np.zeros(count, np.uint8)
    tables = {"src_blocks": sources, "dst_blocks": targets}
    rawbuf.copy_blocks(src=b"\1\2\3\4", dst=out, block_bytes=1, **tables).wait()
    return out.tolist()


def by_offsets(sources, targets, count=4, sizes=1):
    out = np.zeros(count, np.uint8)
    tables = {"src_offsets": sources, "dst_offsets": targets}
    rawbuf.copy(src=b"\1\2\3\4", dst=out, sizes=sizes, **tables).wait()
    return out.tolist()


each_batch = pytest.mark.parametrize("batch", [by_blocks, by_offsets])

FORMS = {
    "range": lambda: range(3, -1, -1),
    "scalars": lambda: [np.int8(3), jnp.int32(2), np.array(1), 0],
    "reversed": lambda: np.arange(4)[::-1],
    "four bits": lambda: np.array([3, 2, 1, 0], ml_dtypes.int4),
    "jax, two bits": lambda: jnp.array([3, 2, 1, 0], jnp.uint2),
    "jax on a gpu": lambda: jax.device_put(np.int32([3, 2, 1, 0]), jax.devices("rawbuf_cuda")[0]),
    "buffer": lambda: rawbuf.upload(np.uint16([3, 2, 1, 0]), device="cuda"),
    "tensor": lambda: pytest.importorskip("torch").tensor([[3, 9], [2, 9], [1, 9], [0, 9]])[:, 0],
}


@each_batch
@pytest.mark.parametrize("form", FORMS)
def test_tables_of_every_library(batch, form):
    assert batch(np.arange(4), FORMS[form]()) == batch(FORMS[form](), range(4)) == [4, 3, 2, 1]


@each_batch
def test_masked_entries_are_left_out(batch):
    padded = np.ma.masked_less([[3, -1], [1, 0]], 0)
    assert batch([[0, 1], [2, 3]], padded) == [4, 3, 0, 1]
    assert batch(padded, [[0, 99], [2, 3]]) == [4, 0, 2, 1]
    unsigned = np.ma.masked_equal(np.uint64([[2**64 - 1], [2]]), 2**64 - 1)
    assert batch(unsigned, [0, 1]) == [3, 3, 0, 0]
    assert by_offsets(0, [0, 2], sizes=np.ma.masked_equal([9, 2], 9)) == [0, 0, 1, 2]


@each_batch
def test_what_is_no_table_is_refused(batch):
    for table in True, [True, False], np.True_, jnp.array([True]), jnp.zeros(1), "0":
        with refused("must hold integers"):
            batch(0, table)
    with refused("at most 16777216 entries"):
        batch(0, range(2**70))


@each_batch
@pytest.mark.parametrize("count", [3, 5000])
def test_two_sources_for_one_destination_are_refused(batch, count):
    sources, targets = np.arange(count) % 4, np.arange(count)
    with refused(f"entries {count - 2} and {count - 1} both write byte {count - 2} of"):
        batch(sources, np.minimum(targets, count - 2), count)
    for tables in (sources[:3, None], targets), (sources, 1):
        with refused("both write"):
            batch(*tables, count)


def test_harmless_repeats_are_legal():
    assert by_blocks([3, 0, 0], [1, 0, 0]) == [1, 4, 0, 0]
    assert by_offsets([1, 2], [0, 0], sizes=[0, 1]) == [3, 0, 0, 0]
    assert by_offsets([0, 1], [1, 2], sizes=2) == [0, 1, 2, 3]


@each_device
@pytest.mark.parametrize(("unit", "reach"), [(1, 6), (1, 100), (48, 6), (1001, 6)])
def test_batches_within_one_memory_use_the_old_bytes(where, unit, reach):
    """Small units go through the bitmap, and a large odd one through the sort."""
    rng, size, outcomes = np.random.default_rng(unit), 5 * reach * unit, set()
    for _ in range(60):
        old, shift = rng.integers(256, size=size, dtype=np.uint8), rng.integers(reach * unit)
        starts, ends = rng.integers(3 * reach, size=(2, 3)) * unit
        sizes = rng.integers(reach, size=3) * unit
        buffer, origins, clashes = rawbuf.upload(old, device=where), np.full(size, -1), False
        for start, end, count in zip(starts + shift, ends, sizes, strict=True):
            known, new = origins[end : end + count], np.arange(start, start + count)
            clashes |= bool(np.any((known >= 0) & (known != new)))
            known[:] = new
        tables = {"src_offsets": starts, "dst_offsets": ends, "sizes": sizes}
        with refused("both write") if clashes else contextlib.nullcontext():
            rawbuf.copy(src=buffer.slice(shift), dst=buffer, **tables).wait()
        expected = old if clashes else np.where(origins < 0, old, old[origins])
        assert np.array_equal(buffer.read(), expected)
        outcomes.add(clashes)
    assert outcomes == {False, True}


def test_a_permutation_through_two_aliases_reads_after_its_events():
    cache, gate = np.zeros((512, 1024), np.int32), rawbuf.Promise()
    order = np.random.default_rng(0).permutation(512)
    tables = {"src_blocks": order, "dst_blocks": range(512), "block_bytes": 4096}
    moved = rawbuf.copy_blocks(src=cache, dst=rawbuf.alias(cache), after=gate.event, **tables)
    cache[:] = np.arange(512)[:, None]
    gate.set()
    moved.wait()
    assert (cache == order[:, None]).all()


def test_a_batch_within_one_file_may_not_read_what_it_writes(tmp_path):
    (path := tmp_path / "blocks").write_bytes(b"abcd")
    with rawbuf.open_file(path, "r+") as src, rawbuf.open_file(path, "r+") as dst:

        def move(sources, targets):
            rawbuf.copy(src=src, dst=dst, src_offsets=sources, dst_offsets=targets, sizes=1).wait()

        with refused("both reads and writes byte 1"):
            move([0, 1], [1, 2])
        with refused("both write byte 3"):
            move([0, 1], [3, 3])
        move([0, 0, 2], [0, 1, 3])
    assert path.read_bytes() == b"aacc"
