"""Copies the arrays of a save aside, so that their owner may change them while it writes."""

import math
from collections.abc import Sequence

from rawbuf._arguments.devices import space_handle
from rawbuf._buffers.forms import Located, Part, dense_strides, form_of, row_major
from rawbuf._buffers.plans import copy_now
from rawbuf._files.summing import Portion
from rawbuf._native.library import api, create_owned

_ALIGNMENT = 64


def captured(portions: Sequence[Portion]) -> list[Located]:
    """Each portion in new host memory. Its boxes are row-major, and so are written directly."""
    size = sum([it.own_bytes + _ALIGNMENT * len(it.own_boxes) for it in portions])
    # The pool keeps the pages for the next save. Fresh ones would take most of the time.
    space = space_handle("cpu", "unpinned_host")
    room = create_owned(api.raw_destroy, api.raw_allocate, space, size)
    place, copies = api.raw_host_pointer(room) or 0, []
    for portion in portions:
        dtype, shape, parts, places = portion.source.form.dtype, portion.source.form.shape, [], []
        for origin, extent in portion.own_boxes:
            strides = dense_strides(extent, dtype.itemsize)
            parts.append(Part(row_major(dtype, extent), origin, strides))
            places.append(place := place + -place % _ALIGNMENT)
            place += math.prod(extent) * dtype.itemsize
        copies.append(Located(form_of(dtype, shape, tuple(parts)), places, room))
    copy_now([it.source for it in portions], copies)
    return copies
