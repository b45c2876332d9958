"""`BlockPool` beside a NumPy model: called directly, under JAX's transformations, and as a file."""

import resource
from functools import partial

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from processes import run_python
from trees import addresses, assert_equal, mesh, random_array

import rawbuf
from rawbuf import BlockPool, Code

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
    "heads": lambda: NamedSharding(mesh(), P(None, None, ("a", "b"))),
    "replicas": lambda: NamedSharding(mesh(order=(3, 1, 0, 2)), P(None, None, "b")),
    "blocks": lambda: NamedSharding(mesh(), P("b", None, None, "a")),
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


def refused(code, text):
    return pytest.raises(rawbuf.Error, match=text, check=lambda error: error.code == code)


def numbered(sharding=None):
    return rawbuf.put(np.arange(BLOCKS * 16, dtype=np.int32).reshape(BLOCKS, 4, 4), sharding)


@pytest.mark.parametrize("kind", SHARDINGS)
def test_random_steps_offloads_and_restores_equal_a_model(kind):
    rng = np.random.default_rng(list(SHARDINGS).index(kind))
    model, saved = random_caches(rng), {}
    caches = rawbuf.put(model, SHARDINGS[kind]())
    pool, first = BlockPool(caches, SLOTS, AXES), addresses(caches)
    step = jax.jit(lambda tree: jax.tree.map(jnp.negative, tree), donate_argnums=0)
    jitted = {it: jax.jit(it, donate_argnums=0) for it in (pool.offload, pool.restore)}
    for _ in range(60):
        call = pool.restore if saved and rng.integers(2) else pool.offload
        blocks, slots = rng.permutation(BLOCKS)[:3], rng.permutation(SLOTS)[:3]
        if call == pool.restore:
            slots = rng.choice(list(saved), 3)
        blocks[rng.random(3) < 0.2] = -1
        caches = (jitted[call] if rng.integers(2) else call)(caches, blocks, slots)
        for number, slot in zip(blocks[blocks >= 0], slots[blocks >= 0], strict=True):
            if call == pool.offload:
                saved[slot] = {name: it[block(name, number)].copy() for name, it in model.items()}
            for name in model if call == pool.restore else ():
                model[name][block(name, number)] = saved[slot][name]
        if rng.integers(2):
            caches, model = (
                step(caches),
                {name: (-it).astype(it.dtype) for name, it in model.items()},
            )
    assert addresses(caches) == first
    assert_holds(caches, model)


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


def by_hand(pool, sharding, axis_names, cache, numbers):
    spec = P(None, *[it if it in axis_names else None for it in sharding.spec[1:]])
    return jax.shard_map(
        partial(plainly, pool, sharding),
        mesh=sharding.mesh,
        axis_names=axis_names,
        in_specs=(spec, P()),
        out_specs=spec,
    )(cache, numbers)


def plainly(pool, _sharding, cache, numbers):
    """Moves block 1 to block 2 by way of a slot, and changes the first meanwhile."""
    cache = pool.offload(cache, numbers[0], 3)
    return pool.restore(cache.at[1].add(1), numbers[1], 3)


def in_scan(pool, sharding, cache, numbers):
    return jax.lax.scan(
        lambda it, row: (plainly(pool, sharding, it, row), 0), cache, numbers[None]
    )[0]


def in_cond(pool, sharding, cache, numbers):
    return jax.lax.cond(
        numbers[0] > 0, partial(plainly, pool, sharding), lambda *it: it[0], cache, numbers
    )


@pytest.mark.parametrize("spec", [P(None, "a", "b"), P(None, "b", None)], ids=["split", "replicas"])
@pytest.mark.parametrize(
    "program",
    [
        plainly,
        in_scan,
        in_cond,
        lambda pool, sharding, *rest: by_hand(pool, sharding, {"a", "b"}, *rest),
        lambda pool, sharding, *rest: by_hand(pool, sharding, {"b"}, *rest),
    ],
    ids=["jit", "scan", "cond", "shard_map", "part of a shard_map"],
)
def test_traced_calls_run_in_order_and_copy_no_cache(program, spec):
    sharding, numbers = NamedSharding(mesh(), spec), np.int32([1, 2])
    values = np.arange(1 << 24, dtype=np.int32).reshape(1024, 128, 128)
    cache = rawbuf.put(values, sharding)
    pool = BlockPool(cache, SLOTS)
    step = (
        jax.jit(partial(program, pool, sharding), donate_argnums=0).lower(cache, numbers).compile()
    )
    assert step.memory_analysis().temp_size_in_bytes < 1 << 20
    cache = step(cache, numbers).block_until_ready()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        cache = step(cache, numbers)
    cache.block_until_ready()
    # One copy of the cache is 16384 small pages.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 8192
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
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with jax.no_tracing():
        for count in range(0, 256, 17):
            cache = pool.offload(cache, range(count), range(count))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 8192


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
    cache = numbered(NamedSharding(mesh(), P()))
    pool = BlockPool(jax.ShapeDtypeStruct(cache.shape, cache.dtype), SLOTS)

    def step(_, cache):
        return pool.restore(pool.offload(cache, 1, 0), 1, 0) + 1

    cache = jax.jit(lambda it: jax.lax.fori_loop(0, 1000, step, it))(cache)
    assert [shard.data[1, 0, 0] for shard in cache.addressable_shards] == [1016] * 4


def test_each_process_fills_its_pool_when_the_description_has_no_mesh():
    run_python(
        """
        import socket, subprocess, sys
        NODE = '''
        import sys, jax, numpy as np, rawbuf
        address, index = sys.argv[1], int(sys.argv[2])
        jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
        mesh = jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))
        cache = rawbuf.put(np.int32([[1, 2], [3, 4]]), jax.NamedSharding(mesh, jax.P()))
        pool = rawbuf.BlockPool(jax.ShapeDtypeStruct(cache.shape, cache.dtype), 1)
        jax.jit(lambda it: pool.offload(it, 1, 0))(cache).block_until_ready()
        assert pool.buffer.read(0, 8).view(np.int32).tolist() == [3, 4]
        '''
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        nodes = [subprocess.Popen([sys.executable, "-c", NODE, address, it]) for it in "01"]
        sys.exit(any([node.wait() for node in nodes]))
        """,
        JAX_NUM_CPU_DEVICES="2",
    )


def test_shards_from_another_mesh_axis_are_refused():
    cache, spec = numbered(NamedSharding(mesh(), P(None, "a"))), P(None, "b")
    offload = partial(BlockPool(cache, SLOTS).offload, blocks=1, slots=0)
    with refused(Code.INVALID_ARGUMENT, "split over 'a'"):
        jax.jit(jax.shard_map(offload, mesh=mesh(), in_specs=spec, out_specs=spec))(cache)


@pytest.mark.parametrize("slots", [[1 << 32], np.array([1 << 32])], ids=["list", "array"])
def test_a_wide_constant_beside_a_traced_number_stays_out_of_range(slots):
    offload = partial(BlockPool(numbered(), SLOTS).offload, slots=slots)
    with jax.enable_x64(False), pytest.raises((RuntimeError, ValueError), match="the 6 slots"):
        jax.jit(offload)(numbered(), 1).block_until_ready()


def test_layers_move_one_at_a_time():
    caches = [{"k": numbered(), "v": numbered() * 2} for _ in range(3)]
    pool = BlockPool(caches, SLOTS)

    @partial(jax.jit, donate_argnums=0)
    def offload_each(caches):
        return [pool[index].offload(layer, 1, 0) for index, layer in enumerate(caches)]

    caches = jax.block_until_ready(offload_each(caches))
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
    cache = numbered(NamedSharding(mesh(), P(None, "a")))
    with BlockPool(cache, SLOTS) as pool:
        cache, tier = pool.offload(cache, [3], [0]), np.zeros((4, pool.slot_bytes), np.uint8)
        pool.wait()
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
    cache = numbered(NamedSharding(mesh(), spec))
    pool = BlockPool(cache, SLOTS)
    pool.buffer.fill(7).wait()
    with refused(Code.INVALID_ARGUMENT, text):
        getattr(pool, name)(cache, blocks, slots)
    assert_equal(cache, numbered())
    with pytest.raises((RuntimeError, ValueError), match=text):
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
    with pytest.raises(rawbuf.Error, match=text):
        BlockPool(caches, SLOTS).offload(change(caches), 0, 0)
    assert not any(cache.is_deleted() for cache in caches.values())


def test_blocks_that_share_bytes_are_refused():
    cache = jnp.zeros((BLOCKS, 3), jnp.int4)
    with refused(Code.UNIMPLEMENTED, "whole bytes"):
        BlockPool(cache, SLOTS).offload(cache, 0, 0)
    assert not cache.is_deleted()


def test_compiled_code_never_reaches_a_closed_or_another_pool():
    with BlockPool(numbered(), SLOTS) as pool:
        step = jax.jit(pool.offload).lower(numbered(), 0, 0).compile()
    other = BlockPool(numbered(), SLOTS)
    other.buffer.fill(7).wait()
    with pytest.raises((RuntimeError, ValueError), match="the block pool is closed"):
        step(numbered(), 0, 0).block_until_ready()
    with refused(Code.FAILED_PRECONDITION, "closed"):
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


# ---- Files ----

# Version 1, as it was released. Never change these bytes.
HEADER = b"rawbuf block pool 1\nslots 2\nblock s16[2,3] of 16 bits\nblock s4[4] of 4 bits\n"
SLOT = np.int16([[0, 1, 2], [6, 7, 8]]).tobytes().ljust(64, b"\0") + b"\x21\x43".ljust(64, b"\0")
STORED = HEADER.ljust(4096, b"\0") + bytes(128) + SLOT


def stored_caches():
    return [jnp.arange(12, dtype=np.int16).reshape(2, 2, 3), jnp.int4([[1, 2, 3, 4], [0, 0, 0, 0]])]


def test_a_file_has_the_stored_format_and_serves_another_process(tmp_path):
    path = tmp_path / "größe.pool"
    with BlockPool(stored_caches(), 2, [1, 0], path) as pool:
        pool.offload(stored_caches(), 0, 1)
        assert path.read_bytes() == STORED
        assert path.stat().st_blocks * 512 >= len(STORED)
        run_python(f"""
        import jax.numpy as jnp, rawbuf
        caches = [jnp.zeros((5, 2, 3), jnp.int16), jnp.zeros((5, 4), jnp.int4)]
        first, second = rawbuf.BlockPool(caches, 2, path={str(path)!r}).restore(caches, 4, 1)
        assert first[4].tolist() == [[0, 1, 2], [6, 7, 8]] and second[4].tolist() == [1, 2, 3, 4]
        """)


@pytest.mark.parametrize(
    ("contents", "code", "text"),
    [
        (STORED.replace(b"s16", b"u16"), Code.INVALID_ARGUMENT, r"for .*u16\[2,3\].* has .*s16"),
        (STORED.replace(b"slots 2", b"slots 3"), Code.INVALID_ARGUMENT, "slots 3.*slots 2"),
        (STORED.replace(b"pool 1", b"pool 2"), Code.UNIMPLEMENTED, "version 2"),
        (STORED[:-1], Code.DATA_LOSS, "cut short"),
        (STORED[:200], Code.DATA_LOSS, "cut short"),
        (b"my thesis", Code.INVALID_ARGUMENT, "not a block pool"),
    ],
    ids=["type", "slots", "version", "cut", "cut header", "other"],
)
def test_another_file_is_refused_unchanged(tmp_path, contents, code, text):
    path = tmp_path / "pool"
    path.write_bytes(contents)
    with refused(code, f"{path}: .*{text}"):
        BlockPool(stored_caches(), 2, [1, 0], path)
    assert path.read_bytes() == contents


def test_a_file_without_room_is_an_error_and_leaves_nothing(tmp_path):
    child = run_python(f"""
    import resource, numpy as np, rawbuf
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    try:
        rawbuf.BlockPool(np.zeros((4, 1024)), 1024, path={str(tmp_path / "pool")!r})
    except rawbuf.Error as error:
        print(error.code.name, error)
    """)
    assert "RESOURCE_EXHAUSTED" in child.stdout
    assert "cannot reserve" in child.stdout
    assert not list(tmp_path.iterdir())
