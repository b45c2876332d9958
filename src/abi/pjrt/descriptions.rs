//! A topology and its devices as PJRT objects, which need no client.

use std::sync::Arc;

use super::handle::{Owned, handle};
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;
use crate::topology::{Attribute, DeviceDescription, Topology};

pub struct TopologyHandle {
    pub topology: Arc<Topology>,
    pub descriptions: Vec<Owned<DescriptionHandle>>,
    pub attributes: Attributes,
}

pub struct DescriptionHandle {
    pub id: i32,
    pub process_index: i32,
    pub kind: String,
    pub text: String,
    pub debug_text: String,
    pub attributes: Attributes,
}

handle!(TopologyHandle => PJRT_TopologyDescription);
handle!(DescriptionHandle => PJRT_DeviceDescription);

impl TopologyHandle {
    pub fn new(topology: Arc<Topology>) -> TopologyHandle {
        let describe = |device: &DeviceDescription| {
            let id = device.id;
            Owned::new(DescriptionHandle {
                id,
                process_index: device.process_index as i32,
                kind: device.hardware.name.clone(),
                text: format!("RawbufDevice(id={id})"),
                debug_text: format!("{}:{id}", topology.backend().platform_name()),
                attributes: Attributes::new(device.attributes()),
            })
        };
        let descriptions = topology.devices().iter().map(describe).collect();
        TopologyHandle {
            descriptions,
            attributes: Attributes::new(topology.attributes()),
            topology,
        }
    }
}

/// A list of named values, and the text that it points into.
pub struct Attributes {
    named: Vec<PJRT_NamedValue>,
    _values: Vec<(&'static str, Attribute)>,
}

// SAFETY: the pointers lead only into `_values` and statics, and nothing changes either.
unsafe impl Send for Attributes {}
// SAFETY: as above.
unsafe impl Sync for Attributes {}

impl Attributes {
    fn new(values: Vec<(&'static str, Attribute)>) -> Attributes {
        let name = |(name, value): &(&str, Attribute)| {
            let mut named = PJRT_NamedValue::ZEROED;
            named.name = Text::new(name);
            match value {
                Attribute::Integer(number) => {
                    (named.r#type, named.value.int64_value, named.value_size) =
                        (PJRT_NamedValue_kInt64, *number, 1)
                }
                Attribute::Text(text) => {
                    named.r#type = PJRT_NamedValue_kString;
                    (named.value.string_value, named.value_size) =
                        (text.as_ptr().cast(), text.len());
                }
            }
            named
        };
        Attributes { named: values.iter().map(name).collect(), _values: values }
    }

    pub fn list(&self) -> List<PJRT_NamedValue> {
        List::of(&self.named)
    }
}
