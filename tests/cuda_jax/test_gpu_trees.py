"""put, assign, get, lazy layouts, saves and the checker, with arrays of stock CUDA JAX."""

import sys
import threading
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import ROOT, hardware_check_settings, run
from trees import addresses

import rawbuf

MESH = jax.sharding.Mesh(jax.devices(), "x")
ROWS, COLUMNS, BOTH = (jax.NamedSharding(MESH, jax.P(*it)) for it in (["x"], [None, "x"], []))
PLACES = {"one": jax.devices()[1], "rows": ROWS, "columns": COLUMNS, "replicas": BOTH}
VALUES = np.random.default_rng(0).standard_normal((128, 192), np.float32)
DOWN = "downloaded_bytes", "kernel_written_bytes"


def zeros(place, dtype="float32", shape=VALUES.shape):
    return jax.device_put(np.zeros(shape, dtype), place).block_until_ready()


def assert_shards(array, expected):
    for shard in array.addressable_shards:
        assert_array_equal(shard.data, expected[shard.index], strict=True)


@pytest.mark.parametrize("place", PLACES)
def test_arrays_go_up_into_the_same_memory_and_come_back(place):
    array = zeros(PLACES[place])
    before, narrow = addresses(array), np.asfortranarray(VALUES.astype("bfloat16"))
    for source in VALUES, narrow, narrow[::-1]:
        array = rawbuf.assign(array, source, cast=True)
        assert_shards(array, source.astype("float32"))
        assert_array_equal(rawbuf.get(array, dtype="float16"), source.astype("float16"))
    assert addresses(array) == before


def test_a_replicated_array_is_uploaded_once(fake):
    large = np.arange(2 << 20, dtype=np.int32)
    with fake.counting("uploaded_bytes") as counts:
        array = rawbuf.put(large, BOTH)
    assert_shards(array, large)
    assert counts["uploaded_bytes"] // 1024 == large.nbytes // 1024


def test_a_cast_that_our_kernel_lacks_is_left_to_xla(fake):
    source, dst = jax.device_put(VALUES, PLACES["one"]), zeros(PLACES["one"], "int32")
    with fake.counting(*DOWN) as counts:
        found = rawbuf.put(source, dtype="int32"), rawbuf.assign(dst, source, cast=True)
    assert ([it.dtype for it in found], counts) == (["int32"] * 2, {})


@pytest.mark.parametrize("place", PLACES)
def test_sources_on_a_gpu_stay_on_gpus(fake, place):
    ours = rawbuf.upload(VALUES, device="cuda", layout="{0,1}")
    halves = [jax.device_put(it.T.copy(), jax.devices()[0]) for it in np.split(VALUES, 2)]
    joined = rawbuf.lazy.concat([rawbuf.lazy.asarray(it).T for it in halves])
    old = zeros(PLACES[place], "float16")
    with fake.counting(*DOWN) as counts:
        found = rawbuf.put({"ours": ours, "joined": joined}, PLACES[place], dtype="float16")
        found["assigned"] = rawbuf.assign(old, ours, cast=True)
    assert not counts
    for array in found.values():
        assert_shards(array, VALUES.astype("float16"))


@pytest.mark.parametrize("source", PLACES)
@pytest.mark.parametrize("place", PLACES)
def test_jax_arrays_are_resharded_and_cast_without_the_host(fake, source, place):
    array, old = jax.device_put(VALUES, PLACES[source]), zeros(PLACES[place], "bfloat16")
    before = addresses(old)
    with fake.counting(*DOWN) as counts:
        copied, assigned = rawbuf.put(array, PLACES[place]), rawbuf.assign(old, array, cast=True)
    assert not counts
    assert addresses(assigned) == before
    assert set(addresses(copied)).isdisjoint(addresses(array))
    assert_shards(copied, VALUES)
    assert_shards(assigned, VALUES.astype("bfloat16"))


def test_leaves_that_swap_or_stay_do_so_without_the_host(fake):
    a, b, c, d = (jax.device_put(VALUES + it, ROWS).block_until_ready() for it in range(4))
    with fake.counting(*DOWN) as counts:
        found = rawbuf.assign([a, b, c, zeros(ROWS)], [b, a, c, d])
    assert not counts
    for array, more in zip(found, [1, 0, 2, 3], strict=True):
        assert_shards(array, VALUES + more)


def test_a_lazy_layout_of_shards_on_gpus_is_read_and_saved(tmp_path):
    xp = rawbuf.lazy
    sharded, ours = jax.device_put(VALUES, COLUMNS), rawbuf.upload(VALUES, device="cuda:1")
    for source in sharded, ours:
        lazy = xp.stack([xp.asarray(source)[::-2, 5::3], xp.asarray(VALUES)[::2, 5::3]])
        expected = np.stack([VALUES[::-2, 5::3], VALUES[::2, 5::3]])
        assert_shards(rawbuf.put(lazy, COLUMNS), expected)
        assert_array_equal(rawbuf.get(lazy, dtype="int8"), expected.astype("int8"))
        rawbuf.save_safetensors(tmp_path / "model.safetensors", {"w": lazy}, durable=False)
        assert_array_equal(rawbuf.open_safetensors(tmp_path)["w"], expected)


def test_a_saved_tree_loads_transposed_in_few_uploads(fake, tmp_path):
    tree = {"a": jax.device_put(VALUES, COLUMNS), "b": jax.device_put(VALUES, BOTH)}
    rawbuf.save_safetensors(tmp_path / "model.safetensors", tree, wait=False).wait()
    stored, shape = rawbuf.open_safetensors(tmp_path), (192, 256)
    # The first assign of a shape also uploads its program's keys.
    old = rawbuf.assign(zeros(ROWS, shape=shape), np.ones(shape, np.float32))
    with fake.counting("cuMemcpyHtoDAsync_v2", "cuLaunchKernel") as counts:
        array = rawbuf.assign(old, rawbuf.lazy.concat([stored["a"].T, stored["b"].T], axis=1))
    assert_shards(array, np.concatenate([VALUES.T] * 2, axis=1))
    assert counts == {"cuMemcpyHtoDAsync_v2": 4, "cuLaunchKernel": 4}  # Two tensors on two GPUs.


def test_an_interrupted_assign_can_be_retried_in_its_handler(tmp_path):
    def interrupt(_done, _total):
        raise KeyboardInterrupt

    rawbuf.save_safetensors(tmp_path / "model.safetensors", {"w": VALUES})
    stored = dict(rawbuf.open_safetensors(tmp_path))
    with pytest.raises(KeyboardInterrupt) as caught:
        rawbuf.assign({"w": zeros(ROWS)}, stored, progress=interrupt)
    assert_shards(rawbuf.assign(caught.value.destination, stored)["w"], VALUES)


def test_the_handler_of_an_assign_neither_waits_nor_reads(fake):
    array, small, step = rawbuf.assign(zeros(ROWS), VALUES), zeros(ROWS), jax.jit(lambda x: x + 1)
    step(small).block_until_ready()
    loader = threading.Thread(target=rawbuf.assign, args=(array, VALUES))
    with fake.counting(*DOWN) as counts:
        with fake.busy():
            loader.start()
            while not array.is_deleted():
                time.sleep(0.01)
            step(small)
        loader.join()
    assert not counts


def test_a_get_reads_both_gpus_at_once(fake):
    array = jax.device_put(np.ones((2, 65 << 20), np.uint8), ROWS).block_until_ready()
    reader, before = threading.Thread(target=rawbuf.get, args=[array]), fake.calls(DOWN[0])
    with fake.busy():
        reader.start()
        # One GPU's ring holds three chunks of 8 MiB.
        deadline = time.monotonic() + 15
        while fake.calls(DOWN[0]) - before < 48 << 20 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert fake.calls(DOWN[0]) - before == 48 << 20
    reader.join()


def test_the_checker_finds_a_planted_bug_and_leaves_a_pools_calls_alone(tmp_path):
    """These are two jobs of the hardware check. `scripts/test.sh rehearsal` runs them all."""
    checked = sys.executable, "-m", "rawbuf", "check", "--strict"
    jobs = ROOT / "c_tests/cuda/jobs.py", "planted_bug", "block_pool"
    settings = hardware_check_settings(tmp_path)
    child = run(*checked, *jobs, cwd=tmp_path, JAX_PLATFORMS="", **settings)
    assert [row.split("\t")[0] for row in child.stdout.splitlines()] == ["ok"] * 2, child
