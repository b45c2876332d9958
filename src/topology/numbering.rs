//! Nodes, and the numbering of their devices.

use std::collections::HashMap;

use crate::backend::{BackendKind, Hardware};
use crate::error::{Result, ensure, error};
use crate::os::headroom;

/// The most processes in a job.
pub const MAX_NODES: usize = 1 << 16;
/// The most devices in a job.
pub const MAX_DEVICES: usize = 1 << 20;
/// Enough heap for one device's description, with its handles.
pub(crate) const DESCRIPTION_BYTES: usize = 2 << 10;

/// What one process says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its `node_id`, from 0.
    pub id: usize,
    /// The same for all processes on one machine; empty if that is not known.
    pub boot_id: String,
    /// The group of well-connected machines that it is in, if the user gave one.
    pub partition_index: Option<usize>,
    /// Its devices, by local ordinal.
    pub devices: Vec<Hardware>,
}

impl Node {
    /// The identity of this machine's running kernel.
    pub fn local_boot_id() -> String {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_default()
            .trim()
            .to_owned()
    }
}

/// One device of a job, in any process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceDescription {
    /// Its number in the whole job, which is its position among the topology's devices.
    pub id: i32,
    /// The node that can address it.
    pub process_index: usize,
    /// That node's partition.
    pub partition_index: usize,
    /// Its position among that node's devices.
    pub ordinal: usize,
    /// What it is.
    pub hardware: Hardware,
}

/// The sizes of a job in which all partitions, and all nodes, are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symmetry {
    /// The number of partitions.
    pub partitions: usize,
    /// The nodes in each.
    pub hosts_per_partition: usize,
    /// The devices of each node.
    pub devices_per_host: usize,
}

/// All devices of a job, numbered as in XLA: by partition, then node, then local ordinal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    backend: BackendKind,
    nodes: Vec<Node>,
    devices: Vec<DeviceDescription>,
}

impl Topology {
    /// Numbers the devices of `nodes`, which are in order of id. Unless all give a partition, each
    /// machine is one.
    pub fn new(backend: BackendKind, nodes: Vec<Node>) -> Result<Topology> {
        let device_count = nodes.iter().map(|node| node.devices.len()).sum();
        claim_job(nodes.len(), device_count)?;
        for (position, node) in nodes.iter().enumerate() {
            ensure!(
                node.id == position,
                InvalidArgument,
                "node {position} calls itself node {}",
                node.id
            );
            ensure!(!node.devices.is_empty(), InvalidArgument, "node {position} has no device");
            check_numbers(node)?;
        }
        let mut order: Vec<(usize, &Node)> = partitions(&nodes)?.into_iter().zip(&nodes).collect();
        order.sort_by_key(|&(partition, _)| partition);

        let mut devices = Vec::new();
        for (partition_index, node) in order {
            for (ordinal, hardware) in node.devices.iter().cloned().enumerate() {
                let (id, process_index) = (devices.len() as i32, node.id);
                devices.push(DeviceDescription {
                    id,
                    process_index,
                    partition_index,
                    ordinal,
                    hardware,
                });
            }
        }
        Ok(Topology { backend, nodes, devices })
    }

    /// The back end of every node.
    pub fn backend(&self) -> BackendKind {
        self.backend
    }

    /// The nodes, in order of id.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The devices, in order of id.
    pub fn devices(&self) -> &[DeviceDescription] {
        &self.devices
    }

    /// The devices of one node, whose ids are consecutive.
    pub fn devices_of(&self, node: usize) -> &[DeviceDescription] {
        self.by_node().find(|devices| devices[0].process_index == node).unwrap_or_default()
    }

    /// The job's sizes, unless its partitions or its nodes differ in size.
    pub fn symmetry(&self) -> Option<Symmetry> {
        let devices_per_host = common_length(self.by_node())?;
        let per_partition =
            common_length(self.devices.chunk_by(|a, b| a.partition_index == b.partition_index))?;
        Some(Symmetry {
            partitions: self.devices.len() / per_partition,
            hosts_per_partition: per_partition / devices_per_host,
            devices_per_host,
        })
    }

    /// The devices for `replicas` times `partitions` programs: each replica's partitions in turn.
    pub fn default_assignment(
        &self,
        replicas: i32,
        partitions: i32,
    ) -> Result<&[DeviceDescription]> {
        let count =
            (replicas > 0 && partitions > 0).then(|| replicas as usize * partitions as usize);
        count.and_then(|count| self.devices.get(..count)).ok_or_else(|| {
            error!(
                InvalidArgument,
                "cannot assign {replicas} replicas of {partitions} partitions to {} devices",
                self.devices.len()
            )
        })
    }

    fn by_node(&self) -> impl Iterator<Item = &[DeviceDescription]> {
        self.devices.chunk_by(|a, b| a.process_index == b.process_index)
    }
}

/// Refuses a job that is past the limits, or that the heap has no room to describe.
pub(crate) fn claim_job(nodes: usize, devices: usize) -> Result {
    check_size(nodes, devices)?;
    headroom::claim_each(devices, DESCRIPTION_BYTES)
}

pub(super) fn check_size(nodes: usize, devices: usize) -> Result {
    ensure!(
        (1..=MAX_NODES).contains(&nodes),
        InvalidArgument,
        "a job cannot have {nodes} nodes; the limit is 1 to {MAX_NODES}"
    );
    ensure!(
        devices <= MAX_DEVICES,
        InvalidArgument,
        "{devices} devices are past the limit of {MAX_DEVICES}"
    );
    Ok(())
}

/// Both C tables report these numbers in signed fields.
fn check_numbers(node: &Node) -> Result {
    let check = |name, number: usize, limit| {
        let id = node.id;
        ensure!(number <= limit, InvalidArgument, "node {id} has the impossible {name} {number}");
        Ok(())
    };
    check("partition_index", node.partition_index.unwrap_or(0), i32::MAX as usize)?;
    node.devices.iter().try_for_each(|device| {
        check("core_count", device.core_count, i64::MAX as usize)?;
        check("memory_bytes", device.memory_bytes, i64::MAX as usize)
    })
}

fn partitions(nodes: &[Node]) -> Result<Vec<usize>> {
    if let Some(with) = nodes.iter().find(|node| node.partition_index.is_some()) {
        let given = |node: &Node| {
            node.partition_index.ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "node {} gives a partition_index, but node {} does not", with.id, node.id
                )
            })
        };
        return nodes.iter().map(given).collect();
    }
    let mut machines = HashMap::new();
    let mut partitions = Vec::new();
    for node in nodes {
        let next = machines.len();
        partitions.push(*machines.entry(&node.boot_id).or_insert(next));
    }
    Ok(partitions)
}

fn common_length<'a>(mut groups: impl Iterator<Item = &'a [DeviceDescription]>) -> Option<usize> {
    let length = groups.next()?.len();
    groups.all(|group| group.len() == length).then_some(length)
}
