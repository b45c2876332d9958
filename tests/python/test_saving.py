"""`save_safetensors`: what it writes, and what it leaves when it fails."""

import contextlib
import inspect
import itertools
import os
import sys
import weakref

import jax
import numpy as np
import pytest
import safetensors
import trees
from api_helpers import eventually, refused
from processes import run_job, run_python
from trees import assert_equal

import rawbuf
from rawbuf._arguments.shapes import numpy_type
from rawbuf._buffers import plans
from rawbuf._files.headers import TYPES
from rawbuf._trees.sources import source_of


def read_by_the_package(path):
    tensors = safetensors.deserialize(path.read_bytes())
    return {name: (it["shape"], bytes(it["data"])) for name, it in tensors}


def test_every_type_sharding_and_order_is_saved(tmp_path):
    rng, path, values = np.random.default_rng(0), tmp_path / "a.safetensors", {}
    for index, name in enumerate([it for it in TYPES if it != "f4e2m1fn"] * 4):
        shape = trees.random_shape(rng)
        values[f"{name} é{index}"] = trees.random_array(rng, shape, numpy_type(name))
    values["large"] = rng.standard_normal((1024, 1500)).T
    arrays = {
        name: jax.device_put(it, trees.random_sharding(rng, it.shape)) if rng.random() < 0.7 else it
        for name, it in values.items()
    }
    rawbuf.save_safetensors(path, arrays, {"step": "7"})
    expected = {name: (list(it.shape), it.tobytes()) for name, it in values.items()}
    assert read_by_the_package(path) == expected
    files = rawbuf.open_safetensors(path)
    assert files.metadata == {"step": "7"}
    assert files.keys() == values.keys()
    assert all(files[name].dtype == it.dtype for name, it in values.items())

    rawbuf.save_safetensors(path, {name: it.T for name, it in files.items()})
    expected = {name: (list(it.T.shape), it.T.tobytes()) for name, it in values.items()}
    assert read_by_the_package(path) == expected
    assert os.listdir(tmp_path) == [path.name]


def test_a_link_and_the_permissions_stay(tmp_path, device):
    (real := tmp_path / ("r" * 255)).touch(0o640)
    (link := tmp_path / "latest").symlink_to(real.name)
    rawbuf.save_safetensors(link, {"a": jax.device_put(np.arange(3), device)})
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert_equal(rawbuf.open_safetensors(real)["a"], np.arange(3))


def test_a_blob_of_the_hugging_face_cache_is_never_written(tmp_path):
    repository = tmp_path / "models--a--b"
    for folder in "blobs", "snapshots/main":
        (repository / folder).mkdir(parents=True)
    (blob := repository / "blobs" / ("c" * 64)).write_bytes(b"old")
    (link := repository / "snapshots/main/model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    (tmp_path / "chain").symlink_to(link)
    (tmp_path / "folder").symlink_to(blob.parent)
    (tmp_path / "moved").write_bytes(b"old")
    (moved := blob.with_name("d" * 64)).symlink_to(tmp_path / "moved")
    for path in blob, link, tmp_path / "chain", tmp_path / "folder" / blob.name, moved:
        with refused("Hugging Face cache"):
            rawbuf.save_safetensors(path, {})
        for mode in "w", "r+":
            with refused("Hugging Face cache"):
                rawbuf.open_file(path, mode)
        assert (rawbuf.open_file(path).nbytes, path.read_bytes()) == (3, b"old")
    (tmp_path / "blobs").mkdir()
    rawbuf.save_safetensors(tmp_path / "blobs" / blob.name, {})


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arrays": np.ones(1)}, "ndarray has no name"),
        ({"arrays": {"__metadata__": 1}}, "cannot be the name"),
        ({"arrays": {"\ud800": 1}}, "not valid Unicode"),
        ({"arrays": {"a": {"b": 1}, "a.b": 2}}, "two leaves are named 'a.b'"),
        ({"arrays": {"a": ["text"]}}, "at 'a.0'"),
        ({"shard_bytes": 0}, "must be positive"),
        ({"shard_bytes": 8, "progress": interrupt}, None),
        ({"arrays": {"a": np.zeros(2, numpy_type("s4"))}}, "at 'a': int4 cannot be saved"),
        ({"metadata": {"step": 7}}, "only strings, not 'step': 7"),
        ({"path": "absent/a"}, "NOT_FOUND: .*absent/a"),
        ({"path": "new/"}, "is not a file"),
        ({"path": "."}, "is not a file"),
        ({"progress": interrupt}, None),
    ],
)
def test_a_failed_call_leaves_only_the_old_file(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a").write_bytes(b"old")
    with refused(message) if message else pytest.raises(KeyboardInterrupt):
        rawbuf.save_safetensors(**{"path": "a", "arrays": {"a": np.ones(9)}} | change)
    assert {it.name: it.read_bytes() for it in tmp_path.iterdir()} == {"a": b"old"}


def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    start = f"import os, resource, numpy, pytest, rawbuf; path = {str(path)!r}\n"
    save = "rawbuf.save_safetensors(path, {'a': numpy.ones(1 << 22)}, progress=progress)"
    run_python(
        f"{start}resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)); progress = None\n"
        f"with pytest.raises(rawbuf.Error, match='RESOURCE_EXHAUSTED.*/a: '): {save}"
    )
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a"], b"old")
    run_python(f"{start}progress = lambda *_: os.kill(os.getpid(), 9)\n{save}", status=-9)
    assert (len(os.listdir(tmp_path)), path.read_bytes()) == (2, b"old")
    rawbuf.save_safetensors(other := tmp_path / "b", {})
    assert (sorted(os.listdir(tmp_path)), read_by_the_package(other)) == (["a", "b"], {})


def test_the_draft_of_a_running_save_stays(tmp_path):
    # The lock of a save on another host may not show here.
    for name in ".far-fresh.rawbuf-draft", ".far-stale.rawbuf-draft":
        (tmp_path / name).touch()
    os.utime(tmp_path / name, (0, 0))

    def save_again(*_):
        rawbuf.save_safetensors(tmp_path / "a", {})

    rawbuf.save_safetensors(tmp_path / "a", {"a": np.ones(1)}, progress=save_again)
    assert sorted(os.listdir(tmp_path)) == [".far-fresh.rawbuf-draft", "a"]
    assert [*read_by_the_package(tmp_path / "a")] == ["a"]


def test_an_exception_that_is_kept_holds_no_source(tmp_path):
    arrays = {"a": np.ones(9)}
    source = weakref.ref(arrays["a"])
    with pytest.raises(KeyboardInterrupt) as kept:
        rawbuf.save_safetensors(tmp_path / "a", arrays, progress=interrupt)
    arrays.clear()
    assert kept.value.__traceback__
    assert source() is None


@pytest.mark.parametrize(
    "call",
    [
        lambda path: rawbuf.save_safetensors(path, {"a": np.ones(9)}),
        lambda path: rawbuf.open_file(path, "r+").close(),
        lambda path: rawbuf.open_safetensors(path).close(),
    ],
    ids=["save_safetensors", "open_file", "open_safetensors"],
)
def test_ctrl_c_at_any_moment_leaves_no_descriptor(tmp_path, call):
    def count_down(frame, event, _):
        # Python handles no signal just before a call into C, or as it closes a generator.
        is_safe = event == "c_call" or frame.f_code.co_flags & inspect.CO_GENERATOR
        if "/rawbuf/_" in frame.f_code.co_filename and not is_safe and not next(left):
            raise KeyboardInterrupt

    rawbuf.save_safetensors(path := tmp_path / "a", {"a": np.ones(9)})
    for moment in itertools.count():
        left = itertools.count(moment, -1)
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(count_down)
            call(path)
        sys.setprofile(None)
        if next(left) >= 0:
            break

    def descriptors():
        return [os.path.realpath(f"/proc/self/fd/{it}") for it in os.listdir("/proc/self/fd")]

    eventually(lambda: not any(it.startswith(str(tmp_path)) for it in descriptors()))
    assert moment > 9
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("shape", [(), (0, 50), (50,), (7, 3), (2, 3, 25)])
def test_pieces_have_every_byte_in_order(monkeypatch, shape):
    monkeypatch.setattr(plans, "_PIECE_BYTES", 40)
    values = np.random.default_rng(0).random(shape[::-1], np.float32).T
    assert b"".join(it.tobytes() for it in plans.pieces(source_of(values))) == values.tobytes()


def test_several_processes_save_one_file_or_all_fail(tmp_path):
    run_job(f"""
        import os, time, safetensors.numpy
        os.makedirs(folder := {str(tmp_path / "shared")!r}, exist_ok=True)
        os.chdir(folder)
        mesh, values = jax.make_mesh((2, 2), ("a", "b")), np.arange(96.0).reshape(8, 12)
        specs = [("a",), (None, "a"), (None, ("b", "a")), ("b",), ("b", "a"), ()]
        shardings = {{str(spec): jax.NamedSharding(mesh, jax.P(*spec)) for spec in specs}}
        arrays = {{name: rawbuf.put(values, it) for name, it in shardings.items()}}
        for stage, devices in enumerate(mesh.devices):
            own = jax.NamedSharding(jax.sharding.Mesh(devices, "x"), jax.P("x"))
            arrays[f"stage {{stage}}"] = jax.device_put(values, own)
        arrays |= {{"host": values.copy("CF"[index]), "local": jax.device_put(values)}}
        if index == 0:
            with pytest.raises(rawbuf.Error, match="process 1 has not come this far"):
                rawbuf.save_safetensors("a", arrays, timeout=0)
            open("../go", "w").close()
        while not os.path.exists("../go"):
            time.sleep(0.01)
        if index == 1:  # A call that comes late must not join the other's next one.
            with pytest.raises(rawbuf.Error, match="in process 0: process 1 has not come"):
                rawbuf.save_safetensors("a", arrays)
        rawbuf.save_safetensors("a", arrays)

        os.makedirs(f"../own{{index}}")
        odd = values + index * (values == 95)
        unequal = "at 'odd': the values differ between processes .0. and .1."
        for path, changed, message in [
            ("a", arrays | {{"odd": [1, object()][index]}}, "at 'odd'"),
            ("a", arrays | [{{}}, {{"x.0": 1, "x": [1]}}][index], "two leaves are named"),
            ("a", arrays | {{"odd": np.ones(index)}}, "shapes, types or metadata differ"),
            ("a", arrays | {{"odd": index}}, unequal),
            ("a", arrays | {{"odd": odd}}, unequal),
            ("a", arrays | {{"odd": jax.device_put(odd)}}, unequal),
            ("a", arrays | {{"odd": rawbuf.put(odd, shardings["()"])}}, unequal),
            ("a", arrays | {{"odd": [*arrays.values()][index]}}, "at 'odd': the sharding differs"),
            ("a", arrays | {{"odd": [values, arrays["('a',)"]][index]}}, "the sharding differs"),
            (f"a{{index}}", arrays, "the file's name differs"),
            ("a", {{"w": arrays[f"stage {{1 - index}}"]}}, f"process {{index}} has no shard"),
            (f"../own{{index}}/a", arrays, "is its folder shared"),
        ]:
            with pytest.raises(rawbuf.Error, match=message):
                rawbuf.save_safetensors(path, changed)
        if index == 0:
            assert os.listdir() == ["a"] and not os.listdir("../own0")
        found = safetensors.numpy.load_file("a")
        assert len(found) == 10 and all(np.array_equal(it, values) for it in found.values())
    """)
