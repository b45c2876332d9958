//! Holds on a tracked buffer, and the operations that donate one.
//!
//! XLA's holds block each other. Here none does: an open usage hold is a pending usage event, which
//! a donation's taker waits for like any other.

use std::sync::Arc;

use super::storage::{Nodes, Storage, all_settled};
use super::tracked::{Shared, single_node};
use super::{Buffer, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::{Event, Promise};
use crate::os::headroom;
use crate::shape::Shape;

/// Keeps a buffer's memory valid until it is dropped or [committed](Self::commit).
pub struct Hold {
    nodes: Nodes,
    ready: Event,
    /// `None` once committed.
    kind: Option<Kind>,
}

enum Kind {
    /// Counts as a use of the buffer until it is dropped or handed to an event.
    Usage(Promise),
    /// Keeps the buffer from being donated, while other code points into it.
    ExternalReference(Arc<Shared>),
    /// A donation that is not final yet. Dropping it gives the memory back to the buffer.
    Donation(Arc<Shared>, Storage),
}

impl Buffer {
    /// Takes a usage hold. Fails if the buffer is deleted or donated.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn hold_usage(&self) -> Result<Hold> {
        self.hold_until(Promise::new())
    }

    /// A usage hold for the library's own work. It is sure to end, so waits for it are never cancelled.
    pub(crate) fn hold_for_work(&self) -> Result<Hold> {
        self.hold_until(Promise::internal())
    }

    pub(super) fn hold_until(&self, in_use: Promise) -> Result<Hold> {
        headroom::claim(headroom::OPERATION)?;
        let (nodes, ready) = self.with_storage(|storage| {
            let used = storage.add_use(in_use.event());
            used.map(|()| (storage.nodes.clone(), storage.definition.clone()))
        })??;
        Ok(Hold { nodes, ready, kind: Some(Kind::Usage(in_use)) })
    }

    /// Takes an external reference. Fails if the buffer is deleted or donated.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn hold_external_reference(&self) -> Result<Hold> {
        let mut state = self.shared.lock_usable()?;
        let Storage { nodes, definition, .. } = state.live()?;
        let (nodes, ready) = (nodes.clone(), definition.clone());
        state.external_references += 1;
        Ok(Hold { nodes, ready, kind: Some(Kind::ExternalReference(self.shared.clone())) })
    }

    /// Takes a donation hold, during which the buffer counts as deleted. Fails if it is deleted
    /// or donated, or has an external reference.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn hold_donation(&self) -> Result<Hold> {
        let mut state = self.shared.lock_usable()?;
        let live = state.live()?;
        let (nodes, events) = (live.nodes.clone(), live.events());
        let references = state.external_references;
        ensure!(
            references == 0,
            InvalidArgument,
            "cannot donate a buffer with {references} external references"
        );
        let mut storage = self.shared.replace(&mut state, None);
        drop(state);
        let idle = all_settled(&events);
        storage.iter_mut().for_each(|storage| storage.merge_uses(&events, &idle));
        let kind = storage.map(|storage| Kind::Donation(self.shared.clone(), storage));
        Ok(Hold { ready: self.space().cancellable(idle, &nodes), nodes, kind })
    }

    /// Donates the memory to a new buffer, which is ready once all work so far and `dependency` are.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn donate_after(&self, dependency: &Event) -> Result<Buffer> {
        let shape = self.shape().try_clone()?;
        let hold = self.hold_donation()?;
        let definition = Event::join([hold.ready_event(), dependency]);
        let heir = Buffer::assemble(shape, hold.nodes.clone(), definition);
        hold.commit(&Event::ready());
        Ok(heir)
    }

    /// Donates the memory to a new buffer that reads the same bytes as `shape`, of the same size.
    pub(crate) fn bitcast(&self, shape: &Shape) -> Result<Buffer> {
        let shape = shape.to_buffer_shape()?;
        let (from, to) = (self.shape().expect_array()?, shape.expect_array()?);
        let (old_size, new_size) = (self.device_size(), shape.device_size()?);
        ensure!(
            old_size == new_size,
            InvalidArgument,
            "cannot bitcast {from} of {old_size} bytes to {to} of {new_size}"
        );
        let hold = self.hold_donation()?;
        let node = single_node(hold.raw(), &shape)?;
        let heir = Buffer::assemble(shape, [node].into(), hold.ready_event().clone());
        hold.commit(&Event::ready());
        Ok(heir)
    }
}

impl Hold {
    pub(crate) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// The buffer's memory; for a tuple, its index table.
    pub fn raw(&self) -> &RawBuffer {
        &self.nodes[0]
    }

    /// What to wait for before reading: the buffer's definition. For a donation, what to wait for
    /// before writing: the definition and every use, open usage holds included.
    pub fn ready_event(&self) -> &Event {
        &self.ready
    }

    /// Ends a usage hold when `work` settles, and any other now. That makes a donation final: the
    /// memory lives on in the aliases that the taker has made.
    pub fn commit(mut self, work: &Event) {
        match self.kind.take() {
            Some(Kind::Usage(in_use)) if !self.raw().space().is_inherited() => in_use.follow(work),
            Some(Kind::Donation(_, storage)) => storage.retire(),
            kind => self.kind = kind,
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        match self.kind.take() {
            Some(Kind::Usage(in_use)) => in_use.set(Ok(())),
            Some(Kind::ExternalReference(shared)) => {
                let _ = shared.lock().map(|mut state| state.external_references -= 1);
            }
            Some(Kind::Donation(shared, storage)) => give_back(&shared, storage),
            None => {}
        }
    }
}

fn give_back(shared: &Shared, storage: Storage) {
    let Ok(mut state) = shared.lock() else { return };
    if state.deleted {
        drop(state);
        storage.retire();
    } else {
        shared.replace(&mut state, Some(storage));
    }
}
