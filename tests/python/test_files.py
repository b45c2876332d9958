"""`open_file`: a file as a side of copies."""

import os

import numpy as np
import pytest
from api_helpers import each_device, refused, zeros
from processes import run, run_python

import rawbuf


@each_device
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("size", [1, 4096, 100_001, 1 << 20])
def test_blocks_go_to_a_growing_file_and_back(tmp_path, where, direct, size):
    rng, path = np.random.default_rng(size), tmp_path / "blocks"
    blocks, order = rng.integers(256, size=(9, size), dtype=np.uint8), rng.permutation(9)
    src, dst = rawbuf.upload(blocks, device=where), zeros(blocks.nbytes, where)
    with rawbuf.open_file(path, "w", direct=direct) as disk:
        out = rawbuf.copy_blocks(
            src=src, dst=disk, src_blocks=range(9), dst_blocks=order, block_bytes=size
        )
        back = rawbuf.copy_blocks(
            src=disk, dst=dst, src_blocks=order, dst_blocks=range(9), block_bytes=size, after=out
        )
        synced = disk.sync(back)
    synced.wait()
    assert path.read_bytes() == blocks[np.argsort(order)].tobytes()
    assert bytes(dst.read()) == blocks.tobytes()


def test_a_block_pool_has_a_disk_tier(tmp_path):
    values = np.arange(64.0).reshape(8, 8)
    cache = rawbuf.put(values)
    with rawbuf.BlockPool(cache, slots=2) as pool:
        disk = rawbuf.open_file(tmp_path / "tier", "x", size=100 * pool.slot_bytes)
        move = {"block_bytes": pool.slot_bytes}
        cache = pool.offload(cache, [3], [0])
        move["after"] = pool.landed()
        move["after"] = rawbuf.copy_blocks(
            src=pool.buffer, dst=disk, src_blocks=0, dst_blocks=99, **move
        )
        rawbuf.copy_blocks(src=disk, dst=pool.buffer, src_blocks=99, dst_blocks=1, **move).wait()
        assert np.array_equal(pool.restore(cache, [7], [1])[7], values[3])


@pytest.mark.parametrize(
    ("name", "mode", "size", "message"),
    [
        ("absent", "r", None, "NOT_FOUND: .*absent: No such file"),
        ("absent", "r+", None, "NOT_FOUND"),
        ("absent", "w", 1 << 62, "RESOURCE_EXHAUSTED: .*absent: cannot reserve"),
        ("absent", "w", -1, "size cannot be -1"),
        ("there", "w", 1 << 62, "RESOURCE_EXHAUSTED"),
        ("there", "x", None, "ALREADY_EXISTS"),
        ("there", "a", None, "valid values are r, r\\+, w, x"),
        ("there", "r", 9, "takes no size"),
        ("pipe", "r", None, "pipe: it is not a file"),
        (".", "r", None, "it is not a file"),
        ("a\0b", "w", None, "NUL"),
    ],
)
def test_a_refused_open_changes_nothing(tmp_path, name, mode, size, message):
    (tmp_path / "there").write_bytes(b"old")
    os.mkfifo(tmp_path / "pipe")
    with refused(message):
        rawbuf.open_file(tmp_path / name, mode, size=size)
    assert sorted(os.listdir(tmp_path)) == ["pipe", "there"]
    assert (tmp_path / "there").read_bytes() == b"old"


def test_a_refused_copy_writes_nothing(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with rawbuf.open_file(path, "r+b\r\n") as file, refused("offset 2 or size 2 for the 3 bytes"):
        rawbuf.copy(src=b"new!", dst=file, src_offsets=[0, 2], dst_offsets=[0, 2], sizes=2)
    with refused("file is closed"):
        rawbuf.copy(src=b"new", dst=file)
    with refused("file is read-only"):
        rawbuf.copy(src=b"new", dst=rawbuf.open_file(path))
    assert path.read_bytes() == b"old"


def test_a_stuck_disk_holds_up_no_copy_in_memory(tmp_path):
    source = """
        #include <dlfcn.h>
        #include <stdlib.h>
        #include <unistd.h>
        ssize_t pread64(int file, void* to, size_t size, off_t at) {
          while (size == 12345 && access(getenv("GATE"), F_OK)) usleep(1000);
          return ((__typeof__(pread64)*)dlsym(RTLD_NEXT, "pread64"))(file, to, size, at);
        }"""
    (tmp_path / "stuck.c").write_text(source)
    library = tmp_path / "stuck.so"
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, tmp_path / "stuck.c")
    run_python(
        """
        import os, numpy as np, rawbuf
        gate = os.environ["GATE"]
        disk = rawbuf.open_file(gate + ".bin", "w", size=12345)
        large, small = rawbuf.allocate(8 << 20), rawbuf.allocate(12345)
        first = large.fill(1)
        reads = [rawbuf.copy(src=disk, dst=small, after=first) for _ in range(64)]
        large.write(np.full(8 << 20, 2, np.uint8), after=first).wait(60)
        assert not any(read.done() for read in reads)
        open(gate, "w").close()
        rawbuf.join(reads).wait(60)
        """,
        LD_PRELOAD=str(library),
        GATE=str(tmp_path / "gate"),
        RAWBUF_MAX_INFLIGHT_COMPUTATIONS="1",
    )
