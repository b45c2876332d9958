//! The results of an XLA custom call, as the destination of a copy that started before the call.
//!
//! XLA allocates or donates the memory and orders the call after its readers. The call names a
//! *ticket*, under which a copy waits for that memory, and returns when the copy has ended.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use super::default_client;
use crate::backend::{BackendKind, DeviceSync, Place, device_of};
use crate::buffer::{DelayedMemory, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise};
use crate::memory::{Access, MemorySpace};
use crate::os::fork::PerProcess;
use crate::os::sync::Mutex;
use crate::os::{lists, pages};
use crate::shape::ArrayShape;
use crate::transfer::{CopyProgress, View, ViewCopy};

/// A copy that waits for a call.
pub struct Waiting {
    /// The memory of each result, and its size.
    results: Vec<(DelayedMemory, usize)>,
    space: MemorySpace,
    supplied: Option<Promise>,
    copied: Event,
}

static WAITING: PerProcess<Mutex<HashMap<u64, Waiting>>> = PerProcess::new();

/// One call, as its frame describes it.
pub struct ResultsCall {
    pub backend: BackendKind,
    pub stream: usize,
    /// The address of the ticket's 8 bytes.
    pub ticket: usize,
    /// The address and size of each result.
    pub results: Vec<(usize, usize)>,
    /// Whether the results are new memory, and not donated arguments.
    pub is_fresh: bool,
}

impl Waiting {
    /// For a call whose results will be in `space`.
    pub fn new(space: &MemorySpace) -> Waiting {
        Waiting {
            results: Vec::new(),
            space: space.clone(),
            supplied: None,
            copied: Event::ready(),
        }
    }

    /// A view of the call's next result.
    pub fn next_result(&mut self, shape: &ArrayShape) -> Result<View> {
        let size = shape.clone().packed().data_size()?;
        let (raw, memory) = RawBuffer::delayed(&self.space, size)?;
        lists::push(&mut self.results, (memory, size))?;
        View::new(&raw, shape)
    }

    /// Starts `copy`, which the next call with `ticket` then supplies with its memory.
    pub fn start(
        mut self,
        ticket: u64,
        copy: ViewCopy,
        after: &[Event],
    ) -> Result<(Event, Arc<CopyProgress>)> {
        // Nothing runs until the ticket is known to be free, or without the last of the memory.
        let supplied = Promise::internal();
        let (copied, progress) = copy.start(&[after, &[supplied.event()]].concat());
        (self.copied, self.supplied) = (copied.clone(), Some(supplied));
        let mut all = WAITING.get().lock();
        let Entry::Vacant(entry) = all.entry(ticket) else {
            drop(all);
            return Err(error!(AlreadyExists, "another copy waits for the ticket {ticket}"));
        };
        entry.insert(self);
        Ok((copied, progress))
    }
}

/// Fails the copy `copied` if it still waits for its call, which will then write nothing.
pub fn withdraw(ticket: u64, copied: &Event) {
    let mut all = WAITING.get().lock();
    let is_ours = all.get(&ticket).is_some_and(|waiting| waiting.copied.is(copied));
    let withdrawn = is_ours.then(|| all.remove(&ticket));
    drop(all);
    drop(withdrawn);
}

/// Lends the results to the copy that waits for them, if one does, and blocks until it has ended.
///
/// A copy's failure goes to its own event and not to XLA, which would discard donated memory.
///
/// # Safety
/// The memory and the stream are XLA's, and stay valid until this returns.
pub unsafe fn serve(call: &ResultsCall) -> Result {
    // SAFETY: as the caller promised.
    let ticket = unsafe { read_ticket(call) }?;
    let Some(waiting) = WAITING.get().lock().remove(&ticket) else { return Ok(()) };
    let checked = check_results(call, &waiting);
    for (index, (memory, _)) in waiting.results.into_iter().enumerate() {
        let found = checked.clone().map(|()| call.results[index]);
        if let Ok((address, size)) = found
            && call.is_fresh
            && call.backend == BackendKind::Cpu
        {
            pages::prefer_huge(address, size);
        }
        // SAFETY: the sizes and the place were checked, and only the copy below has this memory.
        unsafe { memory.wrap(found.map(|(address, _)| address), ()) };
    }
    waiting.supplied.into_iter().for_each(|supplied| supplied.set(checked.clone()));
    let _ = waiting.copied.wait();
    Ok(())
}

/// On a GPU this also waits for the stream, and so for every computation that reads the results.
///
/// # Safety
/// As for [`serve`].
unsafe fn read_ticket(call: &ResultsCall) -> Result<u64> {
    if call.backend == BackendKind::Cpu {
        // SAFETY: as the caller promised.
        return Ok(unsafe { (call.ticket as *const u64).read_unaligned() });
    }
    let (client, mut ticket) = (default_client(call.backend)?, [0; 8]);
    let device = client.device(device_of(call.ticket)? as i32)?;
    // SAFETY: as the caller promised, and the bytes outlive the wait.
    unsafe {
        let raw =
            RawBuffer::constant(device.default_memory(), call.ticket as _, 8, Access::ReadOnly)?;
        let after = device.event_after(DeviceSync::Stream(call.stream))?;
        raw.read_to(0, ticket.as_mut_ptr(), 8, &[after])?.wait()?;
    }
    Ok(u64::from_ne_bytes(ticket))
}

fn check_results(call: &ResultsCall, waiting: &Waiting) -> Result {
    let given = call.results.iter().map(|&(_, size)| size);
    ensure!(
        given.eq(waiting.results.iter().map(|&(_, size)| size)),
        InvalidArgument,
        "the {} results of the call do not have the sizes of the copy's {} destinations",
        call.results.len(),
        waiting.results.len()
    );
    let place = match call.backend {
        BackendKind::Cpu => Place::Host,
        _ => Place::Device(device_of(call.ticket)?),
    };
    let space = &waiting.space;
    ensure!(place == space.place(), InvalidArgument, "the results are in {place}, not in {space}");
    Ok(())
}
