"""Loads a published model into sharded bf16 arrays, and computes with it.

    pip install huggingface_hub "tokenizers>=1" tqdm
    python examples/load_safetensors.py [NAME_ON_THE_HUB | FOLDER]

Any safetensors model loads. One of the GPT-2 family, such as the default, also continues a prompt.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tqdm import tqdm

import rawbuf

FILES = ["model*.safetensors", "model.safetensors.index.json", "config.json", "tokenizer.json"]
PROMPT, LENGTH = "The capital of France is", 16

Weights = dict[str, jax.Array]


def load(folder: Path) -> Weights:
    mesh = jax.sharding.Mesh(jax.devices(), "model")

    def sharding(array: rawbuf.LazyArray) -> Any:
        by_columns = array.ndim == 2 and array.shape[1] % mesh.size == 0
        return jax.NamedSharding(mesh, jax.P(None, "model") if by_columns else jax.P())

    with rawbuf.open_safetensors(folder) as stored, tqdm(unit="B", unit_scale=True) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        shardings = {name: sharding(array) for name, array in stored.items()}
        return dict(rawbuf.put(stored, shardings, dtype="bfloat16", progress=show))


@partial(jax.jit, static_argnames=("layers", "heads"))
def gpt2(weights: Weights, tokens: jax.Array, layers: int, heads: int) -> jax.Array:
    """The most likely token after each position."""
    w = {name.removeprefix("transformer."): array for name, array in weights.items()}

    def dense(x: jax.Array, name: str) -> jax.Array:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x: jax.Array, name: str) -> jax.Array:
        return jax.nn.standardize(x, epsilon=1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens].astype(jnp.float32) + w["wpe.weight"][: len(tokens)]
    for h in (f"h.{index}" for index in range(layers)):
        qkv = dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").reshape(len(x), 3, heads, -1)
        seen = jax.nn.dot_product_attention(*qkv.swapaxes(0, 1), is_causal=True)
        x += dense(seen.reshape(x.shape), f"{h}.attn.c_proj")
        x += dense(jax.nn.gelu(dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")), f"{h}.mlp.c_proj")
    return (norm(x, "ln_f") @ w["wte.weight"].T).argmax(axis=1)


def continue_prompt(weights: Weights, folder: Path, config: dict[str, Any]) -> str:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    tokens = list(tokenizer.encode(PROMPT).ids)
    while len(tokens) < LENGTH:
        padded = jnp.array(tokens + [0] * (LENGTH - len(tokens)))
        following = gpt2(weights, padded, config["n_layer"], config["n_head"])
        tokens.append(following.tolist()[len(tokens) - 1])
    return str(tokenizer.decode(tokens))


def main(model: str = "openai-community/gpt2") -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    folder = Path(model if Path(model).exists() else snapshot_download(model, allow_patterns=FILES))
    weights = load(folder)
    name, largest = max(weights.items(), key=lambda item: item[1].size)
    print(f"Loaded {len(weights)} tensors onto {jax.device_count()} devices")
    print(f"{name} is {jax.typeof(largest)}, of norm {jnp.linalg.vector_norm(largest):.4g}")

    described = folder / "config.json"
    config = json.loads(described.read_bytes()) if described.exists() else {}
    if config.get("model_type") == "gpt2":
        print(continue_prompt(weights, folder, config))


if __name__ == "__main__":
    main(*sys.argv[1:])
