//! Allocates buffers between guard bands, and checks them all at once.

use std::sync::Arc;

use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::guards::{GuardBands, Label};
use crate::memory::{GuardOptions, MemorySpace, Violation};
use crate::os::sync::Mutex;
use crate::os::{headroom, lists};
use crate::shape::Shape;

/// Hands out guarded buffers, and keeps them until it is dropped.
///
/// Guards see neither reads, nor writes that jump over them or store the pattern itself.
pub struct RedzoneAllocator {
    space: MemorySpace,
    options: GuardOptions,
    limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    buffers: Vec<Arc<GuardBands>>,
    bytes: usize,
}

impl RedzoneAllocator {
    /// An allocator with no buffers yet, and no limit.
    pub fn new(space: &MemorySpace, options: GuardOptions) -> Result<RedzoneAllocator> {
        space.check_usable()?;
        let (space, state) = (space.clone(), Mutex::default());
        Ok(RedzoneAllocator { space, options, limit: usize::MAX, state })
    }

    /// Limits the sum of all buffers' sizes, without their guards.
    pub fn with_limit(self, limit: usize) -> RedzoneAllocator {
        RedzoneAllocator { limit, ..self }
    }

    /// Allocates `size` bytes with unspecified contents, and blocks until their guards are filled.
    pub fn allocate(&self, name: &str, size: usize) -> Result<RawBuffer> {
        headroom::claim(name.len())?;
        self.allocate_labelled(Label::plain(name.to_owned()), size, self.options)
    }

    /// Like [`allocate`](Self::allocate), for any shape but a tuple. Reports then give the shape
    /// after the name, and count in elements too.
    pub fn allocate_shape(&self, name: &str, shape: &Shape) -> Result<RawBuffer> {
        self.allocate_with_pattern(name, shape, self.options.pattern)
    }

    /// Like [`allocate_shape`](Self::allocate_shape), with zeros in the buffer.
    pub fn allocate_zeroed(&self, name: &str, shape: &Shape) -> Result<RawBuffer> {
        let raw = self.allocate_shape(name, shape)?;
        raw.clear_new().map(|()| raw)
    }

    /// A kernel that runs past two buffers copies one's guard into the other's, which shows only if
    /// their patterns differ.
    pub(super) fn allocate_with_pattern(
        &self,
        name: &str,
        shape: &Shape,
        pattern: u8,
    ) -> Result<RawBuffer> {
        let shape = shape.to_buffer_shape()?;
        shape.check_one_node()?;
        let label = match shape.as_array() {
            Some(array) => Label::of_array(name, array),
            None => Label::plain(format!("{name} ({shape})")),
        };
        let options = GuardOptions { pattern, ..self.options };
        self.allocate_labelled(label, shape.device_size()?, options)
    }

    /// Blocks until `after` has succeeded and all guards are checked. Damage is no error: it is
    /// reported for every side of every buffer, in order of allocation, and repaired so that the
    /// next check starts clean.
    pub fn check(&self, after: &[Event]) -> Result<Vec<Violation>> {
        self.space.check_usable()?;
        let buffers = self.state.lock().buffers.clone();
        GuardBands::check(&self.space, buffers, after).wait(None).cloned()
    }

    fn allocate_labelled(
        &self,
        label: Label,
        size: usize,
        options: GuardOptions,
    ) -> Result<RawBuffer> {
        self.space.check_usable()?;
        self.reserve(size)?;
        let allocator = self.space.allocator().clone();
        let bands = GuardBands::allocate(&self.space, size, allocator, options, label)
            .inspect_err(|_| self.state.lock().bytes -= size)?;
        let raw = RawBuffer::whole(bands.memory.clone()).slice(bands.width, size)?;
        let mut state = self.state.lock();
        lists::push(&mut state.buffers, bands.clone()).inspect_err(|_| state.bytes -= size)?;
        Ok(raw)
    }

    fn reserve(&self, size: usize) -> Result {
        let (mut state, limit) = (self.state.lock(), self.limit);
        let used = state.bytes;
        ensure!(
            size <= limit.saturating_sub(used),
            ResourceExhausted,
            "{size} more bytes would pass the limit of {limit}, with {used} allocated"
        );
        state.bytes += size;
        Ok(())
    }
}
