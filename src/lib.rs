//! Byte-level access to XLA device memory.
//!
//! This crate is the Rust API, and also builds `librawbuf.so`, which stock JAX loads as a PJRT
//! plugin and which C and C++ programs link.
//!
//! ```
//! use rawbuf::{Buffer, Client, ClientOptions, Literal, Shape};
//!
//! let client = Client::new(&ClientOptions::default())?;
//! let memory = client.devices()[0].default_memory();
//! let shape: Shape = "u8[4]".parse()?;
//! let buffer = Buffer::upload(memory, &shape, Literal::new(shape.clone(), vec![vec![1, 2, 3, 4]])?)?;
//!
//! let alias = buffer.raw_alias(&[])?;
//! // SAFETY: the copy follows the upload, and ends before the download.
//! unsafe { alias.copy_range(0, &alias, 2, 2, &[buffer.ready_event()]) }?.wait()?;
//! assert_eq!(buffer.download()?.arrays(), [[1, 2, 1, 2]]);
//! # Ok::<(), rawbuf::Error>(())
//! ```
//!
//! # Data races
//!
//! [`RawBuffer::read`], [`RawBuffer::write`], [`Buffer::upload`] and [`Buffer::download`] take turns
//! on an allocation, so they are safe on any thread. Other copies wait only for the events that they
//! are given, so the calls that start them are `unsafe`. Until such a copy's event settles, nothing
//! else may write the bytes that it reads, or read or write the bytes that it writes.
//!
//! A module imports only from those listed after it below.

#[cfg(all(test, feature = "model-check"))]
#[path = "tests/models/mod.rs"]
mod models;

mod abi;

mod interop;
mod peers;
mod redzone;

mod blocks;
mod checkpoint;

mod formats;

mod client;

mod topology;
mod transfer;

mod buffer;

mod guards;

mod schedule;

mod memory;

mod backend;

mod event;
mod host_ops;

mod shape;
#[cfg_attr(not(feature = "internals"), allow(dead_code, reason = "only tests read some of it"))]
mod sys;

mod os;

mod error;

pub use backend::{BackendKind, CudaTuning};
pub use blocks::{BlockPool, BlockTable};
pub use buffer::{Batch, Buffer, Endpoint, RawBuffer};
pub use checkpoint::{Checkpoint, Tensor};
pub use client::{Client, ClientOptions, Device};
pub use error::{Code, Error, Result};
pub use event::Event;
pub use memory::{AllocatorConfig, AllocatorKind};
pub use memory::{FileMode, FileOptions, Medium, MemoryKind, MemorySpace};
pub use peers::{Agent, AgentOptions, Remote};
pub use shape::{ArrayShape, ElementType, Layout, Shape};
pub use transfer::{CopyProgress, Literal, View, ViewCopy};

/// The private modules, for this project's tests, benchmarks and fuzzers.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($name:ident),*) => { $(pub mod $name { pub use crate::$name::*; })* };
    }
    expose!(backend, buffer, client, event, formats, host_ops);
    expose!(interop, memory, redzone, sys, topology, transfer);
}
