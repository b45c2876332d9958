//! How the nodes of a job agree on its topology, through a store that they share.
//!
//! Each node stores its own description. Node 0 reads them all and stores the whole, which the
//! others wait for. That is about three calls for each node.

use std::time::Duration;

use super::numbering::{Node, Topology};
use super::text;
use crate::backend::{BackendKind, Hardware};
use crate::error::{Code, Error, Result, ensure, error};
use crate::os::sync::Deadline;

/// Once time is up, a node gets this long to be found, since even a stored value takes a moment.
const LAST_LOOK: Duration = Duration::from_millis(200);
/// An error names at most this many missing nodes.
const MOST_NAMED: usize = 11;

/// A store that all nodes of a job reach, such as JAX's coordination service.
pub trait KeyValueStore {
    /// Blocks until `key` has a value. After `timeout` it gives `DEADLINE_EXCEEDED` or `NOT_FOUND`.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;

    /// Sets `key`, or gives `ALREADY_EXISTS`.
    fn put(&self, key: &str, value: &[u8]) -> Result;
}

/// How long the nodes wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// How long node 0 waits for all descriptions.
    pub local: Duration,
    /// How long the others wait for the whole.
    pub global: Duration,
}

impl Default for Timeouts {
    /// XLA's.
    fn default() -> Timeouts {
        Timeouts { local: Duration::from_secs(120), global: Duration::from_secs(300) }
    }
}

/// Blocks until the `num_nodes` nodes agree. Any node, node 0 too, may restart and call this again
/// if its devices are unchanged.
pub fn exchange(
    store: &dyn KeyValueStore,
    backend: BackendKind,
    local: &Node,
    num_nodes: usize,
    timeouts: Timeouts,
) -> Result<Topology> {
    let exchange = Exchange { store, backend, local, num_nodes };
    exchange.announce()?;
    let topology = if local.id == 0 {
        exchange.lead(timeouts.local)
    } else {
        exchange.follow(timeouts.global)
    }?;
    let (id, nodes) = (local.id, topology.nodes());
    ensure!(
        nodes.len() == num_nodes,
        FailedPrecondition,
        "node {id} has num_nodes {num_nodes}, but the job has {} nodes",
        nodes.len()
    );
    exchange.check_unchanged(nodes.get(id))?;
    Ok(topology)
}

struct Exchange<'a> {
    store: &'a dyn KeyValueStore,
    backend: BackendKind,
    local: &'a Node,
    num_nodes: usize,
}

impl Exchange<'_> {
    fn announce(&self) -> Result {
        let value = text::encode(self.backend, std::slice::from_ref(self.local));
        match self.put(&self.node_key(self.local.id), &value)? {
            true => Ok(()),
            false => {
                self.check_unchanged(Some(&self.node(self.local.id, Timeouts::default().local)?))
            }
        }
    }

    /// A node's boot id may change, since its machine may have rebooted.
    fn check_unchanged(&self, stored: Option<&Node>) -> Result {
        let describe = |node: &Node| {
            let names: Vec<&str> = node.devices.iter().map(|device| device.name.as_str()).collect();
            format!(
                "{} devices {names:?} with partition_index {:?}",
                names.len(),
                node.partition_index
            )
        };
        let Node { id, devices, partition_index, .. } = self.local;
        ensure!(
            stored.is_some_and(|stored| same_models(&stored.devices, devices)
                && stored.partition_index == *partition_index),
            FailedPrecondition,
            "node {id} came back with other devices: it has {}, but the job knows it with {}",
            describe(self.local),
            stored.map_or_else(|| "none".to_owned(), describe)
        );
        Ok(())
    }

    fn lead(&self, timeout: Duration) -> Result<Topology> {
        let topology = Topology::new(self.backend, self.all_nodes(timeout)?)?;
        // After a restart, the topology that the others have already is the one that counts.
        if self.put(&self.global_key(), &topology.serialize())? {
            Ok(topology)
        } else {
            self.global(timeout)
        }
    }

    fn follow(&self, timeout: Duration) -> Result<Topology> {
        self.global(timeout).map_err(|error| {
            if !is_timeout(&error) {
                return error;
            }
            // Node 0 stores no reason when it gives up, so repeat its steps to find the cause.
            let cause = self
                .all_nodes(Duration::ZERO)
                .and_then(|nodes| Topology::new(self.backend, nodes))
                .err();
            let cause = cause.unwrap_or_else(|| {
                error!(DeadlineExceeded, "node 0 arrived, but stored no topology")
            });
            cause
                .context(format_args!("node {} waited {timeout:?} for the topology", self.local.id))
        })
    }

    fn all_nodes(&self, timeout: Duration) -> Result<Vec<Node>> {
        let (deadline, mut nodes, mut missing) =
            (Deadline::after(Some(timeout)), Vec::new(), Vec::new());
        for id in 0..self.num_nodes {
            match self.node(id, deadline.time_left().unwrap_or(timeout).max(LAST_LOOK)) {
                Ok(node) => nodes.push(node),
                Err(error) if is_timeout(&error) => missing.push(id.to_string()),
                Err(error) => return Err(error),
            }
            if missing.len() == MOST_NAMED && id + 1 < self.num_nodes {
                missing.push("and perhaps more".to_owned());
                break;
            }
        }
        let (noun, ids) = (if missing.len() == 1 { "node" } else { "nodes" }, missing.join(", "));
        ensure!(
            missing.is_empty(),
            DeadlineExceeded,
            "timed out: {noun} {ids} of {} did not arrive",
            self.num_nodes
        );
        Ok(nodes)
    }

    fn node(&self, id: usize, timeout: Duration) -> Result<Node> {
        self.get(&self.node_key(id), timeout, |value| match text::decode(value)? {
            (backend, mut nodes) if nodes.len() == 1 && nodes[0].id == id => {
                self.check_backend(backend).map(|()| nodes.remove(0))
            }
            _ => Err(error!(DataLoss, "the value does not describe node {id}")),
        })
    }

    fn global(&self, timeout: Duration) -> Result<Topology> {
        self.get(&self.global_key(), timeout, |value| {
            let topology = Topology::deserialize(value)?;
            self.check_backend(topology.backend()).map(|()| topology)
        })
    }

    fn check_backend(&self, stored: BackendKind) -> Result {
        ensure!(
            stored == self.backend,
            DataLoss,
            "the value is for the {} back end",
            stored.name()
        );
        Ok(())
    }

    fn get<T>(
        &self,
        key: &str,
        timeout: Duration,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        self.store
            .get(key, timeout)
            .and_then(|value| read(&value))
            .map_err(|cause| cause.context(format_args!("reading {key} from the store")))
    }

    /// Gives `false` if the key had a value already.
    fn put(&self, key: &str, value: &str) -> Result<bool> {
        match self.store.put(key, value.as_bytes()) {
            Err(error) if error.code() == Code::AlreadyExists => Ok(false),
            result => result
                .map(|()| true)
                .map_err(|cause| cause.context(format_args!("writing {key} to the store"))),
        }
    }

    fn node_key(&self, id: usize) -> String {
        format!("local_topology/{}/{id}", self.backend.platform_name())
    }

    fn global_key(&self) -> String {
        format!("global_topology/{}", self.backend.platform_name())
    }
}

/// Memory sizes and core counts vary a little between machines and drivers.
fn same_models(a: &[Hardware], b: &[Hardware]) -> bool {
    let same = |(a, b): (&Hardware, &Hardware)| {
        a.name == b.name && a.compute_capability == b.compute_capability
    };
    a.len() == b.len() && a.iter().zip(b).all(same)
}

fn is_timeout(error: &Error) -> bool {
    matches!(error.code(), Code::DeadlineExceeded | Code::NotFound)
}
