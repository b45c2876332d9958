//! What becomes of work and memory when clients end, handles go and processes fork.

use std::sync::mpsc;

use rawbuf::internals::event::Promise;
use rawbuf::internals::memory::{Access, MemoryKind};
use rawbuf::internals::transfer::{Channels, ChunkWriter, HostArray};
use rawbuf::{Buffer, Code, Event, RawBuffer, Shape};

use crate::common::{
    PATIENCE, allocate, assert_fails, client, contents, finish, holding, ordered, upload_bytes,
    vector, wait,
};

/// Enough for a copy to be in flight still when the next call is made.
const LARGE: usize = 32 << 20;
const LONG_CHAIN: usize = 200_000;

#[test]
fn a_finished_upload_outlives_its_client() {
    let (client, memory) = client();
    let (buffer, upload) = Buffer::for_upload(&memory, &vector(LARGE)).unwrap();
    let bytes = vec![7; LARGE];
    // SAFETY: the bytes outlive the wait.
    let copied = unsafe { upload.write_chunk(0, bytes.as_ptr(), LARGE, true) }.unwrap();
    drop(client);
    wait(&copied).unwrap();
    wait(&buffer.ready_event()).unwrap();
}

fn receive(dst: &RawBuffer) -> (ChunkWriter, Event) {
    let (channels, (sender, writers)) = (Channels::default(), mpsc::channel());
    channels.on_receive(1, move |writer| sender.send(writer).unwrap()).unwrap();
    let received = channels.receive(1, dst, &[]).unwrap();
    (writers.recv().unwrap(), received)
}

#[test]
fn a_full_receive_outlives_its_client() {
    let (client, memory) = client();
    let (writer, received) = receive(&allocate(&memory, LARGE));
    let chunk = vec![7; LARGE];
    // SAFETY: the chunk outlives the wait.
    unsafe { writer.add_chunk(chunk.as_ptr(), LARGE) }.unwrap();
    drop(client);
    wait(&received).unwrap();
}

#[test]
fn a_cancelled_receive_takes_no_more_chunks() {
    let (client, memory) = client();
    let dst = holding(&memory, &[1; 4]).unwrap();
    let (writer, received) = receive(&dst);
    drop(client);
    assert_fails(wait(&received), Code::Cancelled, "destroyed");
    // SAFETY: the bytes are static.
    assert_fails(unsafe { writer.add_chunk(b"late".as_ptr(), 4) }, Code::Cancelled, "destroyed");
    assert_eq!(contents(&dst), [1; 4]);
}

#[test]
fn the_end_of_a_client_fails_transfers_of_tokens() {
    let (client, memory) = client();
    let (buffer, unset) = (Buffer::allocate(&memory, &Shape::Token).unwrap(), Promise::new());
    let read = buffer.read_literal(&Shape::Token, &[], &[unset.event()]).unwrap();
    let written = buffer.write_literal(&Shape::Token, &[], &[unset.event()]).unwrap();
    drop(client);
    for event in [read, written] {
        assert_fails(event.poll().expect("it has settled"), Code::Cancelled, "destroyed");
    }
}

#[test]
fn a_release_function_may_wait_for_the_copy_that_held_its_memory() {
    let (client, memory) = client();
    let host = client.devices()[0].memory_space(MemoryKind::UnpinnedHost);
    let dst = allocate(&memory, 2 << 20);
    // Only some rounds end on the thread that waits.
    for _ in 0..200 {
        let (mut bytes, copied) = (vec![7; dst.len()], Promise::new());
        let (address, awaited, (sender, outcome)) =
            (bytes.as_mut_ptr(), copied.event(), mpsc::channel());
        let caller = std::thread::current().id();
        let release = move || {
            sender.send((std::thread::current().id(), wait(&awaited))).unwrap();
            drop(bytes);
        };
        // SAFETY: the release function owns the bytes.
        let src =
            unsafe { RawBuffer::foreign(host, address, dst.len(), Access::ReadOnly, release) };
        let gate = Promise::new();
        let copy = ordered::copy(&src.unwrap(), 0, &dst, 0, dst.len(), &[gate.event()]).unwrap();
        copied.follow(&copy);
        gate.set(Ok(()));
        wait(&copy).unwrap();
        let (thread, waited) = outcome.recv_timeout(PATIENCE.unwrap()).unwrap();
        waited.unwrap();
        assert_ne!(thread, caller);
    }
}

#[test]
fn a_long_chain_of_shared_memory_is_released_without_recursion() {
    let (_client, memory) = client();
    let mut last = holding(&memory, b"root").unwrap();
    for _ in 0..LONG_CHAIN {
        let (raw, delayed) = RawBuffer::delayed(&memory, 4).unwrap();
        delayed.share(std::mem::replace(&mut last, raw)).unwrap();
    }
    assert_eq!(contents(&last), b"root");
    drop(last);
    assert_eq!(memory.stats().bytes_in_use, 0);
}

#[test]
fn releasing_an_inherited_promise_leaves_what_follows_it_alone() {
    let first = Promise::new();
    let last = (0..LONG_CHAIN).fold(first.event(), |before, _| {
        let next = Promise::new();
        let event = next.event();
        next.follow(&before);
        event
    });
    let mut status = -1;
    // SAFETY: the child only drops a promise and exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(first);
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
    first.set(Ok(()));
    wait(&last).unwrap();
}

/// Hands a buffer's memory to a kernel whose end is the event, and gives up every handle.
type Handover = fn(Buffer, &Event);

const HANDOVERS: [(&str, Handover); 6] = [
    ("a usage hold", |buffer, kernel| buffer.hold_usage().unwrap().commit(kernel)),
    ("a donation", |buffer, kernel| drop(buffer.donate_after(kernel).unwrap())),
    ("a definition", |buffer, kernel| {
        let (raw, after) = (buffer.raw_alias(&[]).unwrap(), [kernel.clone()]);
        Buffer::over(&raw, buffer.shape(), &after).unwrap();
    }),
    ("a raw copy behind it", |buffer, kernel| {
        let (raw, after) = (buffer.raw_alias(&[]).unwrap(), [kernel.clone()]);
        ordered::copy(&raw, 0, &raw, 1, 1, &after).unwrap();
    }),
    ("a tracked read behind it", |buffer, kernel| {
        let (byte, after) = (Box::leak(Box::new(0)), [kernel.clone()]);
        // SAFETY: the byte is never freed.
        unsafe { buffer.read_raw_to(0, byte, 1, &after) }.unwrap();
    }),
    ("a hold, and then a write", |buffer, kernel| {
        buffer.hold_usage().unwrap().commit(kernel);
        write_sevens(&buffer);
    }),
];

fn write_sevens(buffer: &Buffer) -> Event {
    // SAFETY: the bytes are static, and only read.
    let sevens = unsafe { HostArray::new(b"\x07\x07\x07\x07".as_ptr().cast_mut(), 4) };
    buffer.write_literal(buffer.shape(), &[sevens], &[]).unwrap()
}

#[test]
fn the_end_of_a_client_frees_nothing_under_a_kernel() {
    for (name, hand_over) in HANDOVERS {
        let ((client, memory), kernel) = (client(), Promise::new());
        hand_over(Buffer::allocate(&memory, &vector(4)).unwrap(), &kernel.event());
        drop(client);
        assert_eq!(memory.stats().bytes_in_use, 4, "{name}");
        kernel.set(Ok(()));
        assert_eq!(memory.stats().bytes_in_use, 0, "{name}");
    }
}

#[test]
fn a_destination_lasts_until_its_writer_ends() {
    let ((client, memory), kernel) = (client(), Promise::new());
    let buffer =
        Buffer::allocate_destination(&memory, &vector(4), None, &[kernel.event()]).unwrap();
    let ready = buffer.ready_event();
    drop((buffer, client));
    assert_fails(wait(&ready), Code::Cancelled, "destroyed");
    assert_eq!(memory.stats().bytes_in_use, 4);
    kernel.set(Ok(()));
    assert_eq!(memory.stats().bytes_in_use, 0);
}

#[test]
fn the_end_of_a_client_lets_no_write_past_a_reading_kernel() {
    let ((client, memory), kernel) = (client(), Promise::new());
    let buffer = Buffer::allocate(&memory, &vector(4)).unwrap();
    let raw = buffer.raw_alias(&[]).unwrap();
    raw.write(0, &[1; 4]).unwrap();
    buffer.hold_usage().unwrap().commit(&kernel.event());
    let written = write_sevens(&buffer);
    let taken = buffer.hold_donation().unwrap();
    drop(client);
    assert_fails(wait(&written), Code::Cancelled, "destroyed");
    assert_fails(wait(taken.ready_event()), Code::Cancelled, "destroyed");
    assert_eq!(contents(&raw), [1; 4]);
}

#[test]
fn a_tracked_copy_holds_nothing_once_its_wait_returns() {
    let (_client, memory) = client();
    let (shape, mut bytes) = ("u8[2097152]".parse().unwrap(), vec![0; 2 << 20]);
    for _ in 0..300 {
        let buffer = Buffer::allocate(&memory, &shape).unwrap();
        // SAFETY: the bytes outlive the wait.
        finish(unsafe { buffer.read_raw_to(0, bytes.as_mut_ptr(), 2 << 20, &[]) });
        drop(buffer);
        assert_eq!(memory.stats().bytes_in_use, 0);
    }
}

#[test]
fn blocking_reads_and_writes_take_turns() {
    let (_client, memory) = client();
    let raw = &allocate(&memory, 1 << 19);
    let take_turns = |value: u8| {
        let mut found = vec![0; raw.len()];
        for _ in 0..200 {
            raw.write(0, &vec![value; raw.len()]).unwrap();
            raw.read(0, &mut found).unwrap();
            assert!(found == vec![found[0]; raw.len()], "two writes were mixed");
        }
    };
    std::thread::scope(|scope| [1, 2].map(|value| drop(scope.spawn(move || take_turns(value)))));
}

#[test]
fn a_new_allocation_shows_nothing_of_the_heap() {
    let (client, _) = client();
    let memory = client.devices()[0].memory_space(MemoryKind::UnpinnedHost);
    drop(std::hint::black_box(vec![0xA5u8; 8192]));
    let raw = allocate(memory, 4096);
    assert_eq!(contents(&raw), [0; 4096]);
}

#[test]
fn uploads_and_downloads_take_turns_with_writes_to_an_alias() {
    let (_client, memory) = client();
    let fills = [vec![2; LARGE], vec![3; LARGE]];
    let buffer = upload_bytes(&memory, vec![1; LARGE]).unwrap();
    let alias = buffer.raw_alias(&[]).unwrap();
    alias.write(0, &fills[0]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| fills.iter().cycle().take(8).for_each(|it| alias.write(0, it).unwrap()));
        for _ in 0..8 {
            assert!(fills.contains(&buffer.download().unwrap().arrays()[0]));
        }
    });
}
