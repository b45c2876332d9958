"""Writes into a live array of stock JAX from Python: rawbuf beside memcpy and a donating `jit`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from benches.device_put import MEMCPY, memcpy_timer, same
from benches.measure import OURS, Row, Table, Timer, timer

import rawbuf

JIT = "donating jit"
BLOCK_BYTES, BATCH_BLOCKS, CACHE_BLOCKS = 4096, 4096, 16384


def random_blocks(count: int) -> np.ndarray:
    """Of a type that XLA's loops move as fast as any, and on the boundary where JAX shares them."""
    size = count * BLOCK_BYTES
    data = np.random.default_rng(0).integers(256, size=size + 64, dtype=np.uint8)
    return data[-data.ctypes.data % 64 :][:size].view(np.uint32).reshape(count, -1)


def empty_cache() -> jax.Array:
    return jnp.zeros((CACHE_BLOCKS, BLOCK_BYTES // 4), np.uint32, device=jax.devices("cpu")[0])


def holds(cache: jax.Array, slots: np.ndarray, blocks: np.ndarray) -> bool:
    """Whether the cache has the blocks in those slots, and nothing elsewhere."""
    expected = np.zeros(cache.shape, cache.dtype)
    expected[slots] = blocks
    # NumPy's view of the cache itself would outlive the check, and hold up its donation.
    return same(jnp.copy(cache), expected)


def jit_timer(update: Callable[..., jax.Array], slots: np.ndarray, blocks: np.ndarray) -> Timer:
    step, cache = jax.jit(update, donate_argnums=0), empty_cache()
    address = cache.unsafe_buffer_pointer()

    def jit_update() -> None:
        nonlocal cache
        cache = step(cache, slots, blocks).block_until_ready()

    def is_right_in_place(_: None) -> bool:
        return cache.unsafe_buffer_pointer() == address and holds(cache, slots, blocks)

    return timer(jit_update, is_right_in_place)


@contextmanager
def batch_contenders() -> Iterator[dict[str, Timer]]:
    blocks, cache = random_blocks(BATCH_BLOCKS), empty_cache()
    slots = np.random.default_rng(0).permutation(CACHE_BLOCKS)[:BATCH_BLOCKS].astype(np.int32)
    order = np.arange(BATCH_BLOCKS)

    def scatter(cache: jax.Array, slots: jax.Array, blocks: jax.Array) -> jax.Array:
        return cache.at[slots].set(blocks, unique_indices=True, mode="promise_in_bounds")

    def copy_blocks() -> None:
        # A donating step gives a new array each time, so making the alias counts.
        with rawbuf.alias(cache) as device:
            rawbuf.copy_blocks(
                src=blocks, dst=device, src_blocks=order, dst_blocks=slots, block_bytes=BLOCK_BYTES
            ).wait()

    yield {
        OURS: timer(copy_blocks, lambda _: holds(cache, slots, blocks)),
        MEMCPY: memcpy_timer(blocks),
        JIT: jit_timer(scatter, slots, blocks),
    }


@contextmanager
def update_contenders() -> Iterator[dict[str, Timer]]:
    block, cache, slots = random_blocks(1), empty_cache(), np.array([1234], np.int32)
    offset = int(slots[0]) * BLOCK_BYTES

    def update(cache: jax.Array, slots: jax.Array, block: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice_in_dim(cache, block, slots[0], axis=0)

    with rawbuf.alias(cache) as device:

        def write() -> None:
            device.write(block, offset=offset).wait()

        yield {
            OURS: timer(write, lambda _: holds(cache, slots, block)),
            JIT: jit_timer(update, slots, block),
        }


@contextmanager
def read_contenders(size: int, distance: int) -> Iterator[dict[str, Timer]]:
    """The destination is `distance` past the source within a page, and for memcpy half a page."""
    source, room = (
        random_blocks(size // BLOCK_BYTES).view(np.uint8).ravel(),
        np.ones(size * 2, "u1"),
    )
    near, far = (
        room[(source.ctypes.data + ahead - room.ctypes.data) % 4096 :][:size]
        for ahead in (distance, 2048)
    )
    with rawbuf.alias(source) as device:
        yield {
            OURS: timer(lambda: device.read_into(near).wait(), lambda _: same(near, source)),
            MEMCPY: timer(lambda: np.copyto(far, source), lambda _: same(far, source)),
        }


DISTANCES = Table(
    "read_into, by distance",
    [MEMCPY],
    [
        Row(
            f"{size >> 10} KiB, {ahead} B ahead",
            size,
            partial(read_contenders, size, ahead),
            {MEMCPY: 0.7},
            10,
        )
        for size in (256 << 10, 1 << 20, 8 << 20)
        for ahead in (0, 1, 16, 48, 100, 4095)
    ],
    mean_targets={MEMCPY: 0.7},
)
TABLE = Table(
    "into a live array",
    [MEMCPY, JIT],
    [
        Row(
            "4096 ranges of 4 KiB, shuffled",
            BATCH_BLOCKS * BLOCK_BYTES,
            batch_contenders,
            {MEMCPY: 0.7, JIT: 2},
        ),
        Row("4 KiB through an open alias", None, update_contenders, {JIT: 3}, rounds_factor=100),
    ],
)
