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
//! alias.copy_range(0, &alias, 2, 2, &[buffer.ready_event()])?.wait()?;
//! assert_eq!(buffer.download()?.arrays(), [[1, 2, 1, 2]]);
//! # Ok::<(), rawbuf::Error>(())
//! ```
//!
//! A module imports only from those listed after it below.

#[cfg(all(test, feature = "model-check"))]
#[path = "tests/models/mod.rs"]
mod models;

mod abi;

pub mod interop;
pub mod peers;
pub mod redzone;

pub mod blocks;
pub mod checkpoint;

pub mod formats;

pub mod client;

pub mod topology;
pub mod transfer;

pub mod buffer;

mod guards;

mod schedule;

pub mod memory;

mod backend;

pub mod event;
pub mod host_ops;

pub mod shape;
#[doc(hidden)]
pub mod sys;

mod os;

pub mod error;

pub use backend::{BackendKind, CudaTuning, DeviceSync, Hardware, Place};
pub use buffer::{Batch, Buffer, RawBuffer};
pub use checkpoint::Checkpoint;
pub use client::{Client, ClientOptions, Device};
pub use error::{Code, Error, Result};
pub use event::{Event, Promise};
pub use memory::{Access, FileMode, FileOptions, Medium, MemoryKind, MemorySpace};
pub use peers::{Agent, AgentOptions};
pub use shape::{ElementType, Shape};
pub use transfer::{HostArray, Literal, View, ViewCopy};
