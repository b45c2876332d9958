//! A topology value is refused or numbers its devices soundly, and is stored and read back the same.

use std::time::Duration;

use rawbuf::Code::{DataLoss, FailedPrecondition, InvalidArgument};
use rawbuf::internals::topology::{Attribute, KeyValueStore, Node, Timeouts, Topology, exchange};
use rawbuf::{BackendKind, Code, Error, Result};

use crate::{accepted, pasted};

const REFUSALS: &[Code] = &[DataLoss, FailedPrecondition, InvalidArgument];

/// The input is tried as it is, and again with the right checksum, which a fuzzer cannot guess.
pub fn check(input: &[u8]) -> bool {
    check_value(input) | check_value(signed(&String::from_utf8_lossy(input)).as_bytes())
}

fn signed(body: &str) -> String {
    let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{body}end\t{:016x}\n", body.bytes().fold(0xcbf2_9ce4_8422_2325, fnv))
}

fn check_value(value: &[u8]) -> bool {
    check_exchange(value);
    let Some(topology) = accepted(Topology::deserialize(value), REFUSALS) else { return false };
    check_numbering(&topology);
    check_attributes(&topology);
    check_storing(&topology);
    true
}

fn check_numbering(topology: &Topology) {
    let devices = topology.devices();
    assert!(devices.iter().zip(0..).all(|(device, id)| device.id == id));
    assert!(devices.is_sorted_by_key(|it| (it.partition_index, it.process_index, it.ordinal)));
    for node in topology.nodes() {
        assert!(topology.devices_of(node.id).iter().map(|it| &it.hardware).eq(&node.devices));
    }
    if let Some(sizes) = topology.symmetry() {
        let count = sizes.partitions * sizes.hosts_per_partition * sizes.devices_per_host;
        assert_eq!(count, devices.len());
    }
}

/// No number wraps on its way into the signed fields of the two C tables.
fn check_attributes(topology: &Topology) {
    assert_eq!(topology.target_description().lines().count(), 3);
    for device in topology.devices() {
        assert!(i32::try_from(device.partition_index).is_ok(), "{device:?}");
        for (name, value) in device.attributes() {
            assert!(!matches!(value, Attribute::Integer(..0)), "{name} is {value:?}");
        }
    }
}

/// Storing turns control characters into spaces, so the texts are compared and not the values.
fn check_storing(topology: &Topology) {
    let text = topology.serialize();
    for variant in [&text, &pasted(&text)] {
        let again = Topology::deserialize(variant.as_bytes()).unwrap();
        assert_eq!(again.serialize(), text);
        assert_eq!(again.fingerprint(), topology.fingerprint());
    }
}

/// A store that has one value under every key but `free_key`.
struct Store<'a> {
    value: &'a [u8],
    free_key: &'a str,
}

impl KeyValueStore for Store<'_> {
    fn get(&self, _key: &str, _timeout: Duration) -> Result<Vec<u8>> {
        Ok(self.value.to_vec())
    }

    fn put(&self, key: &str, _value: &[u8]) -> Result {
        if key == self.free_key { Ok(()) } else { Err(Error::new(Code::AlreadyExists, key)) }
    }
}

/// Whatever the store holds, a node that joins finds its own devices in the topology.
fn check_exchange(value: &[u8]) {
    let device = rawbuf::internals::backend::Hardware {
        name: "X100".into(),
        vendor: "Acme".into(),
        compute_capability: "9.0".into(),
        core_count: 132,
        memory_bytes: 1 << 30,
    };
    let devices = vec![device];
    for (id, num_nodes, free_key) in [(0, 1, ""), (1, 2, "local_topology/rawbuf/1")] {
        let node =
            Node { id, boot_id: "a".into(), partition_index: None, devices: devices.clone() };
        let store = Store { value, free_key };
        let joined = exchange(&store, BackendKind::Cpu, &node, num_nodes, Timeouts::default());
        if let Some(topology) = accepted(joined, REFUSALS) {
            assert_eq!(topology.backend(), BackendKind::Cpu);
            assert_eq!((topology.nodes().len(), topology.devices_of(id).len()), (num_nodes, 1));
        }
    }
}
