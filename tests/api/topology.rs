//! How nodes agree on a topology, over a store in this process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use rawbuf::BackendKind::{Cpu, Cuda};
use rawbuf::Code::{
    AlreadyExists, DataLoss, DeadlineExceeded, FailedPrecondition, InvalidArgument,
};
use rawbuf::internals::backend::Hardware;
use rawbuf::internals::topology::{KeyValueStore, Node, Symmetry, Timeouts, Topology, exchange};
use rawbuf::{Error, Result};

use crate::common::assert_fails;

#[derive(Default)]
struct Store {
    values: Mutex<HashMap<String, Vec<u8>>>,
    /// One for node 0 and one for the rest, so that a thousand waiters do not wake for each value.
    changed: [Condvar; 2],
    calls: AtomicUsize,
}

impl Store {
    fn changed(&self, key: &str) -> &Condvar {
        &self.changed[usize::from(key.starts_with("global"))]
    }
}

impl KeyValueStore for Store {
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.calls.fetch_add(1, Relaxed);
        let (values, changed) = (self.values.lock().unwrap(), self.changed(key));
        let (values, _) =
            changed.wait_timeout_while(values, timeout, |it| !it.contains_key(key)).unwrap();
        values.get(key).cloned().ok_or_else(|| Error::new(DeadlineExceeded, "no value"))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result {
        self.calls.fetch_add(1, Relaxed);
        let mut values = self.values.lock().unwrap();
        if values.contains_key(key) {
            return Err(Error::new(AlreadyExists, key));
        }
        values.insert(key.to_owned(), value.to_owned());
        self.changed(key).notify_all();
        Ok(())
    }
}

const SHORT: Timeouts =
    Timeouts { local: Duration::from_millis(10), global: Duration::from_millis(20) };

fn node(id: usize, machine: &str, devices: usize) -> Node {
    let device = Hardware {
        name: "X100".into(),
        vendor: "Acme".into(),
        compute_capability: "9.0".into(),
        core_count: 132,
        memory_bytes: 1 << 30,
    };
    Node { id, boot_id: machine.to_owned(), partition_index: None, devices: vec![device; devices] }
}

/// Runs each node on a thread, and gives what `keep` takes of its topology.
fn run<T: Send>(store: &Store, nodes: &[Node], keep: fn(Topology) -> T) -> Vec<T> {
    let join = |node| keep(exchange(store, Cpu, node, nodes.len(), Timeouts::default()).unwrap());
    std::thread::scope(|scope| {
        let threads: Vec<_> = nodes.iter().map(|node| scope.spawn(move || join(node))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn processes(topology: &Topology) -> Vec<usize> {
    topology.devices().iter().map(|device| device.process_index).collect()
}

#[test]
fn a_job_of_1024_nodes_agrees_with_a_linear_number_of_calls() {
    for count in [2, 64, 1024] {
        let store = Store::default();
        let nodes =
            Vec::from_iter((0..count).map(|id| node(id, &format!("machine {}", id % 7), 8)));
        let seen =
            run(&store, &nodes, |topology| (topology.devices().len(), topology.fingerprint()));
        let fingerprint = Topology::new(Cpu, nodes).unwrap().fingerprint();
        assert_eq!(seen, vec![(8 * count, fingerprint); count]);
        assert_eq!(store.calls.load(Relaxed), 3 * count);
    }
}

#[test]
fn ids_follow_partitions_then_nodes() {
    let by_machine =
        Topology::new(Cpu, vec![node(0, "a", 2), node(1, "b", 1), node(2, "a", 1)]).unwrap();
    assert_eq!(processes(&by_machine), [0, 0, 2, 1]);
    let places = by_machine
        .devices()
        .iter()
        .map(|device| (device.id, device.partition_index, device.ordinal));
    assert_eq!(Vec::from_iter(places), [(0, 0, 0), (1, 0, 1), (2, 0, 0), (3, 1, 0)]);

    let given = |id, partition_index| Node { partition_index, ..node(id, "a", 1) };
    let with_first = |index| Topology::new(Cpu, vec![given(0, index), given(1, Some(3))]);
    assert_eq!(processes(&with_first(Some(7)).unwrap()), [1, 0]);
    let cause = "node 1 gives a partition_index, but node 0 does not";
    assert_fails(with_first(None), InvalidArgument, cause);
}

#[test]
fn only_an_even_job_has_a_symmetry() {
    let symmetry = |nodes| Topology::new(Cpu, nodes).unwrap().symmetry();
    let even = Symmetry { partitions: 2, hosts_per_partition: 1, devices_per_host: 2 };
    assert_eq!(symmetry(vec![node(0, "a", 2), node(1, "b", 2)]), Some(even));
    assert_eq!(symmetry(vec![node(0, "a", 2), node(1, "a", 2), node(2, "b", 2)]), None);
    assert_eq!(symmetry(vec![node(0, "a", 2), node(1, "b", 1)]), None);
}

#[test]
fn any_node_may_restart_unchanged_but_not_with_other_devices() {
    let store = Store::default();
    let first = run(&store, &[node(0, "a", 2), node(1, "a", 2)], |topology| topology).remove(0);
    for id in [1, 0] {
        assert_eq!(exchange(&store, Cpu, &node(id, "rebooted", 2), 2, SHORT).unwrap(), first);
        let cause = format!("node {id} came back with other devices: it has 3 devices");
        assert_fails(
            exchange(&store, Cpu, &node(id, "a", 3), 2, SHORT),
            FailedPrecondition,
            &cause,
        );
    }
    let larger = exchange(&store, Cpu, &node(2, "a", 2), 3, SHORT);
    assert_fails(larger, FailedPrecondition, "the job has 2 nodes");
}

#[test]
fn every_node_names_the_one_that_never_arrived() {
    let store = Store::default();
    for (id, missing) in [(0, "nodes 1, 2"), (2, "node 1"), (0, "node 1")] {
        let joined = exchange(&store, Cpu, &node(id, "a", 1), 3, SHORT);
        assert_fails(joined, DeadlineExceeded, &format!("{missing} of 3 did not arrive"));
    }
}

#[test]
fn a_corrupt_value_is_named_by_its_key() {
    for (key, id) in [("local_topology/rawbuf/1", 0), ("global_topology/rawbuf", 1)] {
        let store = Store::default();
        store.put(key, b"\xff\x00junk").unwrap();
        assert_fails(exchange(&store, Cpu, &node(id, "a", 1), 2, SHORT), DataLoss, key);
    }
}

#[test]
fn a_value_of_another_back_end_is_refused() {
    let value = Topology::new(Cuda, vec![node(0, "a", 1)]).unwrap().serialize();
    for key in ["local_topology/rawbuf/0", "global_topology/rawbuf"] {
        let store = Store::default();
        store.put(key, value.as_bytes()).unwrap();
        let joined = exchange(&store, Cpu, &node(0, "a", 1), 1, SHORT);
        assert_fails(joined, DataLoss, "is for the cuda back end");
    }
}

#[test]
fn a_number_that_would_be_reported_as_negative_is_refused() {
    let with = |partition_index, core_count, memory_bytes| {
        let mut node = Node { partition_index: Some(partition_index), ..node(0, "a", 1) };
        (node.devices[0].core_count, node.devices[0].memory_bytes) = (core_count, memory_bytes);
        Topology::new(Cpu, vec![node])
    };
    let largest = with((1 << 31) - 1, (1 << 63) - 1, (1 << 63) - 1).unwrap();
    assert_eq!(Topology::deserialize(largest.serialize().as_bytes()).unwrap(), largest);
    assert_fails(with(1 << 31, 1, 1), InvalidArgument, "partition_index 2147483648");
    assert_fails(with(0, 1 << 63, 1), InvalidArgument, "core_count 9223372036854775808");
    assert_fails(with(0, 1, 1 << 63), InvalidArgument, "memory_bytes 9223372036854775808");
}

/// Every later release must read this.
const VERSION_1: &str = "rawbuf-topology\t1\tcpu\nnode\t0\t-\ta\ndevice\tX100\tAcme\t9.0\t132\t1073741824\nend\tdc9d3b1719abf6dc\n";

#[test]
fn the_stored_form_is_stable_and_survives_pasting() {
    let topology = Topology::new(Cpu, vec![node(0, "a", 1)]).unwrap();
    assert_eq!(topology.serialize(), VERSION_1);
    for text in [VERSION_1.to_owned(), format!("\u{feff}{}\r\n", VERSION_1.replace('\n', "\r\n"))] {
        assert_eq!(Topology::deserialize(text.as_bytes()).unwrap(), topology);
    }
    let later = Topology::deserialize(VERSION_1.replacen('1', "2", 1).as_bytes());
    assert_fails(later, FailedPrecondition, "format version \"2\"");
}

#[test]
fn the_stored_form_and_the_fingerprint_of_a_larger_job_are_stable() {
    let device = "device\tX100\tAcme\t9.0\t132\t1073741824\n";
    let text = format!(
        "rawbuf-topology\t1\tcuda\nnode\t0\t7\ta\n{device}node\t1\t3\tb\n{device}{device}\
         end\td276f5ce32809d6a\n"
    );
    let placed = |partition, node| Node { partition_index: Some(partition), ..node };
    let nodes = vec![placed(7, node(0, "a", 1)), placed(3, node(1, "b", 2))];
    let topology = Topology::new(Cuda, nodes).unwrap();
    assert_eq!(topology.serialize(), text);
    assert_eq!(Topology::deserialize(text.as_bytes()).unwrap(), topology);
    assert_eq!(topology.fingerprint(), 0xbb57_06e3_1f61_c254);
}

#[test]
fn any_damage_to_the_stored_form_is_refused() {
    let bytes = VERSION_1.trim_end().as_bytes();
    for at in 0..bytes.len() {
        assert!(Topology::deserialize(&bytes[..at]).is_err(), "cut at {at}");
        for bit in 0..8 {
            let mut damaged = bytes.to_vec();
            damaged[at] ^= 1 << bit;
            assert!(Topology::deserialize(&damaged).is_err(), "bit {bit} of byte {at}");
        }
    }
}
