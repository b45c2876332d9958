"""rawbuf in stock JAX: transfers, a write in place, a caught overrun, and speed.

Run it with scripts/demo.sh. It stops with an error if anything that it shows is wrong.
"""

import ctypes
import statistics
import sys
import time

import jax
import ml_dtypes
import numpy as np

import rawbuf


def expect(is_right: object, what: str) -> None:
    if not is_right:
        sys.exit(f"error: expected {what}")


def put_arrays(device: jax.Device) -> jax.Array:
    print("1. Put arrays on a rawbuf device")
    matrix = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16).T
    on_device = jax.device_put(matrix, device)
    print(f"   transposed bf16 matrix: {on_device.tolist()}")
    expect(np.array_equal(on_device, matrix), "the matrix to read back unchanged")

    values = [-8, -1, 0, 7, 3, 3, -2, 5]
    weights = jax.device_put(np.array(values, ml_dtypes.int4), device)
    size = weights.on_device_size_in_bytes()
    print(f"   int4 weights:           {weights.tolist()}, packed into {size} bytes")
    expect(weights.tolist() == values and size == 4, "the same eight weights in four bytes")
    return weights


def write_in_place(weights: jax.Array) -> None:
    print("2. Overwrite bytes 1 and 2 of the weights in place, through a raw alias")
    address = weights.unsafe_buffer_pointer()
    with rawbuf.alias(weights) as raw:
        raw.write(b"\x21\x43", offset=1).wait()

    # JAX keeps the host copy of its first read, so read through a new array on the same memory.
    changed = rawbuf.refresh(weights)
    print(f"   after writing 21 43:    {changed.tolist()}")
    expect(changed.tolist() == [-8, -1, 1, 2, 3, 4, -2, 5], "four new weights and no other change")
    expect(changed.unsafe_buffer_pointer() == address, "the array to stay where it was")


def catch_overrun() -> None:
    print("3. Catch a kernel that writes 14 bytes into a guarded buffer of 13")
    out = rawbuf.guarded(13, "uint8", name="out")
    ctypes.memset(out.ptr, 0x2A, 14)
    found = []
    try:
        out.check()
    except rawbuf.RedzoneError as error:
        print("  ", error)
        found = [(each.side, each.first, each.nbytes) for each in error.violations]
    expect(found == [("right", 0, 1)], "damage to the one byte after the buffer")


def gigabytes_per_second(source: np.ndarray, device: jax.Device) -> float:
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        array = jax.device_put(source, device).block_until_ready()
        seconds.append(time.perf_counter() - start)
    bits = f"u{source.itemsize}"
    expect(np.array_equal(np.asarray(array).view(bits), source.view(bits)), "an exact transfer")
    return source.nbytes / statistics.median(seconds) / 1e9


def compare_speed(device: jax.Device) -> None:
    print(f"{'4. jax.device_put of 64 MiB, in GB/s':38}rawbuf  stock JAX")
    # Stock JAX would share, not copy, a source that starts on a 64-byte boundary.
    data = np.random.default_rng(0).integers(16, size=(64 << 20) + 64, dtype=np.uint8)
    data = data[(16 - data.ctypes.data) % 64 :][: 64 << 20]
    sources = {
        "contiguous": data,
        "f32[4096,4096], transposed": data.view(np.float32).reshape(4096, 4096).T,
        "int4, packed": data.view(ml_dtypes.int4),
    }
    for name, source in sources.items():
        ours = gigabytes_per_second(source, device)
        stock = gigabytes_per_second(source, jax.devices("cpu")[0])
        print(f"   {name:35}{ours:6.1f}{stock:11.1f}   {ours / stock:.1f}x")


def main() -> None:
    rawbuf.initialize()
    device = jax.devices("rawbuf")[0]
    print(f"JAX {jax.__version__} has {device!r}; its default is still {jax.default_backend()}")

    weights = put_arrays(device)
    write_in_place(weights)
    catch_overrun()
    compare_speed(device)


if __name__ == "__main__":
    main()
