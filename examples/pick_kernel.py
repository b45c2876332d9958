"""Picks the fastest kernel for `z = x * y` that is right and stays within its buffers.

The kernels take raw pointers, as compiled ones do. Two of them have a bug.
"""

import ctypes
import timeit
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import rawbuf

COUNT = 100_003
Kernel = Callable[[int, int, int, int], None]


def floats(address: int, count: int) -> NDArray[np.float32]:
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


def whole(x: int, y: int, z: int, count: int) -> None:
    np.multiply(floats(x, count), floats(y, count), out=floats(z, count))


def blocked(x: int, y: int, z: int, count: int) -> None:
    for start in range(0, count, 4096):
        whole(x + 4 * start, y + 4 * start, z + 4 * start, min(4096, count - start))


def rounds_up(x: int, y: int, z: int, count: int) -> None:
    """Right in every element, but it clears a whole number of vectors first."""
    floats(z, (count + 7) // 8 * 8).fill(0)
    whole(x, y, z, count)


def rounds_down(x: int, y: int, z: int, count: int) -> None:
    """Within its buffers, but it forgets the elements after the last whole vector."""
    whole(x, y, z, count // 8 * 8)


def trial(kernel: Kernel) -> float | str:
    """The kernel's time in seconds, or the reason to reject it."""
    shape = f"f32[{COUNT}]"
    # The values are seeded, so every kernel starts from the same ones.
    with rawbuf.KernelBuffers([shape, shape], shape) as buffers:
        (x, y), (z,) = buffers.inputs, buffers.outputs
        expected, arguments = x.read_array() * y.read_array(), (x.ptr, y.ptr, z.ptr, COUNT)
        kernel(*arguments)
        try:
            buffers.check()
        except rawbuf.RedzoneError as error:
            return str(error)
        if not (comparison := rawbuf.compare(z, expected, tolerance=1e-6)):
            return str(comparison)
        return min(timeit.repeat(lambda: kernel(*arguments), number=1, repeat=20))


def main() -> None:
    times = {}
    for kernel in (blocked, rounds_up, rounds_down, whole):
        outcome = trial(kernel)
        if isinstance(outcome, str):
            print(f"{kernel.__name__}: rejected: {outcome}")
        else:
            print(f"{kernel.__name__}: {outcome * 1e6:.1f} us")
            times[kernel.__name__] = outcome
    print(f"picked {min(times, key=times.__getitem__)}")


if __name__ == "__main__":
    main()
