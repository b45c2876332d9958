"""Round trips and speed beside stock CUDA JAX. Prints rows for run.sh, as bench.c does."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from measure import Timer, interleave, timer

import rawbuf

REHEARSAL = "GPU_CHECK_REHEARSAL" in os.environ
SIDE, ROUNDS = (256, 1) if REHEARSAL else (8192, 9)
TYPES = [np.bool_, jnp.int4, np.uint8, jnp.bfloat16, np.float32, np.complex64]
RANDOM = np.random.default_rng(0)


def row(verdict: str, name: str, result: str) -> None:
    print(verdict, name, result, sep="\t", flush=True)


def is_same(array: Any, expected: np.ndarray) -> bool:
    found = np.asarray(array)
    return found.dtype == expected.dtype and np.array_equal(found, expected)


def round_trips(name: str, *devices: Any) -> None:
    """Takes arrays of several types, shapes and strides through each device in turn."""
    wrong, count = [], 0
    for dtype in TYPES:
        whole = RANDOM.integers(0, 8, (1031, 517)).astype(dtype)
        for host in whole, whole.T, whole[::-3, 1::2], whole[:0], whole[0, 0, ...]:
            array = host
            for device in devices:
                array = jax.device_put(array, device)
            count += 1
            if not is_same(array, host):
                wrong.append(f"{host.dtype}{list(host.shape)}")
    row("FAILED" if wrong else "ok", name, " ".join(wrong) or f"{count} arrays")


def upload(host: np.ndarray, device: Any) -> Timer:
    return timer(
        lambda: jax.device_put(host, device).block_until_ready(), lambda got: is_same(got, host)
    )


def download(host: np.ndarray, device: Any) -> Timer:
    def run(check: bool) -> float:
        # JAX keeps what it has downloaded, so each round needs a new array.
        array = jax.device_put(host, device).block_until_ready()
        return timer(lambda: np.asarray(array), lambda got: is_same(got, host))(check)

    return run


def compare_speed(devices: dict[str, Any]) -> None:
    host = RANDOM.random((SIDE, SIDE), np.float32)
    works = [("upload", upload, host), ("transposed upload", upload, host.T)]
    for title, work, array in [*works, ("download", download, host)]:
        seconds = interleave({who: work(array, device) for who, device in devices.items()}, ROUNDS)
        speed = {who: array.nbytes / 1e9 / np.median(times) for who, times in seconds.items()}
        name = f"JAX {title}, f32[{SIDE},{SIDE}]"
        if REHEARSAL:
            row("ok", name, "right result; no GPU, so no speed")
        elif "stock" not in speed:
            row("ok", name, f"{speed['ours']:.1f} GB/s; nothing to compare with")
        else:
            ratio = speed["ours"] / speed["stock"]
            result = f"{speed['ours']:.1f} GB/s; stock {speed['stock']:.1f}; {ratio:.2f} times"
            row("ok" if ratio >= 1 else "MISS", name, f"{result} (target 1)")


def main() -> None:
    rawbuf.initialize()
    ours = jax.devices("rawbuf_cuda")[0]
    round_trips(f"JAX {jax.__version__} round trips", ours)
    try:
        stock = jax.devices("cuda")[0]
    except RuntimeError:
        row("skipped", "beside stock CUDA JAX", "this host has no CUDA JAX: nothing was compared")
        compare_speed({"ours": ours})
    else:
        round_trips("round trips through stock CUDA JAX", stock, ours, stock, ours)
        compare_speed({"ours": ours, "stock": stock})


if __name__ == "__main__":
    main()
