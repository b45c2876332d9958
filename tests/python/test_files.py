"""`open_file`: a file as a side of copies."""

import os
import signal
import sys
import textwrap
import threading
import time
from functools import partial

import numpy as np
import pytest
from api_helpers import each_device, refused, zeros
from processes import build_library, run, run_python

import rawbuf
from rawbuf._files import writes


@each_device
@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("size", [1, 4096, 100_001, 1 << 20])
def test_blocks_go_to_a_growing_file_and_back(tmp_path, where, direct, size):
    rng, path = np.random.default_rng(size), tmp_path / "blocks"
    blocks, order = rng.integers(256, size=(9, size), dtype=np.uint8), rng.permutation(9)
    src, dst = rawbuf.upload(blocks, device=where), zeros(blocks.nbytes, where)
    with rawbuf.open_file(path, "w", direct=direct) as disk:
        move = partial(rawbuf.copy_blocks, block_bytes=size)
        out = move(src=src, dst=disk, src_blocks=range(9), dst_blocks=order)
        back = move(src=disk, dst=dst, src_blocks=order, dst_blocks=range(9), after=out)
        synced = disk.sync(back)
    synced.wait()
    assert path.read_bytes() == blocks[np.argsort(order)].tobytes()
    assert bytes(dst.read()) == blocks.tobytes()


def test_a_block_pool_has_a_disk_tier(tmp_path):
    values = np.arange(64.0).reshape(8, 8)
    cache = rawbuf.put(values)
    with rawbuf.BlockPool(cache, slots=2) as pool:
        disk = rawbuf.open_file(tmp_path / "tier", "x", size=100 * pool.slot_bytes)
        move = partial(rawbuf.copy_blocks, block_bytes=pool.slot_bytes)
        cache = pool.offload(cache, [3], [0])
        out = move(src=pool.buffer, dst=disk, src_blocks=0, dst_blocks=99, after=pool.landed())
        move(src=disk, dst=pool.buffer, src_blocks=99, dst_blocks=1, after=out).wait()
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


def write_behind_a_promise(file):
    gate = rawbuf.Promise()
    return gate, rawbuf.copy(src=b"new", dst=file, after=rawbuf.join([gate.event, gate.event]))


def test_sync_and_close_wait_for_earlier_writes(tmp_path):
    with rawbuf.open_file(path := tmp_path / "a", "w") as file:
        gate, _ = write_behind_a_promise(file)
        with refused("still pending"):
            file.sync().wait(0.02)
        threading.Timer(0.05, gate.set).start()
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("teller", ["write", "join", "sync", "close"])
def test_a_failed_write_is_reported_until_it_is_seen(tmp_path, teller):
    file = rawbuf.open_file(tmp_path / "a", "w")
    gate, write = write_behind_a_promise(file)
    gate.set(ValueError("no source"))
    file.sync()  # Nobody looks at this one.
    events = {"write": write, "join": rawbuf.join([write, write]), "sync": file.sync()}
    with refused("no source"):
        file.close() if teller == "close" else events[teller].wait()
    file.close()


def test_close_does_not_hang_on_a_promise_and_can_be_repeated(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="a write is held up by a Promise"):  # noqa: PT012, SIM117
        with rawbuf.open_file(path := tmp_path / "a", "w") as file:
            gate, _ = write_behind_a_promise(file)
            raise ValueError
    del gate
    file = rawbuf.open_file(path, "w")
    gate, _ = write_behind_a_promise(file)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR1]).start()
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        file.close()
    signal.signal(signal.SIGUSR1, handler)
    monkeypatch.setattr(writes, "PATIENCE", 0.01)
    with refused("DEADLINE_EXCEEDED: .*/a: a write is held up by a Promise"):
        file.close()
    gate.set()
    file.close()
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize(
    ("ending", "complaint"),
    [
        ("write(); del file", ""),
        ("early.append(write)", ""),
        ("writes.PATIENCE = 99; write(); kept = numpy.from_dlpack(rawbuf.alias(bytearray(1)))", ""),
        ("write(after=gate.event); os.fork() or sys.exit(); os.wait(); gate.set()", ""),
        ("rawbuf.copy(src=data, dst=numpy.memmap(file.path, 'u1', 'w+', 0, len(data)))", ""),
        ("writes.PATIENCE = 0; write(after=gate.event)", "a write is held up by a Promise"),
        ("fill_disk(); write()", "File too large"),
        ("fill_disk()\nwith file: write(); sys.exit()", "File too large"),
        ("write().wait(); fill_disk(); fails(write()); fails(file.sync()); fails(file.sync())", ""),
    ],
)
def test_exit_waits_for_writes_and_reports_failures(tmp_path, ending, complaint):
    start = """
        import atexit, os, resource, sys, warnings
        early = []
        atexit.register(lambda: [action() for action in early] + [print("cleaned up")])
        import numpy, rawbuf
        from rawbuf._files import writes
        warnings.simplefilter("ignore", DeprecationWarning)  # Of a fork with threads.
        file, gate = rawbuf.open_file(sys.argv[1], "w"), rawbuf.Promise()
        data = b"a" * (32 << 20)
        write = lambda **more: rawbuf.copy(src=data, dst=file, **more)
        fill_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        def fails(event):
            try:
                event.wait()
            except rawbuf.Error:
                return
            sys.exit("it did not fail")
        """
    command = sys.executable, "-c", textwrap.dedent(start) + ending, (path := tmp_path / "a")
    began, child = time.monotonic(), run(*command, status=120 if complaint else 0)
    assert time.monotonic() - began < 60  # One case would otherwise wait out its patience.
    assert "cleaned up" in child.stdout
    if complaint:
        assert complaint in child.stderr
        assert str(path) in child.stderr
    else:
        assert child.stderr == ""
        assert path.read_bytes().count(b"a") == 32 << 20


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
    library = build_library(tmp_path / "stuck.so", "-D_GNU_SOURCE", tmp_path / "stuck.c")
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
        LD_PRELOAD=library,
        GATE=str(tmp_path / "gate"),
        RAWBUF_MAX_INFLIGHT_COMPUTATIONS="1",
    )
