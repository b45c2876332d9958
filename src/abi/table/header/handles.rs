//! The header's opaque types, and what is behind each.

use std::ffi::CString;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::rawbuf_mismatch;
use crate::buffer::{
    Buffer, DelayedMemory, DonationHold, ExternalReference, Fulfiller, RawBuffer, UsageHold,
};
use crate::client::{Client, Device};
use crate::event::{Inbox, Promise};
use crate::redzone::{Comparison, KernelBuffers, RedzoneAllocator, RedzoneReport};
use crate::shape::Shape;
use crate::transfer::{Channels, ChunkWriter, Upload};

/// A status code and a message. It is also a `PJRT_Error` of this library.
pub struct rawbuf_error(());

/// The end of some work: pending, then settled for good with success or an error.
pub struct rawbuf_event(());

/// The right to settle one event.
pub struct rawbuf_promise(pub Promise);

/// A queue of tokens, each of which arrives when its event has settled.
pub struct rawbuf_inbox(pub Inbox);

/// A set of devices on one back end.
pub struct rawbuf_client {
    pub client: Arc<Client>,
    pub platform_name: CString,
    pub devices: Vec<rawbuf_device>,
}

/// One device. It is borrowed from its client's handle.
pub struct rawbuf_device {
    pub device: Arc<Device>,
    pub kind: CString,
}

/// One kind of memory of one device. It is borrowed, and valid while its client or any buffer in it
/// is. One space always has the same pointer.
pub struct rawbuf_memory_space(());

/// An XLA shape: an array, a token, or a tuple of shapes. It never changes.
pub struct rawbuf_shape {
    pub shape: Shape,
    pub text: OnceBox<CString>,
}

/// A raw buffer: a range of bytes that keeps its memory alive, with no shape and no record of uses.
pub struct rawbuf_raw(pub RawBuffer);

/// The right to supply the memory of a delayed raw buffer.
pub struct rawbuf_delayed(pub DelayedMemory);

/// A tracked buffer: memory with a shape. Operations wait for its definition and record a use.
pub struct rawbuf_buffer(pub Arc<Buffer>);

/// A hold on a buffer, of one `rawbuf_hold_kind`.
pub enum rawbuf_hold {
    Usage(UsageHold),
    ExternalReference(ExternalReference),
    Donation(DonationHold),
}

/// The right to say which buffer a placeholder stands for.
pub struct rawbuf_fulfiller(pub Fulfiller);

/// The writing end of a buffer that is filled in chunks.
pub struct rawbuf_upload(pub Upload);

/// One replica's host callbacks for send and receive, by channel id.
pub struct rawbuf_channels(pub Channels);

/// The writing end of a receive.
pub struct rawbuf_writer(pub ChunkWriter);

/// An allocator of buffers that lie between guard bands.
pub struct rawbuf_redzones(pub RedzoneAllocator);

/// The damage that one check of guard bands found.
pub struct rawbuf_report {
    pub report: RedzoneReport,
    pub message: CString,
    pub names: Vec<CString>,
}

/// The result of one comparison.
pub struct rawbuf_comparison {
    pub comparison: Comparison,
    pub samples: Vec<rawbuf_mismatch>,
    pub message: CString,
}

/// The guarded inputs and outputs of one kernel.
pub struct rawbuf_kernel_buffers(pub KernelBuffers);

/// PJRT's client. Like the PJRT types below, it is named as in upstream's headers, which may be
/// included before this one, after it or not at all.
pub struct PJRT_Client(());

/// PJRT's buffer.
pub struct PJRT_Buffer(());

/// PJRT's raw buffer.
pub struct PJRT_RawBuffer(());

/// PJRT's event.
pub struct PJRT_Event(());

/// The vtable of a PJRT device event.
pub struct PJRT_DeviceEvent_FunctionTable(());

/// PJRT's copy-to-device stream.
pub struct PJRT_CopyToDeviceStream(());

/// Upstream's type, which its own header defines.
pub struct PJRT_Error(());

/// Upstream's type, which its own header defines.
pub struct PJRT_KeyValueGetCallback_Args(());

/// Upstream's type, which its own header defines.
pub struct PJRT_KeyValuePutCallback_Args(());
