//! The clients whose spaces foreign memory goes in when the caller names none.

use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::backend::BackendKind;
use crate::client::{Client, ClientOptions, OptionValue};
use crate::error::Result;
use crate::os::fork::PerProcess;

static CLIENTS: PerProcess<[OnceBox<Arc<Client>>; BackendKind::ALL.len()]> = PerProcess::new();

/// The process's own client of a back end, made on first use with the options in the environment.
/// It is never destroyed, and a forked child gets a new one.
pub fn default_client(backend: BackendKind) -> Result<Arc<Client>> {
    let create = || {
        // Taking a whole device, or joining a job, is for a client that the user asked for.
        let fixed = [
            ("backend", OptionValue::Text(backend.name())),
            ("preallocate", OptionValue::Flag(false)),
            ("distributed", OptionValue::Flag(false)),
        ];
        Client::new(&ClientOptions::from_pairs(&fixed)?).map(|client| Box::new(Arc::new(client)))
    };
    CLIENTS.get()[backend as usize].get_or_try_init(create).cloned()
}

/// The default clients that exist by now.
pub fn started_clients() -> impl Iterator<Item = &'static Arc<Client>> {
    CLIENTS.get().iter().filter_map(OnceBox::get)
}
