//! The carrier of another process's memory, on NIXL.

mod board;
mod carrier;
mod confine;
mod engine;
mod lease;
mod link;
mod queue;
mod redirect;
mod replies;
mod sockets;

pub use board::{Board, EVERY_VERSION, Mark, ShareStamp};
pub use carrier::PeerCarrier;
pub use engine::{Engine, Network, Reach, Region, Registration};
pub use lease::{Lease, Target};
pub use link::{Link, Words};
