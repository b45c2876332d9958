"""`Array.unsafe_raw_buffer()`: XLA's raw-buffer vtable, reached through JAX's own wrapper."""

import ctypes
import threading
from ctypes import CFUNCTYPE, byref, c_int64, c_size_t, c_void_p

import jax
import ml_dtypes
import numpy as np
import pytest
from api_helpers import MEMORY_KINDS
from arrays import assert_same

# Offsets in the vtables of PJRT_RawBuffer, PJRT_DeviceEvent and PJRT_Error.
SIZE, WRITE, READ = 40, 64, 72
EVENT_RELEASE, EVENT_THEN, EVENT_STATE = 24, 32, 56
ERROR_DESTROY, ERROR_CODE = 24, 40
READY, INVALID_ARGUMENT = 1, 3

Callback = CFUNCTYPE(None, c_void_p)


@pytest.fixture(autouse=True)
def _needs_the_method(stock):
    if not hasattr(jax.device_put(0, stock), "unsafe_raw_buffer"):
        pytest.skip(f"JAX {jax.__version__} has no unsafe_raw_buffer; it came in 0.11.1")


def word(address):
    return c_void_p.from_address(address).value


def call(vtable, offset, result, this, *args):
    function = CFUNCTYPE(result)(word(vtable + offset))
    return function(c_void_p(this), *args)


def copy(raw, direction, host, offset):
    """Copies and waits. Gives the code of the error that refused the copy, if one did."""
    event = (c_void_p * 2)()
    where = c_void_p(host.ctypes.data), c_int64(offset), c_int64(host.nbytes)
    if error := call(word(raw.ptr), direction, c_void_p, raw.ptr, *where, None, byref(event)):
        code = call(word(error), ERROR_CODE, ctypes.c_int, error)
        call(word(error), ERROR_DESTROY, None, error)
        return code
    vtable, this = event
    done = threading.Event()
    callback = Callback(lambda _: done.set())
    call(vtable, EVENT_THEN, None, this, callback, None)
    assert done.wait(60)
    assert call(vtable, EVENT_STATE, ctypes.c_int, this) == READY
    call(vtable, EVENT_RELEASE, None, this)
    return None


def put(source, target):
    array = jax.device_put(source, target).block_until_ready()
    return array, array.unsafe_raw_buffer()


@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_it_reads_packed_bytes_in_every_memory_kind(device, kind):
    sharding = jax.sharding.make_single_device_sharding(device, memory_kind=kind)
    _, raw = put(np.array([1, 2, 3, -1, 5], ml_dtypes.int4), sharding)
    assert call(word(raw.ptr), SIZE, c_size_t, raw.ptr) == 3
    packed = np.zeros(3, np.uint8)
    assert copy(raw, READ, packed, 0) is None
    assert packed.tobytes().hex() == "21f305"


@pytest.mark.parametrize("count", [4, 1 << 20])
def test_it_writes_a_range_in_place(device, count):
    expected = np.arange(count + 10, dtype=np.int32)
    array, raw = put(expected.copy(), device)
    expected[3 : 3 + count] *= -1
    assert copy(raw, WRITE, expected[3 : 3 + count], 12) is None
    assert_same(array, expected)


@pytest.mark.parametrize("offset", [-1, 13, (1 << 63) - 1])
def test_a_bad_range_is_refused_with_nothing_written(device, offset):
    array, raw = put(np.zeros(16, np.uint8), device)
    assert copy(raw, WRITE, np.ones(4, np.uint8), offset) == INVALID_ARGUMENT
    assert not np.asarray(array).any()


def test_it_keeps_the_memory_of_a_deleted_array(device):
    source = np.arange(4096, dtype=np.int32)[::-1]
    array, raw = put(source, device)
    array.delete()
    put(source[::-1], device)  # It would reuse freed memory.
    kept = np.zeros(4096, np.int32)
    assert copy(raw, READ, kept, 0) is None
    assert_same(kept, source)
