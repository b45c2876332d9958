//! Shares memory with other processes, and reaches theirs, over NIXL.
//!
//! Whoever can reach an agent's port can read and write the whole process: use a trusted network.
//!
//! ```no_run
//! use rawbuf::{Agent, AgentOptions, Batch, Client, ClientOptions, RawBuffer};
//!
//! let client = Client::new(&ClientOptions::default())?;
//! let raw = RawBuffer::allocate(client.devices()[0].default_memory(), 4096)?;
//! let agent = Agent::new(&AgentOptions::default())?;
//! let card = agent.share(&raw)?;
//!
//! // In any process that has been sent the card:
//! let remote = agent.attach(&card, None)?;
//! let mut batch = Batch::new();
//! batch.push(remote.memory.at(0), raw.at(2048), 2048)?;
//! batch.submit(&[]).wait()?;
//! # Ok::<(), rawbuf::Error>(())
//! ```

mod agent;
mod snapshot;

pub use agent::{Agent, AgentOptions, Remote};
