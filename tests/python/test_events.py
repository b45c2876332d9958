"""Events, promises, streams, threads, and what copies in flight keep alive."""

import asyncio
import ctypes
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from api_helpers import each_device, eventually, fake_cuda, refused, zeros

import rawbuf
from rawbuf._events import flight


def test_small_cpu_copies_share_one_settled_event():
    buffer = zeros(4096)
    event = buffer.write(np.ones(4096, np.uint8))
    assert event is buffer.write(b"a") is rawbuf.join([])
    assert event.done()


@each_device
def test_a_copy_waits_for_a_promise(where):
    buffer, gate = zeros(1, where), rawbuf.Promise()
    event = buffer.write(b"\5", after=[gate.event])
    for timeout in 0, 0.01:
        with refused(f"DEADLINE_EXCEEDED: .* after {timeout} s"):
            event.wait(timeout=timeout)
    assert (event.done(), buffer.read()[0]) == (False, 0)
    gate.set()
    assert buffer.read(after=event)[0] == 5
    with refused("already set"):
        gate.set()


def test_failures_travel_along_and_move_nothing():
    buffer, first, second = zeros(1), rawbuf.Promise(), rawbuf.Promise()
    event = buffer.write(b"\5", after=rawbuf.join([first.event, second.event]))
    second.set(ValueError("second"))
    first.set(rawbuf.Error(rawbuf.Code.DEADLINE_EXCEEDED, "first"))
    with refused("^DEADLINE_EXCEEDED: first$"):
        event.wait()
    with refused("UNKNOWN: ValueError"):
        second.event.wait()
    with refused("CANCELLED"):
        buffer.write(b"\5", after=rawbuf.Promise().event).wait()
    with refused("expected a rawbuf.Event, not a rawbuf.Promise"):
        buffer.write(b"\5", after=[first])
    assert buffer.read()[0] == 0


@each_device
@pytest.mark.parametrize("how", ["write", "write_array", "copy", "alias"])
def test_a_source_lives_until_its_copy_ends(where, how):
    buffer, gate, source = zeros(1 << 20, where), rawbuf.Promise(), np.ones(1 << 20, np.uint8)
    if how in ("copy", "alias"):
        wrap = np.asarray if how == "copy" else rawbuf.alias
        rawbuf.copy(src=wrap(source), dst=buffer, after=gate.event)
    else:
        getattr(buffer, how)(source, after=gate.event)
    alive = weakref.ref(source)
    del source
    assert alive() is not None
    gate.set()
    eventually(lambda: alive() is None)
    assert buffer.read().all()


@each_device
def test_a_source_is_free_as_soon_as_the_wait_returns(where):
    buffer = zeros(1 << 22, where)
    for wrap in [lambda event: event, lambda event: rawbuf.join([event, event])] * 5:
        source = bytearray(1 << 22)
        wrap(buffer.write(source)).wait()
        source.clear()


def test_callbacks_run_once_and_may_fail_or_wait(caplog):
    gate, other, calls = rawbuf.Promise(), rawbuf.Promise(), []
    gate.event.add_done_callback(lambda _: 1 / 0)
    gate.event.add_done_callback(sys.exit)
    gate.event.add_done_callback(lambda _: other.event.wait())
    gate.event.add_done_callback(lambda it: calls.append((it, threading.current_thread().name)))
    gate.set()
    other.set()
    eventually(lambda: calls and "ZeroDivisionError" in caplog.text)
    gate.event.add_done_callback(calls.append)
    assert calls == [(gate.event, "rawbuf"), gate.event]


def test_await_leaves_the_loop_running():
    async def main():
        buffer, gate, never = zeros(1), rawbuf.Promise(), rawbuf.Promise()
        asyncio.get_running_loop().call_soon(gate.set)
        await buffer.write(b"\5", after=gate.event)
        await buffer.write(b"")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(never.event, 0.01)
        asyncio.get_running_loop().call_soon(never.set, ValueError("late"))
        with refused("late"):
            await never.event
        return buffer.read()[0]

    assert asyncio.run(main()) == 5


def test_copies_and_a_cuda_stream_wait_for_each_other():
    driver = fake_cuda()
    buffer, pinned = zeros(64, "cuda"), zeros(64, "cuda", "pinned_host")
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
    pinned.fill(1).wait()
    # The fake driver ends the process if these three race.
    rawbuf.stream_wait(stream.value, buffer.write(pinned))
    address, size = ctypes.c_uint64(buffer.ptr), ctypes.c_size_t(2)
    assert driver.cuMemsetD8Async(address, 7, size, stream) == 0
    assert buffer.read(0, 4, after=rawbuf.after_stream(stream.value)).tolist() == [7, 7, 1, 1]
    gate = rawbuf.Promise()
    with refused("DEADLINE_EXCEEDED"):
        rawbuf.stream_wait(stream.value, gate.event, timeout=0.01)
    gate.set(ValueError("no"))
    with refused("ValueError"):
        rawbuf.stream_wait(stream.value, gate.event)
    assert driver.cuStreamDestroy_v2(stream) == 0
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0
    assert driver.cuDevicePrimaryCtxRelease_v2(0) == 0


@each_device
def test_eight_threads_neither_deadlock_nor_leak(where):
    calls, arrays = [], []

    def work(number):
        for size in [64, 1 << 16, 1 << 21] * 8:
            source, target = np.full(size, number, np.uint8), np.zeros(size, np.uint8)
            arrays.extend(map(weakref.ref, (source, target)))
            with rawbuf.allocate(size, where) as buffer, rawbuf.alias(target) as dev:
                gate = rawbuf.Promise()
                written = buffer.write(source, after=gate.event)
                written.add_done_callback(lambda event: calls.append(event.wait()))
                done = rawbuf.copy(src=buffer, dst=dev, after=written)
            gate.set()
            done.wait(timeout=60)
            assert (target == number).all()

    kept, in_use = set(flight.kept), rawbuf.memory_stats(where).bytes_in_use
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 9)))
    eventually(lambda: len(calls) == 8 * 24 and set(flight.kept) <= kept)
    eventually(lambda: not any(array() is not None for array in arrays))
    eventually(lambda: rawbuf.memory_stats(where).bytes_in_use <= in_use)
    assert [thread.name for thread in threading.enumerate()].count("rawbuf") == 1


@pytest.mark.parametrize("value", [True, False, 0, np.ones(2)], ids=repr)
def test_a_promise_takes_no_value(value):
    promise = rawbuf.Promise()
    with refused("a promise has no value"):
        promise.set(value)
    promise.set()
    promise.event.wait()


@pytest.mark.parametrize("after", [np.zeros(()), np.zeros(0), np.zeros(3)], ids=repr)
def test_an_array_is_no_event(after):
    buffer, data = rawbuf.allocate(1), np.zeros(1, np.uint8)
    for use in buffer.write, buffer.read_into, buffer.fill:
        with refused("expected a rawbuf.Event, not a numpy.ndarray"):
            use(data, after=after)


def test_a_registration_looks_only_at_the_copies_of_its_own_memory():
    def calls_to_leave(others):
        gate, rows, calls = rawbuf.Promise(), np.zeros((others + 1, 8), np.uint8), []
        pending = [buffer.write(row, after=gate.event) for row in rows[1:]]
        for profile in None, lambda *_: calls.append(1):
            with rawbuf.register_host_memory(rows[0], "cpu"):
                sys.setprofile(profile)
            sys.setprofile(None)
        gate.set()
        rawbuf.join(pending).wait()
        return len(calls)

    buffer = rawbuf.allocate(8)
    assert calls_to_leave(1000) < calls_to_leave(10) + 500


def test_a_running_join_does_a_fixed_amount_of_work_for_each_member():
    def calls_for(count):
        gate, calls = rawbuf.Promise(), []
        total = gate.event
        sys.setprofile(lambda *_: calls.append(1))
        try:
            for _ in range(count):
                total = rawbuf.join([total, buffer.write(b"a", after=gate.event)])
            gate.set()
            total.wait()
        finally:
            sys.setprofile(None)
        return len(calls)

    buffer = rawbuf.allocate(1)
    assert calls_for(1000) < 20 * calls_for(100)
