"""Block tables and offsets, in the forms that serving code has them."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import refused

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
    assert batch(np.ma.masked_equal(np.uint64([[2**64 - 1], [2]]), 2**64 - 1), [0, 1]) == [
        3,
        3,
        0,
        0,
    ]
    assert by_offsets(0, [0, 2], sizes=np.ma.masked_equal([9, 2], 9)) == [0, 0, 1, 2]


@each_batch
def test_what_is_no_table_is_refused(batch):
    for table in True, [True, False], np.True_, jnp.array([True]), jnp.zeros(1), "0":
        with refused("must hold integers"):
            batch(0, table)
    with refused("at most 16777216 entries"):
        batch(0, range(2**70))


@each_batch
@pytest.mark.parametrize("count", [3, 100])
def test_repeated_destinations_warn(batch, count):
    sources, targets = np.arange(count) % 4, np.arange(count)
    for tables in (sources[:3, None], targets), (sources, np.maximum(targets, 1)), (sources, 1):
        with pytest.warns(RuntimeWarning, match="destinations repeat") as caught:
            batch(*tables, count)
        assert caught[0].filename == __file__


def test_harmless_repeats_do_not_warn():
    assert by_blocks([3, 0, 0], [1, 0, 0]) == [1, 4, 0, 0]
    assert by_offsets([1, 2], [0, 0], sizes=[0, 1]) == [3, 0, 0, 0]
