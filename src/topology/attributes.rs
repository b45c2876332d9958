//! The named facts that PJRT reports of a topology and of each device.

use super::numbering::{DeviceDescription, Symmetry, Topology};
use crate::backend::Hardware;

/// The value of one attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// A number.
    Integer(i64),
    /// A string.
    Text(String),
}

impl DeviceDescription {
    /// The attributes, under the names that XLA's GPU client gives them. JAX's mesh helpers know the
    /// partition as `slice_index`.
    pub fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        let Hardware { vendor, compute_capability, core_count, memory_bytes, .. } = &self.hardware;
        vec![
            ("partition_index", Attribute::Integer(self.partition_index as i64)),
            ("slice_index", Attribute::Integer(self.partition_index as i64)),
            ("device_vendor", Attribute::Text(vendor.clone())),
            ("compute_capability", Attribute::Text(compute_capability.clone())),
            ("core_count", Attribute::Integer(*core_count as i64)),
            ("memory_bytes", Attribute::Integer(*memory_bytes as i64)),
        ]
    }
}

impl Topology {
    /// The job's sizes, each -1 if it is uneven, and its target description.
    pub fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        let symmetry = self.symmetry();
        let size = |pick: fn(Symmetry) -> usize| {
            Attribute::Integer(symmetry.map_or(-1, |sizes| pick(sizes) as i64))
        };
        vec![
            ("num_partitions", size(|sizes| sizes.partitions)),
            ("num_hosts_per_partition", size(|sizes| sizes.hosts_per_partition)),
            ("num_devices_per_host", size(|sizes| sizes.devices_per_host)),
            ("target_config", Attribute::Text(self.target_description())),
        ]
    }

    /// The first device, in the text form of XLA's `GpuTargetConfigProto`. It has only the fields
    /// that we know, which are too few to compile for.
    pub fn target_description(&self) -> String {
        let Hardware { name, compute_capability, core_count, memory_bytes, .. } =
            &self.devices()[0].hardware;
        let capability = compute_capability.split_once('.').map(|(major, minor)| {
            format!(" cuda_compute_capability {{ major: {major} minor: {minor} }}")
        });
        format!(
            "gpu_device_info {{ core_count: {core_count} device_memory_size: {memory_bytes}{} }}\nplatform_name: {:?}\ndevice_description_str: {name:?}\n",
            capability.unwrap_or_default(),
            self.backend().platform_name()
        )
    }
}
