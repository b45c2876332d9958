//! Holds on a tracked buffer, with donation and deletion.

use super::checker::{Model, check, check_every_schedule, wait_until_idle};
use super::primitives::switch;
use super::{Log, code_of, race};
use crate::buffer::Buffer;
use crate::client::{Client, ClientOptions};
use crate::error::Code;
use crate::event::{Event, Promise};

/// Also sees that the memory is given back in the end.
fn with_buffer(model: fn(&Buffer)) -> impl Model {
    move || {
        let client = Client::new(&ClientOptions::default()).unwrap();
        let space = client.devices()[0].default_memory();
        model(&Buffer::allocate(space, &"u8[4]".parse().unwrap()).unwrap());
        wait_until_idle();
        assert_eq!(space.stats().bytes_in_use, 0);
    }
}

/// Waits for `ready`, and then touches the memory for a while.
fn touch(log: &Log<&'static str>, who: &'static str, ready: &Event) {
    ready.wait().unwrap();
    log.push(who);
    switch();
    log.push(who);
}

#[track_caller]
fn assert_took_turns(log: &Log<&'static str>) {
    let entries = log.entries();
    assert!(entries.chunks(2).all(|turn| turn[0] == turn[1]), "{entries:?}");
}

/// Writes the buffer as `write_literal` does.
fn write(buffer: &Buffer, log: &Log<&'static str>, who: &'static str) {
    let (done, mut ready) = (Promise::internal(), Event::ready());
    let start = |after: &[Event]| {
        ready = Event::join(after);
        done.event()
    };
    if buffer.write_with(&[], |_| Ok(start)).is_ok() {
        touch(log, who, &ready);
    }
    done.set(Ok(()));
}

fn read(buffer: &Buffer, log: &Log<&'static str>) {
    if let Ok(hold) = buffer.hold_usage() {
        touch(log, "reader", hold.ready_event());
    }
}

#[test]
fn one_of_two_donations_wins() {
    check_every_schedule(with_buffer(|buffer| {
        let (first, second) = race(|| buffer.hold_donation(), || buffer.hold_donation());
        assert_ne!(first.is_ok(), second.is_ok());
    }));
}

#[test]
fn an_external_reference_and_a_donation_exclude_each_other() {
    check_every_schedule(with_buffer(|buffer| {
        let (reference, donation) =
            race(|| buffer.hold_external_reference(), || buffer.hold_donation());
        assert_ne!(reference.is_ok(), donation.is_ok());
    }));
}

#[test]
fn external_references_are_all_counted_off() {
    check(with_buffer(|buffer| {
        let refer = || drop(buffer.hold_external_reference().unwrap());
        race(refer, refer);
        assert!(buffer.hold_donation().is_ok());
    }));
}

#[test]
fn a_rollback_never_undoes_a_deletion() {
    check_every_schedule(with_buffer(|buffer| {
        race(|| drop(buffer.hold_donation()), || buffer.delete());
        assert!(buffer.is_deleted());
        assert_eq!(code_of(buffer.hold_usage()), Some(Code::InvalidArgument));
        assert_eq!(buffer.space().stats().bytes_in_use, 0);
    }));
}

#[test]
fn a_donor_never_overlaps_a_reader_or_a_writer() {
    check(with_buffer(|buffer| {
        let log = Log::new();
        let donate = || {
            let hold = buffer.hold_donation().unwrap();
            touch(&log, "donor", hold.ready_event());
        };
        race(|| race(|| read(buffer, &log), || write(buffer, &log, "writer")), donate);
        assert_took_turns(&log);
        assert!(!buffer.is_deleted());
    }));
}

#[test]
fn writers_and_a_reader_take_turns() {
    check(with_buffer(|buffer| {
        let log = Log::new();
        let writes = || race(|| write(buffer, &log, "first"), || write(buffer, &log, "second"));
        race(writes, || read(buffer, &log));
        assert_eq!(log.entries().len(), 6);
        assert_took_turns(&log);
    }));
}

#[test]
fn an_heir_is_ready_only_after_the_readers_of_its_donor() {
    check(with_buffer(|buffer| {
        let log = Log::new();
        let inherit = || write(&buffer.donate_after(&Event::ready()).unwrap(), &log, "heir");
        race(|| read(buffer, &log), inherit);
        assert_took_turns(&log);
    }));
}

#[test]
fn deleted_memory_lasts_until_its_work_ends() {
    check(with_buffer(|buffer| {
        let in_use = || buffer.space().stats().bytes_in_use;
        let use_it = || {
            let (Ok(hold), work) = (buffer.hold_usage(), Promise::new()) else { return };
            hold.commit(&work.event());
            switch();
            assert_eq!(in_use(), 4);
            work.set(Ok(()));
        };
        race(|| race(use_it, use_it), || buffer.delete());
        assert_eq!(in_use(), 0);
    }));
}
