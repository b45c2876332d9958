"""`put`, `assign` and `get` beside `jax.device_put` and `jax.device_get`."""

import collections
import os
import signal
import threading

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import trees
from api_helpers import refused
from jax.experimental.layout import Format, Layout
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from processes import run_job
from trees import SQUARE, TYPES, addresses, assert_equal, assert_like_stock, columns, mesh, rows

import rawbuf
from rawbuf._native.library import api
from rawbuf._trees import filling
from rawbuf._trees.targets import Target

Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("seed", range(16))
def test_random_trees_equal_stock(seed):
    def tree_of(make):
        leaves = [*map(make, kinds)]
        return {"a": leaves[0], "b": [Pair(*leaves[1:3]), tuple(leaves[3:])]}

    rng = np.random.default_rng(seed)
    kinds = [(trees.random_shape(rng), TYPES[rng.integers(len(TYPES))]) for _ in range(8)]
    values, others, outs = (tree_of(lambda it: trees.random_array(rng, *it)) for _ in range(3))
    places, elsewhere = (tree_of(lambda it: trees.random_sharding(rng, it[0])) for _ in range(2))
    with jax.enable_x64(seed % 2 == 0):
        expected = jax.device_put(values, places)
        ours = rawbuf.put(values, places)
        assert_like_stock(ours, expected)
        before = addresses(ours)
        assert len(set(before)) == len(before)

        ours = rawbuf.assign(ours, others)
        assert_like_stock(ours, jax.device_put(others, places))
        ours = rawbuf.assign(ours, jax.device_put(values, elsewhere))
        assert_like_stock(ours, expected)
        assert addresses(ours) == before

        host = jax.device_get(expected)
        # From the host, as stock leaves a stale mesh in the type of what it moves to one device.
        final = jax.tree.map(lambda _, old, new: new or old, host, places, elsewhere)
        assert_like_stock(rawbuf.put(ours, elsewhere), jax.device_put(host, final))
        jax.tree.map(assert_equal, rawbuf.get(ours), host)
        types = jax.tree.map(lambda array: array.dtype, outs)
        filled = rawbuf.get(ours, dtype=types, out=outs)
        assert all(a is b for a, b in zip(*map(jax.tree.leaves, (filled, outs)), strict=True))
        jax.tree.map(assert_equal, outs, values)


def aligned(array):
    store = np.empty(array.nbytes + 64, np.uint8)
    view = store[-store.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


PLACES = {
    "default": lambda: None,
    "rows": rows,
    "replicas": trees.split,
    "layout": lambda: Format(Layout((1, 0)), rows()),
    "pinned": lambda: rows().with_memory_kind("pinned_host"),
}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("place", PLACES)
def test_results_own_their_memory_and_are_assigned_in_place(place):
    source, place = aligned(SQUARE), PLACES[place]()
    ours, expected = rawbuf.put(source, place), jax.device_put(SQUARE.copy(), place)
    source[...] = -1
    assert_like_stock(ours, expected)
    again = rawbuf.put(ours)
    assert_like_stock(again, expected)
    before = addresses(ours)
    assert len({*before, *addresses(again)}) == 2 * len(before)
    result = rawbuf.assign(ours, SQUARE.T)
    assert ours.is_deleted()
    assert addresses(result) == before
    assert_like_stock(result, jax.device_put(SQUARE.T, place))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    "value", [aligned(SQUARE), aligned(np.ones((256, 256), "f4")), 3, 2.5, True, np.float32(1), 1j]
)
def test_the_first_donation_is_in_place(value):
    place = rows() if np.ndim(value) else trees.split()
    ours = rawbuf.put(value, place)
    assert_like_stock(ours, jax.device_put(value, place))
    before = addresses(ours)
    assert addresses(jax.jit(lambda x: x * x, donate_argnums=0)(ours)) == before


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    "context",
    [
        lambda: jax.default_device(jax.devices("cpu")[2]),
        lambda: jax.set_mesh(mesh(axis_type=AxisType.Explicit)),
        lambda: jax.debug_nans(True),
        lambda: jax.transfer_guard("disallow"),
    ],
)
def test_put_follows_jax_s_contexts(context):
    with context():
        ours, expected = rawbuf.put([SQUARE, 1]), jax.device_put([SQUARE, 1])
    assert_like_stock(ours, expected)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("place", [None, P(), P("a"), Format(None, None)])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_put_under_a_mesh_shares_no_memory(place, axis_type):
    source = aligned(SQUARE)
    with jax.set_mesh(mesh(axis_type=axis_type)):
        ours, expected = rawbuf.put(source, place), jax.device_put(SQUARE.copy(), place)
    source[...] = -1
    assert_like_stock(ours, expected)
    assert len(set(addresses(ours))) == len(addresses(ours))


def test_a_replicated_key_shares_no_memory():
    key = jax.random.key(1)
    placed = rawbuf.put(key, trees.split())
    old, new = (addresses(jax.random.key_data(it)) for it in (key, placed))
    assert set(old).isdisjoint(new)


@pytest.mark.usefixtures("route")
def test_a_64_bit_array_keeps_its_type_outside_x64():
    with jax.enable_x64(True):
        array = jnp.full((8, 8), 0.1, np.float64)
    with jax.enable_x64(False):
        assert_equal(rawbuf.put(array), np.full((8, 8), 0.1))


def test_put_under_a_trace_is_device_put():
    traced = jax.jit(lambda x: rawbuf.put((x, SQUARE), dtype=jnp.bfloat16))(SQUARE)
    jax.tree.map(assert_equal, traced, (SQUARE.astype(jnp.bfloat16),) * 2)


@pytest.mark.usefixtures("route")
def test_types_and_devices_are_prefixes():
    tree = {"layers": [SQUARE, SQUARE.T], "step": np.int32(3), "codes": SQUARE}
    dtype = {"layers": "bfloat16", "step": None, "codes": np.int8}
    ours = rawbuf.put(tree, {"layers": rows(), "step": None, "codes": columns()}, dtype=dtype)
    layers = jax.device_put([it.astype(jnp.bfloat16) for it in tree["layers"]], rows())
    codes = jax.device_put(SQUARE.astype(np.int8), columns())
    step = jax.device_put(tree["step"])
    assert_like_stock(ours, {"layers": layers, "step": step, "codes": codes})
    assert_equal(rawbuf.get(ours, dtype=np.float32)["layers"][1], SQUARE.T)


def test_a_training_state_with_keys_scalars_and_tied_weights():
    weight = rawbuf.put(SQUARE, rows())
    state = {"in": weight, "out": weight, "key": jax.random.key(1), "step": 0, "rate": jnp.sin(1.0)}
    placed = rawbuf.put(state)
    assert addresses(placed["in"]) != addresses(placed["out"])
    assert placed["key"] == state["key"]
    before, tied = addresses(weight), SQUARE + 1
    new = {"in": tied, "out": tied, "key": jax.random.key(2), "step": 5, "rate": 0.5}
    state = rawbuf.assign(state, new)
    assert state["in"] is state["out"]
    assert addresses(state["in"]) == before
    assert state["rate"].weak_type
    host = rawbuf.get(state)
    assert (host["key"], host["step"], host["rate"]) == (new["key"], 5, 0.5)
    assert_equal(host["out"], tied)


@pytest.mark.parametrize("twin", [lambda x: x, lambda x: jax.device_put(x, x.sharding)])
def test_shared_destinations_with_two_sources_are_untied(twin):
    weight = rawbuf.put(SQUARE, rows())
    first, second = rawbuf.assign([weight, twin(weight)], [SQUARE + 1, SQUARE + 2])
    assert_equal(first, SQUARE + 1)
    assert_equal(second, SQUARE + 2)


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("second", [SQUARE, -SQUARE])
def test_destinations_that_share_one_shard_keep_their_shardings(device, second):
    places = [jax.devices("cpu")[device], trees.split()]
    single = rawbuf.put(0 * SQUARE, places[0])
    result = rawbuf.assign([single, jax.device_put(single, places[1])], [SQUARE, second])
    assert_like_stock(result, jax.device_put([SQUARE, second], places))


def test_keys_are_assigned_as_their_bits_are():
    key, new = jax.random.key(1), jax.random.key(2)
    elsewhere = jax.device_put(new, jax.devices("cpu")[2])
    dst, src = [key, jax.device_put(key), 0], [elsewhere, jax.random.key(3), key]
    with jax.set_mesh(mesh(axis_type=AxisType.Explicit)):
        result = rawbuf.assign(dst, src)
    assert [jax.random.key_data(it).tolist() for it in result] == [[0, 2], [0, 3], [0, 1]]
    assert (result[0].sharding, result[0].committed) == (new.sharding, False)


def test_sources_may_be_the_destinations():
    a, b = rawbuf.put([SQUARE, -SQUARE], [rows(), columns()])
    before = addresses([a, b])
    a, b = rawbuf.assign([a, b], [b, a])
    assert addresses([a, b]) == before
    jax.tree.map(assert_equal, [a, b], [-SQUARE, SQUARE])
    single = rawbuf.put(SQUARE)
    assert_equal(rawbuf.assign(single, np.asarray(single).T), SQUARE.T)


def test_assign_waits_for_readers_and_leaves_no_stale_view():
    @jax.jit
    def slow_sum(x):
        return jax.lax.fori_loop(0, 200, lambda _, y: y + jnp.minimum(x, y.max() + 1), 0 * x).sum()

    ones = np.ones((512, 512), np.float32)
    array = rawbuf.put(ones, rows())
    np.asarray(array)
    total = slow_sum(array)
    array = rawbuf.assign(array, 0 * ones)
    assert total == 200 * ones.size
    assert_equal(array, 0 * ones)
    assert_equal(jax.device_put(array, columns()), 0 * ones)


def test_tensors_and_buffers_are_sources_and_outputs():
    torch = pytest.importorskip("torch", reason="PyTorch is in the other JAX's environment")
    weight = torch.nn.Parameter(torch.arange(64).reshape(8, 8).bfloat16())
    expected = SQUARE.T.astype(jnp.bfloat16)
    array = rawbuf.put(weight.T, rows())
    assert_equal(array, expected)
    out = torch.zeros(8, 16)[:, ::2]
    assert rawbuf.get(array, dtype="float32", out=out) is out
    assert_equal(out.numpy(), SQUARE.T)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("layout", ["{1,0}", "{0,1}", "{1,0:T(3,2)}"])
def test_packed_buffers_are_sources(device, layout):
    values = (SQUARE % 8).astype(ml_dtypes.int4)
    buffer = rawbuf.upload(values, layout, device)
    array = rawbuf.assign(rawbuf.put(np.zeros_like(values), columns()), buffer)
    assert_equal(array, values)
    assert_equal(rawbuf.get(buffer, dtype="bfloat16"), values.astype(jnp.bfloat16))


def test_our_own_platform_is_a_source_and_a_destination(device):
    array = rawbuf.put(SQUARE.T, device, dtype=np.float16)
    assert array.devices() == {device}
    array = rawbuf.assign(array, SQUARE, cast=True)
    assert_equal(rawbuf.put(array, rows()), SQUARE.astype(np.float16))


def test_a_platform_that_we_do_not_serve_goes_through_jax(monkeypatch):
    for name in "can_be_filled", "is_on_host":
        monkeypatch.setattr(Target, name, property(lambda _: False))
    array = rawbuf.put(SQUARE.T, rows(), dtype="bfloat16")
    assert_like_stock(array, jax.device_put(SQUARE.T.astype(jnp.bfloat16), rows()))
    result = rawbuf.assign(array, SQUARE, cast=True)
    assert array.is_deleted()
    assert_equal(rawbuf.get(result, dtype=np.float32), SQUARE)


def deleted():
    array = jnp.zeros((8, 8), np.float32)
    array.delete()
    return array


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"w": SQUARE[:4]}, r"\['b'\]\['w'\].*\(4, 8\).*\(8, 8\)"),
        ({"w": SQUARE.astype(np.float16)}, r"\['b'\]\['w'\].*float16.*float32.*cast=True"),
        ({"w": "text"}, r"\['b'\]\['w'\].*<U4"),
        ({"w": None}, r"\['b'\]\['w'\]"),
        ({"w": SQUARE.astype(">f4")}, r"\['b'\]\['w'\].*big-endian"),
        ({"w": deleted}, r"\['b'\]\['w'\].*deleted"),
        ({"v": SQUARE}, "missing: b.w"),
    ],
)
def test_a_bad_leaf_is_named_and_nothing_is_consumed(last, message):
    tree = rawbuf.put({"a": SQUARE, "b": {"w": SQUARE}}, rows())
    last = {name: value() if callable(value) else value for name, value in last.items()}
    with refused(message):
        rawbuf.assign(tree, {"a": SQUARE + 1, "b": last})
    jax.tree.map(lambda array: assert_equal(array, SQUARE), tree)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rawbuf.put({"w": SQUARE[:3]}, rows()), r"\['w'\].*\(3, 8\)"),
        (lambda: rawbuf.put({"w": SQUARE}, {"v": rows()}), "device is not a prefix"),
        (lambda: rawbuf.put({"w": SQUARE}, dtype="float33"), r"\['w'\].*float33"),
        (lambda: rawbuf.put({"w": SQUARE}, "cpu"), r"\['w'\].*cpu"),
        (lambda: rawbuf.put([2**70]), r"\[0\].*does not fit"),
        (lambda: rawbuf.put([jax.random.key(0)], dtype=["f2"]), r"\[0\].*key.*cannot be cast"),
        (lambda: rawbuf.put([SQUARE], P("a")), r"\[0\].*mesh"),
        (lambda: rawbuf.assign([jax.random.key(0)], [1]), r"\[0\].*int.*key"),
        (lambda: rawbuf.put(SQUARE, progress=1), "cannot be called"),
        (lambda: rawbuf.get([jnp.ones(2)], out=[np.ones(3)]), r"\[0\].*\(2,\).*\(3,\)"),
        (lambda: rawbuf.get([jnp.ones(2)], out=[np.ones(2, "f2")]), "float64.*float16.*dtype"),
        (lambda: rawbuf.get([jnp.ones(2)], out=[np.broadcast_to(1.0, 2)]), "read-only"),
        (lambda: jax.jit(lambda x: rawbuf.assign(x, SQUARE))(SQUARE), "tracer"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with refused(message):
        call()


def test_a_failed_destination_is_an_error_and_no_hang():
    def fail(x):
        raise ValueError("on purpose")

    @jax.jit
    def step(x):
        slow = jax.lax.fori_loop(0, 100, lambda _, y: jnp.sin(y @ y), x)
        return jax.pure_callback(fail, jax.ShapeDtypeStruct(x.shape, x.dtype), slow)

    with pytest.raises((rawbuf.Error, jax.errors.JaxRuntimeError), match="on purpose"):
        rawbuf.assign(step(SQUARE), SQUARE)


def large(value):
    """256 MiB that take no memory."""
    return np.broadcast_to(np.float32(value), (8192, 8192))


def test_progress_rises_to_the_total():
    for call in (
        lambda progress: rawbuf.put([large(1), 1], progress=progress),
        lambda progress: rawbuf.get([large(1)], dtype="float16", progress=progress),
    ):
        reports = []
        result = call(lambda *report: reports.append(report))  # noqa: B023
        total = sum(array.nbytes for array in result)
        assert reports == sorted(set(reports))
        assert (reports[0][0], reports[-1]) == (0, (total, total))


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_stopped_assign_gives_the_memory_back(failure):
    def progress(*_):
        if failure is ValueError:
            raise failure
        threading.Timer(0.002, os.kill, (os.getpid(), signal.SIGINT)).start()

    tree = rawbuf.put([large(1)], rows())
    before = addresses(tree)
    with pytest.raises(failure) as caught:
        rawbuf.assign(tree, [large(2).T.astype(np.float32, copy=False)], progress=progress)
    tree = rawbuf.assign(caught.value.destination, [large(3)])
    assert addresses(tree) == before
    assert tree[0].min() == tree[0].max() == 3


def test_many_leaves_take_several_programs(monkeypatch):
    monkeypatch.setattr(filling, "MOST_ARRAYS", 2)
    values = [SQUARE + n for n in range(5)]
    ours = rawbuf.assign(rawbuf.put([0 * SQUARE] * 5, [rows(), None] * 2 + [rows()]), values)
    jax.tree.map(assert_equal, ours, values)


def test_a_repeated_call_plans_nothing(monkeypatch):
    tree, source = rawbuf.put([SQUARE] * 2, rows()), rawbuf.put([-SQUARE, SQUARE.T], columns())
    for _ in range(2):
        tree = rawbuf.assign(tree, rawbuf.refresh(source))
        jax.tree.map(assert_equal, rawbuf.get(tree), [-SQUARE, SQUARE.T])
        monkeypatch.setattr(api, "plan_create", None)


def test_each_process_fills_its_own_shards():
    run_job("""
        sharding = jax.NamedSharding(jax.make_mesh((4,), ("x",)), jax.P("x"))
        values = np.arange(64.0).reshape(8, 8)
        array = rawbuf.put(values.T, sharding, dtype="float32")
        assert len(array.addressable_shards) == 2 and array.sharding == sharding
        assert all((it.data == values.T[it.index]).all() for it in array.addressable_shards)
        array = rawbuf.assign(array, values * 2, cast=True)
        assert jax.jit(lambda x: x.sum())(array) == 2 * values.sum()
        with pytest.raises(rawbuf.Error, match="other processes"):
            rawbuf.get(array)
    """)


def test_get_reads_sources_before_it_overwrites_them():
    first, second = np.zeros(1 << 22, np.int32), np.arange(1 << 22, dtype=np.int32)
    rawbuf.get([first, second], out=[second, first[::-1]])
    assert not second.any()
    assert_equal(first[::-1], np.arange(1 << 22, dtype=np.int32))
    array = rawbuf.put(first)
    with rawbuf.alias(array) as own:
        rawbuf.get(array, out=np.from_dlpack(own)[::-1])
    assert_equal(array, first[::-1])


def test_what_does_not_fit_is_named():
    with refused("300 does not fit int4"):
        rawbuf.assign(rawbuf.put(3, dtype="int4"), 300)
    with refused(r"\(4,\) has too few dimensions"):
        rawbuf.put(np.zeros(4), columns())
