//! A client's place in a job of several processes.

use std::sync::Arc;

use crate::backend::{BackendKind, Hardware};
use crate::error::{Result, ensure, error};
use crate::topology::{self, KeyValueStore, MockTopology, Node, Timeouts, Topology};

/// How a client joins a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobOptions {
    /// If `false`, the client stays local to its process, whatever the other fields say.
    pub distributed: bool,
    /// This process's number, from 0.
    pub node_id: usize,
    /// The number of processes.
    pub num_nodes: usize,
    /// This process's partition. All nodes give one, or none does.
    pub partition_index: Option<usize>,
    /// Makes up the other nodes, and uses no store.
    pub mock_topology: Option<MockTopology>,
    /// The options `local_topology_timeout_ms` and `global_topology_timeout_ms`.
    pub timeouts: Timeouts,
}

impl Default for JobOptions {
    fn default() -> JobOptions {
        JobOptions {
            distributed: true,
            node_id: 0,
            num_nodes: 1,
            partition_index: None,
            mock_topology: None,
            timeouts: Timeouts::default(),
        }
    }
}

/// The devices of all processes, and which of those processes this is.
pub struct Job {
    topology: Arc<Topology>,
    process_index: usize,
}

impl Job {
    /// Blocks until the other nodes have arrived, if there are any.
    pub(super) fn join(
        backend: BackendKind,
        devices: Vec<Hardware>,
        options: JobOptions,
        store: Option<&dyn KeyValueStore>,
    ) -> Result<Job> {
        let JobOptions { node_id, num_nodes, partition_index, mock_topology, timeouts, .. } =
            if options.distributed { options } else { JobOptions::default() };
        ensure!(
            node_id < num_nodes,
            InvalidArgument,
            "node_id is {node_id}, but num_nodes is {num_nodes}"
        );
        let topology = match mock_topology {
            Some(mock) => mock.build(backend, num_nodes, &devices)?,
            // As in XLA, a job of one node has the one partition 0.
            None if num_nodes == 1 => Topology::new(
                backend,
                vec![Node { id: 0, boot_id: String::new(), partition_index: None, devices }],
            )?,
            None => {
                let store = store.ok_or_else(|| {
                    error!(
                        InvalidArgument,
                        "num_nodes is {num_nodes}, but no key-value store was given"
                    )
                })?;
                let local =
                    Node { id: node_id, boot_id: Node::local_boot_id(), partition_index, devices };
                topology::exchange(store, backend, &local, num_nodes, timeouts)?
            }
        };
        Ok(Job { topology: Arc::new(topology), process_index: node_id })
    }

    /// All devices, the remote ones included.
    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    /// This process's `node_id`.
    pub fn process_index(&self) -> usize {
        self.process_index
    }
}
