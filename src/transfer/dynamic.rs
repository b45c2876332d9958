//! The run-time sizes of dynamic arrays: one 32-bit slot for each dimension, right after the data.

use super::tiling::check_transferable;
use crate::buffer::{Buffer, Nodes, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::{Event, Pending};
use crate::shape::{ArrayShape, Dims, Shape};

impl RawBuffer {
    /// Reads the sizes of the array of `shape` that this buffer holds, and gives the static shape.
    /// A size that is negative or above its bound is `INVALID_ARGUMENT`.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn read_logical_shape(
        &self,
        shape: &Shape,
        after: &[Event],
    ) -> Result<Pending<Shape>> {
        let shape = shape.to_buffer_shape()?;
        let array = shape.expect_array()?;
        logical_shape(&shape, &[self.holding(array, array.device_size()?)?].into(), after)
    }

    /// Sets each size of the dynamic `array` that this buffer holds to its bound.
    pub(crate) fn write_bounds(&self, array: &ArrayShape) -> Result<Event> {
        // SAFETY: the caller orders this work against other uses of the bytes.
        unsafe { size_slots(array, self)?.write_async(0, encode_sizes(&array.dims), &[]) }
    }

    /// The data alone, without the gap and the size slots, of an array with the static `logical` shape.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn without_dynamic_metadata(&self, logical: &Shape) -> Result<RawBuffer> {
        let shape = logical.to_buffer_shape()?;
        let array = shape.expect_array()?;
        ensure!(
            !array.is_dynamic(),
            InvalidArgument,
            "{array} is not a logical shape: it is still dynamic"
        );
        check_transferable(array)?;
        self.holding(array, array.data_size()?)
    }
}

impl Buffer {
    /// The buffer's shape with the run-time size in place of each dynamic dimension.
    pub(crate) fn logical_shape(&self) -> Result<Pending<Shape>> {
        let hold = self.hold_for_work()?;
        let logical =
            logical_shape(self.shape(), hold.nodes(), std::slice::from_ref(hold.ready_event()))?;
        hold.commit(logical.event());
        Ok(logical)
    }
}

/// The arrays of `shape`, each with the node that holds it.
pub(super) fn arrays_with_nodes<'a>(
    shape: &'a Shape,
    nodes: &'a [RawBuffer],
) -> impl Iterator<Item = (&'a ArrayShape, &'a RawBuffer)> {
    shape.nodes().zip(nodes).filter_map(|(node, raw)| Some((node.as_array()?, raw)))
}

pub(super) fn logical_shape(
    shape: &Shape,
    nodes: &Nodes,
    after: &[Event],
) -> Result<Pending<Shape>> {
    let gate = [nodes[0].space().cancellable(Event::join(after), nodes)];
    let dynamic = arrays_with_nodes(shape, nodes).filter(|(array, _)| array.is_dynamic());
    let reads: Vec<Pending<Vec<u8>>> = dynamic
        .map(|(array, raw)| {
            let slots = size_slots(array, raw)?;
            slots.read_async(0, slots.len(), &gate)
        })
        .collect::<Result<_>>()?;
    let all_read = Event::join(gate.iter().chain(reads.iter().map(Pending::event)));
    let shape = shape.try_clone()?;
    Ok(Pending::after(&all_read, move || {
        shape.claim_copies(1)?;
        let (mut reads, mut outcome) = (reads.iter(), Ok(()));
        let logical = shape.map_arrays(&mut |array| {
            let Some(slots) = array.is_dynamic().then(|| reads.next()).flatten() else {
                return array.clone();
            };
            with_sizes(array, slots.filled()).unwrap_or_else(|error| {
                outcome = outcome.clone().and(Err(error));
                array.clone()
            })
        });
        outcome.map(|()| logical)
    }))
}

/// The part of `raw` that holds the sizes of the dynamic `array`. It need not be aligned.
pub(super) fn size_slots(array: &ArrayShape, raw: &RawBuffer) -> Result<RawBuffer> {
    check_transferable(array)?;
    let (data, total) = (array.data_size()?, array.device_size()?);
    raw.holding(array, total)?.slice(data, total - data)
}

pub(super) fn encode_sizes(dims: &[i64]) -> Vec<u8> {
    dims.iter().flat_map(|&size| (size as i32).to_ne_bytes()).collect()
}

/// As in XLA, the slots of static dimensions are not read.
fn with_sizes(array: &ArrayShape, slots: &[u8]) -> Result<ArrayShape> {
    let stored = slots.as_chunks().0.iter().map(|&slot| i64::from(i32::from_ne_bytes(slot)));
    let size = |(dim, stored)| if array.is_dynamic_dim(dim) { stored } else { array.dims[dim] };
    let dims: Dims = stored.enumerate().map(size).collect();
    ensure!(
        array.admits(&dims),
        InvalidArgument,
        "the stored sizes {dims:?} are outside the bounds of {array}"
    );
    Ok(array.with_static_dims(&dims))
}
