"""Describes arrays to the library: a `Form` is the layout, and `Located` adds the addresses."""

import ctypes
import functools
import itertools
from array import array as packed_list
from collections.abc import Callable, Sequence
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np

from rawbuf._arguments import host, shapes
from rawbuf._arguments.host import Array, DType
from rawbuf._buffers.views import View
from rawbuf._interop.owner import Handle, Writes
from rawbuf._native import table
from rawbuf._native.error import Error
from rawbuf._native.library import api

_FIELDS = [name for name, *_ in table.View._fields_]
_ARRAY, RAW, DATA, MEDIUM = map(_FIELDS.index, ("array", "raw", "data", "medium"))

Dims: TypeAlias = tuple[int, ...]
# An origin and an extent.
Box: TypeAlias = tuple[Dims, Dims]
# The type and shape of each array, by name.
Layout: TypeAlias = dict[str, tuple[DType, Dims]]


class Part(NamedTuple):
    """One shard of an array, or all of it."""

    shape: shapes.Shape
    origin: Dims | None = None
    strides: Dims | None = None
    # Where its first element is in a medium, or with strides in a raw buffer on a GPU, in bytes.
    offset: int = 0
    # As in `Form`, where that differs for this part.
    field: int | None = None


class Form:
    """How an array lies in memory. Equal ones from `form_of` are one object, with one plan."""

    def __init__(
        self,
        dtype: DType,
        shape: Dims,
        parts: tuple[Part, ...],
        field: int | None = DATA,
        spaces: tuple[int, ...] = (),
    ) -> None:
        """`field` says where a `rawbuf_view` holds each part's memory: RAW, DATA or MEDIUM. It is
        None for results of an XLA call. `spaces` has the memory space of each result or raw buffer.
        """
        self.dtype, self.shape, self.parts = dtype, shape, parts
        self.field, self.spaces, self.is_in_medium = field, spaces, field == MEDIUM


form_of = functools.lru_cache(maxsize=8192)(Form)


class Located(NamedTuple):
    """An array's form, the address or handle of each part, and what keeps those valid."""

    form: Form
    places: Sequence[int]
    owner: object
    check: Callable[[], None] | None = None
    """Runs after a copy from or to the array, and raises if its memory was taken away."""
    fit: "Callable[[Located | None], tuple[Located, Located | None]] | None" = None
    """A lazy array has no parts until this gives both sides of its copy to a destination."""


def locate_host(array: Array) -> Located:
    form = _host_form(array.dtype, array.shape, array.strides)
    return Located(form, (host.address(array),), array)


@functools.lru_cache(maxsize=4096)
def _host_form(dtype: DType, dims: Dims, strides: Dims) -> Form:
    return Form(dtype, dims, (Part(row_major(dtype, dims), None, strides),))


@functools.lru_cache(maxsize=4096)
def row_major(dtype: DType, dims: Dims) -> shapes.Shape:
    return shapes.build(shapes.required_type(dtype), dims, range(len(dims))[::-1])


@functools.lru_cache(maxsize=4096)
def laid_out(element_type: str, dims: Dims, minor_to_major: Dims, bits: int) -> shapes.Shape:
    return shapes.build(element_type, dims, minor_to_major, is_packed=bits < 8)


def dense_strides(shape: Sequence[int], itemsize: int) -> Dims:
    return tuple(itertools.accumulate(shape[::-1], mul, initial=itemsize))[-2::-1]


def medium_form(dtype: DType, dims: Dims, offset: int, boxes: Sequence[Box]) -> Form:
    """Some boxes of a row-major array that is at `offset` in a medium."""
    strides = dense_strides(dims, dtype.itemsize)
    parts = [
        Part(row_major(dtype, extent), origin, strides, offset + sum(map(mul, origin, strides)))
        for origin, extent in boxes
    ]
    return form_of(dtype, dims, tuple(parts), MEDIUM)


def locate(view: View, *, is_written: bool = False) -> Located:
    if view.host is not None:
        return locate_host(view.host)
    parts = tuple([Part(buffer._shape_for(None), origin) for origin, buffer in view.shards])
    handles = [buffer._source() for _, buffer in view.shards]
    found = locate_handles(view.dtype, view.shape, parts, handles)
    writes = [it.owner.writes for it in handles if is_written and it.owner and it.owner.writes]
    return found._replace(check=functools.partial(_wrote, writes)) if writes else found


def _wrote(writes: list[Writes]) -> None:
    for each in writes:
        each.wrote()


def locate_handles(
    dtype: DType, shape: Dims, parts: tuple[Part, ...], handles: list[Handle]
) -> Located:
    form = form_of(dtype, shape, parts, RAW, tuple(map(api.raw_memory_space, handles)))
    places = [ctypes.cast(it._as_parameter_, ctypes.c_void_p).value or 0 for it in handles]
    return Located(form, places, handles)


def fitted(src: Sequence[Located], dst: Sequence[Located]) -> tuple[list[Located], list[Located]]:
    """Both sides of a copy, in which each lazy array has its views."""
    src, dst = list(src), list(dst)
    for index, each in enumerate(src):
        if each.fit:
            src[index], target = each.fit(dst[index])
            dst[index] = target or dst[index]
    return src, dst


def roots(array: Located) -> Sequence[Located]:
    """The arrays in memory that a source reads."""
    return getattr(array.owner, "sources", ()) if array.fit else [array]


def check_copied(arrays: Sequence[Located]) -> None:
    """Runs the check of each array. An error gives its index, as the library's do."""
    for index, array in enumerate(arrays):
        if array.check:
            try:
                array.check()
            except Error as error:
                raise Error(error.code, f"array {index}: {error.args[1]}") from None


def places_of(arrays: Sequence[Located]) -> list[int]:
    return [*itertools.chain.from_iterable([array.places for array in arrays])]


def views_of(arrays: Sequence[Located], numbers: Dims = ()) -> tuple[object, int]:
    """The two arguments that give a slot the views of `arrays`, numbered from 0 by default."""
    views = _views(tuple([array.form for array in arrays]), numbers)
    return _Rows(views, places_of(arrays)), len(views.rows)


class _Views:
    """A `rawbuf_view` for each part of some forms, without its memory."""

    def __init__(self, forms: Sequence[Form], numbers: Dims) -> None:
        self._kept: list[object] = [forms]  # The rows point into these.
        described = {form: [*map(self._row, form.parts)] for form in dict.fromkeys(forms)}
        rows = [*itertools.chain.from_iterable(map(described.__getitem__, forms))]
        self.rows = np.array(rows, np.uint64).reshape(len(rows), len(_FIELDS))
        counts = [len(form.parts) for form in forms]
        self.rows[:, _ARRAY] = np.repeat(numbers or np.arange(len(forms)), counts)
        fields = np.array([it.field or form.field or 0 for form in forms for it in form.parts], int)
        self.is_named = fields != 0
        self.cells = (np.arange(len(rows)) * len(_FIELDS) + fields)[self.is_named]

    def _row(self, part: Part) -> tuple[int, ...]:
        origin, strides = self._keep(part.origin), self._keep(part.strides)
        return 0, part.shape._as_parameter_, origin, 0, 0, strides, 0, part.offset

    def _keep(self, numbers: Dims | None) -> int:
        if numbers is None:
            return 0
        self._kept.append(listed := packed_list("q", (*numbers, 0)))
        return listed.buffer_info()[0]


_views = functools.lru_cache(maxsize=32)(_Views)


class _Rows:
    """Passes views with their memory to a slot, and keeps all that they point to until then."""

    def __init__(self, views: _Views, places: list[int]) -> None:
        self._views, self._rows = views, views.rows.copy()
        self._rows.put(views.cells, np.array(places, np.uint64)[views.is_named])
        self._as_parameter_ = host.address(self._rows)
