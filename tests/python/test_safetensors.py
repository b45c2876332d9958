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
from processes import published_model, run_job, run_python
from trees import assert_equal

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
    path = published_model() / "model.safetensors"
    with (
        safetensors.safe_open(path, "numpy") as theirs,
        rawbuf.open_safetensors(path.parents[2]) as ours,
    ):
        assert (sorted(ours), ours.metadata) == (sorted(theirs.keys()), theirs.metadata())
        for name, array in rawbuf.put(ours).items():
            assert_equal(array, theirs.get_tensor(name))


def test_comparisons_read_the_values(tmp_path):
    lazy = stored(tmp_path, a=np.arange(6.0))["a"]
    found = [lazy[0] == 0, lazy[1] != 1, 3 in lazy, bool(lazy[:1]), float(lazy[5])]
    assert found == [1, 0, 1, 0, 5]


def test_assign_and_get_take_lazy_arrays(tmp_path, device):
    values = np.arange(1 << 20, dtype=np.int32).reshape(1024, 1024)
    files, seen = stored(tmp_path, a=values, b=values[:4]), []
    types = dict.fromkeys("ab", "float32")
    old = rawbuf.put({"a": -values, "b": values[4:8]}, trees.columns(), dtype=types)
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
def test_each_byte_is_read_once_and_in_long_runs(tmp_path, spec, route):
    values = np.ones((4096, 512), np.float32)
    lazy, where = stored(tmp_path, a=values)["a"], trees.split(*spec)
    rawbuf.put(lazy, where)
    before = io_counts()
    rawbuf.put(lazy, where)
    read, calls = io_counts() - before
    assert values.nbytes <= read < values.nbytes + 4096
    assert calls < 32


def test_each_process_reads_only_its_own_shards(tmp_path):
    stored(tmp_path, a=np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024))
    run_job(f"""
        read = lambda: int(open("/proc/self/io").read().split()[1])
        lazy, mesh = rawbuf.open_safetensors({str(tmp_path)!r})["a"], jax.make_mesh((4,), ("x",))
        values, amounts = np.asarray(lazy), []
        for spec in [jax.P("x"), jax.P(None, "x")] * 20:  # By and by, a program takes over.
            before = read()
            array = rawbuf.put(lazy, jax.NamedSharding(mesh, spec))
            amounts.append(read() - before)
            assert all((it.data == values[it.index]).all() for it in array.addressable_shards)
        assert all(2 << 20 <= it < 2.1 * 2**20 for it in amounts[1:]), amounts
    """)


def test_loading_and_saving_take_little_memory_beyond_the_arrays(tmp_path):
    run_python(f"""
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
    """)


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
        jax.tree.map(assert_equal, found, [np.uint8(7), np.zeros((0, 3), "f4"), numbers])
        assert "new" in files
        with refused('UNIMPLEMENTED: .*m: "new": the type F'):
            files["new"]
        assert np.asarray(files["packed"]).tolist() == [2, 4]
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


FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model.safetensors.index.json"
SINGLE, HALF, CONFIG = "model.safetensors", "model.fp16.safetensors", "config.json"


def holding(names, value=b"?", **metadata):
    """A file in which each of these one-letter names has the one byte `value`."""
    tensors = {name: tensor(at, at + 1) for at, name in enumerate(names)}
    return raw_file({"__metadata__": metadata, **tensors}, value * len(names))


OTHER, NEWER = holding("b", b"e"), holding("ab", b"!")


def config_of(weights):
    inner = {"transformers_weights": "inner.safetensors", "limit": [float("nan"), float("-inf")]}
    config = {"note": 'a 5" NaN', "inner": inner, "transformers_weights": weights}
    return json.dumps(config).encode()


def opened(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return rawbuf.open_safetensors(folder)


def bytes_of(files):
    return {name: bytes(it) for name, it in rawbuf.get(files).items()}


def sharded(pattern, index=None, value=b"!"):
    a, b = (pattern.format(f"0000{number}-of-00002") + ".safetensors" for number in (1, 2))
    files = {a: holding("a", value), b: holding("b", value)}
    return files | {index: index_of(a=a, b=b)} if index else files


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
        assert bytes_of(files) == {"a": b"abcd", "b": b"e"}
        assert files.metadata == {"total_size": "5"}
    (tmp_path / "refs/main").unlink()
    assert list(rawbuf.open_safetensors(tmp_path)) == ["a", "b"]


OLDER, DIFFUSION, ADAPTER = holding("abc"), "diffusion_pytorch_model", "adapter_model.safetensors"
INDEX_OF_BOTH = {INDEX: index_of(a=FIRST, b=SECOND)}
OF_TWO_STEPS = {FIRST: holding("a", step=2), SECOND: holding("b", step=1)}
FOLDERS = {
    "any stem": {"sd3.5_large.safetensors": NEWER},
    "diffusers": {f"{DIFFUSION}.safetensors": NEWER, "ema.safetensors": OLDER},
    "an adapter": {ADAPTER: NEWER, "optimizer.safetensors": OLDER},
    "only a variant": {HALF: NEWER},
    "the full file": {"unet.safetensors": NEWER, "unet.fp16.safetensors": OLDER},
    "full shards": sharded("model-{}", INDEX) | {HALF: OLDER},
    "variant shards": sharded("model.fp16-{}", "model.safetensors.index.fp16.json"),
    "older variant shards": sharded("model-{}.fp16", "model.safetensors.fp16.index.json"),
    "a full file beside variant shards": {f"{DIFFUSION}.safetensors": NEWER}
    | sharded(DIFFUSION + ".fp16-{}", f"{DIFFUSION}.safetensors.index.fp16.json", b"?")
    | sharded(DIFFUSION + "-{}.fp16", f"{DIFFUSION}.safetensors.fp16.index.json", b"?"),
    "no index": sharded("model-{}") | sharded("model.fp16-{}", value=b"?"),
    "numbered parts": {f"part-{n}.safetensors": holding(it, b"!") for n, it in enumerate("ab")},
    "Mistral": sharded("model-{}", INDEX) | {"consolidated.safetensors": OLDER},
    "oddly named shards": sharded("model.safetensors-{}", INDEX),
    "leftover shards": sharded("model-{}", INDEX) | {"model-00003-of-00003.safetensors": OLDER},
    "a leftover index": {SINGLE: NEWER, INDEX: index_of(a=FIRST, b=SECOND)},
    "an index of the single file": {SINGLE: NEWER, INDEX: index_of(a=SINGLE, b=f"./{SINGLE}")},
    "a repeated name": {FIRST: holding("b"), SECOND: NEWER, INDEX: index_of(a=FIRST, b=SECOND)},
    "a name that the index lacks": {FIRST: NEWER, INDEX: index_of(a=FIRST)},
    "a named file": {SINGLE: OLDER, "sub/NaN.safetensors": NEWER}
    | {CONFIG: b"\xef\xbb\xbf" + config_of("sub/NaN.safetensors")},
    "a named index": {SINGLE: OLDER, CONFIG: config_of(INDEX)} | sharded("model-{}", INDEX),
    "a config that names none": {SINGLE: NEWER, CONFIG: config_of(None)},
    "another program's config": {SINGLE: NEWER, CONFIG: b"// not JSON \xff"},
}


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS)
def test_a_folder_opens_as_its_model(tmp_path, files):
    assert bytes_of(opened(tmp_path, files)) == {"a": b"!", "b": b"!"}


def test_a_fault_of_the_index_spoils_only_its_tensor(tmp_path):
    shards = {FIRST: holding("abx", b"1", part=1, by="us"), SECOND: holding("abx", b"2", part=2)}
    index = index_of(a=FIRST, b=SECOND, c=SECOND).replace(b": 5", b": -Infinity")
    files = opened(tmp_path, shards | {INDEX: index})
    assert [bytes(np.asarray(files[name])) for name in "ab"] == [b"1", b"2"]
    assert files.metadata == {"by": "us", "total_size": "-Infinity"}
    with refused(f'DATA_LOSS: .*{SECOND}: "c": .*{INDEX} .* no shard has it'):
        files["c"]
    with refused(f'DATA_LOSS: .*{FIRST}: "x": .*{SECOND} has it too'):
        files["x"]


def test_many_shards_need_few_descriptors(tmp_path):
    for n in range(500):
        data = raw_file({str(n): tensor(0, 2, "U16", [])}, n.to_bytes(2, "little"))
        (tmp_path / f"model-{n + 1:05}-of-00500.safetensors").write_bytes(data)
    (tmp_path / "small").write_bytes(GOOD)
    run_python(f"""
        import os, pytest, rawbuf, resource, shutil
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        os.chdir({str(tmp_path)!r})
        before, small = len(os.listdir("/proc/self/fd")), rawbuf.open_safetensors("small")
        models = [rawbuf.open_safetensors(".", direct=n == 1) for n in range(5)]
        os.remove("small")
        os.chdir("/")
        for model in models:
            assert rawbuf.get(model) == {{str(n): n for n in range(500)}}
        assert bytes(rawbuf.get(small["a"])) == b"abcd"
        assert len(os.listdir("/proc/self/fd")) <= before + 64
        first = {str(tmp_path / "model-00001-of-00500.safetensors")!r}
        os.replace(shutil.copy2(first, first + ".new"), first)
        with pytest.raises(rawbuf.Error, match="00001-of-00500.safetensors: it has been replaced"):
            rawbuf.get(models[0])
    """)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "it has no safetensors file"),
        ({"pytorch_model.bin": b""}, "pytorch_model.bin is a pickle checkpoint"),
        ({FIRST: GOOD}, f"the shard {SECOND} is missing"),
        ({FIRST: GOOD} | INDEX_OF_BOTH, f"json: its shard .*{SECOND} is missing"),
        ({SINGLE: GOOD, FIRST: GOOD, INDEX: index_of(a=FIRST)}, f"both {INDEX} and {SINGLE}"),
        ({SINGLE: GOOD, FIRST: GOOD, SECOND: OTHER}, f"both {FIRST} and {SINGLE}"),
        ({FIRST: GOOD, SECOND: OTHER, "z.safetensors": NEWER}, f"both {FIRST} and z.safe"),
        ({FIRST: GOOD, "model-00002-of-00003.safetensors": OTHER}, f"both {FIRST} and .*of-00003"),
        (OF_TWO_STEPS, f'{FIRST} and .*{SECOND}.*"step"'),
        (OF_TWO_STEPS | INDEX_OF_BOTH, f'{FIRST} and .*{SECOND}.*"step"'),
        ({FIRST: GOOD, SECOND: OTHER, ADAPTER: NEWER}, "both adapter_model.* and model-"),
        ({"text.safetensors": GOOD, "vae.safetensors": OTHER}, "both text.* and vae"),
        ({"v1.safetensors": GOOD, "v1.5.safetensors": OTHER}, "both v1.5.* and v1.safe"),
        ({"part-0.safetensors": GOOD, "part-2.safetensors": OTHER}, "both part-0.* and part-2"),
        ({"model.bf16.safetensors": GOOD, HALF: GOOD}, f"both model.bf16.* and {HALF}"),
        ({SINGLE: GOOD, CONFIG: config_of("w.safetensors")}, "json: .*w.safetensors is missing"),
        ({SINGLE: GOOD, CONFIG: config_of("../outside.safetensors")}, "json: .* in its folder"),
        ({SINGLE: GOOD, CONFIG: config_of(HALF)[:-1]}, "config.json: its JSON is damaged"),
        ({SINGLE: GOOD, CONFIG: config_of(HALF).decode().encode("utf-16")}, "json: .*UTF-16"),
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
    with refused(message):
        opened(folder, files)


def overwrite(path, at):
    """Changes one byte in place, and sets the modification time back, as `cp -p` may."""
    before = path.stat()
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"?", at % before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "rewritten": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "cut": lambda path: os.truncate(path, 30_000),
    "grown": lambda path: os.truncate(path, 1 << 20),
    "its time set back": lambda path: overwrite(path, 1000),
    "its mode set too": lambda path: (overwrite(path, -1), path.chmod(0o400)),
}
HARMLESS = {
    "saved over": lambda path: rawbuf.save_safetensors(path, {"a": np.zeros(3)}, durable=False),
    "removed": Path.unlink,
    "renamed": lambda path: path.rename(path.with_name("old")),
    "linked": lambda path: os.link(path, path.with_name("link")),
    "protected": lambda path: path.chmod(0o400),
}
VALUES = np.arange(1 << 14, dtype=np.float32)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_file_that_has_changed_is_refused_before_a_byte_moves(tmp_path, direct, change):
    lazy, out = stored(tmp_path, direct, a=VALUES)["a"], np.zeros_like(VALUES)
    file = rawbuf.open_file(path := tmp_path / SINGLE, direct=direct)
    change(path)
    for mode in 0o600, 0o640:  # What happens to it later does not hide the change.
        with refused(f"DATA_LOSS: .*{SINGLE}: it has changed since it was opened"):
            rawbuf.get(lazy, out=out)
        with refused(f"DATA_LOSS: .*{SINGLE}: it has changed since it was opened"):
            rawbuf.copy(src=file, dst=out, sizes=100).wait()
        path.chmod(mode)
    assert not out.any()


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_a_file_whose_bytes_stay_keeps_its_values(tmp_path, direct, change):
    lazy = stored(tmp_path, direct, a=VALUES)["a"]
    change(tmp_path / SINGLE)
    assert_equal(rawbuf.get(lazy), VALUES)
    assert_equal(rawbuf.put(lazy), VALUES)


def test_a_file_that_changes_as_it_is_read_is_an_error(tmp_path):
    """Each copy writes to its own source, so that only a check at its end can tell."""
    lazy, path = stored(tmp_path, a=VALUES)["a"], tmp_path / SINGLE
    with refused("DATA_LOSS: .* has changed"):
        rawbuf.get(lazy[-8:], out=np.memmap(path, np.float32, offset=4096, shape=8))
    reader, writer = rawbuf.open_file(path), rawbuf.open_file(path, "r+")
    with refused("DATA_LOSS: .* has changed"):
        rawbuf.copy(src=reader, dst=writer, dst_offsets=4096, sizes=8).wait()


def test_a_file_that_shrinks_is_an_error_and_loses_no_array(tmp_path):
    values = np.ones((1024, 1024), np.float32)
    lazy, array = stored(tmp_path, a=values)["a"], rawbuf.put(values, trees.rows())
    os.truncate(tmp_path / "model.safetensors", 3_000_000)
    with refused("DATA_LOSS: .*model.safetensors: .* now has only 3000000 bytes"):
        rawbuf.assign(array, lazy)
    assert_equal(array, values)
