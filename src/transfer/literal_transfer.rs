//! Moves literals, which are a shape and a host array for each array in it, to and from buffers.
//!
//! Of a literal's layouts only `minor_to_major` counts: host arrays are neither tiled nor packed.

use smallvec::SmallVec;

use super::HostArray;
use super::array::ArrayTransfer;
use super::dynamic::{arrays_with_nodes, encode_sizes, logical_shape, size_slots};
use crate::buffer::{Buffer, Nodes, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::host_ops::Direction::{ToDevice, ToHost};
use crate::memory::MemorySpace;
use crate::os::{headroom, lists};
use crate::shape::Shape;

impl Buffer {
    /// Allocates a buffer of `device_shape` and starts to fill it from a literal. Its
    /// [`ready_event`](Self::ready_event) also tells when the host arrays are no longer read.
    pub(crate) fn from_literal(
        space: &MemorySpace,
        device_shape: &Shape,
        host_shape: &Shape,
        arrays: &[HostArray],
    ) -> Result<Buffer> {
        Buffer::allocate_defined_by(space, device_shape, |shape, nodes| {
            Ok(LiteralTransfer::write(shape, nodes, host_shape, arrays)?.start(&[]))
        })
    }

    /// Overwrites the buffer with a literal, after all work so far. The write becomes the
    /// buffer's definition. The literal's dimensions become the sizes of any dynamic ones.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn write_literal(
        &self,
        host_shape: &Shape,
        arrays: &[HostArray],
        after: &[Event],
    ) -> Result<Event> {
        self.write_with(after, |nodes| {
            let write = LiteralTransfer::write(self.shape(), nodes, host_shape, arrays)?;
            Ok(move |after: &[Event]| write.start(after))
        })
    }

    /// Reads the buffer into a literal, once its contents are valid.
    ///
    /// Where the buffer is dynamic, the literal's dimension is either the run-time size or a dynamic
    /// bound. A host array without strides is dense at the run-time sizes.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn read_literal(
        &self,
        host_shape: &Shape,
        arrays: &[HostArray],
        after: &[Event],
    ) -> Result<Event> {
        check_compatible(self.shape(), host_shape, arrays)?;
        self.read_with(after, |nodes, after| {
            if !self.shape().is_dynamic() {
                return start_read(self.shape(), nodes, host_shape, arrays, after);
            }
            let logical = logical_shape(self.shape(), nodes, after)?;
            let (nodes, host_shape, arrays) =
                (nodes.clone(), host_shape.try_clone()?, arrays.to_vec());
            Ok(logical.chain(move |logical| start_read(logical, &nodes, &host_shape, &arrays, &[])))
        })
    }

    /// Like [`read_literal`](Self::read_literal) once the `logical` shape is known, so that a
    /// literal which does not fit is refused at once.
    pub(super) fn read_literal_as(
        &self,
        logical: &Shape,
        host_shape: &Shape,
        arrays: &[HostArray],
    ) -> Result<Event> {
        check_compatible(self.shape(), host_shape, arrays)?;
        self.read_with(&[], |nodes, after| start_read(logical, nodes, host_shape, arrays, after))
    }
}

/// The checked transfers of all of a literal's arrays.
#[derive(Default)]
pub(super) struct LiteralTransfer {
    arrays: SmallVec<[ArrayTransfer; 1]>,
    /// The size slots of each dynamic array, and their new contents.
    sizes: Vec<(RawBuffer, Vec<u8>)>,
}

impl LiteralTransfer {
    pub fn write(
        shape: &Shape,
        nodes: &[RawBuffer],
        host_shape: &Shape,
        arrays: &[HostArray],
    ) -> Result<LiteralTransfer> {
        check_compatible(shape, host_shape, arrays)?;
        let (mut write, hosts) = (LiteralTransfer::default(), host_shape.arrays().zip(arrays));
        for ((device, raw), (host, data)) in arrays_with_nodes(shape, nodes).zip(hosts) {
            if device.is_dynamic() {
                let slots = size_slots(device, raw)?;
                lists::push(&mut write.sizes, (slots, encode_sizes(&host.dims)))?;
            }
            let logical = device.with_static_dims(&host.dims);
            write.arrays.push(ArrayTransfer::whole(raw, &logical, data, &host.layout, ToDevice)?);
        }
        Ok(write)
    }

    pub fn start(self, after: &[Event]) -> Event {
        let write_sizes = |(slots, bytes): (RawBuffer, _)| {
            // SAFETY: the buffer is new, or `after` holds all earlier work on it.
            unsafe { slots.write_async(0, bytes, after) }.unwrap_or_else(Event::failed)
        };
        let mut work: SmallVec<[Event; 1]> =
            self.arrays.into_iter().map(|array| array.start(after)).collect();
        work.extend(self.sizes.into_iter().map(write_sizes));
        // A literal of tokens has no work, yet it still waits and takes errors.
        Event::join(if work.is_empty() { after } else { &work })
    }
}

/// Checks every array against the static `logical` shape, and only then starts to read.
fn start_read(
    logical: &Shape,
    nodes: &Nodes,
    host_shape: &Shape,
    arrays: &[HostArray],
    after: &[Event],
) -> Result<Event> {
    let (mut read, hosts) = (LiteralTransfer::default(), host_shape.arrays().zip(arrays));
    for ((device, raw), (host, data)) in arrays_with_nodes(logical, nodes).zip(hosts) {
        let fits = host.admits(&device.dims);
        ensure!(fits, InvalidArgument, "the buffer holds {device}, but the literal is {host}");
        read.arrays.push(ArrayTransfer::whole(raw, device, data, &host.layout, ToHost)?);
    }
    Ok(read.start(after))
}

/// Refuses a literal whose tree, types or dimensions the buffer cannot have.
fn check_compatible(shape: &Shape, host_shape: &Shape, arrays: &[HostArray]) -> Result {
    host_shape.validate()?;
    let agree = |(device, host): (&Shape, &Shape)| match (device, host) {
        (Shape::Array(device), Shape::Array(host)) => {
            device.element_type == host.element_type && device.admits(&host.dims)
        }
        (Shape::Tuple(device), Shape::Tuple(host)) => device.len() == host.len(),
        _ => device == host,
    };
    ensure!(
        shape.nodes().zip(host_shape.nodes()).all(agree),
        InvalidArgument,
        "the literal {host_shape} does not match the buffer {shape}"
    );
    HostArray::check_count(host_shape, arrays.len())?;
    // The work on a tuple's arrays cannot be refused once some of it has started.
    headroom::claim_each(arrays.len(), 3 * headroom::OPERATION)
}
