"""Syncs weights from a PyTorch trainer to a sharded JAX sampler after each step, in place.

PyTorch keeps a matrix as f32[out, in], and the sampler wants bf16[in, out], split over its devices.
`assign` transposes, casts and shards in one pass, straight from the trainer's memory.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import rawbuf

WIDTH = 256


def weights_of(trainer: torch.nn.Sequential) -> list[dict[str, Any]]:
    """Views in the sampler's structure. Nothing is copied here."""
    layers = [layer for layer in trainer if isinstance(layer, torch.nn.Linear)]
    return [{"kernel": layer.weight.T, "bias": layer.bias} for layer in layers]


def sample(weights: list[dict[str, Any]], inputs: np.ndarray) -> jax.Array:
    first, second = weights
    return jnp.tanh(inputs @ first["kernel"] + first["bias"]) @ second["kernel"] + second["bias"]


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "model"), jax.P("model"))
    torch.manual_seed(0)
    trainer = torch.nn.Sequential(
        torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH)
    )
    optimizer = torch.optim.Adam(trainer.parameters(), lr=0.003)
    inputs = torch.randn(32, WIDTH)

    weights = rawbuf.put(weights_of(trainer), sharding, dtype=jnp.bfloat16)
    for step in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(trainer(inputs), inputs).backward()
        optimizer.step()

        weights = rawbuf.assign(weights, weights_of(trainer), cast=True)
        outputs = jax.jit(sample)(weights, inputs.numpy())
        assert np.allclose(outputs, trainer(inputs).detach(), atol=0.02), "the sampler is stale"
        print(f"Step {step}: the sampler's loss is {((outputs - inputs.numpy()) ** 2).mean():.3f}")
    print("The sampler followed the trainer at every step")


if __name__ == "__main__":
    main()
