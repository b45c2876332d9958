//! Every public item of release 0.1 outside `sys`, as rustdoc listed it. It only has to compile.

#![allow(dead_code, clippy::all)]

use std::collections::TryReserveError;
use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{Deref, Range};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rawbuf::buffer::{
    Batch, Buffer, CopyPromises, DelayedMemory, DonationHold, Endpoint, ExternalReference, Factory,
    FactoryId, ForeignSource, Fulfiller, LateDestination, MAX_BATCH_ENTRIES, RawBuffer,
    ReleaseCallback, Source, SourceFields, UsageHold, register_factory, unregister_factory,
};
use rawbuf::client::{Client, ClientOptions, Device, Job, JobOptions, OptionValue};
use rawbuf::error::{Code, Error, Result};
use rawbuf::event::{Event, Inbox, Pending, Promise};
use rawbuf::host_ops::{
    Axis, Block, Criterion, Damage, Direction, Encoding, FloatFormat, Mismatches, Relayout, Scalar,
    SimdLevel, Stores, copy, copy_many, fill, scan, simd_level,
};
use rawbuf::interop::{DlpackExport, default_client};
use rawbuf::memory::{
    ALIGNMENT, Access, Allocator, AllocatorConfig, AllocatorKind, GuardOptions, MemoryKind,
    MemorySpace, MemoryStats, PoolStats, Side, Violation,
};
use rawbuf::redzone::{
    BuffersToCreate, Comparison, InitialValues, KernelBuffer, KernelBufferOptions, KernelBuffers,
    MAX_HLO_TEXT, Mismatch, RedzoneAllocator, RedzoneReport, Signature, Tolerance,
    check_all_clients, compare,
};
use rawbuf::shape::{
    ArrayShape, Dims, ElementType, Layout, MAX_LEAVES, MAX_RANK, MAX_SHAPE_TEXT, MAX_TUPLE_DEPTH,
    POINTER_SIZE, Shape,
};
use rawbuf::topology::{
    Attribute, DeviceDescription, KeyValueStore, MAX_DEVICES, MAX_NODES, MockTopology, Node,
    Symmetry, Timeouts, Topology, exchange,
};
use rawbuf::transfer::{
    Channels, ChunkWriter, Feed, HostArray, HostSemantics, Literal, Region, Upload,
};
use rawbuf::{BackendKind, CudaTuning, DeviceSync, Hardware, Place};
use smallvec::SmallVec;

same_types! {
    ReleaseCallback = (unsafe extern "C" fn(*mut c_void, *mut c_void), *mut c_void);
    Result<u8> = std::result::Result<u8, Error>;
    Dims = SmallVec<[i64; 6]>;
    rawbuf::Batch = Batch;
    rawbuf::Buffer = Buffer;
    rawbuf::RawBuffer = RawBuffer;
    rawbuf::Client = Client;
    rawbuf::ClientOptions = ClientOptions;
    rawbuf::Device = Device;
    rawbuf::Code = Code;
    rawbuf::Error = Error;
    rawbuf::Result = Result;
    rawbuf::Event = Event;
    rawbuf::Promise = Promise;
    rawbuf::Access = Access;
    rawbuf::MemoryKind = MemoryKind;
    rawbuf::MemorySpace = MemorySpace;
    rawbuf::ElementType = ElementType;
    rawbuf::Shape = Shape;
    rawbuf::HostArray = HostArray;
    rawbuf::Literal = Literal;
}

values! {
    MAX_BATCH_ENTRIES: usize;
    ForeignSource::PJRT_BUFFER: i32;
    ForeignSource::PJRT_RAW_BUFFER: i32;
    ForeignSource::DLPACK: i32;
    ForeignSource::DLPACK_VERSIONED: i32;
    ForeignSource::POINTER: i32;
    Client::PLATFORM_VERSION: &str;
    ALIGNMENT: usize;
    AllocatorKind::ALL: &[AllocatorKind];
    MemoryKind::ALL: [MemoryKind; 3];
    MAX_HLO_TEXT: usize;
    ElementType::ALL: &[ElementType];
    ElementType::TOKEN_NUMBER: i32;
    ArrayShape::UNBOUNDED: i64;
    Layout::MERGE: i64;
    MAX_RANK: usize;
    MAX_TUPLE_DEPTH: usize;
    MAX_LEAVES: usize;
    MAX_SHAPE_TEXT: usize;
    POINTER_SIZE: usize;
    MAX_DEVICES: usize;
    MAX_NODES: usize;
    BackendKind::ALL: &[BackendKind];
}

implement! {
    Batch: Send, Sync, Default;
    Endpoint<'static>: Send, Sync, Copy, Debug;
    CopyPromises: Send, Sync, Debug, Default;
    DelayedMemory: Send, Sync;
    FactoryId: Send, Sync, Copy, Debug, Eq;
    DonationHold: Send, Sync;
    ExternalReference: Send, Sync;
    UsageHold: Send, Sync;
    LateDestination: Send, Sync;
    Fulfiller: Send, Sync;
    RawBuffer: Send, Sync, Clone, Debug;
    ForeignSource: Clone, Debug, Deref<Target = SourceFields>;
    Source<'static>: Copy, Debug;
    SourceFields: Clone, Debug, Default;
    Buffer: Send, Sync, Debug;
    Device: Send, Sync, Debug;
    Job: Send, Sync;
    JobOptions: Send, Sync, Copy, Debug, Eq, Default;
    Client: Send, Sync;
    OptionValue<'static>: Send, Sync, Copy, Debug, PartialEq, Display;
    ClientOptions: Send, Sync, Clone, Debug, PartialEq, Default;
    Code: Send, Sync, Copy, Debug, Eq, Hash;
    Error: Send, Sync, Clone, Eq, Display, Debug, std::error::Error, From<TryReserveError>;
    Inbox: Send, Sync, Default;
    Pending<u8>: Send, Sync, Clone, Debug;
    Promise: Send, Sync, Debug, Default;
    Event: Send, Sync, Clone, Debug;
    Axis: Send, Sync, Copy, Debug, Eq;
    Block: Send, Sync, Clone, Debug;
    Direction: Send, Sync, Copy, Debug, Eq;
    Stores: Send, Sync, Copy, Debug, Eq;
    Criterion: Send, Sync, Copy, Debug, PartialEq;
    Mismatches: Send, Sync, Copy, Debug, PartialEq;
    SimdLevel: Send, Sync, Copy, Debug, Eq, Ord;
    Encoding: Send, Sync, Copy, Debug, Eq;
    FloatFormat: Send, Sync, Copy, Debug, Eq;
    Scalar: Send, Sync, Copy, Debug, Eq;
    Relayout: Send, Sync, Clone, Debug;
    Damage: Send, Sync, Copy, Debug, Eq;
    Access: Send, Sync, Copy, Debug, Eq;
    GuardOptions: Send, Sync, Copy, Debug, Eq, Default;
    AllocatorConfig: Send, Sync, Copy, Debug, Default, PartialEq;
    AllocatorKind: Send, Sync, Copy, Debug, Default, Eq;
    MemoryKind: Send, Sync, Copy, Debug, Eq, Hash;
    MemorySpace: Send, Sync, Clone, Eq, Display, Debug;
    MemoryStats: Send, Sync, Copy, Debug, Default, Eq;
    PoolStats: Send, Sync, Copy, Debug, Default, Eq;
    Side: Send, Sync, Copy, Debug, Eq;
    Violation: Send, Sync, Clone, Debug, Eq, Display;
    RedzoneAllocator: Send, Sync;
    RedzoneReport: Send, Sync, Clone, Debug, Default, Eq, Display;
    Comparison: Send, Sync, Clone, Debug, Default, PartialEq, Display;
    Mismatch: Send, Sync, Copy, Debug, PartialEq, Display;
    Tolerance: Send, Sync, Copy, Debug, PartialEq, Default;
    InitialValues: Send, Sync, Copy, Debug, Default, Eq;
    BuffersToCreate: Send, Sync, Copy, Debug, Default, Eq;
    KernelBuffer: Send, Sync, Clone, Debug;
    KernelBufferOptions: Send, Sync, Copy, Debug, Eq, Default;
    KernelBuffers: Send, Sync;
    Signature: Send, Sync, Clone, Debug, Eq;
    ElementType: Send, Sync, Copy, Debug, Eq, Hash, Display;
    Shape: From<ArrayShape>;
    ArrayShape: Send, Sync, Display, Clone, Debug, Eq;
    Layout: Send, Sync, Display, Clone, Debug, Eq;
    Shape: Send, Sync, FromStr<Err = Error>, Display, From<ArrayShape>, Clone, Debug, Eq;
    Attribute: Send, Sync, Clone, Debug, Eq;
    Timeouts: Send, Sync, Copy, Debug, Eq, Default;
    MockTopology: Send, Sync, Copy, Debug, Eq, FromStr<Err = Error>, Display;
    DeviceDescription: Send, Sync, Clone, Debug, Eq;
    Node: Send, Sync, Clone, Debug, Eq;
    Symmetry: Send, Sync, Copy, Debug, Eq;
    Topology: Send, Sync, Clone, Debug, Eq;
    Region<'static>: Send, Sync, Copy, Debug;
    Channels: Send, Sync, Default;
    ChunkWriter: Send, Sync;
    Feed: Send, Sync;
    HostArray: Send, Sync, Clone, Debug;
    HostSemantics: Send, Sync, Copy, Debug, Eq;
    Literal: Send, Sync, Clone, Debug, Eq;
    Upload: Send, Sync;
    BackendKind: Send, Sync, Copy, Debug, Default, Eq;
    CudaTuning: Send, Sync, Copy, Debug, Eq, Default;
    DeviceSync: Send, Sync, Copy, Debug, Eq;
    Hardware: Send, Sync, Clone, Debug, Eq;
    Place: Send, Sync, Copy, Debug, Eq, Display;
}

fields! {
    SourceFields { kind: i32, object: *mut c_void, context: *const c_void, size: usize, space:
        Option<MemorySpace>, stream: usize, access: Option<Access>, borrowed: bool, release:
        Option<ReleaseCallback> }
    JobOptions { distributed: bool, node_id: usize, num_nodes: usize, partition_index:
        Option<usize>, mock_topology: Option<MockTopology>, timeouts: Timeouts }
    ClientOptions { backend: BackendKind, device_count: usize, feed_capacity: usize, redzone_bytes:
        usize, max_inflight_computations: Option<usize>, job: JobOptions, allocator:
        AllocatorConfig, cuda: CudaTuning }
    AllocatorConfig { kind: AllocatorKind, memory_fraction: Option<f64>, memory_limit_bytes:
        Option<usize>, preallocate: bool, pool_cache_bytes: Option<usize> }
    MemoryStats { bytes_in_use: usize, peak_bytes_in_use: usize, allocation_count: usize,
        largest_allocation: usize, limit: Option<usize>, pool: Option<PoolStats> }
    PoolStats { reserved_bytes: usize, peak_reserved_bytes: usize, free_bytes: usize,
        largest_free_block: usize }
    Violation { name: String, index: usize, side: Side, first: i64, last: i64, count: usize,
        expected: u8, found: Vec<u8>, element: Option<i64> }
    RedzoneReport { violations: Vec<Violation> }
    Comparison { value_count: usize, mismatch_count: usize, worst: Option<Mismatch>, samples:
        Vec<Mismatch> }
    Mismatch { index: usize, actual: f64, expected: f64, error: f32, bits: [u64; 2] }
    KernelBuffers { inputs: Vec<KernelBuffer>, outputs: Vec<KernelBuffer>, output_shape:
        Option<Shape>, redzones: RedzoneAllocator }
    DeviceDescription { id: i32, process_index: usize, partition_index: usize,
        process_index_in_partition: usize, ordinal: usize, hardware: Hardware }
    CudaTuning { staging_bytes: usize, kernel_threshold: usize, batch_limit: usize }
}

all_fields! {
    CopyPromises { allocation: Option<Promise>, definition: Option<Promise>, usage: Option<Promise>
        }
    FactoryId { 0: u64 }
    Axis { len: usize, host_stride: isize, device_stride: usize }
    Block { axes: SmallVec<[Axis; 6]>, host_offset: isize, device_offset: usize }
    Criterion { scalar: Scalar, tolerance: Option<f32> }
    Mismatches { count: usize, first: usize, worst: usize, worst_error: f32 }
    Scalar { bits: usize, encoding: Encoding }
    Damage { first: usize, last: usize, count: usize }
    GuardOptions { width: usize, pattern: u8 }
    KernelBuffer { shape: Shape, raw: RawBuffer }
    KernelBufferOptions { create: BuffersToCreate, should_init_buffers: bool,
        should_check_correctness: bool, guards: GuardOptions }
    Signature { inputs: Vec<Shape>, result: Shape }
    ArrayShape { element_type: ElementType, dims: Dims, dynamic_mask: u64, layout: Layout }
    Layout { minor_to_major: Dims, tiles: Vec<Dims>, tail_alignment: i64, sparse_index_type:
        Option<ElementType>, sparse_pointer_type: Option<ElementType>, element_bits: i64,
        memory_space: i64, splits: Vec<(i64, Dims)>, physical_shape: Option<Box<Shape>>,
        metadata_prefix: i64 }
    Timeouts { local: Duration, global: Duration }
    Node { id: usize, boot_id: String, partition_index: Option<usize>, devices: Vec<Hardware> }
    Symmetry { partitions: usize, hosts_per_partition: usize, devices_per_host: usize }
    Region { origin: &'a [i64], extent: &'a [i64] }
    Hardware { name: String, vendor: String, compute_capability: String, core_count: usize,
        memory_bytes: usize }
}

variants! {
    Source { Buffer { 0: &'a Buffer }, Foreign { 0: &'a ForeignSource } };
    OptionValue { Text { 0: &'a str }, Integer { 0: i64 }, Integers { 0: &'a [i64] }, Float { 0: f32
        }, Flag { 0: bool } };
    Code { Cancelled, Unknown, InvalidArgument, DeadlineExceeded, NotFound, AlreadyExists,
        PermissionDenied, ResourceExhausted, FailedPrecondition, Aborted, OutOfRange, Unimplemented,
        Internal, Unavailable, DataLoss, Unauthenticated };
    Direction { ToDevice, ToHost };
    Stores { Cached, Streaming };
    SimdLevel { Scalar, Portable, Avx2, Avx512 };
    Encoding { Signed, Unsigned, Float { 0: FloatFormat } };
    Access { ReadOnly, ReadWrite };
    AllocatorKind { Default, Platform, Bfc, CudaAsync } or _;
    MemoryKind { Device, PinnedHost, UnpinnedHost };
    Side { Left, Right };
    Tolerance { Relative { 0: f32 }, Exact };
    BuffersToCreate { Inputs, InputsAndOutputs, InputsAndOutputsButScratch };
    ElementType { Pred, S8, S16, S32, S64, U8, U16, U32, U64, F16, F32, F64, Bf16, C64, C128,
        F8E5M2, F8E4M3Fn, F8E4M3B11Fnuz, F8E5M2Fnuz, F8E4M3Fnuz, S4, U4, S2, U2, F8E4M3, F8E3M4,
        F8E8M0Fnu, F4E2M1Fn, S1, U1, F6E2M3Fn, F6E3M2Fn };
    Shape { Array { 0: ArrayShape }, Tuple { 0: Vec<Shape> }, Token, Opaque, Buffer { 0: Box<Shape>
        } };
    Attribute { Integer { 0: i64 }, Text { 0: String } };
    MockTopology { Auto, Exactly { 0: Symmetry } };
    HostSemantics { DuringCall, UntilTransferCompletes, ImmutableZeroCopy, MutableZeroCopy };
    BackendKind { Cpu, Cuda } or _;
    DeviceSync { Stream { 0: usize }, Event { 0: usize } };
    Place { Host, Device { 0: u32 } };
}

numbers! {
    Code { Cancelled=1, Unknown=2, InvalidArgument=3, DeadlineExceeded=4, NotFound=5,
        AlreadyExists=6, PermissionDenied=7, ResourceExhausted=8, FailedPrecondition=9, Aborted=10,
        OutOfRange=11, Unimplemented=12, Internal=13, Unavailable=14, DataLoss=15,
        Unauthenticated=16 }
    BuffersToCreate { Inputs=0, InputsAndOutputs=1, InputsAndOutputsButScratch=2 }
    ElementType { Pred=1, S8=2, S16=3, S32=4, S64=5, U8=6, U16=7, U32=8, U64=9, F16=10, F32=11,
        F64=12, Bf16=13, C64=14, C128=15, F8E5M2=16, F8E4M3Fn=17, F8E4M3B11Fnuz=18, F8E5M2Fnuz=19,
        F8E4M3Fnuz=20, S4=21, U4=22, S2=24, U2=25, F8E4M3=26, F8E3M4=27, F8E8M0Fnu=28, F4E2M1Fn=29,
        S1=30, U1=31, F6E2M3Fn=32, F6E3M2Fn=33 }
    HostSemantics { DuringCall=0, UntilTransferCompletes=1, ImmutableZeroCopy=2, MutableZeroCopy=3 }
}

functions! {
    Batch::new() -> Batch;
    Batch::with_capacity(len: usize) -> Result<Batch>;
    Batch::push(this: &mut Batch, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result;
    Batch::submit(this: Batch, after: &[Event]) -> Event;
    DelayedMemory::allocate(this: DelayedMemory) -> Result;
    DelayedMemory::allocate_with(this: DelayedMemory, allocator: Arc<dyn Allocator>) -> Result;
    DelayedMemory::share(this: DelayedMemory, source: RawBuffer) -> Result;
    DelayedMemory::fail(this: DelayedMemory, error: Error);
    register_factory(factory: impl Factory) -> FactoryId;
    unregister_factory(id: FactoryId) -> Result;
    DonationHold::raw(this: &'a DonationHold) -> &'a RawBuffer;
    DonationHold::ready_event(this: &'a DonationHold) -> &'a Event;
    DonationHold::confirm(this: DonationHold);
    ExternalReference::raw(this: &'a ExternalReference) -> &'a RawBuffer;
    ExternalReference::ready_event(this: &'a ExternalReference) -> &'a Event;
    UsageHold::raw(this: &'a UsageHold) -> &'a RawBuffer;
    UsageHold::ready_event(this: &'a UsageHold) -> &'a Event;
    UsageHold::release_after(this: UsageHold, work: &Event);
    Fulfiller::fulfil(this: Fulfiller, source: &Buffer) -> Result;
    Fulfiller::fail(this: Fulfiller, error: Error);
    RawBuffer::alias(source: Source<'_>) -> Result<RawBuffer>;
    RawBuffer::read_logical_shape(this: &RawBuffer, shape: &Shape, after: &[Event]) ->
        Result<Pending<Shape>>;
    RawBuffer::without_dynamic_metadata(this: &RawBuffer, logical: &Shape) -> Result<RawBuffer>;
    RawBuffer::write_region(this: &RawBuffer, shape: &Shape, region: Region<'_>, src: &HostArray,
        after: &[Event]) -> Result<Event>;
    RawBuffer::read_region(this: &RawBuffer, shape: &Shape, region: Region<'_>, dst: &HostArray,
        after: &[Event]) -> Result<Event>;
    RawBuffer::at(this: &'a RawBuffer, offset: usize) -> Endpoint<'a>;
    RawBuffer::write(this: &RawBuffer, offset: usize, bytes: &[u8]) -> Result;
    RawBuffer::read(this: &RawBuffer, offset: usize, bytes: &mut [u8]) -> Result;
    RawBuffer::write_async(this: &RawBuffer, offset: usize, bytes: Vec<u8>, after: &[Event]) ->
        Result<Event>;
    RawBuffer::read_async(this: &RawBuffer, offset: usize, size: usize, after: &[Event]) ->
        Result<Pending<Vec<u8>>>;
    RawBuffer::copy_range(this: &RawBuffer, offset: usize, dst: &RawBuffer, dst_offset: usize, size:
        usize, after: &[Event]) -> Result<Event>;
    RawBuffer::fill(this: &RawBuffer, offset: usize, size: usize, pattern: &[u8], after: &[Event])
        -> Result<Event>;
    RawBuffer::copy_to(this: &RawBuffer, dst: &RawBuffer, after: &[Event], promises: CopyPromises)
        -> Result;
    RawBuffer::delayed(space: &MemorySpace, size: usize) -> Result<(RawBuffer, DelayedMemory)>;
    RawBuffer::allocate(space: &MemorySpace, size: usize) -> Result<RawBuffer>;
    RawBuffer::allocate_with(space: &MemorySpace, size: usize, allocator: Arc<dyn Allocator>) ->
        Result<RawBuffer>;
    RawBuffer::len(this: &RawBuffer) -> usize;
    RawBuffer::is_empty(this: &RawBuffer) -> bool;
    RawBuffer::space(this: &'a RawBuffer) -> &'a MemorySpace;
    RawBuffer::is_mutable(this: &RawBuffer) -> bool;
    RawBuffer::allocation_event(this: &'a RawBuffer) -> &'a Event;
    RawBuffer::device_pointer(this: &RawBuffer) -> Option<*mut u8>;
    RawBuffer::host_pointer(this: &RawBuffer) -> Option<*mut u8>;
    RawBuffer::slice(this: &RawBuffer, offset: usize, size: usize) -> Result<RawBuffer>;
    RawBuffer::read_only(this: RawBuffer) -> RawBuffer;
    RawBuffer::release_event(this: &RawBuffer) -> Result<Event>;
    SourceFields::new(kind: i32, object: *mut c_void) -> SourceFields;
    Buffer::logical_shape(this: &Buffer) -> Result<Pending<Shape>>;
    Buffer::import(space: &MemorySpace, shape: &Shape, host: &HostArray, semantics: HostSemantics)
        -> Result<(Buffer, Event)>;
    Buffer::from_literal(space: &MemorySpace, device_shape: &Shape, host_shape: &Shape, arrays:
        &[HostArray]) -> Result<Buffer>;
    Buffer::write_literal(this: &Buffer, host_shape: &Shape, arrays: &[HostArray], after: &[Event])
        -> Result<Event>;
    Buffer::read_literal(this: &Buffer, host_shape: &Shape, arrays: &[HostArray], after: &[Event])
        -> Result<Event>;
    Buffer::upload(space: &MemorySpace, device_shape: &Shape, literal: Literal) -> Result<Buffer>;
    Buffer::download(this: &Buffer) -> Result<Literal>;
    Buffer::write_region(this: &Buffer, region: Region<'_>, src: &HostArray, after: &[Event]) ->
        Result<Event>;
    Buffer::read_region(this: &Buffer, region: Region<'_>, dst: &HostArray, after: &[Event]) ->
        Result<Event>;
    Buffer::for_upload(space: &MemorySpace, shape: &Shape) -> Result<(Buffer, Upload)>;
    Buffer::allocate_destination(space: &MemorySpace, host_shape: &Shape, pack_size: Option<usize>,
        definition: &[Event]) -> Result<Buffer>;
    Buffer::check_sizes(buffers: &[&Buffer], sizes: &[usize]) -> Result;
    Buffer::hold_usage(this: &Buffer) -> Result<UsageHold>;
    Buffer::hold_external_reference(this: &Buffer) -> Result<ExternalReference>;
    Buffer::hold_donation(this: &Buffer) -> Result<DonationHold>;
    Buffer::donate_after(this: &Buffer, dependency: &Event) -> Result<Buffer>;
    Buffer::bitcast(this: &Buffer, shape: &Shape) -> Result<Buffer>;
    Buffer::read_raw_later(this: &Buffer, offset: usize, size: usize) -> Result<(Event,
        LateDestination)>;
    Buffer::placeholder(space: &MemorySpace, shape: &Shape) -> Result<(Buffer, Fulfiller)>;
    Buffer::allocate(space: &MemorySpace, shape: &Shape) -> Result<Buffer>;
    Buffer::over(raw: &RawBuffer, shape: &Shape, definition: &[Event]) -> Result<Buffer>;
    Buffer::failed(space: &MemorySpace, shape: &Shape, error: Error) -> Result<Buffer>;
    Buffer::shape(this: &'a Buffer) -> &'a Shape;
    Buffer::space(this: &'a Buffer) -> &'a MemorySpace;
    Buffer::device_size(this: &Buffer) -> usize;
    Buffer::is_deleted(this: &Buffer) -> bool;
    Buffer::ready_event(this: &Buffer) -> Event;
    Buffer::idle_event(this: &Buffer) -> Event;
    Buffer::raw_alias(this: &Buffer, path: &[usize]) -> Result<RawBuffer>;
    Buffer::delete(this: &Buffer);
    Buffer::copy_to_space(this: &Buffer, space: &MemorySpace) -> Result<Buffer>;
    Device::id(this: &Device) -> i32;
    Device::kind(this: &'a Device) -> &'a str;
    Device::memory_spaces(this: &'a Device) -> &'a [MemorySpace];
    Device::memory_space(this: &'a Device, kind: MemoryKind) -> &'a MemorySpace;
    Device::default_memory(this: &'a Device) -> &'a MemorySpace;
    Device::infeed(this: &'a Device) -> &'a Feed;
    Device::outfeed(this: &'a Device) -> &'a Feed;
    Device::reset(this: &Device) -> Result;
    Job::topology(this: &'a Job) -> &'a Arc<Topology>;
    Job::process_index(this: &Job) -> usize;
    Client::check_redzones(this: &Client) -> Result<RedzoneReport>;
    Client::new(options: &ClientOptions) -> Result<Client>;
    Client::with_store(options: &ClientOptions, store: Option<&dyn KeyValueStore>) ->
        Result<Client>;
    Client::platform_name(this: &Client) -> &'static str;
    Client::describe(name: &str, options: &ClientOptions) -> Result<Topology>;
    Client::devices(this: &'a Client) -> &'a [Arc<Device>];
    Client::spaces(this: &'a Client) -> impl Iterator<Item = &'a MemorySpace>;
    Client::device(this: &'a Client, id: i32) -> Result<&'a Arc<Device>>;
    Client::job(this: &'a Client) -> &'a Job;
    Client::set_incarnations(this: &Client, by_process: impl IntoIterator<Item = (usize, u64)>) ->
        Result;
    Client::incarnation_of(this: &Client, device_id: i32) -> Result<Option<u64>>;
    Client::unregister_host_memory(this: &Client, data: *mut u8) -> Result;
    ClientOptions::from_pairs(explicit: &[(&str, OptionValue<'_>)]) -> Result<ClientOptions>;
    ClientOptions::from_env() -> Result<ClientOptions>;
    Code::from_number(number: i32) -> Option<Code>;
    Code::name(this: Code) -> &'static str;
    Error::new(code: Code, message: impl Into<String>) -> Error;
    Error::code(this: &Error) -> Code;
    Error::message(this: &'a Error) -> &'a str;
    Error::payloads(this: &'a Error) -> &'a [(String, Vec<u8>)];
    Error::with_payload(this: Error, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Error;
    Error::context(this: Error, context: impl Display) -> Error;
    Inbox::watch(this: &Inbox, event: &Event, token: u64) -> Result;
    Inbox::take(this: &Inbox, timeout: Option<Duration>) -> Result<u64>;
    Pending::event(this: &'a Pending<u8>) -> &'a Event;
    Pending::wait(this: &'a Pending<u8>, timeout: Option<Duration>) -> Result<&'a u8>;
    Promise::new() -> Promise;
    Promise::event(this: &Promise) -> Event;
    Promise::set(this: Promise, result: Result);
    Promise::follow(this: Promise, source: &Event);
    Event::join(events: impl IntoIterator<Item = &'a Event>) -> Event;
    Event::failed(error: Error) -> Event;
    Event::poll(this: &Event) -> Option<Result>;
    Event::error(this: &'a Event) -> Option<&'a Error>;
    Event::is_done(this: &Event) -> bool;
    Event::has_succeeded(this: &Event) -> bool;
    Event::wait(this: &Event) -> Result;
    Event::wait_timeout(this: &Event, timeout: Option<Duration>) -> Result;
    Event::on_done(this: &Event, callback: impl FnOnce(Result) + Send + 'static) -> Result;
    Event::spawn(work: impl FnOnce() -> Result + Send + 'static) -> Result<Event>;
    Stores::for_size(total_bytes: usize) -> Stores;
    scan(bytes: &[u8], expected: u8) -> Option<Damage>;
    Criterion::bytes_of(this: Criterion, indices: &Range<usize>) -> Range<usize>;
    Criterion::narrow_values(this: Criterion) -> [f32; 256];
    Criterion::compare(this: Criterion, a: &[u8], b: &[u8], indices: Range<usize>) ->
        Option<Mismatches>;
    Mismatches::add_to(this: Mismatches, whole: &mut Option<Mismatches>);
    SimdLevel::name(this: SimdLevel) -> &'static str;
    SimdLevel::supported() -> &'static [SimdLevel];
    SimdLevel::active() -> SimdLevel;
    simd_level() -> Result<SimdLevel>;
    FloatFormat::exponent_bits(this: FloatFormat) -> u32;
    FloatFormat::nearest_code(this: FloatFormat, value: f64) -> u64;
    Scalar::of(element_type: ElementType) -> Scalar;
    Scalar::load(this: Scalar, bytes: &[u8], index: usize) -> u64;
    Scalar::value(this: Scalar, code: u64) -> f64;
    Relayout::new(direction: Direction, element_bits: usize, block: &Block, stores: Stores) ->
        Relayout;
    Relayout::parts(this: &Relayout) -> usize;
    Damage::add_to(this: Damage, whole: &mut Option<Damage>, offset: usize);
    default_client(backend: BackendKind) -> Result<Arc<Client>>;
    DlpackExport::new(raw: &RawBuffer, shape: &Shape) -> Result<DlpackExport>;
    DlpackExport::into_versioned(this: DlpackExport) -> *mut
        rawbuf::sys::dlpack::DLManagedTensorVersioned;
    DlpackExport::into_legacy(this: DlpackExport) -> Result<*mut rawbuf::sys::dlpack::DLManagedTensor>;
    Allocator::allocate(this: &dyn Allocator, size: usize, alignment: usize) -> Result<usize>;
    Allocator::trim(this: &dyn Allocator) -> usize;
    Allocator::pool_stats(this: &dyn Allocator) -> Option<PoolStats>;
    AllocatorKind::name(this: AllocatorKind) -> &'static str;
    MemoryKind::destination_shape(this: MemoryKind, host_shape: &Shape) -> Result<Shape>;
    MemoryKind::of_shape(shape: &Shape, default: MemoryKind) -> Result<Vec<MemoryKind>>;
    MemoryKind::name(this: MemoryKind) -> &'static str;
    MemoryKind::from_name(name: &str) -> Result<MemoryKind>;
    MemorySpace::id(this: &MemorySpace) -> i32;
    MemorySpace::kind(this: &MemorySpace) -> MemoryKind;
    MemorySpace::device_id(this: &MemorySpace) -> i32;
    MemorySpace::place(this: &MemorySpace) -> Place;
    MemorySpace::stats(this: &MemorySpace) -> MemoryStats;
    MemorySpace::clear_stats(this: &MemorySpace);
    MemorySpace::trim(this: &MemorySpace) -> Result<usize>;
    MemorySpace::set_allocator(this: &MemorySpace, allocator: Arc<dyn Allocator>) -> Result;
    RedzoneAllocator::new(space: &MemorySpace, options: GuardOptions) -> Result<RedzoneAllocator>;
    RedzoneAllocator::with_limit(this: RedzoneAllocator, limit: usize) -> RedzoneAllocator;
    RedzoneAllocator::allocate(this: &RedzoneAllocator, name: &str, size: usize) ->
        Result<RawBuffer>;
    RedzoneAllocator::allocate_shape(this: &RedzoneAllocator, name: &str, shape: &Shape) ->
        Result<RawBuffer>;
    RedzoneAllocator::check(this: &RedzoneAllocator, after: &[Event]) -> Result<RedzoneReport>;
    compare(actual: &RawBuffer, expected: &RawBuffer, shape: &Shape, tolerance: Tolerance, after:
        &[Event]) -> Result<Comparison>;
    check_all_clients() -> Result<RedzoneReport>;
    InitialValues::at(cursor: usize) -> InitialValues;
    InitialValues::cursor(this: &InitialValues) -> usize;
    InitialValues::fill(this: &mut InitialValues, raw: &RawBuffer, shape: &Shape, after: &[Event])
        -> Result<Event>;
    KernelBuffers::new(space: &MemorySpace, signature: &Signature, options: KernelBufferOptions) ->
        Result<KernelBuffers>;
    Signature::from_hlo(text: &str, name: Option<&str>) -> Result<Signature>;
    ElementType::xla_number(this: ElementType) -> i32;
    ElementType::name(this: ElementType) -> &'static str;
    ElementType::bits(this: ElementType) -> usize;
    ElementType::from_number(number: i32) -> Result<ElementType>;
    ElementType::from_name(name: &str) -> Option<ElementType>;
    ElementType::host_bytes(this: ElementType) -> usize;
    ElementType::is_packed(this: ElementType) -> bool;
    ArrayShape::new(element_type: ElementType, dims: &[i64]) -> ArrayShape;
    ArrayShape::with_layout(this: ArrayShape, layout: Layout) -> ArrayShape;
    ArrayShape::with_static_dims(this: &ArrayShape, dims: &[i64]) -> ArrayShape;
    ArrayShape::rank(this: &ArrayShape) -> usize;
    ArrayShape::is_dynamic(this: &ArrayShape) -> bool;
    ArrayShape::is_dynamic_dim(this: &ArrayShape, dim: usize) -> bool;
    ArrayShape::element_bits(this: &ArrayShape) -> usize;
    ArrayShape::validate(this: &ArrayShape) -> Result;
    ArrayShape::element_count(this: &ArrayShape) -> Result<usize>;
    ArrayShape::host_size(this: &ArrayShape) -> Result<usize>;
    ArrayShape::data_size(this: &ArrayShape) -> Result<usize>;
    ArrayShape::device_size(this: &ArrayShape) -> Result<usize>;
    ArrayShape::to_string_without_layout(this: &ArrayShape) -> String;
    Layout::new(minor_to_major: &[i64]) -> Layout;
    Layout::row_major(rank: usize) -> Layout;
    Shape::array(element_type: ElementType, dims: &[i64]) -> Shape;
    Shape::tuple_of(members: &[&Shape]) -> Result<Shape>;
    Shape::as_array(this: &'a Shape) -> Option<&'a ArrayShape>;
    Shape::expect_array(this: &'a Shape) -> Result<&'a ArrayShape>;
    Shape::members(this: &'a Shape) -> &'a [Shape];
    Shape::member(this: &'a Shape, index: usize) -> Result<&'a Shape>;
    Shape::nodes(this: &'a Shape) -> impl Iterator<Item = &'a Shape>;
    Shape::arrays(this: &'a Shape) -> impl Iterator<Item = &'a ArrayShape>;
    Shape::is_dynamic(this: &Shape) -> bool;
    Shape::validate(this: &Shape) -> Result;
    Shape::device_size(this: &Shape) -> Result<usize>;
    Shape::to_device_shape(this: &Shape) -> Result<Shape>;
    Shape::to_compact_shape(this: &Shape) -> Result<Shape>;
    Shape::to_buffer_shape(this: &Shape) -> Result<Shape>;
    Shape::to_host_shape(this: &Shape) -> Shape;
    KeyValueStore::get(this: &dyn KeyValueStore, key: &str, timeout: Duration) -> Result<Vec<u8>>;
    KeyValueStore::put(this: &dyn KeyValueStore, key: &str, value: &[u8]) -> Result;
    exchange(store: &dyn KeyValueStore, backend: BackendKind, local: &Node, num_nodes: usize,
        timeouts: Timeouts) -> Result<Topology>;
    MockTopology::build(this: MockTopology, backend: BackendKind, num_nodes: usize, devices:
        &[Hardware]) -> Result<Topology>;
    DeviceDescription::attributes(this: &DeviceDescription) -> Vec<(&'static str, Attribute)>;
    Node::local_boot_id() -> String;
    Topology::attributes(this: &Topology) -> Vec<(&'static str, Attribute)>;
    Topology::target_description(this: &Topology) -> String;
    Topology::serialize(this: &Topology) -> String;
    Topology::deserialize(bytes: &[u8]) -> Result<Topology>;
    Topology::fingerprint(this: &Topology) -> u64;
    Topology::new(backend: BackendKind, nodes: Vec<Node>) -> Result<Topology>;
    Topology::backend(this: &Topology) -> BackendKind;
    Topology::nodes(this: &'a Topology) -> &'a [Node];
    Topology::devices(this: &'a Topology) -> &'a [DeviceDescription];
    Topology::devices_of(this: &'a Topology, node: usize) -> &'a [DeviceDescription];
    Topology::symmetry(this: &Topology) -> Option<Symmetry>;
    Topology::default_assignment(this: &'a Topology, replicas: i32, partitions: i32) -> Result<&'a
        [DeviceDescription]>;
    Channels::on_send(this: &Channels, channel: i64, callback: impl Fn(&[u8]) -> Result + Send +
        Sync + 'static) -> Result;
    Channels::on_receive(this: &Channels, channel: i64, callback: impl Fn(ChunkWriter) + Send + Sync
        + 'static) -> Result;
    Channels::send(this: &Channels, channel: i64, src: &RawBuffer, after: &[Event]) ->
        Result<Event>;
    Channels::receive(this: &Channels, channel: i64, dst: &RawBuffer, after: &[Event]) ->
        Result<Event>;
    ChunkWriter::total_bytes(this: &ChunkWriter) -> usize;
    ChunkWriter::current_bytes(this: &ChunkWriter) -> usize;
    ChunkWriter::add_chunk(this: &ChunkWriter, bytes: Vec<u8>) -> Result<Event>;
    Feed::push_literal(this: &Feed, shape: &Shape, arrays: &[HostArray], timeout: Option<Duration>)
        -> Result<Event>;
    Feed::push_buffer(this: &Feed, buffer: &Buffer, timeout: Option<Duration>) -> Result<Event>;
    Feed::pop_buffer(this: &Feed, timeout: Option<Duration>) -> Result<Buffer>;
    Feed::pop_literal(this: &Feed, shape: &Shape, arrays: &[HostArray], timeout: Option<Duration>)
        -> Result<Event>;
    HostArray::with_offset(this: HostArray, offset: usize) -> HostArray;
    HostArray::with_strides(this: HostArray, strides: &[i64]) -> HostArray;
    HostSemantics::from_number(number: i32) -> Result<HostSemantics>;
    Literal::new(shape: Shape, arrays: Vec<Vec<u8>>) -> Result<Literal>;
    Literal::shape(this: &'a Literal) -> &'a Shape;
    Literal::arrays(this: &'a Literal) -> &'a [Vec<u8>];
    Upload::shape(this: &'a Upload) -> &'a Shape;
    Upload::device_size(this: &Upload) -> usize;
    Upload::write_literal(this: &Upload, host_shape: &Shape, arrays: &[HostArray]) -> Result<Event>;
    Upload::fail(this: &Upload, error: Error) -> Result;
    BackendKind::name(this: BackendKind) -> &'static str;
    BackendKind::from_name(name: &str) -> Result<BackendKind>;
    BackendKind::platform_name(this: BackendKind) -> &'static str;
}

const_functions! {
    Event::ready() -> Event;
    MemoryKind::id(this: MemoryKind) -> i32;
}

unsafe_functions! {
    Endpoint::host(pointer: *mut u8) -> Endpoint<'static>;
    LateDestination::set(this: LateDestination, dst: Result<*mut u8>);
    RawBuffer::write_from(this: &RawBuffer, offset: usize, src: *const u8, size: usize, after:
        &[Event]) -> Result<Event>;
    RawBuffer::read_to(this: &RawBuffer, offset: usize, dst: *mut u8, size: usize, after: &[Event])
        -> Result<Event>;
    RawBuffer::foreign(space: &MemorySpace, address: *mut u8, size: usize, access: Access, release:
        impl FnOnce() + Send + 'static) -> Result<RawBuffer>;
    RawBuffer::constant(space: &MemorySpace, address: *mut u8, size: usize, access: Access) ->
        Result<RawBuffer>;
    ForeignSource::new(fields: SourceFields) -> ForeignSource;
    Buffer::read_raw_to(this: &Buffer, offset: usize, dst: *mut u8, size: usize, after: &[Event]) ->
        Result<Event>;
    Device::event_after(this: &Device, handle: DeviceSync) -> Result<Event>;
    Device::signal_after(this: &Device, event: &Event, handle: DeviceSync, timeout:
        Option<Duration>) -> Result;
    Client::register_host_memory(this: &Client, data: *mut u8, size: usize) -> Result;
    copy(src: *const u8, dst: *mut u8, len: usize, stores: Stores);
    copy_many(ranges: impl Iterator<Item = (*const u8, *mut u8, usize)>, stores: Stores);
    fill(dst: *mut u8, len: usize, pattern: &[u8; 16], stores: Stores);
    Relayout::run_part(this: &Relayout, part: usize, host: *mut u8, device: *mut u8);
    Allocator::free(this: &dyn Allocator, address: usize, size: usize);
    ChunkWriter::add_chunk_from(this: &ChunkWriter, src: *const u8, size: usize) -> Result<Event>;
    HostArray::new(data: *mut u8, size: usize) -> HostArray;
    Upload::write_chunk(this: &Upload, offset: usize, src: *const u8, size: usize, is_last: bool) ->
        Result<Event>;
}

struct User;

const _: fn(fn(&ForeignSource) -> Option<Result<RawBuffer>>) -> FactoryId = register_factory;

// SAFETY: it is never called.
unsafe impl Allocator for User {
    fn allocate(&self, _: usize, _: usize) -> Result<usize> {
        unreachable!()
    }
    unsafe fn free(&self, _: usize, _: usize) {
        unreachable!()
    }
}

impl KeyValueStore for User {
    fn get(&self, _: &str, _: Duration) -> Result<Vec<u8>> {
        unreachable!()
    }
    fn put(&self, _: &str, _: &[u8]) -> Result {
        unreachable!()
    }
}
