"""Offloads a request's pages of a KV cache between steps of a donating `jit`, and restores them.

The cache is 32 ordinary arrays, each sharded over its heads. Another request uses the freed pages,
and the first one comes back into different pages and carries on as if it had never left.
"""

import jax
import jax.numpy as jnp
import numpy as np

import rawbuf

LAYERS, PAGES, PAGE_TOKENS, HEADS, WIDTH = 32, 64, 16, 4, 32
Caches = list[jax.Array]


def decode(caches: Caches, pages: np.ndarray, position: int, seed: int) -> Caches:
    """Stands for a model: appends entries that depend on all of the request's earlier ones."""
    entry = jax.random.normal(jax.random.key(seed + position), (HEADS, WIDTH), jnp.bfloat16)
    earlier = (jnp.arange(pages.size * PAGE_TOKENS) < position)[:, None, None]
    place, updated = (pages[position // PAGE_TOKENS], position % PAGE_TOKENS), []
    for cache in caches:
        entry += (cache[pages].reshape(-1, HEADS, WIDTH) * earlier).mean(axis=0)
        updated.append(cache.at[place].set(entry))
    return updated


def generate(caches: Caches, pages: np.ndarray, positions: range, seed: int) -> Caches:
    for position in positions:
        caches = jax.jit(decode, donate_argnums=0)(caches, pages, position, seed)
    return caches


def empty_caches() -> Caches:
    by_heads = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P(None, None, "x"))
    shape = PAGES, PAGE_TOKENS, HEADS, WIDTH
    return [jnp.zeros(shape, jnp.bfloat16, device=by_heads) for _ in range(LAYERS)]


def main() -> None:
    jax.config.update("jax_num_cpu_devices", HEADS)
    first_pages, later_pages, slots = np.array([5, 41, 17]), np.array([60, 2, 33]), [0, 1, 2]
    caches = generate(empty_caches(), first_pages, range(40), seed=0)

    with rawbuf.BlockPool(caches, slots=16) as pool:
        caches = pool.offload(caches, first_pages, slots)
        print(f"Offloaded pages {first_pages} of {LAYERS} layers: {pool.slot_bytes} bytes each")
        caches = generate(caches, first_pages, range(48), seed=1000)  # Another request takes them.
        caches = pool.restore(caches, later_pages, slots)
        print(f"Restored them into pages {later_pages}")
    caches = generate(caches, later_pages, range(40, 48), seed=0)

    undisturbed = generate(empty_caches(), first_pages, range(48), seed=0)
    for cache, expected in zip(caches, undisturbed, strict=True):
        assert jnp.array_equal(cache[later_pages], expected[first_pages]), "entries differ"
    print("The request ended as if it had never left")


if __name__ == "__main__":
    main()
