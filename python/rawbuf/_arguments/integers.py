"""Checks integer arguments, which ctypes and NumPy would silently wrap or round."""

import ctypes
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rawbuf._native.error import invalid, type_name

INT64_MAX = 2**63 - 1


def int64(value: Any, name: str) -> int:
    """`value` as an int that fits a signed 64-bit parameter."""
    try:
        number = operator.index(value)
    except TypeError:
        raise invalid(f"{name} must be an integer, not {type_name(value)}") from None
    if abs(number) > INT64_MAX:
        raise invalid(f"{name} is {number}, which overflows 64 bits")
    return number


def coordinates(values: Iterable[int], name: str, rank: int) -> "ctypes.Array[ctypes.c_int64]":
    """A C array with one integer for each dimension."""
    if not np.iterable(values):
        raise invalid(f"{name} must be a sequence of integers, not {type_name(values)}")
    numbers = [int64(value, f"an entry of {name}") for value in values]
    if len(numbers) != rank:
        raise invalid(f"{name} is {tuple(numbers)}, but the array has {rank} dimensions")
    return (ctypes.c_int64 * rank)(*numbers)


def int64_array(values: ArrayLike, name: str) -> NDArray[np.int64]:
    """An integer or an array of them, as int64."""
    if isinstance(values, int):
        return np.asarray(int64(values, name), np.int64)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise invalid(f"{name} is not an array of integers: {error}") from None
    if array.size and array.dtype.kind not in "iu":
        raise invalid(f"{name} must hold integers that fit 64 bits, not {array.dtype}")
    if array.size and array.dtype.kind == "u":
        int64(array.max(), f"an entry of {name}")
    return array.astype(np.int64, copy=False)
