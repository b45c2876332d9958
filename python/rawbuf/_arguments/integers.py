"""Checks integer arguments, which ctypes and NumPy would silently wrap or round."""

import ctypes
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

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
