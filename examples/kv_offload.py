"""Offloads a request's pages of a KV cache between steps of a donating `jit`, and restores them.

The cache is an ordinary array on JAX's default device. Another request uses the freed pages, and
the first one comes back into different pages and carries on as if it had never left.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import rawbuf

LAYERS, PAGES, PAGE_TOKENS, WIDTH = 4, 64, 16, 128
BLOCK_BYTES = PAGE_TOKENS * WIDTH * 2  # One layer of one page, in bf16.


@partial(jax.jit, donate_argnums=0)
def decode(cache: jax.Array, pages: np.ndarray, position: int, seed: int) -> jax.Array:
    """Stands for a model: appends an entry that depends on all of the request's earlier ones."""
    entry = jax.random.normal(jax.random.key(seed + position), (LAYERS, WIDTH), cache.dtype)
    earlier = (jnp.arange(pages.size * PAGE_TOKENS) < position)[:, None]
    entry += (cache[:, pages].reshape(LAYERS, -1, WIDTH) * earlier).mean(axis=1)
    return cache.at[:, pages[position // PAGE_TOKENS], position % PAGE_TOKENS].set(entry)


def generate(cache: jax.Array, pages: np.ndarray, positions: range, seed: int) -> jax.Array:
    for position in positions:
        cache = decode(cache, pages, position, seed)
    return cache


def blocks_of(pages: np.ndarray) -> np.ndarray:
    """Each page has a block in every layer."""
    return np.concatenate([layer * PAGES + pages for layer in range(LAYERS)])


def offload(cache: jax.Array, pages: np.ndarray) -> np.ndarray:
    blocks = blocks_of(pages)
    saved = np.empty((blocks.size, BLOCK_BYTES), np.uint8)
    # Close the alias before the next step, so that the step can reuse the cache's memory.
    with rawbuf.alias(cache) as device:
        rawbuf.copy_blocks(
            src=device,
            dst=saved,
            src_blocks=blocks,
            dst_blocks=np.arange(blocks.size),
            block_bytes=BLOCK_BYTES,
        ).wait()
    return saved


def restore(cache: jax.Array, pages: np.ndarray, saved: np.ndarray) -> None:
    with rawbuf.alias(cache) as device:
        rawbuf.copy_blocks(
            src=saved,
            dst=device,
            src_blocks=np.arange(len(saved)),
            dst_blocks=blocks_of(pages),
            block_bytes=BLOCK_BYTES,
        ).wait()


def empty_cache() -> jax.Array:
    return jnp.zeros((LAYERS, PAGES, PAGE_TOKENS, WIDTH), jnp.bfloat16)


def main() -> None:
    first_pages, later_pages = np.array([5, 41, 17]), np.array([60, 2, 33])
    cache = generate(empty_cache(), first_pages, range(40), seed=0)
    address = cache.unsafe_buffer_pointer()

    saved = offload(cache, first_pages)
    print(f"Offloaded pages {first_pages}: {len(saved)} blocks of {BLOCK_BYTES} bytes, in one call")
    cache = generate(cache, first_pages, range(48), seed=1000)  # Another request takes them.

    restore(cache, later_pages, saved)
    print(f"Restored them into pages {later_pages}")
    cache = generate(cache, later_pages, range(40, 48), seed=0)

    undisturbed = generate(empty_cache(), first_pages, range(48), seed=0)
    assert jnp.array_equal(cache[:, later_pages], undisturbed[:, first_pages]), "entries differ"
    assert cache.unsafe_buffer_pointer() == address, "a step copied the cache"
    print("The request ended as if it had never left, and the cache never moved")


if __name__ == "__main__":
    main()
