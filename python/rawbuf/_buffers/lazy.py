"""Arrays that are read only when a copy needs them, and then only the parts that it needs."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from rawbuf._arguments.host import Array
from rawbuf._buffers import view_tables
from rawbuf._buffers.medium import Medium
from rawbuf._buffers.view_tables import Located
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.table import Code


class BadIndexError(Error, IndexError):
    """It is an `IndexError` too, as in NumPy."""


class BadShapeError(Error, ValueError):
    """It is a `ValueError` too, as in NumPy."""


class LazyArray:
    """An array in a file, or a peer's. Slicing, transposing and reshaping it read nothing.

    Pass it to `put`, `assign`, `get` or `save_safetensors`, or read it with `np.asarray`.
    """

    __module__ = "rawbuf"
    __slots__ = ("_medium", "_offset", "_strides", "dtype", "shape")

    def __init__(
        self,
        medium: Medium,
        offset: int,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> None:
        self._medium, self._offset, self.dtype, self.shape = medium, offset, dtype, tuple(shape)
        self._strides = tuple(dense_strides(shape, dtype.itemsize) if strides is None else strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "LazyArray":
        return self.transpose()

    def transpose(self, *axes: Any) -> "LazyArray":
        """As in NumPy."""
        order = _numbers(axes) if axes and axes[0] is not None else range(self.ndim)[::-1]
        order = [axis + self.ndim * (axis < 0) for axis in order]
        if sorted(order) != [*range(self.ndim)]:
            raise _bad_shape(f"the axes {axes} do not fit the shape {self.shape}")
        return self._with(0, [(self.shape[axis], self._strides[axis]) for axis in order])

    def reshape(self, *shape: Any, order: str = "C") -> "LazyArray":
        """As in NumPy, but a shape that would need a copy is refused."""
        dims = _numbers(shape)
        known = math.prod(size for size in dims if size != -1)
        if dims.count(-1) == 1 and known > 0:
            dims[dims.index(-1)] = self.size // known
        if min(dims, default=0) < 0 or math.prod(dims) != self.size or order != "C":
            raise _bad_shape(f"cannot reshape {self.shape} to {shape} in the order {order!r}")
        if self.size <= 1:
            return LazyArray(self._medium, self._offset, self.dtype, dims)
        if (strides := _restrided(self.shape, self._strides, dims)) is None:
            raise _bad_shape(
                f"reshaping this {self.shape} to {tuple(dims)} would need a copy: "
                "reshape before you slice or transpose, or after `put`"
            )
        return self._with(0, [*zip(dims, strides, strict=True)])

    def __getitem__(self, key: Any) -> "LazyArray":
        """NumPy's basic indexing: integers, slices, `...` and None."""
        old, new, skipped = zip(self.shape, self._strides, strict=True), [], 0
        for index in self._spelled_out(key if isinstance(key, tuple) else (key,)):
            if index is None:
                new.append((1, 0))
                continue
            size, stride = next(old)
            if isinstance(chosen := _choose(size, index), int):
                skipped += chosen * stride
            else:
                skipped += chosen.start * stride if chosen else 0
                new.append((len(chosen), chosen.step * stride if len(chosen) > 1 else 0))
        return self._with(skipped, new)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["LazyArray"]:
        return map(self.__getitem__, range(len(self)))

    # Python's defaults for these would answer without a look at the values.
    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return np.asarray(self) != other

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise _bad_shape("a lazy array can be read only as a copy")
        values: Array = np.asarray(view_tables.snapshot(self._locate()).owner, dtype)
        return values

    def __repr__(self) -> str:
        return f"<rawbuf.LazyArray {self.dtype}{list(self.shape)} in {self._medium._name}>"

    def _locate(self) -> Located:
        form = view_tables.medium_form(self.dtype, self.shape, self._strides, self._offset)
        return view_tables.locate_medium(form, self._medium._open_handle())

    def _with(self, skipped: int, axes: list[tuple[int, int]]) -> "LazyArray":
        shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
        offset = self._offset + (skipped if math.prod(shape) else 0)
        return LazyArray(self._medium, offset, self.dtype, shape, strides)

    def _spelled_out(self, key: tuple[Any, ...]) -> list[Any]:
        """The key with an entry for each dimension, and no `...`."""
        rests = [at for at, index in enumerate(key) if index is ...]
        spare = self.ndim - sum(index is not None and index is not ... for index in key)
        if len(rests) > 1 or spare < 0:
            raise _bad_index(f"the index {key} has too many entries for the shape {self.shape}")
        at = rests[0] if rests else len(key)
        return [*key[:at], *[slice(None)] * spare, *key[at + 1 :]]


class LazyArrays(Mapping[str, LazyArray]):
    """Lazy arrays by name. `put` and `assign` take it as they would a dict."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    return [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _restrided(shape: Sequence[int], strides: Sequence[int], dims: list[int]) -> list[int] | None:
    """The strides of the same elements under `dims`, if there are any. Minor axes go first."""
    old = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    new: list[int] = []
    left, step = 1, 0
    for size in reversed(dims):
        while left % size:
            more, stride = old.pop()
            if left > 1 and stride != left * step:
                return None
            left, step = left * more, step if left > 1 else stride
        new.append(step)
        left, step = left // size, step * size
    return new[::-1]


def _choose(size: int, index: Any) -> int | range:
    if isinstance(index, slice) or (np.ndim(index) == 0 and not isinstance(index, bool | np.bool_)):
        try:
            chosen: int | range = range(size)[index]
        except (IndexError, TypeError, ValueError) as error:
            raise _bad_index(f"{index!r} is no index for a size of {size}: {error}") from None
        return chosen
    raise _bad_index(f"a lazy array cannot be indexed by a {type_name(index)}: use np.asarray")


def _numbers(given: tuple[Any, ...]) -> list[int]:
    """Integers that are given one by one, or as one sequence."""
    try:
        return [*map(operator.index, given[0] if len(given) == 1 and np.ndim(given[0]) else given)]
    except TypeError as error:
        raise invalid(f"{given} are not integers: {error}") from None


def _bad_index(message: str) -> Error:
    return BadIndexError(Code.INVALID_ARGUMENT, message)


def _bad_shape(message: str) -> Error:
    return BadShapeError(Code.INVALID_ARGUMENT, message)
