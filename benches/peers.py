"""Pulls shuffled blocks from another process, beside NIXL itself and JAX's transfer server."""

import contextlib
import functools
import importlib
import itertools
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np
from benches.children import in_child
from benches.measure import OURS, Row, Table, Timer, timer

import rawbuf

NIXL, JAX = "NIXL", "jax transfer"
COUNT, BYTES = 4096, 32 << 10
ORDER = np.random.default_rng(0).permutation(COUNT).astype(np.int32)


def blocks() -> np.ndarray:
    return np.arange(COUNT * BYTES // 4, dtype=np.uint32).reshape(COUNT, -1)


def start_owner(serve: Callable[[Connection], None]) -> Connection:
    """The owner ends when its channel does."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=[theirs], daemon=True).start()
    return ours


def serve_ours(channel: Connection) -> None:
    with rawbuf.Agent("lo") as agent, contextlib.suppress(EOFError):
        channel.send(agent.share(rawbuf.alias(blocks())))
        channel.recv()


def pull_ours() -> Timer:
    channel, host = start_owner(serve_ours), np.zeros_like(blocks())
    remote, places = rawbuf.Agent("lo").attach(channel.recv()), np.arange(COUNT)

    def pull() -> Connection:
        tables: Any = {"src_blocks": ORDER, "dst_blocks": places, "block_bytes": BYTES}
        rawbuf.copy_blocks(src=remote, dst=host, **tables).wait()
        return channel

    return timer(pull, lambda _: np.array_equal(host, blocks()[ORDER]))


def nixl_agent(name: str, host: np.ndarray) -> Any:
    sys.modules["torch"] = None  # type: ignore[assignment]  # It would import PyTorch if it could.
    api = importlib.import_module("nixl_cu12._api")
    agent = api.nixl_agent(name, api.nixl_agent_config(enable_prog_thread=False))
    agent.register_memory([(host.ctypes.data, host.nbytes, 0, "")], "DRAM")
    return agent


def serve_nixl(channel: Connection) -> None:
    agent = nixl_agent("owner", host := blocks())
    channel.send((agent.get_agent_metadata(), host.ctypes.data))
    # It polls only during a pull: its own thread would always spin, and slow the other contenders.
    with contextlib.suppress(EOFError):
        while True:
            channel.recv()
            while not channel.poll():
                agent.get_new_notifs()
            channel.recv()


def pull_nixl() -> Timer:
    channel, host = start_owner(serve_nixl), np.zeros_like(blocks())
    agent, (card, address) = nixl_agent("reader", host), channel.recv()
    starts = {"NIXL_INIT_AGENT": host.ctypes.data, agent.add_remote_agent(card): address}
    rows = {
        name: np.array([[it, BYTES, 0, BYTES, COUNT]], np.uint64) for name, it in starts.items()
    }
    mine, theirs = (agent.prep_xfer_dlist(*side, "DRAM") for side in rows.items())

    def pull() -> Connection:
        channel.send("start")
        job = agent.make_prepped_xfer("READ", mine, np.arange(COUNT, dtype="i4"), theirs, ORDER)
        state = agent.transfer(job)
        while state == "PROC":
            state = agent.check_xfer_state(job)
        agent.release_xfer_handle(job)
        channel.send("stop")
        return channel

    return timer(pull, lambda _: np.array_equal(host, blocks()[ORDER]))


def transfer_server() -> Any:
    transfer, here = importlib.import_module("jax.experimental.transfer"), "127.0.0.1:0"
    return transfer.start_transfer_server(jax.devices("cpu")[0].client, here, [here])


def serve_jax(channel: Connection) -> None:
    server, arrays = transfer_server(), jax.device_put([*blocks()[ORDER]])
    with contextlib.suppress(EOFError):
        channel.send(server.address())
        while True:
            server.await_pull(channel.recv(), arrays)


def pull_jax() -> Timer:
    channel, server, numbers = start_owner(serve_jax), transfer_server(), itertools.count()
    link, device = server.connect(channel.recv()), jax.devices("cpu")[0]
    one = jax.ShapeDtypeStruct(
        [BYTES // 4], "uint32", sharding=jax.sharding.SingleDeviceSharding(device)
    )

    def pull() -> Any:
        channel.send(number := next(numbers))
        return server, jax.block_until_ready(link.pull(number, [one] * COUNT))

    return timer(pull, lambda pulled: np.array_equal(pulled[1], blocks()[ORDER]))


@contextlib.contextmanager
def contenders(transports: str) -> Iterator[dict[str, Timer]]:
    pulls = {OURS: pull_ours, NIXL: pull_nixl} | ({JAX: pull_jax} if transports == "tcp" else {})
    settings = {"UCX_TLS": transports, "UCX_NET_DEVICES": "lo", "NIXL_LOG_LEVEL": "WARN"}
    yield {
        name: in_child(settings | {"CONTENDER": name}, pull, warms_heap=False)
        for name, pull in pulls.items()
    }


TABLE = Table(
    "peers",
    [NIXL, JAX],
    [
        Row(
            f"4096 blocks of 32 KiB, {name}",
            COUNT * BYTES,
            functools.partial(contenders, transports),
            {NIXL: 0.9},
        )
        for name, transports in {"shared memory": "all", "TCP": "tcp"}.items()
    ],
)
