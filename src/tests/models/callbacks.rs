//! The callback threads.

use shuttle::sync::mpsc::channel;

use super::checker::{check, limit_threads, stop_the_clock, wait_until_idle};
use super::{Log, race};
use crate::error::Result;
use crate::event::{Event, Promise, callbacks};
use crate::os::thread;

#[test]
fn a_callback_runs_once_and_never_on_the_thread_that_settles() {
    check(|| {
        let (promise, log) = (Promise::new(), Log::new());
        let (event, writer) = (promise.event(), log.clone());
        let add = || event.on_done(move |_| writer.push(thread::current())).unwrap();
        race(add, || promise.set(Ok(())));
        wait_until_idle();
        assert!(matches!(log.entries()[..], [ran_on] if ran_on != thread::current()));
    });
}

#[test]
fn callbacks_that_do_not_block_run_in_order() {
    check(|| {
        stop_the_clock();
        let (promise, log) = (Promise::new(), Log::new());
        for number in 0..3 {
            let log = log.clone();
            promise.event().on_done(move |_| log.push(number)).unwrap();
        }
        promise.set(Ok(()));
        wait_until_idle();
        assert_eq!(log.entries(), [0, 1, 2]);
    });
}

fn wait_in_a_callback() -> Result {
    Event::spawn(|| Event::spawn(|| Ok(()))?.wait())?.wait()
}

#[test]
fn a_callback_that_waits_on_an_event_is_replaced_at_once() {
    check(|| {
        stop_the_clock();
        assert_eq!(race(wait_in_a_callback, wait_in_a_callback), (Ok(()), Ok(())));
    });
}

/// Two callbacks block on channels until a third has run.
fn block_behind_the_librarys_back() {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..2).map(|_| channel()).unzip();
    let blocked = receivers.into_iter().map(|it| Event::spawn(move || it.recv().unwrap()));
    let blocked: Vec<Event> = blocked.map(Result::unwrap).collect();
    let unblock = move || {
        senders.iter().for_each(|sender| sender.send(Ok(())).unwrap());
        Ok(())
    };
    Event::spawn(unblock).unwrap();
    assert_eq!(Event::join(&blocked).wait(), Ok(()));
}

#[test]
fn a_callback_that_blocks_on_anything_else_is_replaced_in_time() {
    check(|| {
        block_behind_the_librarys_back();
        // The second time there are idle threads, which someone has to wake.
        block_behind_the_librarys_back();
    });
}

#[test]
fn a_callback_that_waits_with_no_standby_runs_the_later_ones() {
    check(|| {
        limit_threads(1);
        assert_eq!(race(wait_in_a_callback, wait_in_a_callback), (Ok(()), Ok(())));
    });
}

#[test]
fn callbacks_go_on_when_the_standby_waits_too() {
    check(|| {
        limit_threads(2);
        let deeper = || Event::spawn(wait_in_a_callback)?.wait();
        assert_eq!(race(deeper, wait_in_a_callback), (Ok(()), Ok(())));
    });
}

#[test]
fn a_release_from_a_continuation_leaves_the_settling_thread() {
    check(|| {
        let (promise, log) = (Promise::new(), Log::new());
        let (event, writer) = (promise.event(), log.clone());
        let release = move || writer.push(thread::current());
        race(|| event.then(|_| callbacks::release(release)), || promise.set(Ok(())));
        wait_until_idle();
        assert!(matches!(log.entries()[..], [ran_on] if ran_on != thread::current()));
    });
}
