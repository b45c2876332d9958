"""`BlockPool` beside a NumPy model: called directly, and under JAX's transformations."""

import contextlib
import functools
import itertools
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import refused
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from processes import run_job, run_python
from trees import addresses, assert_equal, mesh, random_array, split

import rawbuf
from rawbuf import BlockPool

BLOCKS, SLOTS = 8, 6
# Each leaf's shape, type and block axis.
LEAVES = {
    "plain": ((BLOCKS, 4, 4, 8), ml_dtypes.bfloat16, 0),
    "keys_first": ((2, BLOCKS, 4, 8), ml_dtypes.float8_e4m3fn, 1),
    "packed": ((BLOCKS, 2, 4, 8), ml_dtypes.int4, 0),
    "blocks_last": ((4, 4, 4, BLOCKS), np.float32, -1),
}
AXES = {name: axis for name, (_, _, axis) in LEAVES.items()}
SHARDINGS = {
    "one device": lambda: jax.devices("cpu")[1],
    "heads": lambda: split(None, None, ("a", "b")),
    "replicas": lambda: NamedSharding(mesh(order=(3, 1, 0, 2)), P(None, None, "b")),
    "blocks": lambda: split("b", None, None, "a"),
    "explicit": lambda: NamedSharding(mesh(axis_type=AxisType.Explicit), P(None, None, "a")),
}


def random_caches(rng):
    return {name: random_array(rng, it[0], np.dtype(it[1])).copy() for name, it in LEAVES.items()}


def block(name, number):
    return (slice(None),) * (AXES[name] % 4) + (number,)


def assert_holds(caches, expected):
    for name, cache in caches.items():
        # A copy, since a NumPy view would hold up the next donation.
        for shard in jnp.copy(cache).addressable_shards:
            assert_equal(shard.data, expected[name][shard.index])


def numbered(sharding=None):
    return rawbuf.put(np.arange(BLOCKS * 16, dtype=np.int32).reshape(BLOCKS, 4, 4), sharding)


def stacked():
    return np.arange(4 * BLOCKS * 16, dtype=np.int32).reshape(4, BLOCKS, 4, 4)


def fails_in_jax(text):
    return pytest.raises((RuntimeError, ValueError), match=text)


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def hand_over(pool, first, second, numbers):
    """Two offloads whose results are dropped, with a restore into other caches between them."""
    pool.offload(first, numbers[0], numbers[1])
    second = pool.restore(second, numbers[2], numbers[1])
    first = jax.tree.map(jnp.negative, first)
    pool.offload(first, numbers[2], numbers[1])
    return first, second


class Model:
    """Two caches, a pool and a file, in plain NumPy."""

    def __init__(self, rng):
        self.caches, self.slots, self.file = [random_caches(rng), random_caches(rng)], {}, {}

    def offload(self, which, blocks, slots):
        for number, slot in zip(blocks[blocks >= 0], slots[blocks >= 0], strict=True):
            leaves = self.caches[which].items()
            self.slots[slot] = {name: it[block(name, number)].copy() for name, it in leaves}

    def restore(self, which, blocks, slots):
        for number, slot in zip(blocks[blocks >= 0], slots[blocks >= 0], strict=True):
            for name, values in self.slots[slot].items():
                self.caches[which][name][block(name, number)] = values

    def hand_over(self, numbers):
        self.offload(0, *numbers[:2])
        self.restore(1, numbers[2], numbers[1])
        self.caches[0] = {name: (-it).astype(it.dtype) for name, it in self.caches[0].items()}
        self.offload(0, numbers[2], numbers[1])


KINDS = [(it, "blocks" if it == "heads" else it) for it in SHARDINGS]


@pytest.mark.parametrize("kinds", KINDS, ids=", ".join)
def test_random_programs_equal_a_model(kinds, tmp_path):
    rng = np.random.default_rng(list(SHARDINGS).index(kinds[0]))
    model = Model(rng)
    caches = [rawbuf.put(it, SHARDINGS[kind]()) for it, kind in zip(model.caches, kinds)]  # noqa: B905
    pool, first = BlockPool(caches[0], SLOTS, AXES), addresses(caches[0])
    file = rawbuf.open_file(tmp_path / "spills", "w", size=pool.slot_bytes * SLOTS)
    spill, copies = partial(rawbuf.copy_blocks, block_bytes=pool.slot_bytes), []
    jitted = {it: jax.jit(getattr(pool, it), donate_argnums=0) for it in ("offload", "restore")}
    both = jax.jit(partial(hand_over, pool), donate_argnums=(0, 1))
    for _ in range(150):
        name = rng.choice(["offload", "restore", "both", "spill", "fetch", "discard"])
        blocks, slots = rng.permutation(BLOCKS)[:3], rng.permutation(SLOTS)[:3]
        which, slot = rng.integers(2), slots[0]
        if name == "both":
            numbers = np.array([blocks, slots, rng.permutation(BLOCKS)[:3]])
            caches[:] = both(*caches, numbers)
            model.hand_over(numbers)
        elif name == "restore" and slot not in model.slots:
            with refused(f"^FAILED_PRECONDITION: .*slot {slot} holds no"):
                pool.restore(caches[which], blocks, slots)
        elif name in jitted:
            blocks[[name == "restore" and it not in model.slots for it in slots]] = -1
            call = jitted[name] if rng.integers(2) else getattr(pool, name)
            caches[which] = call(caches[which], blocks, slots)
            getattr(model, name)(which, blocks, slots)
        elif name == "spill" and slot in model.slots and len(model.file) < SLOTS:
            place = len(model.file)
            copies.append(spill(src=pool.buffer, dst=file, src_blocks=slot, dst_blocks=place))
            model.file[place] = model.slots[slot]
        elif name == "fetch" and model.file:
            place = rng.integers(len(model.file))
            where = {"src_blocks": place, "dst_blocks": slot, "after": copies[place]}
            spill(src=file, dst=pool.buffer, **where)
            model.slots[slot] = model.file[place]
        elif name == "discard":
            pool.discard(slot)
            model.slots.pop(slot, None)
            assert pool.holds(range(SLOTS)).tolist() == [it in model.slots for it in range(SLOTS)]
    assert addresses(caches[0]) == first
    for cache, expected in zip(caches, model.caches, strict=True):
        assert_holds(cache, expected)


@pytest.mark.parametrize("how", ["jit", "direct", "thread", "buffer"])
def test_a_call_follows_a_slow_program_on_another_device(how):
    first, second = rawbuf.put([np.zeros((2, 400, 400), np.float32)] * 2, jax.devices()[:2])
    pool = BlockPool(first, 1)
    slow = jax.jit(lambda it, n: (pool.offload(jnp.tanh(it @ it @ it) + n, 1, 0), None)[1])
    restore = jax.jit(pool.restore) if how in ("jit", "thread") else pool.restore
    with ThreadPoolExecutor(1) as other:
        for turn in range(5):
            slow(first, turn)
            if how == "buffer":
                assert pool.buffer.read(0, 4).view(np.float32) == turn
                continue
            call = partial(restore, second, 0, 0)
            second = other.submit(call).result() if how == "thread" else call()
            assert second[0].min() == second[0].max() == turn


@pytest.mark.parametrize("goes_on", [True, False], ids=["updated", "dropped"])
@pytest.mark.parametrize("spec", [P(None, "a", "b"), P()], ids=["split", "replicas"])
def test_an_offload_whose_result_is_unused_copies_no_cache(spec, goes_on):
    cache = rawbuf.put(np.ones((64, 256, 256), np.int32), split(*spec))
    pool = BlockPool(cache, 1)

    def evict(cache):
        pool.offload(cache, 1, 0)
        return cache.at[1].set(0) if goes_on else None

    step = jax.jit(evict, donate_argnums=[0] * goes_on).lower(cache).compile()
    assert step.memory_analysis().temp_size_in_bytes < 1 << 20
    step(cache)
    assert set(pool.buffer.read().view(np.int32)) == {1}


@pytest.mark.parametrize("kind", ["one device", "heads"])
def test_a_repeated_step_is_dispatched_without_python(kind, monkeypatch):
    cache, key = numbered(SHARDINGS[kind]()), jax.random.key(0)
    near, far = BlockPool(cache, 1), BlockPool(cache, 1)

    @jax.jit
    def step(cache, key, block):
        cache = near.restore(near.offload(cache, block, 0), 0, 0)
        far.offload(cache, 0, 0)
        return {"first": cache[0, 0, 0], "key": jax.random.fold_in(key, block)}

    slow_way = "jax._src.interpreters.pxla.ExecuteReplicated._add_tokens_to_inputs"
    for block in range(BLOCKS):
        found = step(cache, key, block)
        monkeypatch.setattr(slow_way, None)
        assert far.buffer.read(0, 4).view(np.int32) == found["first"] == 16 * block
        assert found["key"] == jax.random.fold_in(key, block)


def test_a_failed_program_does_not_fail_the_next():
    pool = BlockPool(numbered(), SLOTS)
    step = jax.jit(lambda it, slot: pool.restore(pool.offload(it, 1, 2), 0, slot))
    for _ in range(3):
        assert step(numbered(), 2)[0, 0, 0] == 16
        with fails_in_jax("slot 3 holds no whole block"):
            step(numbered(), 3).block_until_ready()


def test_a_restore_behind_a_copy_that_fails_keeps_the_caches():
    cache, gate = numbered(), rawbuf.Promise()
    pool = BlockPool(cache, 1)
    pool.buffer.fill(1, after=gate.event)
    threading.Timer(0.2, gate.set, [ValueError()]).start()
    with refused("^FAILED_PRECONDITION: .*slot 0 holds no"):
        pool.restore(cache, 0, 0)
    assert_equal(cache, numbered())


def test_only_moves_can_be_traced_and_a_callback_may_use_the_pool():
    pool, seen = BlockPool(numbered(), SLOTS), []
    for use in pool.discard, pool.holds, pool.buffer.fill:
        with refused("^INVALID_ARGUMENT: .*steps of a traced function"):
            jax.jit(partial(use, 0))()

    def step(cache):
        cache = pool.offload(cache, 1, 0)
        jax.debug.callback(lambda _: seen.append(pool.holds(0)), jnp.tanh(cache @ cache))
        return cache

    jax.jit(step)(numbered())
    pool.wait()
    assert seen == [True]


def test_ctrl_c_at_any_line_keeps_the_caches():
    caches = [numbered(), numbered(split(None, "a"))]
    pool = BlockPool(caches, SLOTS)
    caches = pool.restore(pool.offload(caches, 1, 0), 1, 0)

    def interrupt(frame, event, _):
        nonlocal left
        left -= event in ("call", "c_return") and "rawbuf" in frame.f_globals["__name__"]
        if left == 0:
            raise KeyboardInterrupt

    for point in itertools.count(1):
        left = point
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            caches = pool.restore(caches, 1, 0)
        sys.setprofile(None)
        assert [jnp.sum(it) for it in caches] == [127 * 64] * 2
        if left > 0:
            break
    assert point > 20


@pytest.mark.parametrize("spec", [P(), P(None, None, "a"), P("a", None, "b")], ids=str)
@pytest.mark.parametrize("how", ["carried", "scanned", "ref", "direct", "direct layers", "numpy"])
def test_stacked_caches_move_a_layer_at_a_time(how, spec):
    values = stacked()
    cache = rawbuf.put(values, split(*spec))
    pool, layers = BlockPool(cache, SLOTS, axis=1), jnp.arange(4)

    def move(cache, layer):
        return pool[layer].restore(pool[layer].offload(cache, 1, 3), 2, 3)

    if how == "carried":
        cache, _ = jax.lax.scan(lambda it, n: (move(it, n), None), cache, layers)
    elif how == "scanned":
        _, cache = jax.lax.scan(lambda _, both: (None, move(*both)), None, (cache, layers))
    elif how == "ref":
        ref = jax.new_ref(cache)
        jax.lax.fori_loop(0, 4, lambda n, _: (move(ref, n), None)[1], None)
        cache = ref[...]
    elif how == "direct layers":
        cache = jnp.stack([move(cache[n], n) for n in range(4)])
    else:
        cache = move(values.copy() if how == "numpy" else cache, -1)
        assert (pool.holds(3), pool[3].holds(3), pool[0].holds(3)) == (False, True, False)
        cache = functools.reduce(move, range(3), cache)
    values[:, 2] = values[:, 1]
    assert_equal(cache, values)
    slot = pool.buffer.read(3 * pool.slot_bytes, pool.slot_bytes)
    assert slot.tobytes() == values[:, 1].tobytes()


@pytest.mark.parametrize("spec", [P(), P(None, None, "a"), P("a", None, "b")], ids=str)
@pytest.mark.parametrize("how", ["traced", "sliced", "direct", "numpy", "list", "direct list"])
def test_a_slot_that_is_refilled_by_layers_is_empty_until_the_last(how, spec):
    values = stacked()
    cache = values.copy() if how == "numpy" else rawbuf.put(values, split(*spec))
    if "list" in how:
        cache = rawbuf.put(list(values), split(*spec[1:]))
    pool = BlockPool(cache, SLOTS, axis=int("list" not in how))

    def offload(cache, layer, block):
        is_whole = how in ("traced", "direct", "numpy")
        pool[layer].offload(cache if is_whole else cache[layer], block, 0)

    if how in ("traced", "sliced", "list"):
        offload = jax.jit(offload, static_argnums=[1] if how == "list" else [])
    pool.offload(cache, [1, 1], [0, 1])
    for block, layers in (2, [0, 1, 2, 3]), (3, [3, 1, 1, 0, 2]):
        for done, layer in enumerate(layers, 1):
            offload(cache, layer, block)
            assert pool.holds([0, 1]).tolist() == [done == len(layers), True]
            assert [pool[n].holds(0) for n in range(4)] == [n in layers[:done] for n in range(4)]
            if done == 1:
                with refused("^FAILED_PRECONDITION: .*slot 0 holds no whole block"):
                    pool.restore(cache, 7, 0)
        cache = pool.restore(cache, 7, 0)
        assert_equal(np.stack([np.array(it) for it in cache])[:, 7], values[:, block])


@pytest.mark.parametrize("spec", [P(None, None, ("a", "b")), P("a", None, "b")], ids=str)
def test_devices_that_run_ahead_in_a_refill_spoil_no_others_layers(spec):
    values = stacked()
    cache = rawbuf.put(values, split(*spec))
    pool = BlockPool(cache, SLOTS, axis=1)

    def hand_on(turn, cache):
        cache = jax.lax.fori_loop(0, 4, lambda n, it: pool[n].offload(it, turn % 8, 0), cache)
        return pool.restore(cache, (turn + 1) % 8, 0)

    cache = jax.jit(partial(jax.lax.fori_loop, 0, 200, hand_on))(cache)
    assert_equal(cache, values[:, :1].repeat(BLOCKS, 1))
    assert pool.holds(0)


def test_a_leaf_of_another_shape_is_no_layer_and_stays_in_its_slot():
    caches = {"layers": [numbered(), numbered()], "lengths": jnp.arange(BLOCKS)}
    pool = BlockPool(caches, SLOTS)
    pool.offload(caches, 1, 0)
    pool["lengths"].offload(caches["lengths"], 2, 0)
    assert pool.holds(0)
    pool["layers"][0].offload(caches["layers"][0], 2, 0)
    assert (pool["layers"].holds(0), pool["lengths"].holds(0)) == (False, True)


@pytest.mark.parametrize("wrap", [lambda it: it, jax.jit], ids=["direct", "jit"])
def test_caches_in_refs_change_in_place(wrap):
    refs = [jax.new_ref(numbered()), jax.new_ref(numbered())]
    pool = BlockPool(refs, SLOTS)
    wrap(lambda it: (pool.offload(it, 1, 0), pool.restore(it, 2, 0), None)[-1])(refs)
    assert [it[2, 0, 0] for it in refs] == [16, 16]


@pytest.mark.parametrize("kind", SHARDINGS)
def test_a_slot_restores_into_caches_that_are_sharded_otherwise(kind):
    rng = np.random.default_rng(0)
    values, others = random_caches(rng), random_caches(rng)
    caches = rawbuf.put(values, SHARDINGS["heads"]())
    with BlockPool(caches, SLOTS, AXES) as pool:
        pool.offload(caches, [5], [2])
        restored = pool.restore(rawbuf.put(others, SHARDINGS[kind]()), [0, 7], 2)
    for name in others:
        others[name][block(name, 0)] = others[name][block(name, 7)] = values[name][block(name, 5)]
    assert_holds(restored, others)


def in_scan(move, _spec):
    return lambda cache, row: jax.lax.scan(lambda *it: (move(*it), 0), cache, row[None])[0]


def in_cond(move, _spec):
    return lambda cache, row: jax.lax.cond(row[0] > 0, move, lambda *it: it[0], cache, row)


def in_a_map(move, spec, axes=frozenset("ab")):
    spec = P(*[it if it in axes else None for it in spec])
    return jax.shard_map(move, mesh=mesh(), axis_names=axes, in_specs=(spec, P()), out_specs=spec)


PROGRAMS = {
    "jit": lambda move, _spec: move,
    "scan": in_scan,
    "cond": in_cond,
    "shard_map": in_a_map,
    "part of a shard_map": partial(in_a_map, axes={"b"}),
}


@pytest.mark.parametrize("spec", [P(None, "a", "b"), P(None, "b", None)], ids=["split", "replicas"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_traced_calls_run_in_order_and_copy_no_cache(program, spec):
    def move(cache, numbers):
        """Moves block 1 to block 2 by way of a slot, and changes the first meanwhile."""
        cache = pool.offload(cache, numbers[0], 3)
        return pool.restore(cache.at[1].add(1), numbers[1], 3)

    values = np.arange(1 << 24, dtype=np.int32).reshape(1024, 128, 128)
    cache, numbers = rawbuf.put(values, split(*spec)), np.int32([1, 2])
    pool = BlockPool(cache, SLOTS)
    step = jax.jit(PROGRAMS[program](move, spec), donate_argnums=0)
    if program == "part of a shard_map" and jax.__version_info__ < (0, 11, 2):
        with refused("^INVALID_ARGUMENT: .*give it all the axes"):
            step.lower(cache, numbers)
        return
    step = step.lower(cache, numbers).compile()
    assert step.memory_analysis().temp_size_in_bytes < 1 << 20
    cache = step(cache, numbers).block_until_ready()
    before = page_faults()
    for _ in range(20):
        cache = step(cache, numbers)
    cache.block_until_ready()
    # One copy of the cache is 16384 small pages.
    assert page_faults() - before < 8192
    values[2], values[1] = values[1] + 20, values[1] + 21
    assert_holds({"cache": cache}, {"cache": values})


def test_a_cache_that_the_program_transposes_is_still_row_major():
    values = np.arange(BLOCKS * 16, dtype=np.int32).reshape(4, 4, BLOCKS)
    pool = BlockPool(numbered(), SLOTS)
    moved = jax.jit(lambda it: pool.restore(pool.offload(it.T, 1, 0), 2, 0).T)(values)
    assert pool.buffer.read(0, 64).tobytes() == values.T[1].tobytes()
    assert_equal(moved[..., 2], values[..., 1])


def test_direct_calls_compile_once_for_many_counts_and_fault_no_pages():
    cache = rawbuf.put(np.ones((256, 1 << 16), np.int32))
    pool = BlockPool(cache, 256)
    cache = pool.offload(cache, range(256), range(256))
    before = page_faults()
    with jax.no_tracing():
        for count in range(0, 256, 17):
            cache = pool.offload(cache, range(count), range(count))
    assert page_faults() - before < 8192


@pytest.mark.parametrize(
    "setting",
    [lambda: jax.set_mesh(mesh()), jax.disable_jit, lambda: jax.transfer_guard("disallow")],
    ids=["set_mesh", "disable_jit", "transfer_guard"],
)
def test_direct_calls_stay_in_place_under_jaxs_settings(setting):
    other = NamedSharding(mesh(order=(3, 1, 0, 2)), P(None, "a"))
    caches = [jnp.array(np.array(numbered())), numbered(jax.devices("cpu")[1]), numbered(other)]
    pool, first = BlockPool(caches, SLOTS), addresses(caches)
    with setting():
        caches = pool.restore(pool.offload(caches, 1, 0), 2, 0)
    assert addresses(caches) == first
    assert [np.array(cache)[2, 0, 0] for cache in caches] == [16] * 3


def test_replicas_keep_in_step_when_the_description_has_no_mesh():
    cache = numbered(split())
    pool = BlockPool(jax.ShapeDtypeStruct(cache.shape, cache.dtype), SLOTS)

    def step(_, cache):
        return pool.restore(pool.offload(cache, 1, 0), 1, 0) + 1

    cache = jax.jit(lambda it: jax.lax.fori_loop(0, 1000, step, it))(cache)
    assert [shard.data[1, 0, 0] for shard in cache.addressable_shards] == [1016] * 4


def test_each_process_fills_its_pool_when_the_description_has_no_mesh():
    run_job("""
        mesh = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))
        cache = rawbuf.put(np.int32([[1, 2], [3, 4]]), jax.NamedSharding(mesh, jax.P()))
        halves = jax.NamedSharding(jax.make_mesh((2, 2), ("x", "y")), jax.P(None, "x"))
        pool = rawbuf.BlockPool(jax.ShapeDtypeStruct(cache.shape, cache.dtype), 1)
        jax.jit(lambda it: pool.offload(it, 1, 0))(cache).block_until_ready()
        assert pool.buffer.read(0, 8).view(np.int32).tolist() == [3, 4]
        pool.discard(0)
        pool.offload(rawbuf.put(np.int32([[1, 2], [3, 4]]), halves), 0, 0)
        assert not pool.holds(0)
    """)


@pytest.mark.parametrize(
    ("made", "used", "mapped"),
    [
        (P(None, "a"), P(None, "b"), {"a", "b"}),
        (P(None, ("a", "b")), P(None, ("b", "a")), {"a", "b"}),
        (P(None, "a", "b"), P(None, "b", "a"), {"a", "b"}),
        (P(None, ("a", "b")), P(None, "b"), {"b"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("checks", [True, False])
def test_shards_from_other_mesh_axes_are_refused(made, used, mapped, checks):
    cache = numbered(split(*made))
    pool = BlockPool(cache, SLOTS)
    offload = jax.jit(partial(pool.offload, blocks=1, slots=0))
    specs = {"in_specs": used, "out_specs": used, "axis_names": mapped, "check_vma": checks}
    with refused("^INVALID_ARGUMENT: .*the pool's cache is split"):
        jax.jit(jax.shard_map(offload, mesh=mesh(), **specs))(cache)
    assert not pool.holds(0)


@pytest.mark.parametrize("slots", [[1 << 32], np.array([1 << 32])], ids=["list", "array"])
def test_a_wide_constant_beside_a_traced_number_stays_out_of_range(slots):
    offload = partial(BlockPool(numbered(), SLOTS).offload, slots=slots)
    with jax.enable_x64(False), fails_in_jax("the 6 slots"):
        jax.jit(offload)(numbered(), 1).block_until_ready()


def test_layers_move_one_at_a_time():
    caches = [{"k": numbered(), "v": numbered() * 2} for _ in range(3)]
    pool = BlockPool(caches, SLOTS)

    @partial(jax.jit, donate_argnums=0)
    def offload_each(caches):
        return [pool[index].offload(layer, 1, 0) for index, layer in enumerate(caches)]

    caches = offload_each(caches)
    _, middle, last = pool.restore([None, caches[1], {"k": None, "v": caches[2]["v"]}], 4, 0)
    assert (middle["k"][4, 0, 0], middle["v"][4, 0, 0], last["v"][4, 0, 0]) == (16, 32, 32)
    assert caches[0]["k"][4, 0, 0] == caches[2]["k"][4, 0, 0] == 64


@pytest.mark.parametrize("library", ["numpy", "torch", "cuda"])
def test_other_libraries_caches_change_in_place(library):
    stored = np.arange(2 * BLOCKS * 6, dtype=np.float32).reshape(BLOCKS, 2, 6)
    cache = stored.transpose(1, 0, 2)
    expected = cache.copy()
    if library == "torch":
        torch = pytest.importorskip("torch", reason="PyTorch is in the other JAX's environment")
        cache = torch.from_numpy(cache)
    elif library == "cuda":
        cache = rawbuf.upload(cache, device="cuda:1")
    with BlockPool([cache], SLOTS, axis=1) as pool:
        assert pool.offload([cache], [6, -1], [1, 99])[0] is cache
        pool.prefetch([1, -1]).wait()
        assert pool.restore([cache], [0], [1])[0] is cache
        pool.wait()
        assert pool.buffer.read(pool.slot_bytes, 48).tobytes() == expected[:, 6].tobytes()
    expected[:, 0] = expected[:, 6]
    assert_equal(cache.read_array() if library == "cuda" else cache, expected)


def test_slots_move_to_another_tier_and_back():
    cache = numbered(split(None, "a"))
    with BlockPool(cache, SLOTS) as pool:
        cache, tier = pool.offload(cache, [3], [0]), np.zeros((4, pool.slot_bytes), np.uint8)
        move = partial(rawbuf.copy_blocks, block_bytes=pool.slot_bytes)
        move(src=pool.buffer, dst=tier, src_blocks=0, dst_blocks=2).wait()
        move(src=tier, dst=pool.buffer, src_blocks=2, dst_blocks=5).wait()
        assert_equal(pool.restore(cache, [0], [5])[0], numbered()[3])


BAD_NUMBERS = [
    ("offload", [0, BLOCKS], [0, 1], "block 8 is not among the 8 blocks"),
    ("restore", [0, 1 << 40], [0, 1], r"block \d+ is not among the 8 blocks"),
    ("offload", [0, 1], [0, SLOTS], "slot 6 is not among the 6 slots"),
    ("restore", [0, 1], [0, -1], "slot -1 is not among the 6 slots"),
    ("offload", [0, 1], [2, 2], "slot 2 would be written twice"),
    ("restore", [3, 3], [0, 1], "block 3 would be written twice"),
]


@pytest.mark.parametrize("spec", [P(None, "a", "b"), P()], ids=["split", "replicas"])
@pytest.mark.parametrize(("name", "blocks", "slots", "text"), BAD_NUMBERS)
def test_a_bad_number_is_named_and_nothing_is_written(name, blocks, slots, text, spec):
    cache = numbered(split(*spec))
    pool = BlockPool(cache, SLOTS)
    pool.buffer.fill(7).wait()
    with refused(f"^INVALID_ARGUMENT: .*{text}"):
        getattr(pool, name)(cache, blocks, slots)
    assert_equal(cache, numbered())
    with fails_in_jax(text):
        jax.jit(getattr(pool, name))(cache, np.array(blocks), np.array(slots)).block_until_ready()
    assert set(pool.buffer.read()) == {7}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda it: {"k": it["k"], "v": it["v"][1:]}, r"at \['v'\].*int32\[7, 4, 4\].*\[8, 4, 4\]"),
        (lambda it: {"k": it["k"], "v": it["k"]}, "two leaves"),
        (lambda it: {"k": it["k"]}, "not a prefix"),
        (lambda it: it["k"], "but the pool's is"),
        (
            lambda it: it | {"v": rawbuf.put(it["v"], Format(Layout((2, 1, 0)), it["v"].sharding))},
            "must be row-major",
        ),
    ],
)
def test_other_caches_are_refused_before_any_is_consumed(change, text):
    caches = {"k": numbered(), "v": numbered()}
    with refused(text):
        BlockPool(caches, SLOTS).offload(change(caches), 0, 0)
    assert not any(cache.is_deleted() for cache in caches.values())


def test_blocks_that_share_bytes_are_refused():
    cache = jnp.zeros((BLOCKS, 3), jnp.int4)
    with refused("^UNIMPLEMENTED: .*whole bytes"):
        BlockPool(cache, SLOTS).offload(cache, 0, 0)
    assert not cache.is_deleted()


def test_compiled_code_never_reaches_a_closed_or_another_pool():
    with BlockPool(numbered(), SLOTS) as pool:
        step = jax.jit(pool.offload).lower(numbered(), 0, 0).compile()
    other = BlockPool(numbered(), SLOTS)
    other.buffer.fill(7).wait()
    with fails_in_jax("the block pool is closed"):
        step(numbered(), 0, 0).block_until_ready()
    with refused("^FAILED_PRECONDITION: .*closed"):
        pool.restore(numbered(), 0, 0)
    assert set(other.buffer.read()) == {7}


def test_the_persistent_cache_serves_each_pool_its_own_program(tmp_path):
    code = """
    import os, jax, jax.numpy as jnp, rawbuf
    pools = [rawbuf.BlockPool(jnp.zeros((2, 4)), 1) for _ in range(2)]
    for pool in pools:
        pool.buffer.fill(0).wait()
    chosen = int(os.environ["CHOSEN"])
    jax.jit(pools[chosen].offload)(jnp.ones((2, 4)), 0, 0).block_until_ready()
    assert pools[chosen].buffer.read().any() and not pools[1 - chosen].buffer.read().any()
    """
    counts = []
    for chosen in "010":
        cached = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "CHOSEN": chosen}
        run_python(code, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0", **cached)
        counts.append(len(list(tmp_path.glob("jit_offload*cache"))))
    assert counts == [1, 2, 2]
