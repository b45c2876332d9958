//! Reads and writes what one card names, under a lease.

use std::sync::Arc;

use super::board::Mark;
use super::engine::Region;
use super::lease::Lease;
use super::link::Movement;
use crate::backend::carrier::{Carrier, Flow, Span, into_parts};
use crate::backend::work::Completion;
use crate::error::{Result, ensure, error};
use crate::event::Event;

/// A peer's buffer, or one version of its arrays.
pub struct PeerCarrier {
    pub lease: Arc<Lease>,
    /// What errors call the peer.
    pub name: String,
    pub data: Region,
    /// A buffer has none.
    pub version: Option<u64>,
    /// Whether the peer is this process.
    pub is_here: bool,
}

impl Carrier for PeerCarrier {
    fn kind(&self) -> &'static str {
        "a peer"
    }

    fn identity(&self) -> [u64; 2] {
        [self.lease.target.id, self.data.address as u64]
    }

    /// This also renews the lease.
    fn check_unchanged(self: Arc<Self>) -> Event {
        let Some(version) = self.version else { return Event::ready() };
        let (read, marks) = self.lease.hold(version);
        read.chain(move |result| {
            result.map_err(|cause| cause.context(&self.name))?;
            if marks().contains(&Mark::new(version, Mark::IN_DOUBT)) {
                return Ok(self.check_unchanged());
            }
            ensure!(
                marks().contains(&Mark::new(version, Mark::WHOLE)),
                Aborted,
                "{} has replaced version {version}, as we were idle for longer than its timeout: attach again",
                self.name
            );
            Ok(Event::ready())
        })
    }

    fn hurry(&self) {
        self.lease.target.link.hurry();
    }

    fn own_address(&self) -> Option<usize> {
        self.is_here.then_some(self.data.address)
    }

    unsafe fn submit(
        self: Arc<Self>,
        flow: Flow,
        spans: Vec<Span>,
        in_one_allocation: bool,
        done: Completion,
    ) {
        let (name, far, lease) = (self.name.clone(), self.data, self.lease.clone());
        let overlaps = |it: &Span| (1..it.len).contains(&it.host.abs_diff(far.address + it.offset));
        if self.is_here && spans.iter().any(overlaps) {
            let cause =
                error!(InvalidArgument, "{name} is this process, and a range overlaps itself");
            return done.finish(Err(cause));
        }
        let carry = move |spans| {
            let (part, lease) = (Movement { far, flow, spans, in_one_allocation }, lease.clone());
            // SAFETY: as the caller promised.
            let carried = unsafe { lease.target.link.carry(part) };
            carried.then(move |_| lease.beat());
            carried
        };
        // The side that sends sets the pace, and it is fastest when it reads its memory in order.
        let source = move |span: &Span| if flow == Flow::Read { span.offset } else { span.host };
        let carried = self.lease.while_copying(move || match into_parts(spans, source) {
            Ok(parts) => Event::join(&Vec::from_iter(parts.into_iter().map(carry))),
            Err(error) => Event::failed(error),
        });
        let done = done.taking_path("nixl");
        carried.then(move |result: Result| done.finish(result.map_err(|it| it.context(name))));
    }
}
