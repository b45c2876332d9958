//! Plans the copy of one array between two sharded forms. A plan has no address, and runs many times.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::bounds::Bounds;
use super::form::Form;
use super::moves::{Move, Runs};
use super::relay::Task;
use crate::backend::{self, Place};
use crate::error::{Result, ensure, error};
use crate::os::lists;
use crate::shape::Dims;

/// Between rounds of about this many bytes, a copy tells of its progress and can be cancelled.
pub const ROUND_BYTES: usize = 64 << 20;
/// What an entry of a round counts as, which bounds the memory of its list.
const ENTRY_BYTES: usize = 512;
/// Many pieces below this size are slower than a second pass.
const TINY_PIECE: usize = 2048;

/// The copy of one array. Its *ends* are numbered as its forms are.
#[derive(Default)]
pub struct Plan {
    /// The sources, and then the destinations.
    pub forms: Arc<[Arc<Form>]>,
    pub sources: usize,
    /// The bytes that are cleared first, of each end that has padding.
    pub padding: Vec<(usize, Range<usize>)>,
    /// What moves in one pass.
    pub moves: Vec<Planned>,
    /// What has a medium at an end, or takes two passes.
    pub tasks: Vec<Task>,
    /// The moves that follow all others, from a destination on one accelerator to its replicas.
    pub echoes: Vec<Planned>,
    /// The bytes of the destinations.
    pub bytes: usize,
}

pub struct Planned {
    pub ends: [usize; 2],
    pub way: Move,
    pub bytes: usize,
}

/// One box, from one end to another.
type Piece = ([usize; 2], Bounds);

/// Gives arrays of the same forms one plan. A model has few distinct shapes.
#[derive(Default)]
pub struct Planner(HashMap<Key, Arc<Plan>>);

/// The forms, and how many of them are sources.
type Key = (Arc<[Arc<Form>]>, usize);

impl Planner {
    /// The first `sources` forms must cover each of the others. Sources with equal boxes are
    /// replicas, of which one is read; others may not overlap.
    pub fn plan(&mut self, forms: Vec<Arc<Form>>, sources: usize) -> Result<Arc<Plan>> {
        let key = (forms.into(), sources);
        if let Some(plan) = self.0.get(&key) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan::new(key.0.clone(), sources)?);
        self.0.try_reserve(1)?;
        self.0.insert(key, plan.clone());
        Ok(plan)
    }
}

impl Planned {
    /// Its share of a round.
    pub fn weight(&self) -> usize {
        self.bytes.max(self.way.entries().saturating_mul(ENTRY_BYTES))
    }
}

impl Plan {
    fn new(forms: Arc<[Arc<Form>]>, sources: usize) -> Result<Plan> {
        let rank = forms.first().map_or(0, |form| form.shape.rank());
        if let Some(odd) = forms.iter().find(|form| form.shape.rank() != rank) {
            return Err(error!(InvalidArgument, "{} is among views of rank {rank}", odd.shape));
        }
        let mut plan = Plan { forms: forms.clone(), sources, ..Default::default() };
        let mut boxes = lists::collect((0..sources).map(|src| Ok((forms[src].bounds(), src))))?;
        boxes.sort();
        let (mut pieces, mut uploaded) = (Vec::new(), HashMap::new());
        for dst in sources..forms.len() {
            let first = pieces.len();
            plan.find_pieces(&boxes, dst, &mut pieces)?;
            plan.bytes = plan.bytes.saturating_add(forms[dst].bytes_of(&forms[dst].bounds()));
            if let Some(replica) = plan.uploaded_replica(dst, &pieces[first..], &mut uploaded) {
                pieces.truncate(first);
                copy_whole([replica, dst], &forms[dst], &mut plan.echoes)?;
                continue;
            }
            let is_whole =
                matches!(&pieces[first..], [([src, _], _)] if forms[*src].is_like(&forms[dst]));
            plan.padding.extend(forms[dst].padding().filter(|_| !is_whole).map(|it| (dst, it)));
        }
        if let Some(task) = plan.as_one_task(&boxes, pieces.len()) {
            plan.tasks.push(task);
            return Ok(plan);
        }
        let far = |([src, dst], _): &mut Piece| forms[*src].place.and(forms[*dst].place).is_none();
        plan.tasks = Task::for_media(&forms, pieces.extract_if(.., far))?;
        pieces.into_iter().try_for_each(|(ends, bounds)| plan.add(ends, bounds))?;
        Ok(plan)
    }

    /// Adds the box of `dst` that each source gives.
    fn find_pieces(
        &self,
        boxes: &[(Bounds, usize)],
        dst: usize,
        pieces: &mut Vec<Piece>,
    ) -> Result {
        let (form, first) = (&self.forms[dst], pieces.len());
        let (whole, place) = (form.bounds(), form.place.or(Some(Place::Host)));
        for replicas in boxes.chunk_by(|a, b| a.0 == b.0) {
            if let Some(shared) = replicas[0].0.intersect(&whole) {
                let nearest = replicas.iter().find(|(_, src)| self.forms[*src].place == place);
                lists::push(pieces, ([nearest.unwrap_or(&replicas[0]).1, dst], shared))?;
            }
        }
        let found = || pieces[first..].iter().map(|(_, bounds)| bounds);
        let covered = found().fold(0usize, |sum, it| sum.saturating_add(it.volume()));
        let (shape, at) = (&form.shape, &whole.origin);
        ensure!(
            covered >= whole.volume(),
            InvalidArgument,
            "the sources have only {covered} elements of the destination {shape} at {at:?}"
        );
        let is_exact = found().len() < 2 || whole.is_tiled_by(found());
        ensure!(
            is_exact,
            InvalidArgument,
            "two sources overlap in the destination {shape} at {at:?}"
        );
        Ok(())
    }

    /// If the pieces of `dst` would cross the bus, an earlier destination that gets the same bytes
    /// on an accelerator in its reach. `uploaded` has the first destination with each box.
    fn uploaded_replica(
        &self,
        dst: usize,
        pieces: &[Piece],
        uploaded: &mut HashMap<(Dims, Dims), usize>,
    ) -> Option<usize> {
        let device_of = |end: usize| self.forms[end].place.filter(|&it| it != Place::Host);
        let (form, place) = (&self.forms[dst], device_of(dst)?);
        if pieces.iter().any(|([src, _], _)| device_of(*src).is_some()) {
            return None;
        }
        let first = *uploaded.entry((form.origin.clone(), form.shape.dims.clone())).or_insert(dst);
        (self.forms[first].is_like(form) && backend::are_peers(place, device_of(first)?))
            .then_some(first)
    }

    /// From shards of rows to shards of columns, there is a piece for each pair of devices. If those
    /// are tiny, it is quicker to gather the array and then scatter it.
    fn as_one_task(&self, boxes: &[(Bounds, usize)], pieces: usize) -> Option<Task> {
        let is_fragmented = pieces > 4 * self.forms.len() && self.bytes < pieces * TINY_PIECE;
        let is_on_devices = || self.forms.iter().all(|form| form.place != Some(Place::Host));
        let has_medium = || self.forms.iter().any(|form| form.place.is_none());
        if !is_fragmented || !self.echoes.is_empty() || is_on_devices() || has_medium() {
            return None;
        }
        let from = Vec::from_iter(boxes.chunk_by(|a, b| a.0 == b.0).map(|it| it[0].clone()));
        let destinations = self.sources..self.forms.len();
        let to = Vec::from_iter(destinations.map(|it| (self.forms[it].bounds(), it)));
        let mut whole = to[0].0.clone();
        for dim in 0..whole.origin.len() {
            let start = to.iter().map(|(it, _)| it.origin[dim]).min()?;
            let end = to.iter().map(|(it, _)| it.origin[dim] + it.extent[dim]).max()?;
            (whole.origin[dim], whole.extent[dim]) = (start, end - start);
        }
        let is_compact = self.forms[self.sources].bytes_of(&whole) <= self.bytes;
        is_compact.then(|| Task { from, to, bounds: whole })
    }

    /// Adds a piece in memory, in parts that each fit a round.
    fn add(&mut self, ends: [usize; 2], bounds: Bounds) -> Result {
        let [src, dst] = ends.map(|end| self.forms[end].clone());
        if src.is_like(&dst) && bounds == dst.bounds() {
            return copy_whole(ends, &dst, &mut self.moves);
        }
        let Some(way) = Move::plan(&src, &dst, &bounds)? else {
            return lists::push(&mut self.tasks, Task::between(ends, bounds));
        };
        let planned = Planned { ends, way, bytes: dst.bytes_of(&bounds) };
        if planned.weight() <= ROUND_BYTES {
            return lists::push(&mut self.moves, planned);
        }
        let halves = bounds.halve(&dst.shape.layout.minor_to_major);
        halves.into_iter().try_for_each(|it| self.add(ends, it))
    }
}

/// Adds the copy of all bytes between two ends that have this form.
fn copy_whole(ends: [usize; 2], form: &Form, moves: &mut Vec<Planned>) -> Result {
    form.span.clone().step_by(ROUND_BYTES).try_for_each(|start| {
        let len = ROUND_BYTES.min(form.span.end - start);
        let way = Move::Runs(Runs { starts: [start as i64; 2], loops: Default::default(), len });
        lists::push(moves, Planned { ends, way, bytes: len })
    })
}
