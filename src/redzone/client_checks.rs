//! Checks every allocation of the clients that are in guard mode.

use crate::client::Client;
use crate::error::{Result, ensure};
use crate::memory::{MemorySpace, Violation};

impl Client {
    /// In the guard mode that the option `redzone_bytes` turns on, blocks and gives the damage to
    /// every live allocation, and to those that were freed since the last check.
    pub(crate) fn check_redzones(&self) -> Result<Vec<Violation>> {
        ensure!(
            self.spaces().any(|space| space.guard_mode().is_some()),
            FailedPrecondition,
            "the client has no guards: set its option redzone_bytes"
        );
        check_spaces(self.spaces())
    }
}

/// Like [`Client::check_redzones`] for all clients in guard mode, such as those that JAX made.
pub fn check_all_clients() -> Result<Vec<Violation>> {
    let spaces = MemorySpace::all_guarded();
    ensure!(
        !spaces.is_empty(),
        FailedPrecondition,
        "no client has guards: set RAWBUF_REDZONE_BYTES before one is made"
    );
    check_spaces(&spaces)
}

fn check_spaces<'a>(spaces: impl IntoIterator<Item = &'a MemorySpace>) -> Result<Vec<Violation>> {
    let mut violations = Vec::new();
    for space in spaces {
        violations.extend(space.guard_mode().map_or(Ok(Vec::new()), |mode| mode.check(space))?);
    }
    Ok(violations)
}
