"""NumPy arrays to and from our C table."""

import ctypes
from contextlib import contextmanager

import numpy as np

from rawbuf._native.library import api, create, wait
from rawbuf._native.table import HostArray


@contextmanager
def owned(kind, slot, *args):
    """The handle that `slot` creates, destroyed at the end of the block."""
    handle = create(slot, *args)
    try:
        yield handle
    finally:
        getattr(api, f"{kind}_destroy")(handle)


def run(slot, *args):
    """Calls a slot that starts work, with nothing to wait for, and waits for its event."""
    wait(create(slot, *args, None, 0))


def int64s(values):
    return (ctypes.c_int64 * len(values))(*values)


def shape_text(name, dims, minor_to_major, tile=()):
    dims, order, tile = (",".join(map(str, each)) for each in (dims, minor_to_major, tile))
    layout = f"{order}:T({tile})" if tile else order
    return f"{name}[{dims}]{{{layout}}}" if layout else f"{name}[]"


def shape(text):
    return owned("shape", api.shape_parse, text.encode())


def host_array(array, with_strides=True):
    """A pointer to the description of `array`, which the caller keeps alive."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    described = HostArray(low, high - low, array.ctypes.data - low)
    if with_strides:
        described.byte_strides = ctypes.cast(int64s(array.strides), ctypes.c_void_p)
    return ctypes.byref(described)


def read_raw(raw):
    data = np.empty(api.raw_size(raw), np.uint8)
    run(api.raw_read, raw, 0, data.ctypes.data, data.size)
    return data


def buffer_bytes(buffer):
    with owned("raw", api.buffer_alias, buffer) as raw:
        return read_raw(raw)


def jax_alias(space, array):
    """A raw buffer over the memory of a one-device `jax.Array`."""
    address = array.block_until_ready().unsafe_buffer_pointer()
    size = array.on_device_size_in_bytes()
    return owned("raw", api.raw_wrap, space, address, size, 0, None, None)
