"""Reading safetensors: lazy arrays beside NumPy, and files beside the safetensors package."""

import json
import os
import pickle
import re
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import trees
from api_helpers import refused
from processes import MODEL, run_job, run_python
from trees import assert_equal, route  # noqa: F401

import rawbuf


def stored(folder, direct=False, **arrays):
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    return rawbuf.open_safetensors(folder, direct=direct)


def raw_file(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header, ensure_ascii=False)).encode()
    return len(text).to_bytes(8, "little") + text + data


def tensor(start, end, dtype="U8", shape=None):
    dims = [end - start] if shape is None else shape
    return {"dtype": dtype, "shape": dims, "data_offsets": [start, end]}


def io_counts():
    """The bytes that this process has read, and in how many calls."""
    counts = dict(re.findall(r"(\w+): (\d+)", Path("/proc/self/io").read_text()))
    return np.array([int(counts["rchar"]), int(counts["syscr"])])


def test_a_published_model_reads_as_in_the_safetensors_package():
    (path,) = MODEL.glob("snapshots/*/model.safetensors")
    with safetensors.safe_open(path, "numpy") as theirs, rawbuf.open_safetensors(MODEL) as ours:
        assert (sorted(ours), ours.metadata) == (sorted(theirs.keys()), theirs.metadata())
        for name, array in rawbuf.put(ours).items():
            assert_equal(array, theirs.get_tensor(name))


def random_step(rng, shape):
    """A function that slices, transposes or reshapes an array of this shape."""
    if (kind := rng.integers(3)) == 0:
        order = rng.permutation(len(shape))
        return lambda array: array.transpose(order)
    if kind == 1:
        size, dims = int(np.prod(shape)), []
        for factor in rng.choice([1, 2, 3, 4, 5], 3):
            dims += [factor] if size % (factor * int(np.prod(dims))) == 0 else []
        dims.insert(rng.integers(len(dims) + 1), -1)
        return lambda array: array.reshape(*dims)

    def index(size):
        if size and rng.random() < 0.15:
            return int(rng.integers(-size, size))
        edges = [None if rng.random() < 0.7 else rng.integers(-size - 1, size + 2) for _ in "ab"]
        return slice(*edges, rng.choice([1, 1, 1, 2, -1, -3]))

    key = [index(size) for size in shape]
    start = rng.integers(len(key) + 1)
    key[start : start + rng.integers(3)] = [...]
    key.insert(rng.integers(len(key) + 1), None) if rng.random() < 0.2 else None
    return lambda array: array[tuple(key)]


@pytest.mark.parametrize("shape", [(12, 10, 8), (120, 200, 60)])
@pytest.mark.parametrize("direct", [False, True])
def test_lazy_arrays_follow_numpy(tmp_path, shape, direct, route):  # noqa: F811
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    whole = stored(tmp_path, direct, a=values)["a"]
    for seed in range(60 if shape[0] < 100 else 12):
        rng, lazy, expected = np.random.default_rng([seed, direct]), whole, values
        for _ in range(rng.integers(5)):
            step = random_step(rng, expected.shape)
            if (result := step(expected)).size and not np.may_share_memory(result, values):
                with refused("would need a copy"):
                    step(lazy)
            else:
                lazy, expected = step(lazy), result
        assert_equal(lazy, expected)
        where, dtype = trees.random_sharding(rng, lazy.shape), [None, "bfloat16"][seed % 2]
        stock = jax.device_put(expected.astype(dtype or "float32"), where)
        trees.assert_like_stock(rawbuf.put(lazy, where, dtype=dtype), stock)


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda it: it[2], IndexError, "2 is no index for a size of 2"),
        (lambda it: it[0, 0, 0], IndexError, "too many"),
        (lambda it: it[[0, 1]], IndexError, "use np.asarray"),
        (lambda it: it[True], IndexError, "indexed by a bool"),
        (lambda it: it[::0], IndexError, "zero"),
        (lambda it: it.transpose(0, 0), ValueError, "axes"),
        (lambda it: it.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda it: np.asarray(it, copy=False), ValueError, "only as a copy"),
    ],
)
def test_misuse_raises_what_numpy_does(tmp_path, misuse, kind, message):
    with refused(message) as caught:
        misuse(stored(tmp_path, a=np.zeros((2, 3)))["a"])
    assert isinstance(caught.value, kind)


def test_comparisons_read_the_values(tmp_path):
    lazy = stored(tmp_path, a=np.arange(6.0))["a"]
    assert [lazy[0] == 0, lazy[1] != 1, 3 in lazy, bool(lazy[:1]), float(lazy[5])] == [
        1,
        0,
        1,
        0,
        5,
    ]


def test_assign_and_get_take_lazy_arrays(tmp_path, device):
    values = np.arange(1 << 20, dtype=np.int32).reshape(1024, 1024)
    files, seen = stored(tmp_path, a=values, b=values[:4]), []
    old = rawbuf.put({"a": -values, "b": values[4:8]}, trees.columns(), dtype="float32")
    places = trees.addresses(old)
    with refused(r"at \['b'\]: the source's shape"):
        rawbuf.assign(old, {"a": files["a"], "b": files["a"]}, cast=True)
    new = rawbuf.assign(old, files, cast=True, progress=lambda *counts: seen.append(counts))
    assert trees.addresses(new) == places
    assert seen[-1] == (values.nbytes + values[:4].nbytes,) * 2
    assert_equal(new["a"], values.astype(np.float32))
    mixed = rawbuf.assign(new, {"a": files["a"].T, "b": values[8:12]}, cast=True)
    assert np.array_equal(mixed["a"], values.T)
    assert np.array_equal(mixed["b"], values[8:12])
    assert_equal(rawbuf.get(files["a"][::-1], out=np.empty_like(values).T), values[::-1])
    assert_equal(rawbuf.put(files["b"].T, device), values[:4].T)


@pytest.mark.parametrize("spec", [jax.P(), jax.P("a"), jax.P(None, ("a", "b")), jax.P("b", "a")])
def test_each_byte_is_read_once_and_in_long_runs(tmp_path, spec, route):  # noqa: F811
    values = np.ones((4096, 512), np.float32)
    lazy, where = stored(tmp_path, a=values)["a"], jax.NamedSharding(trees.mesh(), spec)
    rawbuf.put(lazy, where)
    before = io_counts()
    rawbuf.put(lazy, where)
    read, calls = io_counts() - before
    assert values.nbytes <= read < values.nbytes + 4096
    assert calls < 32


def test_each_process_reads_only_its_own_shards(tmp_path):
    stored(tmp_path, a=np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024))
    run_job(
        f"""
        read = lambda: int(open("/proc/self/io").read().split()[1])
        lazy, mesh = rawbuf.open_safetensors({str(tmp_path)!r})["a"], jax.make_mesh((4,), ("x",))
        values, amounts = np.asarray(lazy), []
        for spec in [jax.P("x"), jax.P(None, "x")] * 20:  # By and by, a program takes over.
            before = read()
            array = rawbuf.put(lazy, jax.NamedSharding(mesh, spec))
            amounts.append(read() - before)
            assert all((it.data == values[it.index]).all() for it in array.addressable_shards)
        assert all(2 << 20 <= it < 2.1 * 2**20 for it in amounts[1:]), amounts
        """
    )


def test_loading_and_saving_take_little_memory_beyond_the_arrays(tmp_path):
    run_python(
        f"""
        import jax, numpy as np, rawbuf, re
        def peak_mib():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        path = {str(tmp_path / "a.safetensors")!r}
        where = jax.NamedSharding(jax.make_mesh((4,), ("x",)), jax.P(None, "x"))
        array = rawbuf.put(np.broadcast_to(np.float32(1), (8192, 8192)), where)
        before = peak_mib()
        rawbuf.save_safetensors(path, {{"a": array}}, durable=False)
        rawbuf.assign(array, rawbuf.open_safetensors(path)["a"].T)
        assert peak_mib() - before < 32
        """
    )


def test_ordinary_oddities_load(tmp_path):
    header = {
        "__metadata__": {"note": "é", "step": 7},
        "bÿte 世界\0": tensor(0, 1, shape=[]),
        "empty": tensor(1, 1, "F32", [0, 3]),
        "unaligned": tensor(1, 17, "I64", [2]),
        "new": tensor(17, 20, "F3_E1M1", [8]),
        "packed": tensor(20, 21, "F4", [2]),
    }
    numbers = np.array([-(2**62), 5])
    text = json.dumps(header, indent=1).replace("\n", "\r\n") + "   "
    (path := tmp_path / "m").write_bytes(raw_file(text, b"\7" + numbers.tobytes() + b"abcd"))
    with rawbuf.open_safetensors(os.fsencode(path)) as files:
        assert files.metadata == {"note": "é", "step": "7"}
        found = rawbuf.put([files[name] for name in list(files)[:3]])
        for array, expected in zip(
            found, [np.uint8(7), np.zeros((0, 3), "f4"), numbers], strict=True
        ):
            assert_equal(array, expected)
        for name in "new", "packed":
            assert name in files
            with refused(f'UNIMPLEMENTED: .*m: "{name}": the type F'):
                files[name]
        assert files.get("absent") is None
        late = files["unaligned"][1:]
    with refused("m is closed"):
        np.asarray(late)


def torch_archive(folder):
    with zipfile.ZipFile(folder / "zip", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return (folder / "zip").read_bytes()


GOOD = raw_file({"a": tensor(0, 4)}, b"abcd")
ONE = json.dumps(tensor(0, 4))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
BAD_FILES = {
    "cut short: it ends within its header, after 0": b"",
    "cut short: it ends within its header, after 20": GOOD[:20],
    f"cut short: it has {len(GOOD) - 1} of {len(GOOD)}": GOOD[:-1],
    f"its tensors end at {len(GOOD)}": GOOD + b"!",
    "Git LFS pointer": POINTER,
    "but a pickle checkpoint": pickle.dumps({"weight": list(range(99))}, 2),
    "pickle checkpoint of torch.save": torch_archive,
    "past the limit of 100000000": (1 << 40).to_bytes(8, "little") + b"{}",
    "header is damaged: ": GOOD.replace(b"{", b"[", 1),
    'damaged at "a": missing field `shape`': raw_file({"a": {"dtype": "U8"}}),
    'the name "a" is repeated': raw_file(f'{{"a": {ONE}, "a": {ONE}}}', b"abcd"),
    'offsets of "b" overlap': raw_file({"a": tensor(0, 4), "b": tensor(2, 6)}, b"abcdef"),
    'shape of "a" do not fit': raw_file({"a": tensor(0, 4, shape=[1 << 62, 8])}, b"abcd"),
}


@pytest.mark.parametrize(("message", "contents"), BAD_FILES.items(), ids=range(len(BAD_FILES)))
def test_a_bad_file_is_named_with_its_fault(tmp_path, message, contents):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(contents(tmp_path) if callable(contents) else contents)
    with refused(f"bad.safetensors: .*{message}"):
        rawbuf.open_safetensors(path)


INDEX, FIRST, SECOND = (
    "model.safetensors.index.json",
    *(f"model-0000{number}-of-00002.safetensors" for number in (1, 2)),
)
OTHER = raw_file({"b": tensor(0, 1)}, b"e")


def index_of(**files):
    return json.dumps({"metadata": {"total_size": 5}, "weight_map": files}, indent=1).encode()


def test_a_sharded_model_opens_from_the_cache(tmp_path):
    index = b"\xef\xbb\xbf" + index_of(a=FIRST, b=SECOND).replace(b"\n", b"\r\n")
    for folder in "blobs", "refs", "snapshots/abc":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "refs/main").write_text("abc\n")
    for number, (name, data) in enumerate({INDEX: index, FIRST: GOOD, SECOND: OTHER}.items()):
        (tmp_path / f"blobs/{number}").write_bytes(data)
        (tmp_path / "snapshots/abc" / name).symlink_to(f"../../blobs/{number}")
    for path in "", "snapshots/abc", f"snapshots/abc/{INDEX}":
        files = rawbuf.open_safetensors(tmp_path / path)
        assert {name: bytes(it) for name, it in rawbuf.get(files).items()} == {
            "a": b"abcd",
            "b": b"e",
        }
        assert files.metadata == {"total_size": "5"}
    (tmp_path / "refs/main").unlink()
    assert list(rawbuf.open_safetensors(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "it has no safetensors file"),
        ({"pytorch_model.bin": b""}, "pytorch_model.bin is a pickle checkpoint"),
        ({FIRST: GOOD}, f"the shard {SECOND} is missing"),
        (
            {FIRST: GOOD, INDEX: index_of(a=FIRST, b=SECOND)},
            f"json: its shard .*{SECOND} is missing",
        ),
        ({FIRST: GOOD, INDEX: index_of(a=FIRST, b=FIRST)}, f'puts "b" in {FIRST}, which lacks it'),
        ({FIRST: GOOD, SECOND: GOOD}, f'{SECOND}: the name "a" is repeated from .*{FIRST}'),
        ({INDEX: index_of(a="../outside")}, "not a file in its folder"),
        ({INDEX: index_of(a="/etc/hostname")}, "not a file in its folder"),
        ({INDEX: index_of(a=FIRST)[:-1]}, "json: its index is damaged"),
        ({INDEX: POINTER}, "json: .*Git LFS"),
    ],
)
def test_a_bad_folder_is_named_with_its_fault(tmp_path, files, message):
    (tmp_path / "outside").write_bytes(GOOD)
    (folder := tmp_path / "model").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    with refused(message):
        rawbuf.open_safetensors(folder)


@pytest.mark.parametrize("direct", [False, True])
def test_a_file_that_shrinks_is_an_error_and_loses_no_array(tmp_path, direct):
    values = np.ones((1024, 1024), np.float32)
    lazy, array = stored(tmp_path, direct, a=values)["a"], rawbuf.put(values, trees.rows())
    os.truncate(tmp_path / "model.safetensors", 3_000_000)
    with refused("DATA_LOSS: .*model.safetensors: .* now has only 3000000 bytes") as caught:
        rawbuf.assign(array, lazy)
    assert_equal(rawbuf.assign(caught.value.destination, -values), -values)
