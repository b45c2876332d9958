"""Seeded random shapes, permutations, views and tiles, to the device and back."""

import ctypes
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from benches.children import WARM_HEAP, in_child
from benches.device_put import MEMCPY, WARM, Source, memcpy_timer, put_timer, same
from benches.measure import OURS, Row, Table, Timer, timer

import rawbuf
from rawbuf._arguments.host import describe
from rawbuf._arguments.shapes import of_array
from rawbuf._native.library import api, create, wait

CASES = 56
DTYPES = ["int4", "uint8", "bfloat16", "float32", "uint64", "complex128"]
TILE = 8, 128


@dataclass(frozen=True)
class Case:
    """A permuted host array, whose stored dimension `stepped` is walked in steps of `step`."""

    source: Source
    stepped: int
    step: int
    tiled: bool

    @property
    def name(self) -> str:
        notes = f" step {self.step} in {self.stepped}" * (self.step != 1) + " tiled" * self.tiled
        text = f"{self.source.dtype}{list(self.source.dims)} to {list(self.source.axes or ())}"
        return text.replace(", ", ",") + notes

    @property
    def layout(self) -> str:
        order = ",".join(map(str, reversed(range(len(self.source.dims)))))
        return f"{{{order}:T({TILE[0]},{TILE[1]})}}" if self.tiled else f"{{{order}}}"

    def make(self) -> np.ndarray:
        dims = list(self.source.dims)
        dims[self.stepped] *= abs(self.step)
        stored = Source(self.source.dtype, tuple(dims), tuple(range(len(dims)))).make()
        view = stored[(slice(None),) * self.stepped + (slice(None, None, self.step),)]
        return view.transpose(self.source.axes)


def random_case(seed: int) -> Case:
    """Of 16 to 48 MiB. One dimension in five is tiny."""
    rng = random.Random(seed)
    dtype, tiled = DTYPES[seed % len(DTYPES)], seed % 7 == 0 and seed % len(DTYPES) != 0
    # Tiles on short dimensions would hold more padding than data.
    rank = 2 if tiled else rng.randint(2, 6)
    left, dims = rng.uniform(16, 48) * 2**20 / np.dtype(dtype).itemsize, []
    for remaining in range(rank, 1, -1):
        fair = int(left ** (1 / remaining) * rng.uniform(0.5, 1.5)) + 1
        dims.append(rng.randint(2, 8) if rng.random() < 0.2 and not tiled else fair)
        left /= dims[-1]
    dims.append(math.ceil(left))
    rng.shuffle(dims)
    axes = list(range(rank))
    while axes == sorted(axes):
        rng.shuffle(axes)
    step = rng.choice([-1, 2]) if rng.random() < 0.25 else 1
    return Case(Source(dtype, tuple(dims), tuple(axes)), rng.randrange(rank), step, tiled)


def wide_put_timer(case: Case, platform: str) -> Timer:
    """`jax.device_put`, which by default would narrow 64-bit types."""
    put = put_timer(case.make(), platform)

    def run(check: bool) -> float:
        with jax.enable_x64(True):
            return put(check)

    return run


def in_tiles(matrix: np.ndarray) -> bytes:
    padded = np.zeros([n + -n % t for n, t in zip(matrix.shape, TILE, strict=True)], matrix.dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded.reshape(-1, TILE[0], padded.shape[1] // TILE[1], TILE[1]).swapaxes(1, 2).tobytes()


def upload_timer(case: Case) -> Timer:
    if not case.tiled:
        return wide_put_timer(case, "rawbuf")
    view = case.make()
    upload = partial(rawbuf.upload, view, case.layout)
    return timer(upload, lambda buffer: buffer.read().tobytes() == in_tiles(view))


@contextmanager
def to_device(case: Case) -> Iterator[dict[str, Timer]]:
    timers = {OURS: upload_timer(case), MEMCPY: memcpy_timer(case.make())}
    if not case.tiled:  # Stock JAX has no tiles on the CPU.
        timers[WARM] = in_child(WARM_HEAP, partial(wide_put_timer, case, "cpu"))
    yield timers


@contextmanager
def at_each_level(case: Case) -> Iterator[dict[str, Timer]]:
    """A level is a cap, so on a CPU without AVX-512 two of these are the same."""
    levels = {OURS: "avx2", "avx512": "avx512", "portable": "portable"}
    make_timer = partial(upload_timer, case)
    yield {name: in_child({"RAWBUF_SIMD": level}, make_timer) for name, level in levels.items()}


@contextmanager
def to_host(case: Case) -> Iterator[dict[str, Timer]]:
    """Into the caller's view, which stock JAX cannot do."""
    expected, out = case.make(), case.make()
    out[...] = 0
    shape, host = of_array(out, case.layout), ctypes.byref(describe(out))
    origin, extent = ((ctypes.c_int64 * out.ndim)(*box) for box in ((), out.shape))
    with rawbuf.upload(expected, case.layout) as buffer:

        def read() -> None:
            raw = buffer._source()
            wait(create(api.raw_read_region, raw, shape, origin, extent, host, None, 0))

        yield {OURS: timer(read, lambda _: same(out, expected)), MEMCPY: memcpy_timer(expected)}


_CASES = [random_case(seed) for seed in range(CASES)]
TO_DEVICE = Table(
    "random shapes to the device",
    [MEMCPY, WARM],
    [
        Row(case.name, case.source.nbytes, partial(to_device, case), {MEMCPY: 0.5, WARM: 1})
        for case in _CASES
    ],
    mean_targets={MEMCPY: 0.9},
)
TO_HOST = Table(
    "random shapes to the host",
    [MEMCPY],
    [Row(case.name, case.source.nbytes, partial(to_host, case), {MEMCPY: 0.5}) for case in _CASES],
    mean_targets={MEMCPY: 0.9},
)
LEVELS = Table(
    "capped at AVX2",
    ["avx512", "portable"],
    [Row(case.name, case.source.nbytes, partial(at_each_level, case), {}) for case in _CASES],
    mean_targets={"avx512": 0.8},
)
