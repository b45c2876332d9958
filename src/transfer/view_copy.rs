//! One run of some plans: checks their ends, and starts their moves a round at a time.

use std::ops::Range;
use std::sync::Arc;

use super::array::check_apart;
use super::moves::{Move, Round};
use super::plan::{Plan, Planned, Planner, ROUND_BYTES};
use super::progress::CopyProgress;
use super::relay::{self, Task};
use super::view::View;
use crate::backend::{Flow, Place};
use crate::error::Result;
use crate::event::Event;
use crate::memory::{End, Medium, MemorySpace, Sources};
use crate::os::lists;
use crate::schedule::{Held, when_ready};

/// A copy of any number of arrays, each from one sharded view to another, that gives one event.
///
/// Each array is checked as it is added, and no byte moves before [`start`](Self::start). As in a
/// [`Batch`](crate::Batch), bytes that one piece writes and another touches are unspecified.
pub struct ViewCopy {
    staging: MemorySpace,
    planner: Planner,
    arrays: Vec<Bound>,
    /// The media that it reads. Each is checked as it is added and as the copy ends.
    sources: Sources,
    /// The first checks that had yet to end. Adding never waits for a peer, which may be frozen.
    checks: Vec<Event>,
}

/// A plan, and the view of each of its ends.
type Bound = (Arc<Plan>, Vec<View>);
/// The moves of one round: for each array that has any, its index and their numbers.
type Selection = Vec<(usize, Range<usize>)>;
/// Picks one of a plan's lists of moves.
type Phase = fn(&Plan) -> &[Planned];

impl ViewCopy {
    /// An empty copy. Pieces that need two passes, such as those from one packed layout to another,
    /// go through a few MiB of `staging`, which is in host memory.
    pub fn new(staging: &MemorySpace) -> ViewCopy {
        let (planner, arrays, sources, checks) = Default::default();
        ViewCopy { staging: staging.clone(), planner, arrays, sources, checks }
    }

    /// Adds one array, and casts it if the element types differ.
    ///
    /// The sources must cover every destination. Sources with equal boxes are replicas, of which one
    /// is read; others may not overlap. Every destination is written. After an error, drop the copy.
    pub fn add(&mut self, src: &[View], dst: &[View]) -> Result {
        let mut planner = std::mem::take(&mut self.planner);
        let added = self.add_with(&mut planner, src, dst);
        self.planner = planner;
        added
    }

    /// The same, with a planner that may remember these forms from an earlier copy.
    pub(crate) fn add_with(&mut self, planner: &mut Planner, src: &[View], dst: &[View]) -> Result {
        let views = lists::collect(src.iter().chain(dst).cloned().map(Ok))?;
        let forms = lists::collect(views.iter().map(|view| Ok(view.form.clone())))?;
        self.add_planned(planner.plan(forms, src.len())?, views)
    }

    /// Adds one array, whose views have the forms of `plan`.
    pub(crate) fn add_planned(&mut self, plan: Arc<Plan>, mut views: Vec<View>) -> Result {
        for (index, View { end, form }) in views.iter_mut().enumerate() {
            let flow = if index < plan.sources { Flow::Read } else { Flow::Write };
            form.check(end, flow)?;
            if let (End::Medium(medium), Flow::Read) = (end, flow) {
                *medium = self.open(medium)?;
            }
        }
        for (bounds, source) in plan.tasks.iter().flat_map(|task| &task.from) {
            if let View { end: End::Medium(medium), form } = &views[*source] {
                medium.carrier().will_read(form.span.clone(), form.bytes_of(bounds))?;
            }
        }
        for planned in plan.moves.iter().filter(|it| matches!(it.way, Move::Array(_))) {
            if let [Some(src), Some(dst)] = planned.ends.map(|it| views[it].end.raw()) {
                check_apart(src, dst)?;
            }
        }
        lists::push(&mut self.arrays, (plan, views))
    }

    /// What this copy reads in place of `medium`, which is checked the first time.
    fn open(&mut self, medium: &Medium) -> Result<Medium> {
        let (own, is_new) = self.sources.own(medium)?;
        if is_new {
            let check = own.carrier().clone().check_unchanged();
            // A server's failure always comes through the event, however soon it answers.
            let known = check.poll().filter(|_| !own.carrier().is_distant());
            known.unwrap_or_else(|| lists::push(&mut self.checks, check))?;
        }
        Ok(own)
    }

    pub(crate) fn media(&self) -> impl Iterator<Item = &Medium> {
        self.sources.iter()
    }

    /// Starts the copy once `after` has succeeded and all its memory exists.
    ///
    /// # Safety
    /// Until the event settles, no other work [races](crate#data-races) with it.
    pub unsafe fn start(self, after: &[Event]) -> (Event, Arc<CopyProgress>) {
        let ViewCopy { staging, arrays, sources, checks, .. } = self;
        let progress = CopyProgress::new(arrays.iter().map(|(plan, _)| plan.bytes).sum());
        let after = [after, &checks].concat();
        let waits = [clear_padding(&arrays, &after), after].concat();
        let relayed =
            start_tasks(&arrays, staging, &progress, &waits).unwrap_or_else(Event::failed);
        let arrays = Arc::new(arrays);
        let moved = start_phase(&arrays, |plan| &plan.moves, &progress, &waits);
        let mut copied = Event::join([&moved, &relayed]);
        if arrays.iter().any(|(plan, _)| !plan.echoes.is_empty()) {
            let progress = progress.clone();
            copied = copied.and_then(move || {
                progress.check_wanted()?;
                Ok(start_phase(&arrays, |plan| &plan.echoes, &progress, &[]))
            });
        }
        (sources.check_after(copied), progress)
    }
}

/// Each accelerator, and the host, goes through its own rounds at its own pace.
fn start_phase(
    arrays: &Arc<Vec<Bound>>,
    phase: Phase,
    progress: &Arc<CopyProgress>,
    after: &[Event],
) -> Event {
    let start = |rounds: Rounds| {
        // The first round is handed its events, so that a device can wait for them itself.
        let mut rounds = rounds.all.into_iter();
        let first = rounds.next().unwrap_or_default();
        rounds.fold(start_round(arrays, phase, first, progress, after), |moved, round| {
            let (arrays, progress) = (arrays.clone(), progress.clone());
            moved.and_then(move || {
                progress.check_wanted()?;
                Ok(start_round(&arrays, phase, round, &progress, &[]))
            })
        })
    };
    let moved = Vec::from_iter(rounds_of(arrays, phase).into_iter().map(start));
    Event::join(if moved.is_empty() { after } else { &moved })
}

fn clear_padding(arrays: &[Bound], after: &[Event]) -> Vec<Event> {
    let ranges = arrays.iter().flat_map(|(plan, views)| {
        plan.padding.iter().filter_map(|(end, bytes)| Some((views[*end].end.raw()?, bytes)))
    });
    // SAFETY: these are bytes of the destinations, which the caller of `start` vouches for.
    let cleared =
        ranges.map(|(raw, bytes)| unsafe { raw.fill(bytes.start, bytes.len(), &[0], after) });
    cleared.map(|it| it.unwrap_or_else(Event::failed)).collect()
}

/// The rounds of one mover.
struct Rounds {
    mover: Place,
    all: Vec<Selection>,
    /// Of the last.
    weight: usize,
}

fn rounds_of(arrays: &[Bound], phase: Phase) -> Vec<Rounds> {
    let mut movers = Vec::<Rounds>::new();
    for (array, (plan, _)) in arrays.iter().enumerate() {
        for (index, planned) in phase(plan).iter().enumerate() {
            let places =
                planned.ends.map(|end| plan.forms[end].place.filter(|&it| it != Place::Host));
            let mover = places[1].or(places[0]).unwrap_or(Place::Host);
            let at = movers.iter().position(|it| it.mover == mover).unwrap_or(movers.len());
            if at == movers.len() {
                movers.push(Rounds { mover, all: Vec::new(), weight: ROUND_BYTES });
            }
            movers[at].add(array, index, planned.weight());
        }
    }
    movers
}

impl Rounds {
    fn add(&mut self, array: usize, index: usize, weight: usize) {
        if self.weight >= ROUND_BYTES {
            self.all.push(Vec::new());
            self.weight = 0;
        }
        self.weight += weight;
        let round = self.all.last_mut().expect("one was just added");
        match round.last_mut() {
            Some((last, moves)) if (*last, moves.end) == (array, index) => moves.end += 1,
            _ => round.push((array, index..index + 1)),
        }
    }
}

fn start_round(
    arrays: &[Bound],
    phase: Phase,
    chosen: Selection,
    progress: &Arc<CopyProgress>,
    after: &[Event],
) -> Event {
    let (mut round, mut bytes) = (Round::default(), 0);
    for ((plan, views), moves) in chosen.into_iter().map(|(array, moves)| (&arrays[array], moves)) {
        for planned in &phase(plan)[moves] {
            let ends = planned.ends.map(|it| views[it].end.at(0));
            if let Err(error) = round.push(&planned.way, ends) {
                return Event::join(after).chain(|_| Err(error));
            }
            bytes += planned.bytes;
        }
    }
    let moved = round.start(after);
    progress.count(&moved, bytes);
    moved
}

fn start_tasks(
    arrays: &[Bound],
    space: MemorySpace,
    progress: &Arc<CopyProgress>,
    after: &[Event],
) -> Result<Event> {
    let (mut tasks, mut held) = (Vec::<Task<View>>::new(), Held::default());
    for (plan, views) in arrays.iter().filter(|(plan, _)| !plan.tasks.is_empty()) {
        plan.tasks.iter().try_for_each(|task| lists::push(&mut tasks, task.bind(views)))?;
        for raw in views.iter().filter_map(|view| view.end.raw()) {
            held.insert(&raw.memory)?;
        }
        for View { end, form } in &views[plan.sources..] {
            end.medium().inspect(|medium| medium.extend_to(form.span.end));
        }
    }
    if tasks.is_empty() {
        return Ok(Event::ready());
    }
    // A GPU copies fastest from its own pinned memory.
    let space = held.iter().find_map(|it| it.space.staging().cloned()).unwrap_or(space);
    let progress = progress.clone();
    let ready = when_ready(&Arc::new(held), after);
    Ok(ready.and_then(move || Ok(relay::start(tasks, &space, &progress))))
}
