//! Memory that other libraries own: the built-in factories, default clients, and DLPack both ways.

mod factories;

mod dlpack_export;
mod dlpack_import;

mod adopt;
mod defaults;

pub(crate) use adopt::{Adopted, Location, adopt, space_for, stream_event};
pub use defaults::default_client;
pub(crate) use defaults::started_clients;
pub use dlpack_export::DlpackExport;
pub(crate) use factories::BUILT_IN;
