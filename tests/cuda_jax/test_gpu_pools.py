"""Block pools under stock CUDA JAX, where calls are steps in XLA's stream."""

import itertools
import re
import tempfile
import threading
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import run_python

import rawbuf
from rawbuf._blocks import step
from rawbuf._blocks.memory import Request

MESH = jax.sharding.Mesh(jax.devices(), "x")
SPLITS = {"blocks": ["x"], "heads": [None, None, "x"], "replicas": []}
VALUES = np.arange(8 * 4 * 2 * 16, dtype=np.float32).reshape(8, 4, 2, 16)
FORBIDDEN = (
    *("cuModuleLoadData", "cuModuleGetFunction", "cuMemAlloc_v2", "cuMemHostAlloc"),
    *("cuStreamSynchronize", "cuCtxSynchronize"),
)


def new_cache(values=VALUES, split=None):
    place = None if split is None else jax.NamedSharding(MESH, jax.P(*SPLITS[split]))
    return jax.device_put(values, place).block_until_ready()


def constant(pool, restores, blocks, slots):
    """A compiled step whose numbers are known on the host."""
    call = pool.restore if restores else pool.offload
    return jax.jit(lambda it: call(it, blocks, slots), donate_argnums=0)


def direct(pool, restores, blocks, slots):
    return lambda cache: (pool.restore if restores else pool.offload)(cache, blocks, slots)


def traced(pool, restores, blocks, slots, layer=None):
    """The same with numbers on the device. The kernel that would join them up is skipped here."""
    request = Request(pool._memory, restores, layer, refills=layer is not None)
    outline = request.outline(0, len(blocks), pool._part.tree.leaves)
    plan, numbers = np.array(outline, np.int32), [*blocks, *slots, *[layer] * (layer is not None)]
    plan[5 : 5 + len(numbers)] = numbers
    what = step.Step(pool._memory.order, restores, (0,), outline)
    words = {device: jax.device_put(plan, device) for device in jax.devices()}
    run = jax.jit(lambda *given: step.move_blocks.bind(*given, step=what)[1], donate_argnums=1)
    return lambda cache: run(words[cache.device], cache)


either_way = pytest.mark.parametrize("way", [constant, traced])


@pytest.mark.parametrize("source", SPLITS)
@pytest.mark.parametrize("target", SPLITS)
def test_direct_calls_move_blocks_between_shardings(source, target):
    cache, expected = new_cache(split=source), 0 * VALUES
    with rawbuf.BlockPool(cache, slots=4) as pool:
        pool.offload(cache, [6, -1, 1], [0, 9, 3])
        restored = pool.restore(new_cache(expected, target), [2, 7], [0, 3])
        expected[[2, 7]] = VALUES[[6, 1]]
        for shard in restored.addressable_shards:
            assert_array_equal(shard.data, expected[shard.index])
        assert pool.holds(range(4)).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "ways", [(constant,) * 2, (traced,) * 2, (traced, constant), (constant, traced)]
)
def test_steps_are_queued_while_the_gpu_is_busy_and_keep_their_order(fake, ways):
    with rawbuf.BlockPool(new_cache(), slots=3) as pool:
        moves = [([0, 1], [0, 1]), ([2, 3], [1, 0]), ([4], [0]), ([5, 0], [0, 1])] * 2
        steps = [ways[n % 2](pool, n % 2 == 1, *it) for n, it in enumerate(moves)]
        cache, expected = new_cache(), VALUES.copy()
        for each in steps:  # XLA itself waits as it loads a program.
            cache = each(cache).block_until_ready()
        cache = new_cache()
        pool.discard(range(3))
        with fake.counting(*FORBIDDEN) as counts, fake.busy():
            for each in steps:
                cache = each(cache)
        expected[[2, 3, 5, 0]] = VALUES[[1, 0, 4, 1]]
        expected[[2, 3]] = VALUES[1]
        assert_array_equal(cache, expected)
        assert not counts


def test_random_calls_on_two_gpus_equal_a_model():
    """The pool is so small that its staging memory is used round and round."""
    rng, values = np.random.default_rng(0), np.tile(VALUES, 4)
    models = [values.copy(), -values]
    caches = [jax.device_put(*it) for it in zip([values, -values], jax.devices(), strict=True)]
    with rawbuf.BlockPool(caches[0], slots=3) as pool:
        pool.buffer.fill(0).wait()
        held, steps, copies, fetched = np.zeros_like(values[:3]), [], [], pool.prefetch([0])
        for way, restores, _ in itertools.product([constant, traced, direct], [False, True], "ab"):
            numbers = rng.permutation(8)[:2].tolist(), rng.permutation(3)[:2].tolist()
            steps.append((way(pool, restores, *numbers), restores, *numbers))
        for turn in range(300):
            run, restores, blocks, slots = steps[rng.integers(len(steps))]
            at = turn // 7 % 2
            if not restores:
                # An offload discards a prefetch that overlaps it, but the fake calls that a race.
                fetched.wait()
            caches[at] = run(caches[at])
            if restores:
                models[at][blocks] = held[slots]
            else:
                held[slots] = models[at][blocks]
            if turn % 5 == 0 and pool.holds(slots).all():
                fetched = pool.prefetch(slots)
            if turn % 13 == 0:
                held[0] = fresh = values[0] + turn
                copies.append(pool.buffer.write(fresh))
            if turn % 10 == 9:
                assert_array_equal(rawbuf.get(caches[at]), models[at])
        rawbuf.join([*copies, pool.landed()]).wait()


def test_a_restore_with_known_numbers_downloads_nothing(fake):
    with rawbuf.BlockPool(cache := new_cache(), slots=2) as pool:
        cache = pool.offload(cache, [7], [1])
        pool.wait()
        with fake.counting("downloaded_bytes", "kernel_written_bytes") as counts:
            cache = constant(pool, True, [0], [1])(cache).block_until_ready()
        assert not counts
        assert_array_equal(np.asarray(cache)[0], VALUES[7])


@either_way
def test_the_first_step_allocates_and_loads_nothing(fake, way):
    with rawbuf.BlockPool(cache := new_cache(), slots=2) as pool:
        offload = way(pool, False, [1], [0])
        with fake.counting(*FORBIDDEN[:4]) as counts:
            offload(cache).block_until_ready()
            pool.wait()
        assert not counts


@either_way
@pytest.mark.parametrize("asks", ["wait", "holds", "step"])
def test_an_empty_slot_gives_nans_and_the_next_call_raises(way, asks):
    with rawbuf.BlockPool(cache := new_cache(), slots=2) as pool:
        offload, expected = way(pool, False, [7], [0]), VALUES.copy()
        cache = way(pool, True, [1, 2], [0, 1])(offload(offload(cache)))
        expected[1], expected[2] = VALUES[7], np.nan
        assert_array_equal(cache, expected)
        calls = {"wait": pool.wait, "holds": partial(pool.holds, [0])}
        calls["step"] = partial(offload, cache)
        with pytest.raises(rawbuf.Error, match="slot 1 holds no whole block"):
            calls[asks]()
        assert_array_equal(offload(cache), expected)
        pool.wait()


@pytest.mark.parametrize(
    ("restores", "blocks", "slots", "cause", "spoilt", "held"),
    [
        (True, [1, 8], [0, 0], "block 8 is not", [], [0, 1]),
        (True, [1, 2], [0, 2], "slot 2 is not", [2], [0, 1]),
        (True, [1, 2, 2], [0, 0, 1], "block 2 would be", [2], [0, 1]),
        (False, [8], [1], "block 8 is not", [], [0]),
        (False, [1, 2], [0, 0], "slot 0 would be", [], [1]),
    ],
)
def test_bad_traced_numbers_leave_nothing_stale(restores, blocks, slots, cause, spoilt, held):
    with rawbuf.BlockPool(cache := new_cache(), slots=2) as pool:
        cache = traced(pool, restores, blocks, slots)(pool.offload(cache, [7, 6], [0, 1]))
        with pytest.raises(rawbuf.Error, match=cause):
            pool.wait()
        expected = VALUES.copy()
        expected[1], expected[spoilt] = VALUES[7 if restores else 1], np.nan
        assert_array_equal(cache, expected)
        assert np.flatnonzero(pool.holds([0, 1])).tolist() == held


def test_a_traced_layer_that_does_not_exist_leaves_nothing_stale():
    with rawbuf.BlockPool(cache := new_cache(), slots=2, axis=1) as pool:
        cache, expected = pool.offload(cache, [3, 2], [0, 1]), VALUES.copy()
        for restores in True, False:
            cache = traced(pool, restores, [1], [0], layer=8)(cache)
            with pytest.raises(rawbuf.Error, match="has no layer 8"):
                pool.wait()
        expected[0, 1] = np.nan
        assert_array_equal(cache, expected)
        assert pool.holds([0, 1]).tolist() == [False, True]


def test_a_slot_that_is_half_refilled_gives_nans_and_no_mixture():
    with rawbuf.BlockPool(cache := new_cache(), slots=1, axis=1) as pool:
        cache, expected = pool.offload(cache, [3], [0]), VALUES.copy()
        cache = traced(pool, True, [1], [0])(traced(pool, False, [2], [0], layer=5)(cache))
        expected[:, 1] = np.nan
        assert_array_equal(cache, expected)
        with pytest.raises(rawbuf.Error, match="slot 0 holds no whole block"):
            pool.wait()
        assert (pool.holds(0), pool[5].holds(0), pool[4].holds(0)) == (False, True, False)


@either_way
def test_a_step_waits_for_a_copy_through_the_buffer(way):
    with rawbuf.BlockPool(cache := new_cache(), slots=2) as pool:
        restore, gate = way(pool, True, [3], [0]), rawbuf.Promise()
        pool.buffer.fill(0).wait()
        cache = restore(cache)
        pool.buffer.write(VALUES[5], after=gate.event)
        threading.Timer(0.2, gate.set).start()
        assert_array_equal(np.asarray(restore(cache))[3], VALUES[5])


@either_way
def test_a_prefetched_block_does_not_cross_the_bus_again(fake, way):
    wide = np.tile(VALUES, 16)
    with rawbuf.BlockPool(cache := new_cache(wide), slots=2) as pool:
        restore = way(pool, True, [0], [1])
        cache = restore(pool.offload(cache, [7], [1]))
        cache = pool.offload(cache, [6], [1])
        pool.prefetch([1]).wait()
        with fake.counting("uploaded_bytes", "kernel_read_bytes") as counts:
            restored = restore(cache).block_until_ready()
        assert sum(counts.values()) < wide[0].nbytes / 2
        assert_array_equal(np.asarray(restored)[0], wide[6])


def test_a_strided_shard_is_prefetched_in_one_launch(fake):
    with rawbuf.BlockPool(new_cache(split="heads"), slots=8) as pool:
        pool.buffer.fill(0).wait()
        with fake.counting("cuMemcpyHtoDAsync_v2", "cuLaunchKernel") as counts:
            pool.prefetch(range(8)).wait()
        assert counts == {"cuLaunchKernel": 2}


@pytest.mark.parametrize("folder", ["/dev/shm", None])
def test_layers_move_through_a_file_that_the_driver_may_refuse_to_pin(tmp_path, folder):
    stacked = new_cache()
    with (
        tempfile.TemporaryDirectory(dir=folder or tmp_path) as home,
        rawbuf.BlockPool(stacked, slots=2, axis=1, path=f"{home}/pool") as pool,
    ):
        stacked = constant(pool.layer(5), False, [3], [1])(stacked)
        expected = VALUES.copy()
        expected[5, 0] = VALUES[5, 3]
        assert_array_equal(pool.layer(5).restore(stacked, [0], [1]), expected)
        assert not pool.holds([1])


def test_devices_that_share_slots_offload_without_staging():
    """Their sum cannot run here, so this reads the program."""
    for split, lands in ("heads", 0), ("replicas", step.LANDS):
        with rawbuf.BlockPool(cache := new_cache(split=split), slots=2) as pool:
            text = jax.jit(pool.offload).lower(cache, np.arange(2), np.arange(2)).as_text()
            flags = int(re.search(r"outline = dense<\[(\d+)", text)[1])
            assert flags & (step.LANDS | step.IS_TRACED) == lands | step.IS_TRACED


@pytest.mark.parametrize("split", [None, *SPLITS])
def test_each_outline_has_the_size_of_its_plan(split):
    """The handler refuses any other, and these programs cannot run here."""
    cache, numbers = new_cache(split=split), np.arange(3)
    with rawbuf.BlockPool([cache] * 2, slots=4, axis=1) as pool:

        def run(caches, blocks, layer):
            caches = pool.restore(pool[layer].offload(caches, blocks, [0, 1, 2]), [1], [0])
            return pool[0].offload(caches[0], blocks, 0), pool[layer].restore(caches, 1, blocks)

        text = jax.jit(run).lower([cache] * 2, numbers, 1).as_text()
    sizes = re.findall(r"outline = dense<.*?> : tensor<(\d+)xi32>.*? : \(tensor<(\d+)xi32>", text)
    assert len(sizes) == text.count(f"@{step.TARGET_NAME}") >= 4
    assert all(outline == plan for outline, plan in sizes)


def test_a_full_gpu_needs_no_memory_of_ours():
    code = """
        import ctypes, os, jax, numpy as np, rawbuf
        values = np.arange(1 << 17, dtype=np.int32).reshape(8, -1)
        cache = jax.device_put(values)
        driver = ctypes.CDLL(os.environ["RAWBUF_CUDA_DRIVER"])
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle := ctypes.c_void_p()), 0)
        driver.cuCtxSetCurrent(handle)
        while driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(1 << 18)) == 0:
            pass
        pool = rawbuf.BlockPool(cache, slots=8)
        cache = pool.offload(cache, range(8), range(8))
        pool.prefetch(range(8)).wait()
        cache = pool.restore(cache, range(8), range(7, -1, -1))
        assert np.array_equal(rawbuf.get(cache, dtype="int16"), values[::-1].astype("int16"))
        assert np.array_equal(rawbuf.assign(cache, np.int8(values), cast=True), np.int8(values))
    """
    run_python(code, FAKE_CUDA_MEMORY=str(256 << 20), FAKE_CUDA_DEVICES="1")
