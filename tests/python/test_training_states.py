"""Whole trees in a save: their names and kinds of leaves, shards, and saves in the background."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import trees
from api_helpers import refused
from processes import ROOT, run, run_python

import rawbuf
from rawbuf._files import draft

needs_newest_jax = pytest.mark.skipif(
    sys.version_info < (3, 12), reason="the pinned Flax and Orbax need the newer JAX"
)


class Moments(NamedTuple):
    mean: object
    value: object


def new_state(seed):
    weights = [jax.device_put(np.full((4, 8), seed + it, "f4"), trees.rows()) for it in range(11)]
    return {
        "layers": [{"w": it} for it in weights],
        "moments": Moments(OrderedDict(b=jnp.full(3, seed, jnp.bfloat16)), jnp.asarray(seed)),
        "keys": (jax.random.key(seed), jax.random.split(jax.random.key(seed, impl="rbg"), 3)),
        "numbers": [seed * 3_000_000_000, seed / 7, bool(seed), seed * 1j, None],
    }


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (type(ours), jax.typeof(ours)) == (type(theirs), jax.typeof(theirs))
        assert np.all(ours == theirs)


@pytest.mark.parametrize("shard_bytes", [None, 1, 300])
@pytest.mark.usefixtures("route")
def test_a_state_comes_back_as_it_was(tmp_path, shard_bytes):
    path, state = tmp_path / "state.safetensors", new_state(1)
    rawbuf.save_safetensors(path, state, shard_bytes=shard_bytes)
    for stored in map(rawbuf.open_safetensors, [path, tmp_path]):
        assert {"layers.10.w", "moments.mean.b", "keys.1", "numbers.0"} < {*stored}
        assert_same(rawbuf.put(stored, like=new_state(0)), state)
        assert_same(rawbuf.assign(new_state(0), stored), state)
    flat = rawbuf.put(stored)
    names = "keys.0", "keys.1", "moments.value", "numbers.0", "numbers.2"
    expected = [*state["keys"], state["moments"].value, *state["numbers"][:3:2]]
    assert_same([flat[it] for it in names], expected)
    assert_same(rawbuf.get([stored["keys.1"], stored["numbers.1"]]), [state["keys"][1], 1 / 7])
    rawbuf.save_safetensors(path, MappingProxyType(stored))
    assert_same(rawbuf.put(rawbuf.open_safetensors(tmp_path)), flat)


def test_the_checkpoint_that_release_0_3_wrote_opens():
    """It has `new_state(3)`, in shards. Never change its files."""
    stored = rawbuf.open_safetensors(ROOT / "tests/data/checkpoint_0.3")
    assert (stored.verify(), stored.metadata["format"]) == (len(stored), "pt")
    assert_same(rawbuf.put(stored, like=new_state(0)), new_state(3))
    assert_same(rawbuf.put(stored["keys.0"]), jax.random.key(3))


def test_a_numpy_leaf_that_jax_would_narrow_keeps_its_width(tmp_path):
    rawbuf.save_safetensors(tmp_path / "a", state := {"seen": np.array([3e9, 1 / 3])})
    with jax.enable_x64(False):
        assert_same(rawbuf.put(rawbuf.open_safetensors(tmp_path / "a"), like=state), state)


def test_leaves_that_do_not_fit_are_named_and_nothing_is_consumed(tmp_path):
    rawbuf.save_safetensors(path := tmp_path / "a", state := new_state(1))
    other_keys = state | {"keys": (jax.random.key(0, impl="rbg"), state["keys"][1])}
    kinds = "the source is key:threefry2x32, but the destination is key:rbg"
    for odd, message in [
        (other_keys, rf"\['keys'\]\[0\]: {kinds}"),
        (state | {"layers": state["layers"][:10], "new": 1}, "missing: new\n.*extra: layers.10.w"),
    ]:
        with refused(message):
            rawbuf.assign(odd, rawbuf.open_safetensors(path))
        with refused(message):
            rawbuf.put(rawbuf.open_safetensors(path), like=odd)
    assert_same(state, new_state(1))


def test_shards_are_as_transformers_has_them_and_replace_only_their_own(tmp_path):
    values = {f"w{it}": np.full(size, it, "u1") for it, size in enumerate([40, 50, 300, 10, 0])}
    path, index = tmp_path / "model.safetensors", tmp_path / "model.safetensors.index.json"
    safetensors.numpy.save_file({"old": np.ones(1)}, tmp_path / "model-00001-of-00001.safetensors")
    index.write_text(json.dumps({"weight_map": {"old": "model-00001-of-00001.safetensors"}}))
    rawbuf.save_safetensors(tmp_path / "model.fp16.safetensors", values, shard_bytes=1000)
    others = {it for it in os.listdir(tmp_path) if "fp16" in it}
    for shard_bytes, count in (100, 3), (1, 5), (None, 0), (1000, 1):
        rawbuf.save_safetensors(path, values, {"format": "pt"}, shard_bytes=shard_bytes)
        single = {"weight_map": dict.fromkeys(values, path.name)}
        listed = json.loads(index.read_bytes()) if count else single
        files = {*listed["weight_map"].values()}
        assert {*os.listdir(tmp_path)} == others | files | ({index.name} if count else set())
        assert not count or (len(files), listed["metadata"]) == (count, {"total_size": 400})
        for name, file in listed["weight_map"].items():
            with safetensors.safe_open(tmp_path / file, "np") as opened:
                assert opened.metadata() == {"format": "pt"}
                trees.assert_equal(opened.get_tensor(name), values[name])
    index.rename(kept := tmp_path / "best.json")
    rawbuf.save_safetensors(path, {}, shard_bytes=1)
    assert rawbuf.open_safetensors(kept).verify() == 5


def numbered(number, size=16):
    return {f"w{it}": np.full(size, number, "i4") for it in range(6)}


def number_in(folder):
    found = rawbuf.get(rawbuf.open_safetensors(folder))
    (number,) = {int(it) for leaf in found.values() for it in np.unique(leaf)}
    assert len(found) == 6
    return number


@pytest.mark.parametrize("name", ["model.safetensors", "state.safetensors"])
@pytest.mark.parametrize(("old", "new"), [(200, 200), (None, 200), (200, None)])
def test_after_each_step_and_each_failure_of_a_save_the_folder_is_old_or_new(
    tmp_path, monkeypatch, name, old, new
):
    def watched(call):
        def step(*arguments, **options):
            seen.append(number_in(tmp_path))
            if len(seen) == moment:
                raise OSError(28, "No space left on device")
            return call(*arguments, **options)

        return step

    save = partial(rawbuf.save_safetensors, tmp_path / name, durable=False)
    for moment in range(1, 100):
        save(numbered(0), shard_bytes=old)
        assert len(os.listdir(tmp_path)) == (3 if old else 1)
        seen = []
        with monkeypatch.context() as patch:
            for call in "replace", "unlink", "touch", "write_bytes":
                patch.setattr(draft.Path, call, watched(getattr(draft.Path, call)))
            expected = 0
            with contextlib.suppress(rawbuf.Error):
                save(numbered(1), shard_bytes=new)
                expected = 1
        assert number_in(tmp_path) == expected
        assert seen == sorted(seen)
        if len(seen) < moment:
            break
    assert {*seen} == {0, 1}


KILLED = """
import itertools, os, sys, numpy as np, rawbuf
import rawbuf._files.saving
for line in sys.stdin:
    if child := os.fork():
        os.waitpid(child, 0)
        print("ended", flush=True)
        continue
    for number in itertools.count(int(line)):
        state = {f"w{it}": np.full(1 << 14, number, "i4") for it in range(6)}
        rawbuf.save_safetensors(sys.argv[1], state, shard_bytes=1 << 17, durable=False)
        if number == int(line):
            print(os.getpid(), flush=True)
"""


def test_a_kill_at_any_moment_leaves_one_whole_save(tmp_path):
    rng = np.random.default_rng(0)
    command = sys.executable, "-c", KILLED, tmp_path / "model.safetensors"
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as saver:
        for first in range(0, 50_000, 1000):
            print(first, file=saver.stdin)
            child = int(saver.stdout.readline())
            time.sleep(rng.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            assert saver.stdout.readline() == "ended\n"
            assert first <= number_in(tmp_path) < first + 1000
    rawbuf.save_safetensors(command[-1], numbered(0))
    assert os.listdir(tmp_path) == ["model.safetensors"]


def test_more_shards_than_descriptors_are_saved_with_one_progress(tmp_path):
    run_python(f"""
        import resource, numpy as np, rawbuf
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        told, path = [], {str(tmp_path / "a")!r}
        options = dict(shard_bytes=8, durable=False, progress=lambda *it: told.append(it))
        rawbuf.save_safetensors(path, [np.ones(1)] * 150, **options)
        assert told == sorted(set(told)) and (told[0], told[-1]) == ((0, 1200), (1200, 1200))
        assert rawbuf.open_safetensors(path).verify() == 150
    """)


def test_a_background_save_has_the_state_of_its_call_and_the_next_waits_for_it(tmp_path):
    state = {"jax": rawbuf.put(np.ones((4, 8)), trees.columns()), "host": np.ones(9)}
    places, go = trees.addresses(state["jax"]), threading.Event()
    save = partial(rawbuf.save_safetensors, wait=False)
    first = save(tmp_path / "a", state, progress=lambda *_: go.wait())
    state["jax"] = jax.jit(jnp.negative, donate_argnums=0)(state["jax"])
    state["host"] *= -1
    assert (trees.addresses(state["jax"]), first.done()) == (places, False)
    threading.Timer(0.1, go.set).start()
    second = save(tmp_path / "b", state)
    assert first.done()
    second.wait()
    for name, value in ("a", 1), ("b", -1):
        saved = safetensors.numpy.load_file(tmp_path / name)
        assert all((it == value).all() for it in saved.values())


def fail(*_):
    raise ValueError("it broke")


def test_a_failure_in_the_background_is_raised_once(tmp_path):
    def save(**options):
        return rawbuf.save_safetensors(tmp_path / "a", {"a": np.ones(9)}, **options)

    with refused("NOT_FOUND"):
        rawbuf.save_safetensors(tmp_path / "absent/a", {}, wait=False)
    with refused("it broke"):
        save(wait=False, progress=fail).wait()
    save(wait=False, progress=fail)
    with refused("an earlier save failed.*it broke"):
        save()
    assert not os.listdir(tmp_path)
    save()


IN_WORKER = """(worker := multiprocessing.get_context("fork").Process(target=save)).start()
worker.join()
exit(worker.exitcode and 120)"""


@pytest.mark.parametrize(("progress", "status"), [("time.sleep(0.2)", 0), ("1 / 0", 120)])
@pytest.mark.parametrize("when", ["save()", "atexit.register(save)", IN_WORKER])
def test_the_exit_waits_and_shows_a_failure(tmp_path, progress, status, when):
    code = f"""import atexit, multiprocessing, time, jax, numpy as np, rawbuf
progress = lambda *_: {progress}
save = lambda: rawbuf.save_safetensors("a", {{"a": np.ones(9)}}, wait=False, progress=progress)
{when}"""
    child = run_python(code, status=status, cwd=tmp_path)
    assert os.listdir(tmp_path) == ([] if status else ["a"])
    assert ("a save was not made" in child.stderr) == bool(status)


@needs_newest_jax
def test_a_resumed_flax_run_equals_an_unbroken_one():
    path = f"{ROOT}/target/flax:{os.environ['PYTHONPATH']}"
    settings = {"JAX_ENABLE_X64": "0", "PYTHONPATH": path}
    output = run(sys.executable, "examples/train_and_resume.py", **settings).stdout
    assert "Resumed at step 20" in output
    assert "bit for bit" in output


@needs_newest_jax
def test_orbax_reads_our_files(tmp_path):
    from orbax.checkpoint import v1 as orbax

    values = {"w": np.arange(32.0).reshape(4, 8), "step": 7}
    rawbuf.save_safetensors(tmp_path / "model.safetensors", values, shard_bytes=64)
    with orbax.Context(checkpoint_layout=orbax.options.CheckpointLayout.SAFETENSORS):
        found = orbax.load(tmp_path)
    assert found.keys() == values.keys()
    assert all(np.array_equal(found[name], it) for name, it in values.items())
