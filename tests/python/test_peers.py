"""Agents in real processes, over real NIXL: in shared memory, and on loopback."""

import ast
import contextlib
import gc
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import weakref
import zlib
from functools import partial
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from api_helpers import eventually, refused
from processes import ROOT, error_in_child, run_job

import rawbuf

BLOCK, BLOCKS = 4096, 64
NOISE = np.random.default_rng(0).integers(0, 256, (BLOCKS, BLOCK), np.uint8)
SERVER = """
import os, sys, numpy as np, rawbuf, zlib
agent = rawbuf.Agent(trusted_network="ON_NETWORK" in os.environ)
def in_use(): return rawbuf.memory_stats(kind="unpinned_host").bytes_in_use
def share_noise(repeats=1):
    global host
    host = np.tile(np.random.default_rng(0).integers(0, 256, (64, 4096), np.uint8), (repeats, 1))
    return agent.share(rawbuf.alias(host))
for line in sys.stdin:
    *statements, expression = eval(line).strip().split("\\n")
    exec("\\n".join(statements))
    print(repr(eval(expression)), flush=True)
"""


# The PyTorch of conda-forge loads it. Processes without PyTorch are not affected.
CLASHES = "/libprotobuf.so" in Path("/proc/self/maps").read_text()


def new_agent(**options):
    if CLASHES:
        pytest.skip("this process has a protobuf beside which NIXL's wheel cannot be loaded")
    return rawbuf.Agent(**{"trusted_network": "ON_NETWORK" in os.environ} | options)


class Peer(subprocess.Popen):
    """A process with an `agent`. Calling it runs code there, and gives the last line's value."""

    def __init__(self):
        super().__init__([sys.executable, "-c", SERVER], stdin=-1, stdout=-1, text=True)

    def send(self, code):
        print(repr(textwrap.dedent(code)), file=self.stdin, flush=True)

    def answer(self):
        # UCX logs to the standard output.
        return ast.literal_eval(next(line for line in self.stdout if " UCX " not in line))

    def __call__(self, code):
        self.send(code)
        return self.answer()

    def stop(self):
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def end(self):
        self.kill()
        self.wait()

    def __exit__(self, *failure):
        self.kill()
        super().__exit__(*failure)


@pytest.fixture(params=[None, "all", "tcp"])
def transport(request, monkeypatch):
    """The tests' agents are on a network if ON_NETWORK is set. With "all", the kernel copies."""
    if request.param:
        monkeypatch.setenv("ON_NETWORK", "1")
        monkeypatch.setenv("UCX_TLS", request.param)


over_tcp = pytest.mark.parametrize("transport", ["tcp"], indirect=True)


@pytest.fixture
def agent():
    with new_agent() as agent:
        yield agent


@pytest.fixture
def peer():
    with Peer() as peer:
        yield peer


def fails(code, message):
    return refused(f"{code}: .*{re.escape(message)}")


def read_all(remote):
    host = np.zeros(remote.nbytes, np.uint8)
    rawbuf.copy(src=remote, dst=host).wait()
    return host


def test_blocks_go_both_ways_and_between_peers(transport, agent, peer, tmp_path):
    remote = agent.attach(peer("share_noise()"))
    here, there = np.random.default_rng(1).permuted(np.tile(np.arange(BLOCKS), (2, 1)), axis=1)
    for device in "cpu:0", "cuda:0":
        raw, gate = rawbuf.allocate(NOISE.nbytes, device), rawbuf.Promise()
        tables = {"src_blocks": there, "dst_blocks": here, "block_bytes": BLOCK}
        pulled = rawbuf.copy_blocks(src=remote, dst=raw, after=gate.event, **tables)
        assert not pulled.done()
        gate.set()
        pulled.wait()
        assert np.array_equal(read_all(raw).reshape(NOISE.shape)[here], NOISE[there])
    tables = {"src_blocks": here, "dst_blocks": there[::-1], "block_bytes": BLOCK}
    rawbuf.copy_blocks(src=raw, dst=remote, **tables).wait()
    expected = np.empty_like(NOISE)
    expected[there[::-1]] = NOISE[there]
    assert peer("zlib.crc32(host)") == zlib.crc32(expected)

    own = np.zeros_like(NOISE)
    with rawbuf.open_file(tmp_path / "copy", "w") as file:
        saved = rawbuf.copy(src=remote, dst=file)
        ours = agent.attach(agent.share(rawbuf.alias(own)))
        rawbuf.copy(src=remote, dst=ours, after=saved).wait()
    assert own.tobytes() == (tmp_path / "copy").read_bytes() == expected.tobytes()


WEIGHTS = """
import jax, ml_dtypes
def weights(step):
    matrix = np.arange(512 * 768, dtype="f4").reshape(512, 768) + step
    by_rows = jax.NamedSharding(jax.make_mesh([4], ["x"]), jax.P("x"))
    small = np.array([step, -8, 7], ml_dtypes.int4)
    sharded = jax.device_put(matrix, by_rows)
    return {"w": sharded, "é": small, "step": np.int32(step), "no": matrix[:0]}
"""


def test_weights_are_resharded_and_refreshed_and_never_mixed(transport, agent, peer):
    card = peer(WEIGHTS + "(card := agent.share(weights(1)))")
    matrix = np.arange(512 * 768, dtype="f4").reshape(512, 768)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))
    by_columns, whole = (jax.NamedSharding(mesh, it) for it in (jax.P(None, "y"), jax.P()))
    first = agent.attach(card)
    params = rawbuf.put(first, {**dict.fromkeys(first, whole), "w": by_columns})
    assert (first.version, list(first)) == (1, ["w", "é", "step", "no"])
    assert np.array_equal(params["w"], matrix + 1)
    assert params["w"].sharding == by_columns

    assert peer("agent.refresh(card, weights(2))") == 2
    second = agent.attach(card, newer_than=1)
    assert np.array_equal(first["w"], matrix + 1)
    first.close()
    params = rawbuf.assign(params, second)
    assert second.version == params["step"] == 2
    assert params["é"].tolist() == [2, -8, 7]
    assert np.array_equal(params["w"], matrix + 2)
    assert params["no"].shape == (0, 768)
    turned = rawbuf.put(second["w"][8:24].T, by_columns, dtype="bfloat16")
    assert np.array_equal(turned, (matrix + 2)[8:24].T.astype(ml_dtypes.bfloat16))
    assert peer("[agent.refresh(card, weights(step)) for step in (3, 4, 5)]") == [3, 4, 5]
    assert np.array_equal(second["w"], matrix + 2)
    assert np.array_equal(agent.attach(card)["w"], matrix + 5)


TRAINER = """
import itertools, threading
def weights(step): return {name: np.broadcast_to(np.int32(step), (512, 512)) for name in "ab"}
def train():
    for step in itertools.count(2): assert agent.refresh(card, weights(step)) == step
card = agent.share(weights(1))
threading.Thread(target=train, daemon=True).start()
card
"""


def test_each_sync_is_one_version_while_the_trainer_never_pauses(transport, agent, peer):
    card, syncs = peer(TRAINER), int(os.environ.get("SOAK_SYNCS", "40"))
    params, version, used = rawbuf.put(agent.attach(card)), 0, []
    measure = "in_use(), int(open('/proc/self/statm').read().split()[1])"
    with Peer() as victim:
        victim(f"(held := agent.attach({card})).version")
        victim.send("[np.asarray(held['a']).size for _ in iter(int, 1)]")
        for sync in range(syncs):
            if sync == syncs // 2:
                victim.kill()
            with agent.attach(card, newer_than=version) as newest:
                assert newest.version > version
                params, version = rawbuf.assign(params, newest), newest.version
            assert all((np.asarray(it) == version).all() for it in params.values())
            used.append(peer(measure))
    print(f"{syncs} syncs, {version} versions; bytes and pages: {used[syncs // 4]}, {used[-1]}")
    # Two snapshots of 2 MiB, and at most 8 MiB of staging memory during a refresh.
    assert 4 << 20 < max(it[0] for it in used) < 13 << 20
    assert used[-1][1] - used[syncs // 4][1] < 2048


def in_use():
    return rawbuf.memory_stats(kind="unpinned_host").bytes_in_use


def filled(value):
    return {"w": np.full(1 << 20, value, np.int32)}


def test_only_a_held_version_costs_a_second_snapshot_and_unsharing_frees_both(agent):
    def snapshots():
        return round((in_use() - before) / (4 << 20))

    gc.collect()
    before = in_use()
    card = agent.share(filled(1))
    assert (agent.refresh(card, filled(2)), snapshots()) == (2, 1)
    held = agent.attach(card)
    assert ([agent.refresh(card, filled(it)) for it in (3, 4, 5)], snapshots()) == ([3, 4, 5], 2)
    assert (np.asarray(held["w"]) == 2).all()
    agent.unshare(card)
    assert snapshots() == 0
    agent.share(filled(6))
    for call in lambda: np.asarray(held["w"]), lambda: agent.attach(card):
        with fails("UNAVAILABLE", "no longer shares"):
            call()
    with fails("INVALID_ARGUMENT", "has been unshared"):
        agent.unshare(card)
    with fails("INVALID_ARGUMENT", "not for arrays that this agent shares"):
        agent.refresh(card, filled(7))


def test_an_idle_reader_loses_its_version_but_not_its_weights_and_a_busy_one_neither(agent):
    with new_agent(timeout=0.5) as trainer:
        card = trainer.share(filled(1))
        busy, params = agent.attach(card), rawbuf.put(filled(0))
        trainer.refresh(card, filled(2))
        idle = agent.attach(card)
        (refresh := threading.Thread(target=trainer.refresh, args=(card, filled(3)))).start()
        while refresh.is_alive():
            assert np.asarray(busy["w"][-1]) == 1
        with fails("ABORTED", "has replaced version 2"):
            rawbuf.assign(params, idle)
        assert not np.asarray(params["w"]).any()
        assert (rawbuf.assign(params, busy)["w"] == 1).all()


@contextlib.contextmanager
def interrupted():
    """Ctrl-C comes soon, and must end the block long before any timeout."""
    start = time.monotonic()
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        yield
    assert time.monotonic() - start < 10


@pytest.mark.parametrize("end", ["held.close()", "agent.close()", "os.kill(os.getpid(), 9)"])
def test_a_refresh_waits_for_readers_until_they_end_or_ctrl_c(peer, end):
    with new_agent(timeout=None) as agent:
        card = agent.share(filled(1))
        peer(f"(held := agent.attach({card})).version")
        agent.refresh(card, filled(2))
        second = agent.attach(card)
        with interrupted():
            agent.refresh(card, filled(-1))
        assert agent.attach(card).version == 2
        peer.send(end)
        assert agent.refresh(card, filled(3)) == 3
        assert (np.asarray(second["w"]) == 2).all()


def test_a_refresh_from_a_source_that_fails_leaves_the_last_version(agent, peer):
    card = agent.share(filled(1))
    source = agent.attach(peer("agent.share({'w': np.ones(1 << 20, 'i4')})"))
    peer("agent.close()")
    with fails("UNAVAILABLE", "the peer with pid"):
        agent.refresh(card, source)
    assert (np.asarray(agent.attach(card)["w"]) == 1).all()


@pytest.mark.parametrize("transport", [None, "tcp"], indirect=True)
def test_ctrl_c_ends_each_wait_for_a_frozen_peer(transport, agent, peer):
    card, params = peer("agent.share({'w': np.ones(1 << 20, 'i4')})"), rawbuf.put(filled(0))
    with interrupted():
        agent.attach(card, newer_than=1)
    for call in rawbuf.get, lambda it: rawbuf.assign(params, it), lambda _: agent.attach(card):
        remote = agent.attach(card)
        peer.stop()
        with interrupted():
            call(remote)
        peer.resume()
    assert not np.asarray(params["w"]).any()


def test_the_cards_of_a_job_join_into_whole_arrays():
    run_job("""
        import time
        store = jax._src.distributed.global_state.client
        mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))
        specs = {"rows": jax.P(("x", "y")), "tiles": jax.P("y", None, "x"), "copies": jax.P()}
        whole = np.arange(8 * 3 * 4, dtype="i4").reshape(8, 3, 4)
        def weights(step):
            values = (whole + step).__getitem__
            make = lambda sharding: jax.make_array_from_callback(whole.shape, sharding, values)
            return {name: make(jax.NamedSharding(mesh, it)) for name, it in specs.items()}

        agent = rawbuf.Agent()
        store.key_value_set_bytes(f"card{index}", card := agent.share(weights(1)))
        cards = [store.blocking_key_value_get_bytes(f"card{it}", 60_000) for it in range(2)]
        with pytest.raises(rawbuf.Error, match="at 'rows': the cards have only 48 of its 96"):
            agent.attach(card)
        store.wait_at_barrier("shared", 60_000)
        # The process that is ahead waits for the other.
        time.sleep(0.2 * index)
        assert agent.refresh(card, weights(2)) == 2
        newest = agent.attach(cards)
        assert (newest.version, list(newest)) == (2, list(specs))
        local = jax.sharding.Mesh(jax.local_devices(backend="cpu"), "z")
        own = jax.NamedSharding(local, jax.P(None, None, "z"))
        for name, array in rawbuf.put(newest, own).items():
            assert np.array_equal(array, whole + 2)
            for view in [
                *[lambda it, at=at: it[at] for at in np.s_[5, ::-3, 7:1:-2, 3:3, (..., None, 3)]],
                lambda it: it[1:, 2, ::-1].T,
                lambda it: it[6, 1, 3].reshape(1, 1),
                *[lambda it, dims=dims: it.reshape(dims) for dims in [(-1,), (2, 4, 12), (6, 16)]],
            ]:
                assert np.array_equal(np.asarray(view(newest[name])), view(whole + 2))
        store.wait_at_barrier("read", 60_000)
    """)


def edited(card, **owner):
    fields = json.loads(card[16:])
    text = json.dumps(fields | {"owner": fields["owner"] | owner}).encode()
    return card[:12] + zlib.crc32(text).to_bytes(4, "little") + text


def test_a_card_that_cannot_be_reached_says_why(agent):
    with new_agent(trusted_network=True) as other:
        local, network = agent.share({}), other.share({})
        for reader, card, message in [
            (agent, network, "ours needs trusted_network too"),
            (other, local, "for one user on one host"),
            (agent, edited(local, boot="other"), "on another host"),
            (other, edited(network, boot="other"), "on another host"),
            (agent, edited(local, user=os.geteuid() + 1), "another user"),
        ]:
            with fails("FAILED_PRECONDITION", message):
                reader.attach(card)
    with fails("UNIMPLEMENTED", "an older release"):
        agent.attach((ROOT / "tests/data/version_1.card").read_bytes())


def test_eight_samplers_each_pull_only_their_own_rows(agent, tmp_path, monkeypatch):
    matrix = np.arange(8 * 256 * 512, dtype="f4").reshape(-1, 512)
    card = agent.share({"w": matrix})
    with contextlib.ExitStack() as stack:
        samplers = []
        for index in range(8):
            monkeypatch.setenv("RAWBUF_TRACE", str(tmp_path / f"{index}.json"))
            samplers.append(stack.enter_context(Peer()))
        for step in range(2):
            for index, sampler in enumerate(samplers):
                rows = f"agent.attach({card})['w'][{index * 256}:{index * 256 + 256}]"
                sampler.send(f"zlib.crc32(np.asarray({rows}))")
            expected = [zlib.crc32(rows) for rows in np.split(matrix + step, 8)]
            assert [sampler.answer() for sampler in samplers] == expected
            agent.refresh(card, {"w": matrix + step + 1})
        for sampler in samplers:
            sampler.stdin.close()
            assert sampler.wait() == 0
    reads = [line for line in (tmp_path / "3.json").read_text().splitlines() if "a peer" in line]
    assert sum(int(re.search(r'"bytes": ?(\d+)', it)[1]) for it in reads) == 2 * matrix.nbytes // 8


def test_a_killed_peer_fails_its_copies_and_no_others(transport, agent, peer):
    card = peer("share_noise(256)")
    with Peer() as other:
        healthy, remote = agent.attach(other("share_noise()")), agent.attach(card)
        host = np.empty(remote.nbytes, np.uint8)
        copies = [rawbuf.copy(src=remote, dst=host) for _ in range(200)]
        copies[0].wait()
        peer.kill()
        for later in copies[-1], rawbuf.copy(src=host, dst=remote):
            with fails("UNAVAILABLE", f"the peer with pid {peer.pid} on "):
                later.wait(30)
        assert read_all(healthy).tobytes() == NOISE.tobytes()
    with fails("UNAVAILABLE", "after a restart it has new cards"):
        agent.attach(card)


def test_an_owner_outlives_a_killed_reader(transport, agent, peer):
    card = agent.share(rawbuf.alias(np.tile(NOISE, (256, 1))))
    peer(f"""
        remote = agent.attach({card})
        host = np.empty(remote.nbytes, "u1")
        [rawbuf.copy(src=remote, dst=host) for _ in range(200)][0].wait()""")
    peer.kill()
    with Peer() as other:
        assert other(f"agent.attach({card}).nbytes") == 256 * NOISE.nbytes


@over_tcp
def test_a_stopped_peer_ends_waits_and_then_copies_by_their_timeouts(transport, peer):
    card = peer("share_noise()")
    with new_agent(timeout=2) as agent:
        remote, host = agent.attach(card), np.zeros_like(NOISE)
        for resumes_in_time in True, False:
            peer.stop()
            host[:] = 0
            copied = rawbuf.copy(src=remote, dst=host)
            with fails("DEADLINE_EXCEEDED", "still pending"):
                copied.wait(0.05)
            if not resumes_in_time:
                with fails("UNAVAILABLE", "gave no answer for 2s"):
                    copied.wait()
            peer.resume()
            # This goes after the late reply to the earlier copy, which nobody may be there for.
            assert read_all(agent.attach(card)).tobytes() == NOISE.tobytes()
            assert np.array_equal(host, NOISE * resumes_in_time)
        remote = agent.attach(card)
        peer.stop()
        copied = rawbuf.copy(src=remote, dst=host)
    with fails("CANCELLED", "has been closed"):
        copied.wait(0)


@pytest.mark.parametrize("unshares", [False, True])
def test_closing_or_unsharing_frees_what_a_peer_has_written(transport, agent, unshares):
    host = np.zeros_like(NOISE)
    with new_agent() as owner:
        with rawbuf.alias(host) as raw:
            card, kept = owner.share(raw), weakref.ref(host)
            assert owner.share(raw) == card
        rawbuf.copy(src=NOISE, dst=(remote := agent.attach(card))).wait()
        owner.unshare(card) if unshares else owner.close()
        for sides in {"src": NOISE * 0, "dst": remote}, {"src": remote, "dst": NOISE.copy()}:
            with fails("UNAVAILABLE", "the peer with pid"):
                rawbuf.copy(**sides).wait()
        assert np.array_equal(host, NOISE)
        del host
        eventually(lambda: kept() is None)


def test_unsharing_under_a_reader_gives_it_right_bytes_or_an_error(transport, agent, peer):
    remote = agent.attach(card := peer("share_noise(64)"))
    hosts = np.zeros((8, 64, *NOISE.shape), np.uint8)
    copies = [rawbuf.copy(src=remote, dst=it) for it in hosts]
    copies[0].wait()
    peer(f"del host\nagent.unshare({card})")
    for copy, host in zip(copies, hosts, strict=True):
        with contextlib.suppress(rawbuf.Error):
            copy.wait()
            assert (host == NOISE).all()
    assert read_all(agent.attach(peer("share_noise()"))).tobytes() == NOISE.tobytes()


def test_bad_input_is_refused_before_anything_is_sent(agent):
    frozen = NOISE.copy()
    frozen.flags.writeable = False
    card, arrays = agent.share(rawbuf.alias(frozen)), agent.share({"a": NOISE})
    remote, flipped = agent.attach(bytearray(card)), card[:-9] + b"7" + card[-9:]
    turned, trusting = {"a": NOISE.T}, partial(rawbuf.Agent, trusted_network=True)
    shifted = partial(rawbuf.copy, src=remote, dst=NOISE.copy(), src_offsets=1)
    invalid = [
        ("for the 262144 bytes of the peer", shifted),
        ("is read-only", lambda: rawbuf.copy(src=NOISE, dst=remote)),
        ("not a card", lambda: agent.attach(b"")),
        ("a card is bytes", lambda: agent.attach(card.hex())),
        ("no card", lambda: agent.attach([])),
        ("has no versions", lambda: agent.attach([arrays, card])),
        ("has no versions", lambda: agent.attach(card, newer_than=1)),
        ("is a version", lambda: agent.attach(arrays, newer_than=1.5)),
        ("at 'a': the cards have", lambda: agent.attach([arrays, agent.share(turned)])),
        ("read and write the whole process", lambda: rawbuf.Agent("absent0")),
        ("True or False", lambda: rawbuf.Agent(trusted_network="no")),
        ("has no name", lambda: agent.share(NOISE)),
        ("named 'a.0'", lambda: agent.share({"a": [NOISE], "a.0": NOISE})),
        ("not for arrays", lambda: agent.refresh(card, {"a": NOISE})),
        ("has uint8[64, 4096], but the refresh has nothing", lambda: agent.refresh(arrays, {})),
        ("refresh has uint8[4096, 64]", lambda: agent.refresh(arrays, turned)),
        *[("no interface", partial(trusting, it)) for it in ("", "all", "lo,eth0", "..")],
        ("timeout", lambda: rawbuf.Agent(timeout=0)),
    ]
    unavailable = [
        ("cannot share the memory of GPU 0", lambda: agent.share(rawbuf.allocate(8, "cuda:0"))),
        ("pip install --no-deps nixl-cu12==1.5.2", lambda: rawbuf.Agent(library="/absent.so")),
        ("lacks nixl_capi_", lambda: rawbuf.Agent(library="libm.so.6")),
    ]
    for code, message, call in [
        *[("INVALID_ARGUMENT", *it) for it in invalid],
        *[("UNAVAILABLE", *it) for it in unavailable],
        ("DATA_LOSS", "cut short", lambda: agent.attach(card[:12])),
        ("DATA_LOSS", "damaged", lambda: agent.attach(flipped)),
        ("UNIMPLEMENTED", "a newer release", lambda: agent.attach(card[:8] + b"\3" + card[9:])),
    ]:
        with fails(code, message):
            call()
    assert np.array_equal(agent.attach(arrays)["a"], NOISE)
    assert agent.attach(agent.share(rawbuf.allocate(0))).nbytes == 0
    assert len(agent.attach(agent.share({}))) == 0
    agent.close()
    with fails("FAILED_PRECONDITION", "closed"):
        agent.attach(card)


def test_a_process_that_is_short_of_descriptors_is_refused(peer):
    program = """
        import os, pytest, resource
        card = share_noise()
        resource.setrlimit(resource.RLIMIT_NOFILE, [len(os.listdir("/dev/fd")) + 4] * 2)
        str(pytest.raises(rawbuf.Error, agent.attach, card).value)"""
    assert re.match("RESOURCE_EXHAUSTED: .*file descriptors", peer(program))


def test_a_range_of_our_own_card_may_not_overlap_itself(agent):
    raw = rawbuf.alias(host := NOISE.copy())
    with fails("INVALID_ARGUMENT", "overlaps itself"):
        rawbuf.copy(src=agent.attach(agent.share(raw)), dst=raw, dst_offsets=4, sizes=99).wait()
    swap = {"src_blocks": [0, 1], "dst_blocks": [1, 0], "block_bytes": 8}
    with fails("INVALID_ARGUMENT", "both reads and writes"):
        rawbuf.copy_blocks(src=agent.attach(agent.share(raw)), dst=raw, **swap)
    assert np.array_equal(host, NOISE)


def test_keys_are_shared_as_their_bits(agent):
    remote = agent.attach(agent.share({"key": (key := jax.random.key(3))}))
    assert np.array_equal(remote["key"], jax.random.key_data(key))


def test_the_environment_cannot_widen_the_interface(monkeypatch):
    monkeypatch.setenv("UCX_NET_DEVICES", "all")
    with fails("FAILED_PRECONDITION", 'UCX_NET_DEVICES="all" would override'):
        rawbuf.Agent("\ufeff lo\r\n", trusted_network=True)


def test_without_nixl_only_agents_are_missing():
    output = error_in_child("rawbuf.Agent()", PYTHONPATH=str(ROOT / "python"))
    assert re.match(r"UNAVAILABLE: an agent needs NIXL .*pip install --no-deps nixl-cu12", output)


def listeners(pid):
    """The local address of each of the process's listening TCP and bound UDP sockets."""
    own = {os.readlink(it) for it in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row.split() for it in tables if it.exists() for row in it.read_text().splitlines()[1:]]
    return [
        it[1].split(":")[0] for it in rows if it[3] in ("0A", "07") and f"socket:[{it[9]}]" in own
    ]


@over_tcp
def test_an_agent_listens_only_where_it_is_told_and_leaves_its_host_alone(transport, peer):
    peer("remote = agent.attach(share_noise())\n0")
    assert listeners(peer.pid) == ["0100007F"] * 2
    listing = "import subprocess\nsubprocess.check_output(['ls', '-l', '/dev/fd/'], close_fds=0)"
    assert not re.search(rb" (?![012] )\d+ -> socket", peer(listing))
    status = Path(f"/proc/{peer.pid}/status").read_text()
    assert int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) % 2**31 == 1 << signal.SIGINT - 1
    # Counts of CPU time, unlike the clock, do not depend on how busy the machine is.
    idle = """
        import os, time
        before = time.process_time(); time.sleep(0.5)
        time.process_time() - before"""
    assert peer(idle) < 0.1
    assert peer("os.waitpid(os.fork() or os._exit(agent.close() or 0), 0)[1]") == 0
    assert peer("len(np.asarray(agent.attach(agent.share({'a': host}))['a']))") == BLOCKS
    peer("agent.close()")
    assert listeners(peer.pid) == []


def test_a_peers_write_makes_a_slot_hold_a_block():
    cache = np.zeros((BLOCKS, BLOCK), np.uint8)
    with Peer() as peer, new_agent() as agent, rawbuf.BlockPool(cache, 3) as pool:
        remote = f"agent.attach({agent.share(pool)!r})"
        peer(f"rawbuf.copy(src=np.full({BLOCK + 9}, 7, 'u1'), dst={remote}).wait()")
        assert pool.holds([0, 1, 2]).tolist() == [True, False, False]
        assert set(pool.restore(cache, 5, 0)[5]) == {7}
