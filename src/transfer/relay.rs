//! Moves what has a medium at an end, or takes two passes, through a little staging memory.
//!
//! Each byte of a medium moves once, however many replicas want it. Pieces whose bytes alternate
//! there, such as shards of columns, move together. Steps are planned only as the lanes reach them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::bounds::{Bounds, LONG};
use super::form::Form;
use super::moves::{Move, Round};
use super::progress::CopyProgress;
use super::spans::Spans;
use super::view::View;
use crate::backend::{Flow, Place};
use crate::error::Result;
use crate::event::Event;
use crate::memory::{ALIGNMENT, MemorySpace, RawBuffer};
use crate::os::lists;
use crate::os::sync::Mutex;
use crate::schedule::{STEP_BYTES, on_copy_thread, run_lanes};
use crate::shape::ArrayShape;

/// What a lane takes at a time. Lanes that shared a fresh huge page would each clear it.
const SHARE_BYTES: usize = 8 << 20;
/// An accelerator gets more from few large transfers than from staging that stays in the cache.
const DEVICE_STEP_BYTES: usize = 8 << 20;
/// How many lanes wait for a distant medium at once. Each takes one step at a time.
const DISTANT_LANES: usize = 32;
/// Bounds the bookkeeping of one step.
const MOST_SPANS: usize = 8192;
/// What a box counts as beside its spans.
const BOX_SPANS: usize = 32;
/// Smaller boxes are staged even where they need not be, so that many move in one request.
const LEAST_DIRECT: usize = 16 << 10;

/// Ends, each with the box of it that moves.
type Boxes<E> = Vec<(Bounds, E)>;

/// A box that is gathered from some ends and scattered to others. A medium is alone on its side.
/// In a plan the ends are numbers, and in a run they are views.
pub struct Task<E = usize> {
    pub from: Boxes<E>,
    pub to: Boxes<E>,
    pub bounds: Bounds,
}

/// Some of a task's box.
type Share = (Arc<Task<View>>, Bounds);

impl<E> Task<E> {
    pub fn between([src, dst]: [E; 2], bounds: Bounds) -> Task<E> {
        Task { from: vec![(bounds.clone(), src)], to: vec![(bounds.clone(), dst)], bounds }
    }
}

impl Task {
    /// The tasks for pieces that each have a medium at an end.
    pub fn for_media(
        forms: &[Arc<Form>],
        pieces: impl Iterator<Item = ([usize; 2], Bounds)>,
    ) -> Result<Vec<Task>> {
        let (mut groups, mut tasks) = (BTreeMap::<_, Boxes<usize>>::new(), Vec::new());
        for ([src, dst], bounds) in pieces {
            let is_write = forms[dst].place.is_none();
            let (far, near) = if is_write { (dst, src) } else { (src, dst) };
            lists::push(groups.entry((far, is_write)).or_default(), (bounds, near))?;
        }
        for ((far, is_write), near) in groups {
            for (bounds, near) in merge(&forms[far], near) {
                let far = vec![(bounds.clone(), far)];
                let (from, to) = if is_write { (near, far) } else { (far, near) };
                lists::push(&mut tasks, Task { from, to, bounds })?;
            }
        }
        Ok(tasks)
    }

    pub fn bind(&self, views: &[View]) -> Task<View> {
        let bind = |side: &Boxes<usize>| {
            side.iter().map(|(it, end)| (it.clone(), views[*end].clone())).collect()
        };
        Task { from: bind(&self.from), to: bind(&self.to), bounds: self.bounds.clone() }
    }
}

/// Joins replicas, and then neighbours along each dimension of the medium but its outermost.
fn merge(far: &Form, near: Boxes<usize>) -> Vec<(Bounds, Boxes<usize>)> {
    let mut boxes = Vec::from_iter(near.into_iter().map(|piece| (piece.0.clone(), vec![piece])));
    let mut dims = Spans::new(far, &far.bounds(), Flow::Read).dims;
    dims.pop();
    for along in [None].into_iter().chain(dims.into_iter().map(Some)) {
        let across = |bounds: &Bounds| {
            let mut rest = bounds.clone();
            along.inspect(|&dim| (rest.origin[dim], rest.extent[dim]) = (0, 0));
            rest
        };
        boxes.sort_by_cached_key(|(bounds, _)| (across(bounds), bounds.origin.clone()));
        boxes.dedup_by(|(next, theirs), (kept, ours)| {
            let follows = |dim: usize| kept.origin[dim] + kept.extent[dim] == next.origin[dim];
            let joins = across(kept) == across(next) && along.is_none_or(follows);
            if joins {
                along.inspect(|&dim| kept.extent[dim] += next.extent[dim]);
                ours.append(theirs);
            }
            joins
        });
    }
    boxes.sort_by(|a, b| a.0.cmp(&b.0));
    boxes
}

/// Runs the tasks, whose memory exists, with staging memory from `space`.
pub fn start(
    mut tasks: Vec<Task<View>>,
    space: &MemorySpace,
    progress: &Arc<CopyProgress>,
) -> Event {
    let whole = |task: Task<View>| {
        let bounds = task.bounds.clone();
        (Arc::new(task), bounds)
    };
    let is_distant = tasks.iter().any(|task| task.from.iter().any(|(_, view)| view.is_distant()));
    if is_distant {
        // Neighbours then share a step, and so a request.
        let place = |it: &View| (it.end.medium().map(|it| it.carrier().identity()), it.form.first);
        tasks.sort_by_cached_key(|task| place(&task.from[0].1));
    }
    let (least, share) = if is_distant { (DISTANT_LANES, STEP_BYTES) } else { (1, SHARE_BYTES) };
    let mut ends = tasks.iter().flat_map(|it| it.from.iter().chain(&it.to));
    let has_device = ends.any(|(_, view)| view.form.place.is_some_and(|it| it != Place::Host));
    let step = if has_device && !is_distant { DEVICE_STEP_BYTES } else { STEP_BYTES };
    let waiting = Arc::new(Mutex::new(tasks.into_iter().map(whole).collect()));
    run_lanes(least, || {
        let (waiting, space, progress) = (waiting.clone(), space.clone(), progress.clone());
        let mut lane =
            Lane { waiting, share, step, own: VecDeque::new(), space, staging: None, progress };
        move || lane.step()
    })
}

struct Lane {
    waiting: Arc<Mutex<VecDeque<Share>>>,
    /// The most bytes that it takes from there at a time.
    share: usize,
    /// The size of its staging memory.
    step: usize,
    /// What is left of the share that this lane took.
    own: VecDeque<Share>,
    space: MemorySpace,
    staging: Option<RawBuffer>,
    progress: Arc<CopyProgress>,
}

/// The moves into staging memory, or those out of it.
#[derive(Default)]
struct Leg {
    round: Round,
    /// What needs staging of its own, such as a cast of a file's values to a packed type.
    rest: Vec<Task<View>>,
}

impl Lane {
    /// Takes boxes until they fill the staging memory, and moves them in two legs.
    fn step(&mut self) -> Result<Option<Event>> {
        let (mut legs, mut has_medium) = (<[Leg; 2]>::default(), false);
        let (mut used, mut spans, mut written) = (0, 0, 0);
        while let Some((task, bounds)) = self.next_box() {
            self.progress.check_wanted()?;
            let (count, bytes) = task.size_of(&bounds);
            if spans > 0 && (used + bytes > self.step || spans + count > MOST_SPANS) {
                self.put_back((task, bounds));
                break;
            }
            self.add(&task, &bounds, used, &mut legs)?;
            written +=
                within(&task.to, &bounds).map(|(it, to)| to.form.bytes_of(&it)).sum::<usize>();
            (used, spans) = ((used + bytes).next_multiple_of(ALIGNMENT), spans + count + BOX_SPANS);
            has_medium |= task.medium().is_some();
        }
        if spans == 0 {
            return Ok(None);
        }
        let [load, store] = legs;
        let begun = if has_medium { Event::ready() } else { on_copy_thread() };
        let stored = store.start(&self.space, load.start(&self.space, begun));
        self.progress.count(&stored, written);
        Ok(Some(stored))
    }

    /// A lane that takes one step at a time leaves the next to another, which may be idle.
    fn put_back(&mut self, share: Share) {
        if self.share > STEP_BYTES {
            self.own.push_front(share)
        } else {
            self.waiting.lock().push_front(share)
        }
    }

    fn next_box(&mut self) -> Option<Share> {
        if self.own.is_empty() {
            let is_share =
                |task: &Task<View>, bounds: &Bounds| task.size_of(bounds).1 <= self.share;
            self.own.extend(take(&mut self.waiting.lock(), is_share));
        }
        take(&mut self.own, |task, bounds| task.is_step(bounds, self.step))
    }

    /// Plans one box, which lands `offset` bytes into the staging memory unless it can go direct.
    fn add(
        &mut self,
        task: &Task<View>,
        bounds: &Bounds,
        offset: usize,
        legs: &mut [Leg; 2],
    ) -> Result {
        let far = task.medium().map(|(far, flow)| (far, Spans::new(&far.form, bounds, flow)));
        let direct = task.direct(bounds);
        let landing = match (direct, &far) {
            (Some(view), _) => view.clone(),
            (None, Some((_, spans))) => {
                View::in_memory(self.staging()?, offset, spans.staged()?.into())?
            }
            (None, None) => View::in_memory(self.staging()?, offset, task.staged(bounds)?.into())?,
        };
        for (index, (leg, side)) in legs.iter_mut().zip([&task.from, &task.to]).enumerate() {
            for (part, view) in within(side, bounds) {
                let [src, dst] = if index == 0 { [view, &landing] } else { [&landing, view] };
                let way = match &far {
                    _ if direct.is_some_and(|it| std::ptr::eq(it, view)) => continue,
                    Some((far, spans)) if std::ptr::eq(*far, view) => {
                        Some(spans.move_with(&landing.form))
                    }
                    _ if view.form.place.is_none() => None,
                    _ => Move::plan(&src.form, &dst.form, &part)?,
                };
                match way {
                    Some(way) => leg.round.push(&way, [src.end.at(0), dst.end.at(0)])?,
                    None => leg.rest.push(Task::between([src.clone(), dst.clone()], part)),
                }
            }
        }
        Ok(())
    }

    fn staging(&mut self) -> Result<&RawBuffer> {
        let staging =
            self.staging.take().map_or_else(|| RawBuffer::allocate(&self.space, self.step), Ok);
        Ok(self.staging.insert(staging?))
    }
}

impl Leg {
    fn start(self, space: &MemorySpace, after: Event) -> Event {
        let moved = self.round.start(&[after]);
        if self.rest.is_empty() {
            return moved;
        }
        let space = space.clone();
        moved.and_then(move || Ok(start(self.rest, &space, &CopyProgress::new(0))))
    }
}

/// The first share of `queue`, halved until it `fits`. The rest of it goes back to the front.
fn take(queue: &mut VecDeque<Share>, fits: impl Fn(&Task<View>, &Bounds) -> bool) -> Option<Share> {
    let (task, mut bounds) = queue.pop_front()?;
    while !fits(&task, &bounds) {
        let [first, second] = task.halve(bounds);
        queue.push_front((task.clone(), second));
        bounds = first;
    }
    Some((task, bounds))
}

/// The views that have any of `bounds`, and which.
fn within<'a>(side: &'a Boxes<View>, bounds: &Bounds) -> impl Iterator<Item = (Bounds, &'a View)> {
    side.iter().filter_map(|(part, view)| Some((part.intersect(bounds)?, view)))
}

impl Task<View> {
    /// The view in a medium that sets the form of the staging, if there is one, and its flow. Strides
    /// on an accelerator that no kernel took are read as a medium is, in spans.
    fn medium(&self) -> Option<(&View, Flow)> {
        let sides = [(&self.to[0].1, Flow::Write), (&self.from[0].1, Flow::Read)];
        let is_like_one = |it: &Form| self.from.len() == 1 && it.is_strided_on_device();
        sides.into_iter().find(|(view, _)| view.form.place.is_none() || is_like_one(&view.form))
    }

    fn near(&self, flow: Flow) -> &Boxes<View> {
        if flow == Flow::Read { &self.to } else { &self.from }
    }

    /// The spans and the bytes that a box takes.
    fn size_of(&self, bounds: &Bounds) -> (usize, usize) {
        let Some((far, flow)) = self.medium() else {
            let element = self.to[0].1.form.shape.element_type.host_bytes();
            return (1, bounds.volume().saturating_mul(element));
        };
        let spans = Spans::new(&far.form, bounds, flow);
        (spans.count(), spans.bytes())
    }

    /// With no medium, a box is staged in the destination's type and order, a byte or more each.
    fn staged(&self, bounds: &Bounds) -> Result<Form> {
        let like = &self.to[0].1.form.shape;
        let mut shape = ArrayShape::new(like.element_type, &bounds.extent);
        shape.layout.minor_to_major.clone_from(&like.layout.minor_to_major);
        Form::strided(&shape, &shape.host_strides(), Place::Host)?.at(&bounds.origin)
    }

    /// A view that has all of the box as the medium does, and so can stand in for staging.
    fn direct(&self, bounds: &Bounds) -> Option<&View> {
        // What lands in staging memory together is one request.
        let (far, flow) = self.medium().filter(|(far, _)| !far.is_distant())?;
        let spans =
            Some(Spans::new(&far.form, bounds, flow)).filter(|it| it.bytes() >= LEAST_DIRECT)?;
        let mut near = within(self.near(flow), bounds);
        near.find(|(part, view)| part == bounds && spans.fit(&view.form)).map(|(_, view)| view)
    }

    /// Only a box that goes straight to its one place may be larger than the staging memory.
    fn is_step(&self, bounds: &Bounds, step: usize) -> bool {
        let (count, bytes) = self.size_of(bounds);
        let is_direct = || self.from.len() + self.to.len() == 2 && self.direct(bounds).is_some();
        count <= MOST_SPANS && (bytes <= step || is_direct())
    }

    /// Cuts the medium's outermost dimension, unless that is a short one along which the other side
    /// runs: the halves of such a transposition would write parts of cache lines.
    fn halve(&self, bounds: Bounds) -> [Bounds; 2] {
        let Some((far, flow)) = self.medium() else {
            return bounds.halve(&self.to[0].1.form.shape.layout.minor_to_major);
        };
        let (mut dims, near) =
            (Spans::new(&far.form, &bounds, flow).dims, &self.near(flow)[0].1.form);
        let outermost = dims.pop().expect("one element is never cut");
        let is_minor = near.shape.layout.minor_to_major.first() == Some(&(outermost as i64));
        let spared = dims.pop().filter(|_| is_minor && bounds.extent[outermost] < LONG);
        bounds.halve_at(spared.unwrap_or(outermost))
    }
}
