"""RAWBUF_TRACE and RAWBUF_LOG."""

import json

import pytest
from processes import run_python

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
    begins, ends = events[0::2], events[1::2]
    found = [(event["name"], event["args"]["bytes"], event["args"]["path"]) for event in begins]
    assert found == [("copy", 100, paths[0]), ("copy", 8 << 20, paths[1])]
    assert begins[1]["args"]["queue_us"] >= 20_000
    for begin, end in zip(begins, ends, strict=True):
        assert (begin["ph"], end["ph"], begin["id"]) == ("b", "e", end["id"])
        assert begin["ts"] <= end["ts"]


def test_the_log_follows_its_filter():
    assert run_python(WORK).stderr == ""
    brief = run_python(WORK, RAWBUF_LOG="info").stderr
    assert "client created" in brief
    assert "bytes=" not in brief
    assert "bytes=8388608" in run_python(WORK, RAWBUF_LOG=" warn , rawbuf = debug\r\n").stderr


@pytest.mark.parametrize(
    "setting", [("RAWBUF_LOG", "rawbuf=loud"), ("RAWBUF_TRACE", "/no/such/dir")]
)
def test_a_bad_setting_is_named(setting):
    code = """
        import rawbuf

        try:
            rawbuf.allocate(1)
        except rawbuf.Error as error:
            print(error)
    """
    message = run_python(code, **dict([setting])).stdout
    assert all(part in message for part in setting)
