"""`jax.device_put` and read-back: rawbuf beside memcpy, stock JAX and NumPy."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import jax
import ml_dtypes
import numpy as np
from benches.children import WARM_HEAP, in_child
from benches.measure import OURS, Row, Table, Timer, timer

from rawbuf._native.library import api, create, create_client, wait
from rawbuf._native.table import HostArray

MEMCPY, STOCK, WARM, NUMPY = "memcpy", "stock", "warm stock", "NumPy"


@dataclass(frozen=True)
class Source:
    """A host array: stored with the dimensions `dims`, and seen in the order of `axes`.

    Without `axes` the order is reversed, so a matrix is transposed.
    """

    dtype: str
    dims: tuple[int, ...]
    axes: tuple[int, ...] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.dims) * np.dtype(self.dtype).itemsize

    def make(self) -> np.ndarray:
        """Random contents, the same in every process."""
        values = 16 if self.dtype == "int4" else 256
        data = np.random.default_rng(0).integers(values, size=self.nbytes, dtype=np.uint8)
        return unaligned(data.view(self.dtype).reshape(self.dims)).transpose(self.axes)


def unaligned(values: np.ndarray) -> np.ndarray:
    """A copy. Stock JAX would share, not copy, a source that starts on a 64-byte boundary."""
    room = np.empty(values.nbytes + 64, np.uint8)
    copy = room[(16 - room.ctypes.data) % 64 :][: values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


def bits(array: object) -> np.ndarray:
    """A view as integers, which compare exactly and which NumPy copies fastest."""
    on_host = np.asarray(array)
    if on_host.itemsize > 8:
        return on_host[..., None].view("u8")
    return on_host.view(f"u{on_host.itemsize}")


def same(result: object, source: np.ndarray) -> bool:
    return np.array_equal(bits(result), bits(source))


def touched(shape: int | tuple[int, ...], dtype: np.typing.DTypeLike = np.uint8) -> np.ndarray:
    """A destination whose pages are already mapped."""
    return np.ones(shape, dtype)


def put_timer(source: np.ndarray, platform: str) -> Timer:
    device = jax.devices(platform)[0]

    def device_put() -> jax.Array:
        return jax.device_put(source, device).block_until_ready()

    def is_a_copy(array: jax.Array) -> bool:
        return array.unsafe_buffer_pointer() != source.ctypes.data and same(array, source)

    return timer(device_put, is_a_copy)


def stock_put_timer(source: Source) -> Timer:
    return put_timer(source.make(), "cpu")


def memcpy_timer(source: np.ndarray) -> Timer:
    src, dst = bits(source).ravel("K").view(np.uint8), touched(source.nbytes)
    libc_memcpy = ctypes.CDLL(None).memcpy
    libc_memcpy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
    arguments = dst.ctypes.data, src.ctypes.data, src.size
    return timer(lambda: libc_memcpy(*arguments), lambda _: same(dst, src))


def unpack_int4(packed: np.ndarray, out: np.ndarray) -> np.ndarray:
    np.bitwise_and(packed, 15, out=out[..., 0::2])
    np.right_shift(packed, 4, out=out[..., 1::2])
    return out


def numpy_timer(source: np.ndarray) -> Timer:
    """NumPy writing the device's form into an array that it already has."""
    src = bits(source)
    out = touched(src.shape, src.dtype)
    if source.dtype != ml_dtypes.int4:
        return timer(lambda: np.copyto(out, src), lambda _: same(out, source))
    packed = touched((*src.shape[:-1], src.shape[-1] // 2))

    def numpy_pack() -> None:
        np.multiply(src[..., 1::2], 16, out=packed)
        np.bitwise_or(packed, src[..., 0::2], out=packed)

    return timer(numpy_pack, lambda _: same(unpack_int4(packed, out), source))


@contextmanager
def put_contenders(source: Source) -> Iterator[dict[str, Timer]]:
    array = source.make()
    yield {
        OURS: put_timer(array, "rawbuf"),
        MEMCPY: memcpy_timer(array),
        STOCK: put_timer(array, "cpu"),
        WARM: in_child(WARM_HEAP, partial(stock_put_timer, source)),
        NUMPY: numpy_timer(array),
    }


@contextmanager
def small_put_contenders() -> Iterator[dict[str, Timer]]:
    """The cost of a call. Page faults play no part, and a second process would only add noise."""
    array = Source("uint8", (256,)).make()
    yield {OURS: put_timer(array, "rawbuf"), STOCK: put_timer(array, "cpu")}


def stock_read_timer(source: Source) -> Timer:
    """Stock JAX cannot read into a caller's array, so it allocates one."""
    expected = source.make()

    def run(check: bool) -> float:
        # An array keeps the host copy of its first read, so each round needs a new one.
        array = jax.device_put(expected, jax.devices("cpu")[0]).block_until_ready()
        return timer(lambda: np.asarray(array), lambda result: same(result, expected))(check)

    return run


@contextmanager
def table_read_timer(source: np.ndarray) -> Iterator[Timer]:
    """Our C table reading a vector of int4 into an array that the caller has."""
    client = create_client(backend="cpu")
    shape = create(api.shape_parse, f"s4[{source.size}]".encode())
    out = touched(source.size)
    src, dst = (ctypes.byref(HostArray(each.ctypes.data, each.nbytes)) for each in (source, out))
    space = create(api.device_memory_space, create(api.client_device, client, 0), None)
    buffer = create(api.buffer_from_literal, space, shape, None, src, 1)

    def read_literal() -> None:
        wait(create(api.buffer_read_literal, buffer, None, dst, 1, None, 0))

    yield timer(read_literal, lambda _: same(out, source))
    api.buffer_destroy(buffer)
    api.shape_destroy(shape)
    api.client_destroy(client)


@contextmanager
def read_contenders(source: Source) -> Iterator[dict[str, Timer]]:
    array = source.make()
    packed, out = bits(array)[0::2] | bits(array)[1::2] << 4, touched(array.size)
    with table_read_timer(array) as ours:
        yield {
            OURS: ours,
            MEMCPY: memcpy_timer(array),
            STOCK: stock_read_timer(source),
            WARM: in_child(WARM_HEAP, partial(stock_read_timer, source)),
            NUMPY: timer(lambda: unpack_int4(packed, out), lambda result: same(result, array)),
        }


def put_row(name: str, source: Source, memcpy: float, stock: float, warm: float) -> Row:
    targets = {MEMCPY: memcpy, STOCK: stock, WARM: warm}
    return Row(name, source.nbytes, partial(put_contenders, source), targets)


INT4 = Source("int4", (1 << 26,))
IMAGES = Source("uint8", (256, 224, 224, 3), axes=(0, 3, 1, 2))

TABLE = Table(
    "device_put",
    [MEMCPY, STOCK, WARM, NUMPY],
    [
        put_row("contiguous, 64 MiB", Source("float32", (1 << 24,)), 1.2, 6, 1.2),
        put_row("f32[4096,4096] transposed", Source("float32", (4096, 4096)), 0.8, 8, 2),
        put_row("f32[4001,4003] transposed", Source("float32", (4001, 4003)), 0.6, 5, 1.5),
        put_row("bf16[4096,8192] transposed", Source("bfloat16", (4096, 8192)), 0.6, 8, 3),
        put_row("u8[8192,8192] transposed", Source("uint8", (8192, 8192)), 0.5, 8, 4),
        put_row("u8[256,224,224,3] to channels first", IMAGES, 0.8, 6, 2),
        put_row("int4[2^26] packed", INT4, 1.5, 5, 1.2),
        put_row("int4[8192,8192] transposed, packed", Source("int4", (8192, 8192)), 0.5, 4, 2.5),
        Row(
            "int4[2^26] read back, by the C table",
            INT4.nbytes,
            partial(read_contenders, INT4),
            {MEMCPY: 1.0, WARM: 1.2},
        ),
        Row("256 bytes", None, small_put_contenders, {STOCK: 1}, rounds_factor=100),
    ],
)
