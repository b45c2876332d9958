"""What a copy holds, when it lets go, and that letting go loses no Ctrl-C."""

import asyncio
import gc
import sys
import threading
import weakref

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import each_device, eventually, fake_cuda, refused, zeros
from processes import run_python
from trees import increment

import rawbuf
from rawbuf._arguments.host import address
from rawbuf._native.library import api

SIZE = 1 << 20


@pytest.fixture
def stuck_daemon():
    """Keeps the daemon thread in a callback, so that only waiters can let go."""
    entered, leave, gate = threading.Event(), threading.Event(), rawbuf.Promise()
    gate.event.add_done_callback(lambda _: (entered.set(), leave.wait()))
    gate.set()
    assert entered.wait(60)
    yield
    leave.set()


@pytest.fixture
def no_room(monkeypatch):
    """The library has no memory left in which to watch an event for the daemon thread."""
    full = rawbuf.Code.RESOURCE_EXHAUSTED
    monkeypatch.setattr(api, "inbox_watch", lambda *_: api.error_create(full, b"no room"))


async def awaited(event):
    await asyncio.wait_for(event, 60)


WAITS = {
    "wait": lambda event: event.wait(),
    "done": lambda event: eventually(event.done),
    "await": lambda event: asyncio.run(awaited(event)),
}
COVERS = {
    "itself": lambda event: event,
    "join": lambda event: rawbuf.join([rawbuf.join([event]), event]),
    "dependent": lambda event: zeros(1).fill(1, after=zeros(1).write(b"a", after=event)),
}
COPIES = {
    "host source": lambda memory, other, after: other.write(memory, after=after),
    "host target": lambda memory, other, after: other.read_into(memory, after=after),
    "host batch": lambda memory, other, after: rawbuf.copy(src=memory, dst=other, after=after),
    "alias": lambda memory, other, after: rawbuf.alias(memory).write(other, after=after),
    "slice": lambda memory, other, after: rawbuf.alias(memory).slice(8).fill(1, after=after),
}


@each_device
@pytest.mark.usefixtures("stuck_daemon")
@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("cover", COVERS)
def test_a_copy_holds_nothing_once_a_wait_has_returned(where, wait, cover):
    for name, copy in COPIES.items():
        memory, gate = bytearray(SIZE), rawbuf.Promise()
        event = COVERS[cover](copy(memory, zeros(SIZE, where), gate.event))
        with pytest.raises(BufferError):
            memory.clear()
        gate.set()
        WAITS[wait](event)
        memory.clear()
        assert not memory, name


@pytest.mark.usefixtures("stuck_daemon")
@pytest.mark.parametrize("cover", COVERS)
def test_a_wait_lets_go_of_copies_that_ended_or_failed_before_it(cover):
    for error in None, ValueError():
        memory, gate = bytearray(4), rawbuf.Promise()
        event = zeros(4).write(memory, after=gate.event)
        gate.set(error)
        eventually(COVERS[cover](event).done)
        memory.clear()


@pytest.mark.usefixtures("stuck_daemon")
def test_a_long_chain_is_let_go_without_recursion():
    memory, buffer, gate = bytearray(4), zeros(4), rawbuf.Promise()
    total = buffer.write(memory, after=gate.event)
    for _ in range(3 * sys.getrecursionlimit()):
        total = rawbuf.join([total])
    gate.set()
    total.wait()
    memory.clear()


@pytest.mark.usefixtures("stuck_daemon")
def test_an_export_holds_the_memory_of_a_closed_alias_and_a_dropped_one_does_not():
    memory = bytearray(4)
    with rawbuf.alias(memory) as dev:
        np.from_dlpack(dev)
    memory.append(0)
    with rawbuf.alias(memory) as dev:
        view = np.from_dlpack(dev.slice(1))
    with pytest.raises(BufferError):
        memory.clear()
    assert view.size == 4


@pytest.mark.usefixtures("stuck_daemon")
@pytest.mark.filterwarnings("error")
def test_close_then_wait_then_donate_reuses_the_memory():
    array, ones = jnp.zeros(SIZE, jnp.int32), np.ones(SIZE, np.int32)
    start = array.unsafe_buffer_pointer()
    for _ in range(20):
        with rawbuf.alias(array) as dev:
            written = dev.write(ones)
        written.wait()
        array = increment(array)
        assert array.unsafe_buffer_pointer() == start


@pytest.mark.parametrize("cover", COVERS)
def test_a_write_that_a_donation_overtakes_fails(cover):
    array, gate = jnp.zeros(4, jnp.uint8), rawbuf.Promise()
    with rawbuf.alias(array) as dev:
        event = COVERS[cover](dev.write(b"late", after=gate.event))
    array = increment(array).block_until_ready()
    gate.set()
    for _ in range(2):
        with refused("donated, so a write through its alias cannot"):
            event.wait()


def test_copies_that_a_donation_cannot_spoil_succeed():
    read, written, gate = jnp.zeros(4, jnp.uint8), jnp.zeros(4, jnp.uint8), rawbuf.Promise()
    unnamed = rawbuf.alias(jnp.zeros(4, jnp.uint8))
    events = [
        rawbuf.alias(read).read_into(bytearray(4), after=gate.event),
        rawbuf.alias(written).fill(1, after=gate.event),
        rawbuf.alias_shards(written)[0].fill(1, after=gate.event),
        unnamed.fill(1, after=gate.event),
    ]
    read = increment(read).block_until_ready()
    gate.set()
    rawbuf.join(events).wait()


@pytest.mark.parametrize(
    "make",
    [
        lambda: rawbuf.allocate(4),
        lambda: rawbuf.alias(np.zeros(4)).slice(1),
        lambda: rawbuf.upload(np.zeros(4)),
        lambda: rawbuf.guarded(4, width=256),
        lambda: rawbuf.KernelBuffers(["f32[2]"], width=256),
        lambda: rawbuf.Promise(),
        lambda: rawbuf.join([rawbuf.Promise().event]),
    ],
)
def test_dropping_a_handle_runs_no_python_code(make):
    handles, calls = [make()], []
    gc.collect(0)
    sys.setprofile(lambda frame, kind, _: kind == "call" and calls.append(frame.f_code))
    handles.clear()
    sys.setprofile(None)
    assert calls == []


def test_handles_in_a_cycle_are_released():
    gate, before = rawbuf.Promise(), rawbuf.memory_stats("cpu:3").bytes_in_use
    event, cycle = gate.event, [gate, rawbuf.allocate(SIZE, "cpu:3")]
    cycle.append(cycle)
    del gate, cycle
    gc.collect()
    assert rawbuf.memory_stats("cpu:3").bytes_in_use <= before
    with refused("CANCELLED"):
        event.wait(60)


def test_handles_are_released_in_exit_handlers_and_not_after_them():
    child = run_python("""
        import atexit, os

        def is_cancelled(promise):
            event = promise.event
            del promise
            return event.done()

        class Last:
            def __del__(self, write=os.write, is_cancelled=is_cancelled):
                write(1, b"%d" % is_cancelled(self.promises.pop()))

        atexit.register(lambda: os.write(1, b"%d" % is_cancelled(rawbuf.Promise())))
        import rawbuf

        last = Last()
        last.promises = [rawbuf.Promise()]
    """)
    assert (child.stdout, child.stderr) == ("10", "")


def test_a_copy_that_has_started_keeps_its_event_when_memory_is_short(no_room):
    buffer, gate, source = zeros(1), rawbuf.Promise(), np.full(1, 5, np.uint8)
    event, kept = buffer.write(source, after=gate.event), weakref.ref(source)
    del source
    with refused("no room"):
        event.add_done_callback(print)
    assert kept() is not None
    gate.set()
    event.wait()
    assert kept() is None
    assert buffer.read().tolist() == [5]


@pytest.mark.parametrize("fault", ["stuck_daemon", "no_room"])
def test_await_ends_without_the_daemon_thread(fault, request):
    async def main():
        gate = rawbuf.Promise()
        asyncio.get_running_loop().call_later(0.02, gate.set)
        await awaited(gate.event)

    request.getfixturevalue(fault)
    asyncio.run(main())


@pytest.mark.usefixtures("stuck_daemon")
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_a_registration_to_its_pending_copies(error):
    def leave_early():
        with rawbuf.register_host_memory(np.ones(SIZE, np.uint8)) as host:
            events.append(buffer.write(host, after=gate.event))
            raise error

    live = fake_cuda().fake_cuda_live
    buffer, gate, events = zeros(SIZE, "cuda"), rawbuf.Promise(), []
    before = live(b"registrations")
    with pytest.raises(error) as _kept_traceback:
        leave_early()
    assert live(b"registrations") == before + 1
    gate.set()
    events[0].wait()
    assert live(b"registrations") == before
    assert buffer.read().all()


@pytest.mark.parametrize("dtype", ["u1", "M8[s]", "u1,f4", ml_dtypes.bfloat16, ml_dtypes.int4])
def test_the_address_of_an_array_is_numpys(dtype):
    array = np.zeros((4, 6), dtype)
    for view in array, array[::-1, 1::2].T, array[1, 2, ...], np.broadcast_to(array[1], (2, 6)):
        assert address(view) == view.ctypes.data
