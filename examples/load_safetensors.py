"""Loads a safetensors file from a memory map into arrays that already exist.

Each tensor's bytes go from the page cache to where its array lives, so the weights are never held
twice and compiled functions carry on with the same arrays. It needs the `safetensors` package.
"""

import json
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import rawbuf

DTYPE_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int8": "I8"}


def load_into(weights: dict[str, jax.Array], path: Path) -> None:
    # The file holds the length of a JSON header, the header, and then the tensors' bytes.
    file = np.memmap(path, np.uint8, mode="r")
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header = json.loads(file[8:data_start].tobytes())

    # Raw copies know only bytes, so check every tensor before any array changes.
    sources = {}
    for name, array in weights.items():
        begin, end = header[name]["data_offsets"]
        sources[name] = file[data_start + begin : data_start + end]
        found = header[name]["dtype"], tuple(header[name]["shape"]), sources[name].nbytes
        wanted = DTYPE_NAMES[array.dtype.name], array.shape, array.nbytes
        if found != wanted:
            raise ValueError(f"{path} has {name} as {found}, but the array is {wanted}")

    for name, array in weights.items():
        with rawbuf.alias(array) as device:
            device.write(sources[name]).wait()


def model(weights: dict[str, jax.Array], tokens: np.ndarray) -> jax.Array:
    return weights["embedding"][tokens] @ weights["head"] * weights["scale"]


def main() -> None:
    random = np.random.default_rng(0)
    trained = {
        "embedding": random.normal(size=(1000, 64)).astype(jnp.bfloat16),
        "head": random.integers(-128, 128, size=(64, 10), dtype=np.int8),
        "scale": random.random(10, dtype=np.float32),
    }
    weights = {name: jnp.zeros(each.shape, each.dtype) for name, each in trained.items()}
    predict, tokens = jax.jit(model), np.array([7, 512, 999])
    # The check also waits for the result: nothing may still be reading when we write.
    assert not predict(weights, tokens).any()

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.safetensors")
        safetensors.numpy.save_file(trained, path)
        load_into(weights, path)

    for name, array in weights.items():
        assert np.array_equal(rawbuf.refresh(array), trained[name]), f"{name} differs"
        print(f"Loaded {name}: {array.dtype}{list(array.shape)}")
    assert jnp.array_equal(predict(weights, tokens), predict(trained, tokens)), "jit saw old bytes"
    print("The compiled model now predicts with the file's weights")


if __name__ == "__main__":
    main()
