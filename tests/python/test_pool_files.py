"""A `BlockPool` in a file: its format, older files, and crashes."""

import re
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from processes import error_in_child, run_python

import rawbuf
from rawbuf import BlockPool, Code

# Releases 0.2 and 0.3 wrote these, by the same offload as the test of the format.
VERSION_1, STORED = [
    (Path(__file__).parents[1] / f"data/pool_version_{it}.bin").read_bytes() for it in (1, 2)
]
NAMES = b'["[0]","[1]"]'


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
        (STORED.replace(b"pool 2", b"pool 3"), Code.UNIMPLEMENTED, "version 3"),
        (STORED.replace(b"[1]", b"[2]"), Code.INVALID_ARGUMENT, r"\[2\].*\[1\]"),
        (VERSION_1.replace(b"s16", b"u16"), Code.INVALID_ARGUMENT, "u16"),
        (VERSION_1[:-1], Code.DATA_LOSS, "cut short"),
        (STORED[: -len(NAMES) - 1], Code.DATA_LOSS, "cut short"),
        (STORED[:200], Code.DATA_LOSS, "cut short"),
        (b"my thesis", Code.INVALID_ARGUMENT, "not a block pool"),
    ],
    ids=["type", "slots", "version", "tree", "old type", "old cut", "cut", "cut header", "other"],
)
def test_another_file_is_refused_unchanged(tmp_path, contents, code, text):
    path = tmp_path / "pool"
    path.write_bytes(contents)
    with pytest.raises(rawbuf.Error, match=f"{path}: .*{text}", check=lambda it: it.code == code):
        BlockPool(stored_caches(), 2, [1, 0], path)
    assert path.read_bytes() == contents


def test_a_file_without_room_is_an_error_and_leaves_nothing(tmp_path):
    limit = "import numpy, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    make = f"rawbuf.BlockPool(numpy.zeros((4, 1024)), 1024, path={str(tmp_path / 'pool')!r})"
    assert re.match("RESOURCE_EXHAUSTED: .*cannot reserve", error_in_child(f"{limit}; {make}"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "contents",
    [
        VERSION_1,
        VERSION_1 + b"\1",
        VERSION_1 + b"\1\1",
        VERSION_1.replace(b"pool 1", b"pool 2") + b"\1\1",
        VERSION_1.replace(b"pool 1", b"pool 2") + b"\1\1" + NAMES[:7],
    ],
    ids=["as released", "killed in marks", "before the digit", "after it", "in names"],
)
def test_version_1_opens_whole_from_every_step_of_its_migration(tmp_path, contents):
    (path := tmp_path / "pool").write_bytes(contents)
    with BlockPool(stored_caches(), 2, [1, 0], path) as pool:
        assert pool.holds([0, 1]).all()
        assert pool.restore(stored_caches(), 1, 1)[1][1].tolist() == [1, 2, 3, 4]
    assert path.read_bytes() == STORED.replace(b"\0\1" + NAMES, b"\1\1" + NAMES)


def test_a_crash_leaves_each_slot_whole_or_empty(tmp_path):
    code = """if True:
    import sys, numpy as np, rawbuf
    cache = np.arange(2, dtype=np.int32).repeat(1 << 21).reshape(2, -1)
    pool = rawbuf.BlockPool(cache, 2, path=sys.argv[1])
    pool.offload(cache, [1, 1], [0, 1])
    print(flush=True)
    for turn in range(1 << 30):
        pool.offload(cache, turn % 2, 0)
    """
    cache, path = np.zeros((2, 1 << 21), np.int32), tmp_path / "pool"
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            time.sleep(0.02)
            child.kill()
        with BlockPool(cache, 2, path=path) as pool:
            pool.restore(cache, [0 if pool.holds(0) else -1, 1], [0, 1])
        assert np.ptp(cache[0]) == 0
        assert cache[1].all()
