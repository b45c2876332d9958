"""`rawbuf.lazy` beside NumPy, and `put` with `like`."""

import tracemalloc

import einops.array_api
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import trees
from api_helpers import refused
from trees import assert_equal

import rawbuf
from rawbuf import lazy
from rawbuf._buffers import gathering, plans

TYPES = [np.dtype(it) for it in (np.float32, np.int16, ml_dtypes.bfloat16, np.uint8)]


def stored(folder, direct=False, **arrays):
    rawbuf.save_safetensors(path := folder / "model.safetensors", arrays)
    return rawbuf.open_safetensors(path, direct=direct)


def random_key(rng, shape):
    def index(size):
        if size and rng.random() < 0.1:
            return int(rng.integers(-size, size))
        edges = [None if rng.random() < 0.7 else rng.integers(-size - 1, size + 2) for _ in "ab"]
        return slice(*edges, rng.choice([1, 1, 1, 2, -1, -3]))

    key = [index(size) for size in shape]
    start = rng.integers(len(key) + 1)
    key[start : start + rng.integers(3)] = [...]
    key.insert(rng.integers(len(key) + 1), None) if rng.random() < 0.2 else None
    return tuple(key)


def random_step(rng, array):
    """A function of a namespace and an array like this one."""
    shape, dims = array.shape, []
    for factor in rng.choice([1, 2, 2, 3, 4, 5], 3):
        dims += [factor] if array.size % (factor * int(np.prod(dims))) == 0 else []
    dims.insert(rng.integers(len(dims) + 1), array.size // int(np.prod(dims)))
    order, key, dtype = rng.permutation(len(shape)), random_key(rng, shape), rng.choice(TYPES)
    new = int(rng.integers(len(shape) + 1))
    steps = [
        *[lambda xp, it: xp.reshape(it, dims), lambda xp, it: xp.permute_dims(it, order)] * 3,
        *[lambda xp, it: xp.asarray(it[key])] * 2,
        lambda xp, it: it.reshape(dims, order="F"),
        lambda xp, it: xp.astype(it, dtype),
        lambda xp, it: xp.stack([it, xp.flip(it), array[...] * 0], axis=new),
        lambda xp, it: xp.squeeze(xp.expand_dims(it, axis=new)),
        lambda xp, it: xp.broadcast_to(it, (2, *shape)),
        lambda xp, it: xp.tile(it, (2, 1)),
    ]
    if array.size and shape:
        size = shape[axis := int(rng.integers(len(shape)))]
        widths, counts = rng.integers(3, size=(len(shape), 2)), rng.integers(3, size=size)
        indices = rng.integers(-size, size, (2, 3))
        pairs = np.arange(size // 2 * 2).reshape(2, -1).T
        steps += [
            lambda xp, it: xp.concat(xp.split(it, [size // 3, size // 2], axis)[::-1], axis=axis),
            lambda xp, it: xp.concat([it, xp.full(shape, 7, dtype=it.dtype)], axis=axis),
            lambda xp, it: xp.stack(xp.unstack(it, axis=axis)[:3], axis=-1),
            lambda xp, it: xp.pad(it, widths, constant_values=(1, 2)),
            lambda xp, it: xp.repeat(it, 3, axis=axis),
            lambda xp, it: xp.repeat(it, counts, axis=axis),
            lambda xp, it: xp.take(it, indices, axis=axis),
            lambda xp, it: xp.take(it, pairs.ravel(), axis=axis),
            lambda xp, it: xp.moveaxis(it.swapaxes(0, axis), axis, -1),
        ]
        if shape[-1] * array.itemsize % 2 == 0:
            steps += [lambda xp, it: (it.copy() if xp is np else it).view(np.int16)]
    return steps[rng.integers(len(steps))]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("kind", ["file", "direct", "numpy", "jax", "gpu"])
def test_random_chains_follow_numpy(tmp_path, kind, route):
    values = np.random.default_rng(0).uniform(0, 100, (12, 10, 8)).astype(np.float32)
    whole = {
        "file": lambda: stored(tmp_path, a=values)["a"],
        "direct": lambda: stored(tmp_path, True, a=values)["a"],
        "numpy": lambda: values.T.copy().T[::-1].copy()[::-1],
        "jax": lambda: jax.device_put(values, trees.split("a", "b")),
        "gpu": lambda: rawbuf.upload(values, device="cuda:0"),
    }[kind]()
    for seed in range(40):
        rng = np.random.default_rng([seed, *kind.encode()])
        found, expected = lazy.asarray(whole), values
        for _ in range(rng.integers(7)):
            step = random_step(rng, expected)
            if (result := np.asarray(step(np, expected))).size < 50_000:
                found, expected = step(lazy, found), result
        assert_equal(found, expected)
        where, dtype = trees.random_sharding(rng, found.shape), [None, "float32"][seed % 2]
        stock = jax.device_put(expected.astype(dtype or expected.dtype), where)
        trees.assert_like_stock(rawbuf.put(found, where, dtype=dtype), stock)


def fused(xp, q, k):
    rows = [xp.repeat(it.reshape(-1, 2, 8, 32), 4 // (len(it) // 16), axis=0) for it in (q, k)]
    return xp.pad(xp.concat([it.swapaxes(1, 2).reshape(-1, 32) for it in rows]).T, [(0, 0), (0, 8)])


def test_lazy_arrays_are_sources_everywhere(tmp_path):
    q, k = np.split(np.arange(96 * 32, dtype=np.float32).reshape(96, 32), [64])
    layout, expected = fused(lazy, stored(tmp_path, q=q)["q"], lazy.asarray(k)), fused(np, q, k)
    assert len(layout._boxes) == 3
    assert_equal(rawbuf.get(layout, out=np.empty(expected.shape[::-1], np.float32).T), expected)
    assert_equal(rawbuf.assign(jax.device_put(0 * expected, trees.columns()), layout), expected)
    rawbuf.save_safetensors(path := tmp_path / "fused", {"w": layout})
    assert_equal(safetensors.numpy.load_file(path)["w"], expected)
    pattern = "a (b c) -> c (b a)"
    rearranged = einops.array_api.rearrange(layout, pattern, c=2)
    assert_equal(rearranged, einops.rearrange(expected, pattern, c=2))


def test_a_peer_shares_and_gives_lazy_arrays():
    q, k = np.split(np.arange(96 * 32, dtype=np.float32).reshape(96, 32), [64])
    with rawbuf.Agent() as trainer, rawbuf.Agent() as sampler:
        card = trainer.share({"q": q, "fused": fused(lazy, lazy.asarray(q), lazy.asarray(k))})
        with sampler.attach(card) as theirs:
            both = rawbuf.put([theirs["fused"], fused(lazy, theirs["q"], lazy.asarray(k))])
    assert_equal(both, [fused(np, q, k)] * 2)


def test_a_layout_of_the_destination_is_read_before_it_is_written():
    values = np.arange(64, dtype=np.int32).reshape(8, 8)
    array, out = rawbuf.put(values, trees.rows()), values.copy()
    assert_equal(rawbuf.assign(array, lazy.flip(array).T), values[::-1, ::-1].T)
    assert_equal(rawbuf.get(lazy.asarray(out).T, out=out), values.T)
    late = lazy.asarray(gone := jnp.ones(4))
    gone.delete()
    with refused("deleted"):
        rawbuf.put(late)


def test_a_list_streams_into_one_array_or_ref(tmp_path):
    layers = {str(n): np.full((512, 1024), n, np.float32) for n in range(4)}
    files, ref = stored(tmp_path, **layers), jax.new_ref(jnp.zeros((4, 1024, 512), jnp.bfloat16))
    address = ref.unsafe_buffer_pointer()
    tracemalloc.start()
    assert rawbuf.assign(ref, [it.T for it in files.values()], cast=True) is ref
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20
    assert ref.unsafe_buffer_pointer() == address
    assert jax.jit(lambda it: it[:, 5, 7])(ref).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("width", "is_staged"), [(8, True), (8192, False)])
def test_many_views_of_an_array_are_staged_only_if_small(monkeypatch, width, is_staged):
    staged, snapshot = [], plans.snapshot
    monkeypatch.setattr(gathering, "_MOST_VIEWS", 4)
    monkeypatch.setattr(plans, "snapshot", lambda it: staged.append(it) or snapshot(it))
    heads = np.random.default_rng(0).random((3, 2, 6, width), np.float32)

    def permuted(xp):
        return xp.stack([xp.asarray(heads + n).swapaxes(1, 2).reshape(36, -1) for n in range(4)], 1)

    assert_equal(rawbuf.put(permuted(lazy), trees.rows()), permuted(np))
    assert bool(staged) == is_staged


def test_packed_fp4_is_saved_in_pairs_and_loads(tmp_path):
    values = np.array([[0.5, 1, 1.5, 2], [3, 4, 6, -6]], ml_dtypes.float4_e2m1fn)
    loaded = stored(tmp_path, w=values)["w"]
    assert (tmp_path / "model.safetensors").read_bytes().endswith(b"\x21\x43\x65\xf7")
    assert_equal(rawbuf.put(loaded.T[1:]), values.T[1:])
    with refused("even last axis"):
        stored(tmp_path, w=values[:, :3])


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda it: it[2], IndexError, "2 is no index for a size of 2"),
        (lambda it: it[0, 0, 0], IndexError, "too many"),
        (lambda it: it[[0, 1]], IndexError, "use rawbuf.lazy.take"),
        (lambda it: it[True], IndexError, "indexed by a bool"),
        (lambda it: it[::0], IndexError, "zero"),
        (lambda it: lazy.take(it, [3], axis=1), IndexError, "from -3 to 2"),
        (lambda it: it.transpose(0, 0), ValueError, "axes"),
        (lambda it: it.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda it: it.view(np.complex128), ValueError, "no whole number"),
        (lambda it: lazy.concat([it, it.T]), ValueError, "differ in other axes"),
        (lambda it: lazy.stack([it, it.T]), ValueError, "one shape"),
        (lambda it: lazy.split(it, 2, 1), ValueError, "2 equal parts"),
        (lambda it: lazy.pad(it, -1), ValueError, "cannot be broadcast"),
        (lambda it: lazy.squeeze(it, 0), ValueError, "not of size 1"),
        (lambda it: np.asarray(it, copy=False), ValueError, "only as a copy"),
        (lambda it: it * 2, TypeError, "under jit"),
    ],
)
def test_misuse_raises_what_numpy_does(misuse, kind, message):
    with refused(message) as caught:
        misuse(lazy.zeros((2, 3)))
    assert isinstance(caught.value, kind)


def make_state():
    weights = jnp.zeros((2, 8, 4), jnp.bfloat16, out_sharding=jax.P(None, "a"))
    return {"layers": [{"w": weights}], "step": jnp.asarray(0), "key": jax.random.key(0)}


def test_like_gives_the_structure_types_and_shardings():
    rows, key = np.arange(32.0).reshape(4, 8), jax.random.key(7)
    given = {"layers.0.w": [lazy.asarray(rows).T] * 2, "step": 3, "key": jax.random.key_data(key)}
    with jax.set_mesh(trees.mesh(axis_type=jax.sharding.AxisType.Explicit)):
        like, real = jax.eval_shape(make_state), make_state()
        for state in rawbuf.put(given, like=like), rawbuf.put(given, like=real):
            assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, real)
            assert state["layers"][0]["w"].sharding == real["layers"][0]["w"].sharding
            assert (state["step"], state["key"] == key) == (3, True)
            assert_equal(state["layers"][0]["w"], np.stack([rows.T] * 2).astype("bfloat16"))
    with refused("names no devices"):
        rawbuf.put(given, like=like)


def test_one_error_lists_all_that_does_not_fit_like():
    like = {name: jax.ShapeDtypeStruct((2,), np.float32) for name in "abc"}
    with refused(r"2 missing: b; c\n  1 extra: d.e\n  1 of another shape: a is \(3,\), not \(2,\)"):
        rawbuf.put({"a": np.ones(3), "d": {"e": 1}}, like=like)
