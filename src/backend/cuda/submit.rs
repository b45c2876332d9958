//! Decides how each piece of work reaches the device, and sees that it always ends.

use std::sync::Arc;

use super::context::{Recorded, Stream};
use super::driver::{DriverError, DriverResult};
use super::engine::{Engine, Route, mark_of};
use super::pinned::{Finder, Pinned};
use super::pipeline::{self, Pipeline};
use super::routing::{self, RouteCopies};
use super::{arrays, compare, copies, dma, fill_and_scan, rearrange};
use crate::backend::{ArrayCopy, Completion, CopyRange, FillRange, Place, Work, or_finish};
use crate::error::Result;
use crate::event::Event;
use crate::host_ops::Direction;

/// Work on its way to one lane.
struct Job<'a> {
    engine: Arc<Engine>,
    route: Route,
    after: &'a [Event],
    done: Completion,
}

/// # Safety
/// As for `Backend::submit`.
pub unsafe fn submit(engine: Arc<Engine>, work: Work, after: &[Event], done: Completion) {
    let job = Job { engine, route: Route::OnDevice, after, done };
    // SAFETY: `done` keeps the work's memory valid, and is finished only after the work has ended.
    unsafe {
        match work {
            Work::Copy(ranges) => submit_copies(job, &ranges),
            Work::Fill(fills) => match fills[..] {
                // The driver's own memset can do a fill of one byte.
                [FillRange { dst, len, pattern }] if len > 0 && pattern == [pattern[0]; 16] => {
                    job.queue(move |stream| stream.memset(dst.value, pattern[0], len))
                }
                _ => job.feed(move |pipeline| fill_and_scan::fill(pipeline, &fills)),
            },
            Work::Arrays(list) => submit_arrays(job, list),
            Work::Compare { pair, found } => job.feed(move |pipeline| {
                let _ = found.set(compare::compare(pipeline, &pair)?);
                Ok(())
            }),
            Work::Scan { guards, found } => job.feed(move |pipeline| {
                let _ = found.set(fill_and_scan::scan(pipeline, &guards)?);
                Ok(())
            }),
        }
    }
}

/// # Safety
/// As for [`submit`].
unsafe fn submit_arrays(mut job: Job<'_>, list: Vec<ArrayCopy>) {
    job.route = match list.first() {
        Some(array) if array.host.place != Place::Host => Route::OnDevice,
        Some(array) if array.direction == Direction::ToDevice => Route::Upload,
        _ => Route::Download,
    };
    let mut finder = Finder::new(&job.engine.context);
    let (sorted, pinned) = (rearrange::sort(&job.engine, &mut finder, list), finder.held);
    job.done = job.done.after_releasing(|| Pinned::let_go(pinned));
    // SAFETY: the caller vouches for the arrays until `done` is finished.
    job.feed(|pipeline| unsafe {
        let rearrange::Sorted { in_one_pass, in_two_passes, on_host } = sorted?;
        rearrange::feed_boxes(pipeline, &in_one_pass)?;
        for (array, is_pinned) in in_two_passes {
            rearrange::feed_in_two_passes(pipeline, array, is_pinned)?;
        }
        on_host.into_iter().try_for_each(|array| arrays::feed(pipeline, array))
    });
}

/// # Safety
/// As for [`submit`].
unsafe fn submit_copies(Job { engine, after, done, .. }: Job<'_>, ranges: &[CopyRange]) {
    let mut finder = Finder::new(&engine.context);
    let (routes, pinned) = (routing::route(&engine, &mut finder, ranges), finder.held);
    let done = done.after_releasing(|| Pinned::let_go(pinned));
    let mut routes = or_finish!(done, routes);
    let start = |(route, copies): (Route, RouteCopies), done| {
        let job = Job { engine: engine.clone(), route, after, done };
        // SAFETY: the caller vouches for the ranges until the whole work's completion is finished.
        unsafe {
            match copies.are_plain() {
                true => job.queue(move |stream| {
                    copies.direct.iter().try_for_each(|copy| dma::queue_one(stream, &copy.range))
                }),
                false => job.feed(move |pipeline| copies::feed(pipeline, route, copies)),
            }
        }
    };
    if routes.len() == 1 {
        return start(routes.remove(0), done);
    }
    let (mut steps, done) = (after.to_vec(), done.taking_path("mixed"));
    for routed in routes {
        let (step, event) = Completion::step();
        start(routed, step);
        steps.push(event);
    }
    Event::join(&steps).then(|result| done.finish(result));
}

impl Job<'_> {
    /// Makes the calls of `work`, which never block, on this thread, and lets the device wait for `after`.
    fn queue(self, work: impl FnOnce(&Stream) -> DriverResult + Send + 'static) {
        let Job { engine, route, after, done } = self;
        let open = after.iter().filter(|event| !event.has_succeeded());
        // An event has no mark if it settled a moment ago.
        if let Some(marks) = open.map(mark_of).collect::<Option<Vec<Arc<Recorded>>>>() {
            if marks.is_empty() {
                return queue_at_once(&engine, route, done, work);
            }
            // The chain is kept until the watcher has the work, so that it hears of a stream's work in order.
            if let Some(mut chain) = engine.lane(route).chains.find(&marks) {
                let done = done.taking_path("dma");
                return match chain.append(&engine.context, &marks, work) {
                    Ok((stream, recorded)) => engine.finish_at(stream, recorded, done),
                    Err(failure) => fail(&engine, route, chain.abandon(), failure, done),
                };
            }
        }
        done.after(&Event::join(after), move |done| queue_at_once(&engine, route, done, work));
    }

    /// Runs `work` on the lane's thread. The host waits for `after`, or the ring would stall behind it.
    fn feed(self, work: impl FnOnce(&mut Pipeline<'_>) -> Result + Send + 'static) {
        let Job { engine, route, after, done } = self;
        let path = match route {
            Route::Upload => "upload lane",
            Route::Download => "download lane",
            Route::OnDevice => "device lane",
        };
        done.taking_path(path).after(&Event::join(after), move |done| {
            engine.clone().lane(route).post(move || {
                let lane = engine.lane(route);
                match pipeline::run(&engine, lane, work) {
                    Ok(Some(end)) => engine.finish_at(lane.stream.raw() as usize, end, done),
                    ended => {
                        drop(engine);
                        done.finish(ended.map(drop));
                    }
                }
            });
        });
    }
}

fn queue_at_once(
    engine: &Arc<Engine>,
    route: Route,
    done: Completion,
    work: impl FnOnce(&Stream) -> DriverResult,
) {
    let (stream, done) = (&engine.lane(route).stream, done.taking_path("dma"));
    match engine.context.enter().and_then(|_entered| work(stream).and_then(|()| stream.record())) {
        Ok(recorded) => engine.finish_at(stream.raw() as usize, recorded, done),
        Err(failure) => fail(engine, route, None, failure, done),
    }
}

/// Some calls may have gone through, in `stream` or else in the lane's own, and waiting for them is
/// not for this thread.
fn fail(
    engine: &Arc<Engine>,
    route: Route,
    stream: Option<Stream>,
    failure: DriverError,
    done: Completion,
) {
    let owner = engine.clone();
    engine.lane(route).post(move || {
        stream.as_ref().unwrap_or(&owner.lane(route).stream).drain();
        drop((stream, owner));
        done.finish(Err(failure.into()));
    });
}
