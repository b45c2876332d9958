//! Finds one version that all of some cards have, and holds it.

use std::sync::Arc;
use std::time::Duration;

use super::remote_pool;
use super::snapshot::POLL;
use crate::backend::Flow;
use crate::backend::peer::{EVERY_VERSION, Lease, Mark, PeerCarrier, Region, Words};
use crate::checkpoint::Checkpoint;
use crate::error::{Result, ensure, error};
use crate::event::Event;
use crate::formats::card::{Array, Card, NOTE_BYTES};
use crate::memory::{Medium, Writes};
use crate::os::lists;
use crate::os::sync::Deadline;

/// The pause between looks at whether the caller has given up.
const WAIT_SLICE: Duration = Duration::from_millis(20);

/// What a card leads to. Its version is held until both fields, and all views of them, are dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct Remote {
    /// All of the shared bytes, as an end of copies.
    pub memory: Medium,
    /// For a snapshot, its arrays. Their metadata has the `version` that was attached.
    pub arrays: Option<Checkpoint>,
}

/// When an attach ends without a result.
pub struct Patience<'a> {
    pub deadline: Deadline,
    pub give_up: Option<&'a Event>,
}

impl Patience<'_> {
    pub fn wait(&self, event: &Event) -> Result {
        while !event.is_done() {
            self.check(|| "it is frozen, or cannot be reached".into())?;
            let left = self.deadline.time_left().unwrap_or(WAIT_SLICE);
            drop(event.wait_timeout(Some(left.min(WAIT_SLICE))));
        }
        event.wait()
    }

    fn check(&self, cause: impl Fn() -> String) -> Result {
        ensure!(!self.give_up.is_some_and(Event::is_done), Cancelled, "the attach was given up");
        ensure!(!self.deadline.has_passed(), DeadlineExceeded, "the wait timed out: {}", cause());
        Ok(())
    }
}

/// Gives the version, and which snapshot of each owner has it.
///
/// The first round holds every version, so that a fast owner cannot outrun the choice. A version
/// that is yet to come is held in advance, for the same reason.
pub fn agree(
    peers: &[(Card, Arc<Lease>)],
    newer_than: u64,
    patience: &Patience<'_>,
) -> Result<(u64, Vec<usize>)> {
    let (mut wanted, oldest) = (EVERY_VERSION, newer_than.min(1 << 60) + 1);
    loop {
        let asked = Vec::from_iter(peers.iter().map(|(card, lease)| (card, lease.hold(wanted))));
        let all = lists::collect(asked.iter().map(|(card, (read, marks))| {
            patience.wait(read).map(|()| marks()).map_err(|cause| cause.context(&card.owner))
        }))?;
        let newest = Vec::from_iter(all.iter().map(|[a, b]| a.version().max(b.version())));
        let is_lost = |version: u64| {
            let live = [Mark::WHOLE, Mark::IN_DOUBT].map(|state| Mark::new(version, state));
            let lacks = |marks: &[Mark; 2]| !marks.iter().any(|it| live.contains(it));
            all.iter().zip(&newest).any(|(marks, &newest)| version <= newest && lacks(marks))
        };
        if wanted == EVERY_VERSION {
            let top = newest.iter().copied().fold(oldest, u64::max);
            wanted = top + u64::from(is_lost(top));
            continue;
        }
        let whole = Mark::new(wanted, Mark::WHOLE);
        if let Some(found) = all.iter().map(|it| it.iter().position(|&it| it == whole)).collect() {
            return Ok((wanted, found));
        }
        patience
            .check(|| format!("there is no whole version {wanted}; the newest are {newest:?}"))?;
        if is_lost(wanted) {
            wanted = EVERY_VERSION;
        } else {
            std::thread::sleep(POLL);
        }
    }
}

/// Describes the snapshot that the lease holds, or the buffer.
pub fn open(
    (card, lease): (Card, Arc<Lease>),
    (version, snapshot): (u64, usize),
    is_here: bool,
    patience: &Patience<'_>,
) -> Result<Remote> {
    let (name, writes) =
        (card.owner.to_string(), if card.is_writable { Writes::Within } else { Writes::Nowhere });
    let size = card.data.len.saturating_sub(card.arrays.as_ref().map_or(0, |_| NOTE_BYTES));
    let data = match snapshot {
        0 => card.data,
        _ => second_snapshot(&lease, card.data, size, patience).map_err(|it| it.context(&name))?,
    };
    let held = card.arrays.as_ref().map(|_| version);
    let carrier = PeerCarrier { lease, name: name.clone(), data, version: held, is_here };
    let memory = Medium::new(Arc::new(carrier), name, size, writes);
    let memory =
        card.pool.map_or(Ok(memory.clone()), |pool| remote_pool::slots_of(memory, pool))?;
    let describe = |all: Vec<Array>| {
        let entries = lists::collect(all.into_iter().map(|it| Ok(it.into_entry())))?;
        Checkpoint::in_medium(&memory, entries, [("version".into(), version.to_string())].into())
    };
    Ok(Remote { arrays: card.arrays.map(describe).transpose()?, memory })
}

/// It is younger than the card, so a note at the end of the first describes it.
fn second_snapshot(
    lease: &Arc<Lease>,
    first: Region,
    at: usize,
    patience: &Patience<'_>,
) -> Result<Region> {
    let (link, words) = (lease.target.link.clone(), Words::new([0; NOTE_BYTES / 8]));
    let filled = words.clone();
    patience.wait(&lease.while_copying(move || link.exchange(Flow::Read, first, at, filled)))?;
    let note = Vec::from_iter(words.get().into_iter().flat_map(u64::to_ne_bytes));
    let text = note.split(|&it| it == 0).next().unwrap_or_default();
    let (region, nixl) = serde_json::from_slice(text)
        .map_err(|cause| error!(DataLoss, "its second snapshot cannot be found: {cause}"))?;
    patience.wait(&lease.target.link.learn(vec![nixl])).map(|()| region)
}
