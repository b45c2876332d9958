//! Named arrays in memory of our own, which are replaced a version at a time.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::backend::peer::Stamp;
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise};
use crate::formats::card::Array;
use crate::memory::MemorySpace;
use crate::os::lists;
use crate::shape::ArrayShape;
use crate::transfer::{HostArray, View, ViewCopy};

const ALIGNMENT: usize = 64;

pub struct Snapshot {
    pub memory: RawBuffer,
    pub stamp: &'static Stamp,
    pub arrays: Vec<Array>,
    views: Vec<View>,
    /// The last version that was complete.
    version: AtomicU64,
    is_refreshing: AtomicBool,
}

impl Snapshot {
    /// Makes room for the arrays. It has no version until the first refresh.
    pub fn new(space: &MemorySpace, named: &[(String, ArrayShape)]) -> Result<Snapshot> {
        let (mut arrays, mut places, mut names, mut end) = (vec![], vec![], HashSet::new(), 0usize);
        for (name, shape) in named {
            ensure!(names.insert(name), InvalidArgument, "the name {name:?} is repeated");
            shape.validate()?;
            let shape = ArrayShape::new(shape.element_type, &shape.dims);
            let (offset, strides) = (end.next_multiple_of(ALIGNMENT), shape.host_strides());
            end = offset.saturating_add(HostArray::reach(&shape, &strides)?.1);
            ensure!(end as i64 >= 0, ResourceExhausted, "the arrays have too many bytes");
            lists::push(
                &mut arrays,
                Array { name: name.clone(), shape: shape.to_string(), offset },
            )?;
            lists::push(&mut places, (shape, offset, strides))?;
        }
        let memory = RawBuffer::allocate(space, end)?;
        let view = |(shape, offset, strides): &(_, _, _)| {
            View::strided(&memory, shape, *offset, AsRef::<[i64]>::as_ref(strides))
        };
        let (views, (version, is_refreshing)) =
            (lists::collect(places.iter().map(view))?, Default::default());
        Ok(Snapshot { memory, stamp: Stamp::new(0), arrays, views, version, is_refreshing })
    }

    /// Readers see no version from before the first byte changes until after the last has.
    pub fn refresh(self: Arc<Self>, sources: &[Vec<View>], after: &[Event]) -> Result<Event> {
        let (given, wanted) = (sources.len(), self.views.len());
        ensure!(given == wanted, InvalidArgument, "the card has {wanted} arrays, not {given}");
        let mut copy = ViewCopy::new(self.memory.space());
        for ((src, dst), Array { name, .. }) in sources.iter().zip(&self.views).zip(&self.arrays) {
            let added = copy.add(src, std::slice::from_ref(dst));
            added.map_err(|cause| cause.context(format_args!("at {name:?}")))?;
        }
        if self.is_refreshing.swap(true, SeqCst) {
            return Err(error!(FailedPrecondition, "the last refresh of this card has not ended"));
        }
        let (hidden, stamp) = (Promise::internal(), self.stamp);
        let copied = copy.start(&[hidden.event()]).0;
        Event::join(after).then(move |ready| hidden.set(ready.map(|()| stamp.set_version(0))));
        Ok(copied.chain(move |result| {
            if result.is_ok() {
                stamp.set_version(self.version.fetch_add(1, SeqCst) + 1);
            }
            self.is_refreshing.store(false, SeqCst);
            result.map(|()| Event::ready())
        }))
    }
}
