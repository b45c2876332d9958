//! The header's structs that the library fills. Those that start with `struct_size` may grow at the
//! end; the others never change.

use std::ffi::c_char;

/// One device of a job, in any process.
#[repr(C)]
pub struct rawbuf_device_info {
    pub struct_size: usize,
    /// The `node_id` of the process that can address it.
    pub process_index: i32,
    /// That process's partition.
    pub partition_index: i32,
    /// Its index among that process's devices.
    pub ordinal: i32,
    /// Whether that process is this one.
    pub is_addressable: bool,
    /// Whether `client_set_incarnations` has named that process.
    pub has_incarnation: bool,
    /// The latest incarnation of its process, if `has_incarnation`.
    pub incarnation: u64,
    /// The GPU's multiprocessors or, for a CPU device, the machine's cores.
    pub core_count: i64,
    /// All of its memory.
    pub memory_bytes: i64,
}

/// A snapshot of one memory space's allocations. Wrapped and aliased foreign memory is not counted.
#[repr(C)]
pub struct rawbuf_memory_stats {
    pub struct_size: usize,
    /// Bytes that live allocations asked for.
    pub bytes_in_use: i64,
    /// The most that this has been.
    pub peak_bytes_in_use: i64,
    /// Allocations made so far.
    pub allocation_count: i64,
    /// The bytes of the largest of them.
    pub largest_allocation: i64,
    /// Bytes that the space's pool has from the system, or -1 without a pool. Spaces may share a
    /// pool.
    pub pool_bytes: i64,
    /// How many of them are not in use. -1 without a pool.
    pub pool_free_bytes: i64,
    /// The most that the space may allocate. -1 without a limit.
    pub limit_bytes: i64,
}

/// What a shape is. The pointers are borrowed from the shape.
#[repr(C)]
pub struct rawbuf_shape_info {
    pub struct_size: usize,
    /// A `rawbuf_shape_kind`.
    pub kind: i32,
    /// A `rawbuf_element_type`; 0 for anything but an array.
    pub element_type: i32,
    /// The number of dimensions; 0 for anything but an array.
    pub rank: usize,
    /// The size of each dimension; for a dynamic one, its bound.
    pub dims: *const i64,
    /// The dimensions in memory order, fastest-varying first.
    pub minor_to_major: *const i64,
    /// Bit `i` is set if dimension `i` is dynamic.
    pub dynamic_mask: u64,
    /// The bits that one element takes in this layout.
    pub element_bits: i64,
    /// The direct members of a tuple.
    pub member_count: usize,
    /// The arrays at any depth: how many `rawbuf_host_array`s a literal of this shape has.
    pub array_count: usize,
}

/// One pair of values that failed a comparison. For a complex type, they are the part that failed.
#[repr(C)]
#[derive(Default)]
pub struct rawbuf_mismatch {
    /// The element's position, counted in the order in which elements lie on the device.
    pub index: i64,
    /// The value in the first buffer.
    pub actual: f64,
    /// The value in the second.
    pub expected: f64,
    /// Their relative error, which is infinite if only one is a NaN.
    pub error: f64,
}

/// What a comparison found. The pointers are borrowed from it.
#[repr(C)]
pub struct rawbuf_comparison_info {
    pub struct_size: usize,
    /// How many values were compared. A complex element has two.
    pub value_count: i64,
    /// How many of them failed.
    pub mismatch_count: i64,
    /// The mismatch with the largest error, if there are any. Of equal ones, it is the first.
    pub worst: rawbuf_mismatch,
    /// The first five mismatches.
    pub samples: *const rawbuf_mismatch,
    /// How many `samples` there are.
    pub sample_count: usize,
    /// All of that as one line.
    pub message: *const c_char,
}

/// The damage to one side of one buffer. The pointers are borrowed from the report.
#[repr(C)]
pub struct rawbuf_violation {
    pub struct_size: usize,
    /// The buffer's name, with its shape if it has one.
    pub name: *const c_char,
    /// The buffer's position in the order of allocation.
    pub index: usize,
    /// A `rawbuf_side`.
    pub side: i32,
    /// The guard's pattern.
    pub expected: i32,
    /// The offset of the lowest damaged byte from the buffer's edge. On the right, 0 is the byte
    /// just after the buffer. On the left, -1 is the byte just before it.
    pub first: i64,
    /// The highest damaged byte, counted in the same way.
    pub last: i64,
    /// How many bytes differ from the pattern.
    pub count: i64,
    /// The bytes from `first` to `last`, or the first 16 of them.
    pub found: *const u8,
    /// How many bytes `found` has.
    pub found_size: usize,
    /// Whether the buffer has a shape.
    pub has_element: bool,
    /// If so, the out-of-bounds element index of the damage that is nearest to the buffer.
    pub element: i64,
}
