//! The header's opaque types, and what is behind each.

use std::cell::UnsafeCell;
use std::ffi::CString;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;

use super::rawbuf_mismatch;
use crate::backend::{Carrier, Server};
use crate::blocks::{BlockPool, BlockTable};
use crate::buffer::{Buffer, DelayedMemory, Fulfiller, Hold, RawBuffer};
use crate::checkpoint::Checkpoint;
use crate::client::{Client, Device};
use crate::event::{Event, Inbox, Promise};
use crate::interop::xla_blocks::BlockCalls;
use crate::memory::{Medium, MemorySpace, Violation};
use crate::peers::Agent;
use crate::redzone::{Comparison, KernelBuffers, RedzoneAllocator};
use crate::shape::Shape;
use crate::transfer::{Channels, ChunkWriter, CopyProgress, Plan, Upload};

/// The body of a handle whose address is that of another object. Without the cell, the compiler
/// takes a reference to the handle to be read-only, and drops writes to that object.
type StandsIn = UnsafeCell<()>;

/// A status code and a message. It is also a `PJRT_Error` of this library. Whoever gets one owns
/// it, until `error_destroy` or a call that consumes it.
pub struct rawbuf_error(());

/// The completion of some work. It is pending at first, and then settles once, with success or an
/// error. Whoever gets one owns it, until `event_destroy`.
pub struct rawbuf_event(StandsIn);

/// The producer's side of an event, with which it is settled. Whoever gets one owns it, until
/// `promise_destroy` or a call that consumes it.
pub struct rawbuf_promise(pub Promise);

/// A queue of tokens, each of which arrives when its event has settled. Whoever gets one owns it,
/// until `inbox_destroy`.
pub struct rawbuf_inbox(pub Inbox);

/// A set of devices on one back end. Whoever gets one owns it, until `client_destroy`.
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

/// One kind of memory of one device, like a `PJRT_Memory`. It is borrowed, and stays valid as long
/// as its client or any buffer in it does. Two pointers to the same space are equal.
pub struct rawbuf_memory_space(StandsIn);

/// An XLA shape: an array, a token, or a tuple of shapes. It never changes. Whoever gets one owns
/// it, until `shape_destroy`.
pub struct rawbuf_shape {
    pub shape: Shape,
    pub text: OnceBox<CString>,
}

/// A raw buffer, like XLA's `PjRtRawBuffer`: a range of bytes that keeps its memory alive. It has
/// no shape and no usage events. Whoever gets one owns it, until `raw_destroy`.
pub struct rawbuf_raw(pub RawBuffer);

/// The handle that supplies the memory of a buffer from `raw_delayed`. Whoever gets one owns it,
/// until `delayed_allocate` or `delayed_fail`.
pub struct rawbuf_delayed(pub DelayedMemory);

/// A tracked buffer, like a `PJRT_Buffer`: memory with a shape. Operations wait for its definition
/// event and add usage events. Whoever gets one owns it, until `buffer_destroy`.
pub struct rawbuf_buffer(pub Arc<Buffer>);

/// A prepared `copy_views` that can run many times, with different memory each time. Whoever gets
/// one owns it, until `plan_destroy`.
pub struct rawbuf_plan {
    /// Each array's number and plan, and where its sources and its destinations start in `namings`.
    pub arrays: Vec<(usize, Arc<Plan>, [usize; 2])>,
    /// One for each source view, and then for each destination.
    pub namings: Vec<Naming>,
}

/// What a view names its memory by.
pub enum Naming {
    Address,
    /// With the offset of its first element.
    Raw(usize),
    Medium,
    /// The key of the XLA call that has it as a result, in this space.
    Key(MemorySpace),
}

/// A copy between sharded views that has started. Whoever gets one owns it, until
/// `view_copy_destroy`.
pub struct rawbuf_view_copy {
    pub copied: Event,
    pub progress: Arc<CopyProgress>,
    /// Those of the calls that it waits for.
    pub keys: Vec<u64>,
    /// Those of the media that it reads.
    pub carriers: Vec<Weak<dyn Carrier>>,
}

/// Host memory for the blocks of a paged cache. Whoever gets one owns it, until
/// `block_pool_destroy`.
pub struct rawbuf_block_pool {
    pub pool: BlockPool,
    pub calls: Arc<BlockCalls>,
    pub key: u64,
}

/// The shards of a cache, prepared for one pool. Whoever gets one owns it, until
/// `block_table_destroy`.
pub struct rawbuf_block_table(pub BlockTable);

/// A file or a peer's memory, as the source or destination of copies. Whoever gets one owns it,
/// until `medium_destroy`.
pub struct rawbuf_medium(pub Medium);

/// A queue of requests for bytes that the caller fetches, as from a bucket. Whoever gets one owns
/// it, until `server_destroy`.
pub struct rawbuf_server(pub Server);

/// An endpoint that shares memory with other processes, and reaches theirs. Whoever gets one owns
/// it, until `agent_destroy`.
pub struct rawbuf_agent(pub Agent);

/// The bytes that let a peer reach shared memory. Whoever gets one owns it, until `card_destroy`.
pub struct rawbuf_card(pub Vec<u8>);

/// The tensors of a model's safetensors files, or of a peer's snapshot. Whoever gets one owns it,
/// until `checkpoint_destroy`.
pub struct rawbuf_checkpoint {
    pub checkpoint: Checkpoint,
    /// The metadata, as JSON.
    pub metadata: CString,
    /// The tensors, as JSON.
    pub contents: CString,
    /// For each tensor, its name with a NUL after it, its shape if it has one, and its file.
    pub tensors: Vec<(String, Option<rawbuf_shape>, rawbuf_medium)>,
}

/// A hold on a buffer, of one `rawbuf_hold_kind`. Whoever gets one owns it, until `hold_destroy` or
/// a call that consumes it.
pub struct rawbuf_hold(pub Hold);

/// The handle that supplies the memory of a buffer from `buffer_placeholder`. Whoever gets one owns
/// it, until `fulfiller_set` or `fulfiller_fail`.
pub struct rawbuf_fulfiller(pub Fulfiller);

/// The writing end of a buffer that is filled in chunks. Whoever gets one owns it, until
/// `upload_destroy`.
pub struct rawbuf_upload(pub Upload);

/// One replica's host callbacks for send and receive, by channel id. Whoever gets one owns it,
/// until `channels_destroy`.
pub struct rawbuf_channels(pub Channels);

/// The writing end of a receive. Whoever gets one owns it, until `writer_destroy` or a call that
/// consumes it.
pub struct rawbuf_writer(pub ChunkWriter);

/// An allocator of buffers that lie between guard bands. Whoever gets one owns it, until
/// `redzones_destroy`.
pub struct rawbuf_redzones(pub RedzoneAllocator);

/// The damage that one check of guard bands found. Whoever gets one owns it, until
/// `report_destroy`.
pub struct rawbuf_report {
    pub violations: Vec<Violation>,
    pub message: CString,
    pub names: Vec<CString>,
}

/// The result of one comparison. Whoever gets one owns it, until `comparison_destroy`.
pub struct rawbuf_comparison {
    pub comparison: Comparison,
    pub samples: Vec<rawbuf_mismatch>,
    pub message: CString,
}

/// The guarded inputs and outputs of one kernel. Whoever gets one owns it, until
/// `kernel_buffers_destroy`.
pub struct rawbuf_kernel_buffers(pub KernelBuffers);

/// PJRT's client. Whoever gets one owns it, until `PJRT_Client_Destroy`.
pub struct PJRT_Client(());

/// PJRT's buffer. Whoever gets one owns it, until `PJRT_Buffer_Destroy`.
pub struct PJRT_Buffer(());

/// PJRT's raw buffer. Whoever gets one owns it, until `PJRT_RawBuffer_Destroy`.
pub struct PJRT_RawBuffer(());

/// PJRT's event. Whoever gets one owns it, until `PJRT_Event_Destroy`.
pub struct PJRT_Event(());

/// The vtable of a PJRT device event. The event's runtime owns it.
pub struct PJRT_DeviceEvent_FunctionTable(());

/// PJRT's copy-to-device stream. Whoever gets one owns it, until `PJRT_CopyToDeviceStream_Destroy`.
pub struct PJRT_CopyToDeviceStream(());

/// PJRT's error. The library takes over one that a callback returns.
pub struct PJRT_Error(());

/// The arguments of the store's get callback, which borrows them for the call.
pub struct PJRT_KeyValueGetCallback_Args(());

/// The arguments of the store's put callback, which borrows them for the call.
pub struct PJRT_KeyValuePutCallback_Args(());
