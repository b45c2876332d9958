"""Loads and saves through fsspec, with a real S3 server and a plain HTTP one, both on loopback."""

import gc
import itertools
import signal
import sys
import threading

import fsspec
import numpy as np
import pytest
import trees
from api_helpers import eventually, refused
from benches.server import Handler, Server
from moto.server import ThreadedMotoServer
from processes import run_python
from trees import assert_equal

import rawbuf
from rawbuf._files import urls

NOISE = np.random.default_rng(0).random((2048, 1024), np.float32)
STATE = {"big": NOISE, "small": [*NOISE[:200]]}
_buckets = itertools.count()


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(urls, "_PAUSES", (0.001,) * 5)


@pytest.fixture(scope="module")
def s3():
    """Without keys and an endpoint, a client would look for both on the network."""
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    region = {"region_name": "eu-west-1"}
    yield {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint, "client_kwargs": region}
    server.stop()


@pytest.fixture
def bucket(s3):
    fsspec.filesystem("s3", **s3).mkdir(name := f"bucket-{next(_buckets)}")
    return f"s3://{name}/run"


def names_in(url, options):
    (files := fsspec.filesystem("s3", **options)).invalidate_cache()
    return sorted(it.rpartition("/")[2] for it in files.find(url))


@pytest.fixture
def http(tmp_path):
    rawbuf.save_safetensors(tmp_path / "model.safetensors", STATE, durable=False)
    with Server(tmp_path) as server:
        yield server


def assert_whole(stored, state=STATE):
    assert rawbuf.digest(rawbuf.put(stored, trees.rows(), like=state)) == rawbuf.digest(state)


def misbehave(monkeypatch, act):
    """`act` gets each request first, and gives whether it has dealt with it."""
    usual = Handler.do_GET
    for method in "do_GET", "do_HEAD":
        monkeypatch.setattr(Handler, method, lambda it: act(it) or usual(it))


def test_saves_replace_each_other_in_a_bucket(bucket, s3):
    path = f"{bucket}/state.safetensors"
    for turn, (shard_bytes, count) in enumerate([(None, 1), (1 << 20, 3), (1 << 30, 2), (None, 1)]):
        state, told = STATE | {"big": (NOISE + turn).T}, []
        options = {"shard_bytes": shard_bytes, "storage_options": s3, "wait": bool(turn % 2)}
        options["progress"] = lambda *it, told=told: told.append(it)
        rawbuf.save_safetensors(path, state, **options).wait()
        assert (len(names_in(bucket, s3)), told[-1]) == (count, (NOISE.nbytes + 200 * 4096,) * 2)
        for url in bucket, bucket + "/", path:
            assert_whole(stored := rawbuf.open_safetensors(url, storage_options=s3), state)
        assert stored.verify() == 201


def test_shards_stay_while_an_index_lists_them_and_go_if_theirs_fails(bucket, s3, monkeypatch):
    def save():
        rawbuf.save_safetensors(f"{bucket}/a", [NOISE[0]] * 2, shard_bytes=1, storage_options=s3)

    def write(remote, url, pieces, usual=urls.Remote.write):
        return 1 / 0 if url.endswith(".json") else usual(remote, url, pieces)

    save()
    fsspec.filesystem("s3", **s3).cp_file(f"{bucket}/a.index.json", f"{bucket}/best.json")
    save()
    assert rawbuf.open_safetensors(f"{bucket}/best.json", storage_options=s3).verify() == 2
    before = names_in(bucket, s3)
    monkeypatch.setattr(urls.Remote, "write", write)
    with pytest.raises(ZeroDivisionError):
        save()
    assert names_in(bucket, s3) == before
    for folder in bucket, f"{bucket}/new/", bucket.removesuffix("/run"):
        with refused("is not a file"):
            rawbuf.save_safetensors(folder, {}, storage_options=s3)


@pytest.mark.parametrize(
    ("shard_bytes", "failure"), [(None, OSError), (1 << 19, KeyboardInterrupt)]
)
def test_a_failed_upload_leaves_the_old_save_alone(bucket, s3, shard_bytes, failure):
    def interrupt(done, _):
        assert names_in(bucket, s3).count("model.safetensors.index.json") == bool(shard_bytes)
        if done > NOISE.nbytes:
            raise failure

    path = f"{bucket}/model.safetensors"
    options = {"shard_bytes": shard_bytes, "storage_options": s3}
    rawbuf.save_safetensors(path, old := {"old": NOISE[:4]}, **options)
    before = names_in(bucket, s3)
    with pytest.raises(failure):
        rawbuf.save_safetensors(path, {"big": NOISE, "more": NOISE}, progress=interrupt, **options)
    gc.collect()
    assert names_in(bucket, s3) == before
    assert_whole(rawbuf.open_safetensors(bucket, storage_options=s3), old)


def test_the_exit_waits_for_an_upload(bucket, s3):
    run_python(f"""
        import time, numpy as np, rawbuf
        options = dict(wait=False, storage_options={s3!r}, progress=lambda *_: time.sleep(0.3))
        rawbuf.save_safetensors("{bucket}/a", [np.ones(9)] * 2, **options)
    """)
    assert rawbuf.open_safetensors(f"{bucket}/a", storage_options=s3).verify() == 2


@pytest.mark.parametrize(
    "new", [STATE | {"big": -NOISE}, {"tiny": NOISE[0]}], ids=["alike", "shorter"]
)
def test_an_object_that_was_replaced_is_an_error(bucket, s3, http, monkeypatch, new):
    rawbuf.save_safetensors(path := f"{bucket}/a", STATE, storage_options=s3)
    stored, params = rawbuf.open_safetensors(path, storage_options=s3), rawbuf.put(STATE)
    rawbuf.save_safetensors(path, new, storage_options=s3)
    with refused(f"DATA_LOSS: .*{path}: it was replaced"):
        rawbuf.assign(params, stored)
    assert_equal(params["big"], NOISE)

    stored, reads = rawbuf.open_safetensors(http.url), itertools.count()
    replace = lambda: rawbuf.save_safetensors(http.folder / "model.safetensors", new)  # noqa: E731
    misbehave(monkeypatch, lambda it: it.command == "GET" and next(reads) == 0 and not replace())
    with refused("DATA_LOSS: .*it was replaced"):
        rawbuf.put(stored)


def test_a_load_fetches_only_its_ranges_merged_and_side_by_side(http, monkeypatch):
    stored = rawbuf.open_safetensors(f"{http.url}/model.safetensors?signature=secret")
    http.sent.clear()
    found = rawbuf.get([stored["big"][100:200].T, *[stored[f"small.{it}"] for it in range(200)]])
    assert_equal(found[0], NOISE[100:200].T)
    assert_equal(found[1:], NOISE[:200])
    assert (sum(http.sent), len(http.sent) < 5) == (300 * 4096, True)

    together = threading.Barrier(8, timeout=20)
    misbehave(monkeypatch, lambda it: it.command == "GET" and together.wait() < 0)
    assert_equal(stored["big"], NOISE)


def test_a_folder_that_cannot_be_listed_opens_by_its_usual_names(http, monkeypatch):
    rawbuf.save_safetensors(http.folder / "model.safetensors", STATE, shard_bytes=1 << 19)
    on_disk = f"file://{http.folder}/m%6Fdel.safetensors"
    for url in http.url, f"{http.url}/model.safetensors", on_disk:
        assert_whole(rawbuf.open_safetensors(url))

    def act(request):
        is_absent = not (http.folder / request.path.lstrip("/")).is_file()
        return (is_absent or not request.headers["Authorization"]) and not request.send_error(403)

    misbehave(monkeypatch, act)
    stored = rawbuf.open_safetensors(http.url.replace("//", "//me:secret@") + "/model.safetensors")
    assert "secret" not in repr(stored)
    assert_whole(stored)


def hang_up(request):
    request.close_connection = True


def cut_short(request):
    request.send_response(206 if request.headers["Range"] else 500)
    request.send_header("Content-Length", "99")
    request.end_headers()
    hang_up(request)


@pytest.mark.parametrize("fail", [lambda it: it.send_error(503), hang_up, cut_short])
def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_named(http, monkeypatch, fail):
    failed, is_down = set(), False

    def act(request):
        is_new = (key := (request.path, request.command, request.headers["Range"])) not in failed
        failed.add(key)
        return (is_new or is_down) and not fail(request)

    misbehave(monkeypatch, act)
    assert_whole(stored := rawbuf.open_safetensors(http.url))
    is_down = True
    with refused(f"UNAVAILABLE: .*{http.url}/model.safetensors: .*tried 6 times"):
        rawbuf.put(stored)


def test_a_server_that_ignores_ranges_or_a_flipped_bit_is_an_error(http, monkeypatch):
    with (http.folder / "model.safetensors").open("r+b") as file:
        file.seek(5 << 20)
        file.write(b"flip")
    stored = rawbuf.open_safetensors(http.url)
    with refused('DATA_LOSS: .*"big" is damaged'):
        rawbuf.put(stored)
    misbehave(monkeypatch, lambda it: it.headers.__delitem__("Range"))
    with refused("its server ignores ranges"):
        rawbuf.put(stored)


def test_bad_urls_name_their_cause(http, bucket, s3, monkeypatch):
    for url, options, message in [
        (f"{http.url}/absent?signature=secret", None, r"NOT_FOUND: (?!.*secret).*/absent: .*404"),
        (bucket, s3, f"NOT_FOUND: {bucket}"),
        ("s4://a/b", None, "Protocol not known: s4"),
        ("smb://127.0.0.1/b", None, "needs the package smb"),
        (bucket, "dummy", "storage_options is a str"),
    ]:
        with refused(message):
            rawbuf.open_safetensors(url, storage_options=options)
    with refused("HTTP can only be read"):
        rawbuf.save_safetensors(f"{http.url}/a", {})
    with refused("NOT_FOUND: s3://absent/a: .*bucket"):
        rawbuf.save_safetensors("s3://absent/a", {}, storage_options=s3)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with refused("pip install fsspec"):
        rawbuf.open_safetensors(http.url)


@pytest.mark.parametrize("call", [rawbuf.put, lambda it: rawbuf.open_safetensors(it.path)])
def test_ctrl_c_ends_a_wait_for_a_frozen_server_and_its_threads_end(http, monkeypatch, call):
    stored = rawbuf.open_safetensors(http.url)
    thawed, requests = threading.Event(), itertools.count()

    def freeze(request):
        if request.command == "GET":
            if next(requests) == 0:
                signal.raise_signal(signal.SIGINT)  # It reaches this thread, and wakes no other.
            thawed.wait()

    misbehave(monkeypatch, freeze)
    with pytest.raises(KeyboardInterrupt):
        call(stored)
    thawed.set()
    assert_whole(stored)
    stored.close()
    eventually(
        lambda: gc.collect() < 0 or all(it.name != "rawbuf-fetch" for it in threading.enumerate())
    )
