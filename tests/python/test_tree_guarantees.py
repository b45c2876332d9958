"""What `put`, `assign` and `get` never do by default: change a number, or lose an array."""

import contextlib
import random
import signal

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import refused
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from processes import run_python
from trees import SQUARE, addresses, assert_equal, columns, increment, mesh, rows

import rawbuf


def saved(path, source, progress):
    rawbuf.save_safetensors(path, {"w": source}, progress=progress, durable=False)
    return rawbuf.open_safetensors(path)["w"]


READERS = {
    "get": lambda _, it, progress: rawbuf.get(it, dtype=it.dtype, progress=progress),
    "put": lambda _, it, progress: rawbuf.put(it, columns(), progress=progress),
    "assign": lambda _, it, progress: rawbuf.assign(jnp.zeros_like(it), it, progress=progress),
    "save": saved,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "take", [increment, lambda array: array.delete()], ids=["donate", "delete"]
)
@pytest.mark.parametrize("dtype", ["uint8", "uint4"])
def test_a_source_that_is_taken_in_mid_read_gives_its_old_values_or_an_error(
    tmp_path, reader, take, dtype
):
    if dtype == "uint4" and reader == "save":
        pytest.skip("safetensors has no such type")
    values, taken = np.ones((8192, 8192), dtype), []
    source = rawbuf.put(values, rows())

    def progress(*_):
        if not taken:
            taken.append(jax.block_until_ready(take(source)))

    # JAX offers no way to keep a donation out of a packed array. Older JAX has to copy it first.
    is_refused = dtype == "uint4" and jax.__version_info__ >= (0, 11, 1)
    with refused("donated while it was being read") if is_refused else contextlib.nullcontext():
        result = READERS[reader](tmp_path / "file", source, progress)
        assert np.asarray(result).max() == 1
    assert taken[0] is None or np.asarray(taken[0]).view(np.uint8).min() == 2


def test_a_source_is_let_go_when_its_call_returns(tmp_path):
    source = rawbuf.put(np.ones((1024, 1024), np.float32), rows())
    before = addresses(source)
    for read in READERS.values():
        read(tmp_path / "file", source, None)
        source = increment(source)
        assert addresses(source) == before


@pytest.mark.parametrize("call", [rawbuf.put, rawbuf.get])
def test_a_floating_type_for_a_container_casts_only_floats(call):
    tree = {"w": SQUARE, "rate": 0.5, "fp8": SQUARE.astype(ml_dtypes.float8_e5m2)}
    kept = {"ids": np.arange(1024, dtype=np.int32), "mask": SQUARE > 0, "z": np.complex64([1j])}
    for dtype in "bfloat16", ["bfloat16"]:
        (found,) = call([{**tree, **kept, "key": jax.random.key(1), "step": 100_001}], dtype=dtype)
        assert {str(found[name].dtype) for name in tree} == {"bfloat16"}
        assert (found["key"], found["step"]) == (jax.random.key(1), 100_001)
        for name, values in kept.items():
            assert_equal(found[name], values)
    images = np.arange(6, dtype=np.uint8)
    assert_equal(call(images, dtype="float32"), images.astype(np.float32))
    assert_equal(call({"x": images}, dtype={"x": "float32"})["x"], images.astype(np.float32))
    with refused(r"at \['b'\]\[0\].*only its floating leaves"):
        call({"a": SQUARE, "b": [images]}, dtype={"a": "float16", "b": "float16"})


@pytest.mark.parametrize(
    "values",
    [np.int64([1, 2**31]), np.int64([-(2**31) - 1, 0]), np.uint64([0, 2**32])],
    ids=["above", "below", "unsigned"],
)
def test_a_64_bit_integer_that_does_not_fit_is_refused(tmp_path, values):
    # The last of many, so that only the last piece of a file has it.
    values = np.concatenate([np.zeros(3 * 2**18 - 2, values.dtype), values]).reshape(3, -1)
    narrow = np.dtype(values.dtype.name.replace("64", "32"))
    forms = [values, values.T, saved(tmp_path / "file", values, None), jnp.asarray(values)]
    with jax.enable_x64(False):
        for source in forms:
            dst = {"n": jnp.zeros(source.shape, narrow)}
            for call in (
                lambda it: rawbuf.put(it, jax.devices("cpu")[1]),
                lambda it: rawbuf.put(it, jax.devices("rawbuf")[0], dtype=narrow),
                lambda it: rawbuf.get(it, dtype="int8"),
                lambda it, dst=dst: rawbuf.assign(dst, it, cast=True),
            ):
                with refused(r"at \['n'\].*does not fit"):
                    call({"n": source})
            assert not dst["n"].is_deleted()
        with refused("does not fit"):
            rawbuf.upload(values, dtype=narrow)
        limits = np.array([np.iinfo(narrow).min, np.iinfo(narrow).max], values.dtype)
        assert_equal(rawbuf.put(limits), limits.astype(narrow))


def test_host_leaves_of_a_destination_keep_their_kind_and_width():
    dst = {"seen": np.zeros(1, np.int64), "n": 0, "rate": 0.0, "total": np.float64(0), "on": False}
    src = {"seen": np.int64([2**40]), "n": 2**70, "rate": np.float64(0.1), "total": 0.1, "on": True}
    with jax.enable_x64(False):
        result = rawbuf.assign(dst, src)
        assert rawbuf.assign(dst["seen"], jnp.ones(1, np.int32)).dtype == np.int64
    assert (result, dst["seen"]) == (src, 0)
    assert jax.tree.map(type, result) == jax.tree.map(type, dst)
    with refused("float64.*float16.*cast=True"):
        rawbuf.assign(np.zeros(1, np.float16), np.float64([1e9]))


def test_a_ref_is_a_source():
    ref = jax.new_ref(rawbuf.put(SQUARE, rows()))
    assert rawbuf.put(ref).sharding == rows()
    for found in rawbuf.put(ref), rawbuf.get(ref), rawbuf.assign(jnp.zeros((8, 8), "f4"), ref):
        assert_equal(found, SQUARE)


class Indexable:
    shape = (10**9,)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        raise AssertionError("it was walked")


def unreduced():
    grid = mesh(axis_type=AxisType.Explicit)
    left, right = (rawbuf.put(SQUARE, NamedSharding(grid, it)) for it in (P(None, "a"), P("a")))
    with jax.set_mesh(grid):
        return jax.jit(lambda a, b: jnp.dot(a, b, out_sharding=P(unreduced={"a"})))(left, right)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (unreduced, "unreduced"),
        (Indexable, "no way to read its values"),
        (lambda: jax.ShapeDtypeStruct((8, 8), np.float32), "no way to read its values"),
    ],
)
def test_an_unreadable_array_is_refused_with_the_true_reason(tmp_path, make, reason):
    tree, dst = {"w": make()}, {"w": jnp.zeros((8, 8), np.float32)}
    for call in (
        lambda: rawbuf.put(tree),
        lambda: rawbuf.get(tree, dtype={"w": "float16"}),
        lambda: rawbuf.assign(dst, tree),
        lambda: rawbuf.save_safetensors(tmp_path / "file", tree),
    ):
        with refused(f"'w'.*{reason}"):
            call()


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="older JAX has no float6")
def test_a_type_that_no_program_takes_is_assigned_beside_others():
    odd = np.ones((6, 7), ml_dtypes.float6_e2m3fn)
    result = rawbuf.assign(jax.device_put([np.zeros_like(odd), -SQUARE]), [odd, SQUARE])
    jax.tree.map(assert_equal, result, [odd, SQUARE])


def test_a_donation_with_no_room_to_copy_consumes_nothing():
    run_python("""
        import pathlib, resource, jax, numpy as np, pytest, rawbuf
        new = [np.broadcast_to(np.float32(value), (32 << 20,)) for value in (1, 2)]
        tree = rawbuf.assign(rawbuf.put(new), new)
        rawbuf.assign(rawbuf.put(new[0]), new[0])  # Compiles what is needed later.
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20), resource.RLIM_INFINITY))
        tree = rawbuf.assign(tree, new[::-1])  # With no view, it needs no room.
        view = rawbuf.get(tree[1])
        with pytest.raises(rawbuf.Error, match=r"RESOURCE_EXHAUSTED: at \\[1\\]: a view"):
            rawbuf.assign(tree, new)
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert [(it.min(), it.max()) for it in tree] == [(2, 2), (1, 1)]
        assert rawbuf.assign(tree, new)[1].min() == 2 and view.max() == 1
    """)


def test_ctrl_c_at_any_moment_leaves_a_usable_tree():
    weight = rawbuf.put(SQUARE, rows())
    tree = [weight, weight, rawbuf.put(SQUARE), jax.random.key(1), 3]
    new, rng = [SQUARE, SQUARE, SQUARE, jax.random.key(2), 4], random.Random(0)
    tree = rawbuf.assign(tree, new)

    def interrupt(_signal, frame):
        while frame and frame.f_code is not rawbuf.assign.__code__:
            frame = frame.f_back
        if frame:
            raise KeyboardInterrupt

    old = signal.signal(signal.SIGALRM, interrupt)
    with contextlib.ExitStack() as end:
        end.callback(signal.signal, signal.SIGALRM, old)
        end.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        for _ in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-3))
                tree = rawbuf.assign(tree, new)
            except KeyboardInterrupt as error:
                tree = getattr(error, "destination", tree)
            assert not any(it.is_deleted() for it in tree[:4])
    jax.tree.map(assert_equal, rawbuf.assign(tree, new)[:3], new[:3])


def test_leaves_of_out_that_share_memory_need_one_source():
    out, ones, twos = np.zeros(8), jnp.ones(4), jnp.full(4, 2.0)
    for second in out[:4], out[3:7], rawbuf.alias(out[:4]):
        with refused("shares memory .* another source"):
            rawbuf.get([ones, twos], out=[out[:4], second])
    assert not out.any()
    rawbuf.get([ones, twos, twos], out=[out[::2], out[1::2], out[1::2]])
    assert out.tolist() == [1, 2] * 4
