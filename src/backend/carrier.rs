//! What the core asks of whoever reaches a medium: bytes that have no address in this process.

use std::sync::Arc;

use super::work::Completion;

/// Which way bytes go, as the medium's user sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Read,
    Write,
}

/// `len` bytes at `offset` in a medium, and at the address `host`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub offset: usize,
    pub host: usize,
    pub len: usize,
}

/// Moves bytes between one medium and host memory.
pub trait Carrier: Send + Sync {
    /// What a trace calls the place, such as "a file".
    fn kind(&self) -> &'static str;

    /// Equal for two carriers of the same bytes.
    fn identity(&self) -> [u64; 2];

    /// Starts the spans, in no fixed order, and moves no byte on this thread. It finishes `done`
    /// when no memory will be touched again.
    ///
    /// # Safety
    /// The host memory is valid for its access until `done` is finished or dropped.
    unsafe fn submit(self: Arc<Self>, flow: Flow, spans: Vec<Span>, done: Completion);

    /// Finishes `done` once all that has been written would outlast a crash of the machine.
    fn sync(self: Arc<Self>, done: Completion);
}
