"""`BlockPool` on a sharded cache, beside a gather with `device_get` and a donating scatter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import ml_dtypes
import numpy as np
from benches.children import in_child
from benches.device_put import MEMCPY, STOCK, memcpy_timer, same, touched
from benches.measure import OURS, Row, Table, Timer, timer
from benches.trees import DEVICES, sharding

import rawbuf

BLOCKS, BLOCK = 64, (16, 8, 128)  # Tokens, heads and their width, in bf16.
HEADS = None, None, "x"
STEP = "step alone"


@dataclass(frozen=True)
class Job:
    restores: bool
    count: int
    layers: int = 32
    shards: int = DEVICES

    @property
    def nbytes(self) -> int:
        return self.count * self.layers * 2 * int(np.prod(BLOCK))


def make_timer(job: Job, contender: str) -> Timer:
    """Offloads some blocks, or restores them to other places."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((BLOCKS, *BLOCK), np.float32).astype(ml_dtypes.bfloat16)
    caches = rawbuf.put([values] * job.layers, sharding(*HEADS))
    taken, given = np.split(rng.permutation(BLOCKS)[: 2 * job.count].astype(np.int32), 2)
    offload, restore, read = (our_calls if contender == OURS else stock_calls)(caches, job.count)
    caches = offload(caches, taken)

    def move() -> None:
        nonlocal caches
        caches = restore(caches, given) if job.restores else offload(caches, taken)

    def is_right(_: None) -> bool:
        return same(caches[-1][given] if job.restores else read(), values[taken])

    return timer(move, is_right)


Calls = tuple[Callable[..., Any], Callable[..., Any], Callable[[], Any]]


def our_calls(caches: Any, count: int) -> Calls:
    pool, slots = rawbuf.BlockPool(caches, BLOCKS), np.arange(count)

    def last_layer() -> Any:
        saved = pool.buffer.read().view(caches[0].dtype)
        return saved.reshape(BLOCKS, len(caches), *BLOCK)[slots, -1]

    return partial(pool.offload, slots=slots), partial(pool.restore, slots=slots), last_layer


def stock_calls(_caches: Any, _count: int) -> Calls:
    saved: list[Any] = []
    gather = jax.jit(lambda caches, blocks: [cache[blocks] for cache in caches])
    scatter = jax.jit(
        lambda caches, blocks, new: [a.at[blocks].set(b) for a, b in zip(caches, new, strict=True)],
        in_shardings=(sharding(*HEADS), None, sharding(*HEADS)),
        donate_argnums=0,
    )

    def offload(caches: Any, blocks: Any) -> Any:
        saved[:] = jax.device_get(gather(caches, blocks))
        return caches

    def restore(caches: Any, blocks: Any) -> Any:
        return jax.block_until_ready(scatter(caches, blocks, saved))

    return offload, restore, lambda: saved[-1]


@contextmanager
def contenders(job: Job) -> Iterator[dict[str, Timer]]:
    def timer_of(name: str) -> Timer:
        if job.shards == DEVICES:
            return make_timer(job, name)
        settings = {"JAX_NUM_CPU_DEVICES": str(job.shards), "BENCH_CONTENDER": name}
        return in_child(settings, partial(make_timer, job, name))

    yield {OURS: timer_of(OURS), STOCK: timer_of(STOCK), MEMCPY: memcpy_timer(touched(job.nbytes))}


@contextmanager
def padding_contenders() -> Iterator[dict[str, Timer]]:
    """A step of 32 layers on one device, with and without an offload that has nothing to move."""
    zeros, nothing = [np.zeros((4, 64), np.float32)] * 32, jax.device_put(np.full(16, -1, np.int32))
    pool = rawbuf.BlockPool(rawbuf.put(zeros), 1)

    def step_timer(offload: Callable[..., Any]) -> Timer:
        def step(caches: Any, blocks: Any) -> Any:
            return offload([cache.at[0].set(1) for cache in caches], blocks, blocks)

        compiled, caches = jax.jit(step, donate_argnums=0), rawbuf.put(zeros)

        def run() -> None:
            nonlocal caches
            caches = compiled(caches, nothing)
            caches[0].block_until_ready()

        return timer(run, lambda _: bool(caches[-1].sum() == 64))

    yield {OURS: step_timer(pool.offload), STEP: step_timer(lambda caches, *_: caches)}


def row(job: Job) -> Row:
    name = f"{'restore' if job.restores else 'offload'} {job.count} of {job.layers} layers"
    targets = {STOCK: 3.0} | ({MEMCPY: 0.7} if job.count > 1 else {})
    return Row(f"{name}, {job.shards} shards", job.nbytes, partial(contenders, job), targets, 3)


TABLE = Table(
    "blocks",
    [MEMCPY, STOCK, STEP],
    [
        row(Job(restores, count, *size))
        for size in [(32, DEVICES), (80, 8)]
        for count in (1, 32)
        for restores in (False, True)
    ]
    + [Row("a step that offloads only padding", None, padding_contenders, {}, 100)],
)
