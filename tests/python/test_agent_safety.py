"""What an agent exposes, whatever the environment says, and how it outlasts its peers."""

import os
import re
import socket
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from api_helpers import eventually
from processes import build_library, run_python
from test_peers import NOISE, Peer, fails, listeners, new_agent, read_all

import rawbuf

WIDE = {
    "UCX_TLS": "tcp,sysv,cma",
    "UCX_NET_DEVICES": "lo",
    "UCX_SHM_DEVICES": "none",
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_POSIX_ERROR_HANDLING": "n",
    "UCX_POSIX_FIFO_SIZE": "16",
    "UCX_MM_SEG_SIZE": "1024",
    "UCX_POSIX_ALLOC": "mmap",
    "NIXL_TELEMETRY_ENABLE": "y",
}
# It stands in for Linux's Yama in its usual mode, and reports who may trace the process.
YAMA = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <linux/prctl.h>
#include <unistd.h>
int widened;
int open(const char *path, int flags, ...) {
    __builtin_va_list rest;
    __builtin_va_start(rest, flags);
    int mode = __builtin_va_arg(rest, int);
    __builtin_va_end(rest);
    return openat(AT_FDCWD, strstr(path, "/yama/") ? getenv("SCOPE") : path, flags, mode);
}
int prctl(int option, long a, long b, long c, long d) {
    return option == PR_SET_PTRACER ? !++widened : syscall(SYS_prctl, option, a, b, c, d);
}
"""


def shared_files(pid):
    """The name and the mode of each file in /dev/shm that a process has open."""
    links = {it: os.readlink(it) for it in Path(f"/proc/{pid}/fd").iterdir()}
    return {name: it.stat().st_mode & 0o777 for it, name in links.items() if "/dev/shm/" in name}


def mapped_queues(pid):
    return set(re.findall(r"/dev/shm/\S+", Path(f"/proc/{pid}/maps").read_text()))


@pytest.mark.parametrize("source", ["environment", "ucx.conf"])
def test_no_setting_of_ucx_opens_a_default_agent(source, monkeypatch, tmp_path):
    with new_agent(timeout=20) as reader:
        if source == "environment":
            for name, value in (WIDE | {"UCX_POSIX_DIR": str(tmp_path)}).items():
                monkeypatch.setenv(name, value)
        else:
            (tmp_path / "ucx.conf").write_text("".join(f"{k}={v}\n" for k, v in WIDE.items()))
            monkeypatch.setenv("UCX_CONFIG_DIR", str(tmp_path))
        with Peer() as owner:
            card = owner("remote = agent.attach(card := share_noise())\ncard")
            assert read_all(reader.attach(card)).tobytes() == NOISE.tobytes()
            assert listeners(owner.pid) == []
            assert "/SYSV" not in Path(f"/proc/{owner.pid}/maps").read_text()
            files = shared_files(owner.pid)
            assert set(files.values()) == {0o600}
            assert all(name.endswith(" (deleted)") for name in files)
            listing = "__import__('subprocess').check_output(['ls', '-l', '/dev/fd/'], close_fds=0)"
            assert not re.search(rb" (?![012] )\d+ -> (socket|/dev/shm)", owner(listing))
            owner("agent.close()")
            eventually(lambda: not mapped_queues(owner.pid))


@pytest.mark.parametrize("options", [{}, {"trusted_network": True}], ids=["default", "network"])
def test_settings_with_which_nixl_would_connect_or_listen_are_refused(options, tmp_path):
    names = ["NIXL_ETCD_ENDPOINTS", "NIXL_TCPSTORE_ENDPOINT", "NIXL_TELEMETRY_EXPORTER"]
    names += [] if options else ["NIXL_TELEMETRY_DIR", "NIXL_PLUGIN_DIR"]
    with socket.create_server(("127.0.0.1", 0)) as store, new_agent(**options) as earlier:
        address, card = f"127.0.0.1:{store.getsockname()[1]}", earlier.share({})
        for name in names:
            (file := tmp_path / ".nixl.cfg").write_text(f'{name} = "{address}"')
            for setting in (name, address), ("NIXL_CONFIG_FILE", file), ("HOME", tmp_path):
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv(setting[0], str(setting[1]))
                    with fails("FAILED_PRECONDITION", name):
                        new_agent(**options)
                    with fails("FAILED_PRECONDITION", name):
                        earlier.attach(card)
        store.setblocking(False)
        with pytest.raises(BlockingIOError):
            store.accept()


@pytest.mark.parametrize("kinds", [[False, True, False], [True, False]])
def test_only_a_network_agent_listens_or_widens_ptrace_in_either_order(kinds, tmp_path):
    (tmp_path / "scope").write_text("1\n")
    (tmp_path / "yama.c").write_text(YAMA)
    flags = "-U_FORTIFY_SOURCE", "-Wall", "-Wextra", "-Werror"
    yama = build_library(tmp_path / "yama.so", *flags, tmp_path / "yama.c")
    program = f"""
        import ctypes, os, numpy as np, rawbuf
        widened, agents = ctypes.c_int.in_dll(ctypes.CDLL(None), "widened"), []
        def ports():
            own = [os.path.realpath(f"/proc/self/fd/{{it}}") for it in os.listdir("/proc/self/fd")]
            rows = [row.split() for row in open("/proc/net/tcp") if " 0A " in row]
            return sum(it.endswith(f"[{{row[9]}}]") for row in rows for it in own)
        for trusts in {kinds}:
            widened.value, before = 0, ports()
            agents.append(rawbuf.Agent("lo", trusted_network=trusts))
            for agent in agents:
                assert np.asarray(agent.attach(agent.share({{"a": np.arange(3)}}))["a"])[2] == 2
            assert (widened.value > 0, ports() > before) == (trusts, trusts)
    """
    run_python(program, LD_PRELOAD=yama, SCOPE=str(tmp_path / "scope"))


@pytest.mark.parametrize("end", ["killed", "closed"])
@pytest.mark.parametrize("sides", ["src=remote, dst=host", "src=host, dst=remote"])
def test_an_owner_serves_on_and_rests_after_a_peer_ends_in_a_copy(sides, end):
    with Peer() as owner, Peer() as peer, new_agent(timeout=20) as other:
        card, own = owner("share_noise(64)"), mapped_queues(owner.pid)
        peer(f"""
            remote, _ = agent.attach({card}), share_noise(64)
            [rawbuf.copy({sides}) for _ in range(500)][0].wait()""")
        peer.end() if end == "killed" else peer("agent.close()")
        eventually(lambda: mapped_queues(owner.pid) == own)
        assert np.array_equal(read_all(other.attach(card)), np.tile(NOISE.ravel(), 64))
        rest = "import time\nt = time.process_time(); time.sleep(0.2)\ntime.process_time() - t"
        assert owner(rest) < 0.05


def test_an_owner_closes_while_a_reader_is_frozen_in_a_copy():
    with Peer() as reader, new_agent() as owner:
        reader(f"""
            remote, _ = agent.attach({owner.share(rawbuf.allocate(64 << 20))}), share_noise(256)
            (copies := [rawbuf.copy(src=remote, dst=host) for _ in range(500)])[0].wait()""")
        reader.stop()
        owner.close()
        reader.resume()
        failure = "import pytest\nstr(pytest.raises(rawbuf.Error, copies[-1].wait, 20).value)"
        assert reader(failure).startswith("UNAVAILABLE")


@pytest.mark.parametrize("kind", ["default", "network"])
@pytest.mark.parametrize("end", ["frozen", "killed"])
def test_an_owner_drops_unsent_replies_whatever_its_heap_held(kind, end, monkeypatch):
    if kind == "network":
        monkeypatch.setenv("ON_NETWORK", "1")
        monkeypatch.setenv("UCX_TLS", "tcp")
    with Peer() as reader:
        # The C library fills new memory with 0x5a, which UCX takes for a list of buffers.
        monkeypatch.setenv("MALLOC_PERTURB_", str(0xFF ^ 0x5A))
        with Peer() as owner:
            reader(f"""
                remote, _ = agent.attach({owner("share_noise(256)")}), share_noise(256)
                [rawbuf.copy(src=remote, dst=host) for _ in range(500)][0].wait()""")
            # The reader asks for all that it may, and then the owner has more replies than room.
            owner.stop()
            time.sleep(0.05)
            reader.stop()
            owner.resume()
            time.sleep(0.05)
            if end == "killed":
                reader.end()
                # An owner looks for dead peers five times a second.
                time.sleep(0.5)
            assert owner("agent.close() or 'closed'") == "closed"


def head_of_queue(pid):
    """The count of slots that senders have claimed in the queue of a process's newest engine."""
    files = [it for it in Path(f"/proc/{pid}/fd").iterdir() if "ucx_shm" in os.path.realpath(it)]
    own = [it for it in files if it.stat().st_size < 1 << 16 and np.fromfile(it, "i4")[34] == pid]
    return np.memmap(max(own, key=lambda it: it.stat().st_ino), np.uint64, "r+", shape=1)


def test_an_idle_peer_is_sent_nothing_and_a_slot_that_a_dead_one_claimed_is_skipped():
    with Peer() as owner, new_agent(timeout=20) as reader:
        remote = reader.attach(owner("share_noise()"))
        before = head_of_queue(os.getpid())[0]
        time.sleep(0.5)
        assert head_of_queue(os.getpid())[0] == before
        owner.stop()
        head_of_queue(owner.pid)[0] += 1
        owner.resume()
        assert read_all(remote).tobytes() == NOISE.tobytes()


def test_files_that_took_the_descriptors_of_a_closed_agent_are_left_alone(tmp_path):
    (file := tmp_path / "log").touch()
    take = f"files = [open({str(file)!r}, 'r+b') for _ in range(64)]\n0"
    with Peer() as owner, Peer() as reader, new_agent(timeout=20) as other:
        card = owner("share_noise()")
        owner.stop()
        gives_up = f"""
            import pytest
            with rawbuf.Agent(timeout=0.2) as it: pytest.raises(rawbuf.Error, it.attach, {card})
            0"""
        reader(gives_up)
        reader(f"remote = agent.attach({other.share(rawbuf.alias(~NOISE))})\n0")
        reader(gives_up)
        reader(take)
        with Peer() as killed:
            killed(gives_up)
        owner.resume()
        remote = other.attach(card)
        assert read_all(remote).tobytes() == NOISE.tobytes()
        copied = "rawbuf.copy(src=remote, dst=(host := np.zeros(remote.nbytes, 'u1'))).wait()"
        assert reader(copied + "\nzlib.crc32(host)") == zlib.crc32(~NOISE)
        eventually(lambda: "/dev/shm/#" not in str(mapped_queues(owner.pid)))
        owner("agent.close()\n" + take)
        for call in lambda: read_all(remote), lambda: other.attach(card):
            with fails("UNAVAILABLE", "its queue"):
                call()
    assert file.read_bytes() == b""
