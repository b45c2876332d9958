//! The work runner.

use std::sync::Arc;
use std::time::Duration;

use super::checker::{check, limit_threads, wait_until_idle};
use super::primitives::switch;
use super::{Log, race};
use crate::event::runner::{self, Job};
use crate::event::{Event, Progress, Promise};

const PARTS: usize = 3;

/// Starts a job as the CPU back end does. The log gets each part as it ends.
fn start_job() -> (Event, Log<usize>) {
    let (promise, log) = (Promise::internal(), Log::new());
    let (event, writer) = (promise.event(), log.clone());
    let run_part = move |part| {
        switch();
        writer.push(part);
    };
    let job = Job::new(PARTS, run_part, |result| promise.set(result));
    event.set_progress(Progress::Running(Arc::downgrade(&job)));
    runner::start(&job);
    (event, log)
}

#[track_caller]
fn assert_each_part_ran_once(log: &Log<usize>) {
    let mut parts = log.entries();
    parts.sort_unstable();
    assert_eq!(parts, Vec::from_iter(0..PARTS));
}

fn run_job() {
    let (event, log) = start_job();
    assert_eq!(event.wait(), Ok(()));
    assert_each_part_ran_once(&log);
}

#[test]
fn a_job_ends_after_each_part_has_run_once() {
    check(|| _ = race(run_job, run_job));
}

#[test]
fn jobs_end_with_one_worker_or_none() {
    for workers in [1, 0] {
        check(move || {
            limit_threads(workers);
            race(run_job, run_job);
        });
    }
}

#[test]
fn jobs_that_nobody_waits_for_end() {
    check(|| {
        run_job();
        let (first, second) = race(start_job, start_job);
        wait_until_idle();
        for (event, log) in [first, second] {
            assert!(event.has_succeeded());
            assert_each_part_ran_once(&log);
        }
    });
}

#[test]
fn a_helper_whose_time_runs_out_gives_its_place_back() {
    check(|| {
        limit_threads(1);
        let ((event, log), never) = (start_job(), Promise::new());
        let second = Some(Duration::from_secs(1));
        let _ = race(|| never.event().wait_timeout(second), || event.wait_timeout(second));
        wait_until_idle();
        assert!(event.has_succeeded());
        assert_each_part_ran_once(&log);
    });
}
