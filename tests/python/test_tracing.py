"""RAWBUF_TRACE and RAWBUF_LOG."""

import json

import pytest
from processes import error_in_child, run_python

WORK = """
    import os, time, numpy as np, rawbuf

    buffer = rawbuf.allocate(8 << 20, device=os.environ.get("DEVICE", "cpu"))
    buffer.write(b"x" * 100).wait()
    gate = rawbuf.Promise()
    gated = buffer.write(np.ones(8 << 20, np.uint8), after=[gate.event])
    time.sleep(0.02)
    gate.set()
    gated.wait()
"""


@pytest.mark.parametrize(
    ("device", "paths"), [("cpu", ["inline", "threads"]), ("cuda:0", ["upload lane"] * 2)]
)
def test_the_timeline_has_each_transfer(tmp_path, device, paths):
    run_python(WORK, RAWBUF_TRACE=str(tmp_path / "trace-%p.json"), DEVICE=device)
    (file,) = tmp_path.glob("trace-[0-9]*.json")
    events = json.loads(file.read_text())
    if device != "cpu":  # A GPU's new memory is not zero by itself.
        assert [events.pop(0)["ph"] for _ in range(2)] == ["b", "e"]
    begins, ends = events[0::2], events[1::2]
    found = [(event["name"], event["args"]["bytes"], event["args"]["path"]) for event in begins]
    assert found == [("copy", 100, paths[0]), ("copy", 8 << 20, paths[1])]
    assert begins[1]["args"]["queue_us"] >= 20_000
    for begin, end in zip(begins, ends, strict=True):
        assert (begin["ph"], end["ph"], begin["id"]) == ("b", "e", end["id"])
        assert begin["ts"] <= end["ts"]


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_bound_of_one_keeps_transfers_apart(tmp_path, device):
    code = f"""
        import numpy as np, rawbuf

        data = np.ones(32 << 20, np.uint8)
        buffers = [rawbuf.allocate(data.size, device={device!r}) for _ in range(4)]
        gate = rawbuf.Promise()
        writes = [buffer.write(data, after=[gate.event]) for buffer in buffers]
        gate.set()
        rawbuf.join(writes).wait()
    """
    file = tmp_path / "trace.json"
    run_python(code, RAWBUF_TRACE=str(file), RAWBUF_MAX_INFLIGHT_COMPUTATIONS="1")
    events = sorted(json.loads(file.read_text()), key=lambda event: event["ts"])
    count = 4 if device == "cpu" else 8  # With fills.
    assert [event["ph"] for event in events] == ["b", "e"] * count


def test_the_timeline_stays_whole_when_its_file_cannot_grow(tmp_path):
    code = """
        import resource, rawbuf

        buffer = rawbuf.allocate(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for _ in range(20):
            buffer.write(b"x").wait()
    """
    file = tmp_path / "trace.json"
    run_python(code, RAWBUF_TRACE=str(file))
    assert 0 < len(json.loads(file.read_text())) < 20


def test_a_log_that_cannot_be_written_harms_nothing():
    code = """
        import os, rawbuf

        os.dup2(os.open("/dev/full", os.O_WRONLY), 2)
        buffer = rawbuf.allocate(1)
        buffer.write(b"x").wait()
        print(buffer.read().tobytes())
    """
    assert run_python(code, RAWBUF_LOG="debug").stdout == "b'x'\n"


def test_the_log_follows_its_filter():
    assert run_python(WORK).stderr == ""
    brief = run_python(WORK, RAWBUF_LOG="info").stderr
    assert "client created" in brief
    assert "bytes=" not in brief
    assert "bytes=8388608" in run_python(WORK, RAWBUF_LOG=" warn , rawbuf = debug\r\n").stderr


@pytest.mark.parametrize(
    "setting",
    [("RAWBUF_LOG", "rawbuf=loud"), ("RAWBUF_LOG", "verbose"), ("RAWBUF_TRACE", "/no/such/dir")],
)
def test_a_bad_setting_is_named(setting):
    message = error_in_child("rawbuf.allocate(1)", **dict([setting]))
    assert all(part in message for part in setting)
