//! Events, promises, and events made from other events.

use std::time::Duration;

use super::checker::{check, check_every_schedule};
use super::{Log, code_of, failure, race};
use crate::error::{Code, Result};
use crate::event::{Event, Inbox, Promise, Scope};

fn promised() -> (Promise, Event) {
    let promise = Promise::new();
    let event = promise.event();
    (promise, event)
}

fn results_of(event: &Event) -> Log<Result> {
    let log = Log::new();
    let writer = log.clone();
    event.then(move |result| writer.push(result));
    log
}

#[test]
fn a_waiter_always_wakes() {
    check_every_schedule(|| {
        let (promise, event) = promised();
        let (seen, ()) = race(|| event.wait(), || promise.set(failure(Code::DataLoss)));
        assert_eq!(seen, failure(Code::DataLoss));
    });
}

#[test]
fn a_continuation_runs_once_whenever_it_is_added() {
    check_every_schedule(|| {
        let (promise, event) = promised();
        let (log, ()) = race(|| results_of(&event), || promise.set(Ok(())));
        assert_eq!(log.entries(), [Ok(())]);
    });
}

#[test]
fn a_dropped_promise_wakes_every_waiter() {
    check(|| {
        let (promise, event) = promised();
        let ((first, second), ()) =
            race(|| race(|| event.wait(), || event.wait()), || drop(promise));
        assert_eq!([first, second].map(code_of), [Some(Code::Cancelled); 2]);
    });
}

#[test]
fn a_wait_that_times_out_leaves_the_other_waiters() {
    check(|| {
        let (promise, event) = promised();
        let impatient = || event.wait_timeout(Some(Duration::from_secs(1)));
        let ((early, late), ()) = race(|| race(impatient, || event.wait()), || promise.set(Ok(())));
        assert!(matches!(code_of(early), None | Some(Code::DeadlineExceeded)));
        assert_eq!(late, Ok(()));
    });
}

#[test]
fn everyone_sees_the_same_result_when_two_settle() {
    check(|| {
        let scope = Scope::new();
        let promise = scope.promise();
        let event = promise.event();
        let settle = || race(|| scope.close(), || promise.set(Ok(())));
        let (_, (log, seen)) = race(settle, || (results_of(&event), event.wait()));
        assert_eq!(event.poll().as_ref(), Some(&seen));
        assert_eq!(log.entries(), [seen]);
    });
}

#[test]
fn a_closing_scope_leaves_no_wait_open() {
    check_every_schedule(|| {
        let (scope, (_never, event)) = (Scope::new(), promised());
        let (bound, ()) = race(|| Scope::cancellable([&scope], event, &()), || scope.close());
        assert_eq!(bound.poll().and_then(code_of), Some(Code::Cancelled));
    });
}

#[test]
fn a_join_waits_for_all_and_gives_the_first_error_in_order() {
    check(|| {
        let (promises, events): (Vec<_>, Vec<_>) = (0..3).map(|_| promised()).unzip();
        let [first, second, third] = promises.try_into().unwrap();
        let early = || {
            third.set(failure(Code::Aborted));
            first.set(Ok(()));
        };
        let settle = || race(early, || second.set(failure(Code::DataLoss)));
        race(settle, || {
            assert_eq!(Event::join(&events).wait(), failure(Code::DataLoss));
            assert!(events.iter().all(Event::is_done));
        });
    });
}

#[test]
fn a_chain_runs_each_step_once_and_in_order() {
    check(|| {
        let ((start, started), (work, worked), log) = (promised(), promised(), Log::new());
        let step = |name, event: Event| {
            let log = log.clone();
            move |_| {
                log.push(name);
                Ok(event)
            }
        };
        let settle = || race(|| start.set(Ok(())), || work.set(Ok(())));
        race(settle, || {
            let (follower, end) = promised();
            let first = started.chain(step("first", worked.clone()));
            follower.follow(&first.chain(step("second", Event::ready())));
            assert_eq!(end.wait(), Ok(()));
            assert!(worked.is_done());
        });
        assert_eq!(log.entries(), ["first", "second"]);
    });
}

#[test]
fn an_inbox_gives_each_token_to_one_taker() {
    check(|| {
        let (inbox, (promise, event)) = (Inbox::default(), promised());
        let take = || inbox.take(None).unwrap();
        let watch = || [1, 2].map(|token| inbox.watch(&event, token).unwrap());
        let (taken, _) = race(|| race(take, take), || race(watch, || promise.set(Ok(()))));
        assert!(matches!(taken, (1, 2) | (2, 1)));
    });
}
