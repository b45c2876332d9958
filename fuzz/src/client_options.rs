//! Options mean the same typed, as text and padded, and those that are accepted make a client.

use rawbuf::Code::{InvalidArgument, ResourceExhausted};
use rawbuf::internals::client::OptionValue;
use rawbuf::internals::topology::{MAX_DEVICES, MockTopology};
use rawbuf::{BackendKind, Client, ClientOptions, RawBuffer, Result};

use crate::{accepted, pasted};

/// Each line of the input is `name=value`. The value is text, unless it is `#integer`, `~float`,
/// `+` or `-` for a flag, or `[]` for a list.
pub fn check(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let pairs = input.lines().filter_map(|line| line.split_once('='));
    let pairs: Vec<_> = pairs.map(|(name, value)| (name, typed(value))).collect();
    let read = ClientOptions::from_pairs(&pairs);

    let padded = pairs.iter().map(|&(name, value)| (pasted(name), pasted(&as_text(value))));
    assert_eq!(from_text(&padded.collect::<Vec<_>>()).ok(), read.clone().ok());
    match &read {
        Ok(options) => {
            assert_eq!(from_text(&written_out(options)).as_ref(), Ok(options));
            check_client(options);
        }
        Err(error) => {
            accepted(read.clone(), &[InvalidArgument]);
            let named = error.message().split(' ').nth(2).unwrap();
            let is_unknown = named.starts_with('"');
            assert!(is_unknown || pairs.iter().any(|(name, _)| name.contains(named)), "{error}");
        }
    }
    read.is_ok()
}

fn typed(value: &str) -> OptionValue<'_> {
    let typed = match value.split_at_checked(1) {
        Some(("#", number)) => number.parse().ok().map(OptionValue::Integer),
        Some(("~", number)) => number.parse().ok().map(OptionValue::Float),
        Some((sign @ ("+" | "-"), "")) => Some(OptionValue::Flag(sign == "+")),
        Some(("[", "]")) => Some(OptionValue::Integers(&[1, 2])),
        _ => None,
    };
    typed.unwrap_or(OptionValue::Text(value))
}

fn as_text(value: OptionValue) -> String {
    match value {
        OptionValue::Text(text) => text.to_owned(),
        OptionValue::Float(number) => format!("{:?}", f64::from(number)),
        other => other.to_string(),
    }
}

fn from_text(pairs: &[(impl AsRef<str>, String)]) -> Result<ClientOptions> {
    let pairs = pairs.iter().map(|(name, text)| (name.as_ref(), OptionValue::Text(text)));
    ClientOptions::from_pairs(&pairs.collect::<Vec<_>>())
}

fn written_out(options: &ClientOptions) -> Vec<(&'static str, String)> {
    fn text(value: impl ToString) -> Option<String> {
        Some(value.to_string())
    }
    let ClientOptions { allocator, cuda, .. } = options;
    let job = options.job();
    let fields = [
        ("backend", text(options.backend.name())),
        ("device_count", text(options.device_count)),
        ("feed_capacity", text(options.feed_capacity)),
        ("redzone_bytes", text(options.redzone_bytes)),
        ("max_inflight_computations", options.max_inflight_computations.and_then(text)),
        ("distributed", text(job.distributed)),
        ("node_id", text(job.node_id)),
        ("num_nodes", text(job.num_nodes)),
        ("partition_index", job.partition_index.and_then(text)),
        ("mock_topology", job.mock_topology.and_then(text)),
        ("local_topology_timeout_ms", text(job.timeouts.local.as_millis())),
        ("global_topology_timeout_ms", text(job.timeouts.global.as_millis())),
        ("allocator", text(allocator.kind.name())),
        ("memory_fraction", allocator.memory_fraction.and_then(text)),
        ("memory_limit_bytes", allocator.memory_limit_bytes.and_then(text)),
        ("preallocate", text(allocator.preallocate)),
        ("pool_cache_bytes", allocator.pool_cache_bytes.and_then(text)),
        ("cuda_staging_bytes", text(cuda.staging_bytes)),
        ("cuda_kernel_threshold", text(cuda.kernel_threshold)),
        ("cuda_batch_limit", text(cuda.batch_limit)),
        ("cuda_staging_threads", text(cuda.staging_threads)),
        ("cuda_streaming_stores", Some(cuda.streaming_stores.to_string())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Whether the options ask for little, or for so much that the refusal must be quick.
fn is_quick(options: &ClientOptions) -> bool {
    let mock_devices = match options.job().mock_topology {
        Some(MockTopology::Exactly(sizes)) => [sizes.partitions, sizes.hosts_per_partition]
            .into_iter()
            .fold(sizes.devices_per_host, usize::saturating_mul),
        _ => options.job().num_nodes * options.device_count,
    };
    let pool_bytes = options.allocator.memory_limit_bytes.unwrap_or(1 << 30);
    let is_extreme = |bytes: usize| !(1 << 16..1 << 60).contains(&bytes);
    options.device_count <= 8
        && !(256..=MAX_DEVICES).contains(&mock_devices)
        && is_extreme(options.redzone_bytes)
        && (!options.allocator.preallocate || is_extreme(pool_bytes))
}

fn check_client(options: &ClientOptions) {
    if options.backend != BackendKind::Cpu || !is_quick(options) {
        return;
    }
    accepted(Client::describe("", options), &[InvalidArgument]);
    let stored = Client::new(options).and_then(|client| {
        assert_eq!(client.devices().len(), options.device_count);
        let (raw, mut back) =
            (RawBuffer::allocate(client.devices()[0].default_memory(), 4)?, [0; 4]);
        raw.write(0, b"data")?;
        raw.read(0, &mut back).map(|()| back)
    });
    if let Some(bytes) = accepted(stored, &[InvalidArgument, ResourceExhausted]) {
        assert_eq!(&bytes, b"data");
    }
}
