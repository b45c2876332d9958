"""Checksums of saved tensors, and `digest`, beside zlib."""

import json
import zlib

import jax
import numpy as np
import pytest
import safetensors.numpy
import trees
from api_helpers import refused
from processes import run_job
from trees import assert_equal

import rawbuf
from rawbuf import lazy as xp

NOISE = np.random.default_rng(0).random((1200, 512), np.float32)


def header_of(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:start]), start


def flip(path, name, bit):
    header, start = header_of(path)
    data = bytearray(path.read_bytes())
    data[start + header[name]["data_offsets"][0] + bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


def test_a_digest_and_a_saved_checksum_equal_zlibs_for_any_source(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a"
    values = [trees.random_array(rng, trees.random_shape(rng), it) for it in trees.TYPES * 4]
    values += [NOISE, NOISE.T, NOISE[::-1, ::2], np.broadcast_to(NOISE[0], NOISE.shape)]
    expected = [zlib.crc32(it.tobytes()) for it in values]
    placed = [jax.device_put(it, trees.random_sharding(rng, it.shape)) for it in values]
    for arrays in values, placed, [xp.asarray(it.T).T for it in placed]:
        assert rawbuf.digest(arrays) == expected
    on_gpu = jax.device_put(NOISE, jax.devices("rawbuf_cuda")[1])
    found = rawbuf.digest({"a": on_gpu, "b": (3, None)})
    assert found == {"a": expected[-4], "b": (zlib.crc32(np.int64(3)), None)}

    savable = [n for n, it in enumerate(values) if it.dtype.kind != "V" and it.dtype != "c16"]
    rawbuf.save_safetensors(path, {n: placed[n] for n in savable})
    expected = {str(n): expected[n] for n in savable}
    assert {name: it["crc32"] for name, it in header_of(path)[0].items()} == expected
    assert rawbuf.digest(stored := rawbuf.open_safetensors(path)) == expected
    assert stored.verify() == len(savable)


def test_every_flipped_bit_of_a_tensor_is_caught(tmp_path):
    rawbuf.save_safetensors(path := tmp_path / "a", dict.fromkeys("abc", np.arange(9, dtype="u2")))
    for bit in range(9 * 16):
        flip(path, "b", bit)
        stored = rawbuf.open_safetensors(path)
        with refused(f'DATA_LOSS: .*{path}: the tensor "b" is damaged'):
            rawbuf.get(stored)
        assert_equal(stored["a"], stored["c"])
        flip(path, "b", bit)


LOADS = {
    "numpy": np.asarray,
    "rows": lambda it: rawbuf.put(it, trees.rows()),
    "columns, cast": lambda it: rawbuf.put(it, trees.columns(), dtype="bfloat16"),
    "transposed and reversed": lambda it: rawbuf.put(it.T[::-1], trees.rows()),
    "split into leaves": lambda it: rawbuf.put(xp.split(it, 4, axis=1)),
    "interleaved leaves": lambda it: rawbuf.put([it[:, ::2], it[:, 1::2]]),
    "overlapping leaves": lambda it: rawbuf.put([it[300:], it[:700, :300], it[:500].T]),
    "stacked and repeated": lambda it: rawbuf.put(xp.repeat(xp.stack([it, it]), 2, axis=1)),
    "to a GPU": lambda it: rawbuf.put(it, jax.devices("rawbuf_cuda")[0]),
    "assigned": lambda it: rawbuf.assign(rawbuf.put(NOISE, trees.columns()), it),
    "digested": rawbuf.digest,
    "saved again": lambda it: rawbuf.save_safetensors("memory://copy", {"w": it}),
}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
def test_a_tensor_that_is_read_whole_is_checked(tmp_path, load):
    rawbuf.save_safetensors(path := tmp_path / "a", {"v": NOISE[0], "w": NOISE}, durable=False)
    load(rawbuf.open_safetensors(path)["w"])
    bits = 8 * NOISE.nbytes
    for bit in 0, *np.random.default_rng(1).integers(bits, size=2), bits - 1:
        flip(path, "w", bit)
        stored = rawbuf.open_safetensors(path)
        for _ in range(2):
            with refused('DATA_LOSS: .*"w" is damaged'):
                load(stored["w"])
        flip(path, "w", bit)


def test_verify_checks_what_loads_leave_out(tmp_path):
    rawbuf.save_safetensors(path := tmp_path / "a", {"w": NOISE})
    flip(path, "w", 0)
    checked, unchecked = (rawbuf.open_safetensors(path, checksums=it) for it in (True, False))
    assert_equal(checked["w"][1:], NOISE[1:])
    assert np.count_nonzero(np.asarray(unchecked["w"]) != NOISE) == 1
    for stored in checked, unchecked:
        with refused("DATA_LOSS: .*w.* is damaged"):
            stored.verify()
    safetensors.numpy.save_file({"w": NOISE}, path)
    assert rawbuf.open_safetensors(path).verify() == 0


def test_several_processes_save_digest_and_resume_a_state(tmp_path):
    run_job(f"""
        import zlib
        mesh, values = jax.make_mesh((2, 2), ("a", "b")), np.arange(96.0).reshape(8, 12)
        on = lambda *spec: jax.NamedSharding(mesh, jax.P(*spec))
        keys = jax.random.split(jax.random.key(7), 4)
        given = {{"w": [values] * 3, "key": keys[0], "keys": keys}}
        where = {{"w": [on("a"), on("b", "a"), on()], "key": on(), "keys": on("a")}}
        state = rawbuf.put(given, where)
        state["step"] = given["step"] = 3_000_000_000
        assert rawbuf.digest(state) == rawbuf.digest(given)
        assert rawbuf.digest(state)["w"] == [zlib.crc32(values)] * 3

        path = {str(tmp_path / "model.safetensors")!r}
        for wait in True, False:
            saved = rawbuf.save_safetensors(path, state, shard_bytes=800, wait=wait)
            assert rawbuf.digest(state) == rawbuf.digest(given)
        saved.wait()
        stored = rawbuf.open_safetensors(path)
        assert stored.verify() == 6
        for back in rawbuf.put(stored, like=state), rawbuf.assign(state, stored):
            assert rawbuf.digest(back) == rawbuf.digest(given)
            assert (back["keys"].dtype, back["keys"].sharding.spec[0]) == (keys.dtype, "a")
        with pytest.raises(rawbuf.Error, match="use a shared disk"):
            rawbuf.save_safetensors("memory://a", back)
    """)
