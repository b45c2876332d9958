//! The options of a client, from code, from name-value pairs and from the environment.

use super::JobOptions;
use super::option_value::{Converted, OptionValue};
use crate::backend::{BackendKind, CudaTuning};
use crate::error::{Result, error};
use crate::memory::{AllocatorConfig, AllocatorKind};
use crate::os::env;
use crate::topology::MAX_NODES;

/// How to build a client.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The back end.
    pub backend: BackendKind,
    /// How many devices the CPU back end presents. CUDA presents those that the driver shows.
    pub device_count: usize,
    /// How many values each infeed and outfeed holds.
    pub feed_capacity: usize,
    /// If not 0, every allocation has guard bands this wide. They are checked when it is read
    /// and when it is freed.
    pub redzone_bytes: usize,
    /// The most operations that each device has in flight; later ones queue, and no call blocks.
    /// Small copies that end within their call do not count, unless they are being traced.
    pub max_inflight_computations: Option<usize>,
    /// The client's place among several processes.
    pub(crate) job: JobOptions,
    /// How devices allocate their memory.
    pub allocator: AllocatorConfig,
    /// Sizes for the CUDA back end.
    pub cuda: CudaTuning,
}

impl Default for ClientOptions {
    fn default() -> ClientOptions {
        ClientOptions {
            backend: BackendKind::Cpu,
            device_count: 1,
            feed_capacity: 8,
            redzone_bytes: 0,
            max_inflight_computations: None,
            job: JobOptions::default(),
            allocator: AllocatorConfig::default(),
            cuda: CudaTuning::default(),
        }
    }
}

/// Defines the options' `NAMES`, and `convert`, which sets the option that has one of them.
macro_rules! options {
    (|$options:ident, $value:ident| $($name:literal => $set:expr,)*) => {
        const NAMES: &[&str] = &[$($name),*];

        fn convert($options: &mut ClientOptions, name: &str, $value: OptionValue<'_>) -> Converted<()> {
            match name {
                $($name => $set,)*
                _ => unreachable!("{name} is not an option"),
            }
            Ok(())
        }
    };
}

options! { |it, value|
    "backend" => it.backend = value.choice(BackendKind::ALL, BackendKind::name)?,
    "device_count" => it.device_count = value.integer(1..=4096)?,
    "feed_capacity" => it.feed_capacity = value.integer(1..=1 << 20)?,
    "redzone_bytes" => it.redzone_bytes = value.bytes()?,
    "max_inflight_computations" => it.max_inflight_computations = Some(value.count(1)?),
    "distributed" => it.job.distributed = value.flag()?,
    "node_id" => it.job.node_id = value.integer(0..=MAX_NODES - 1)?,
    "num_nodes" => it.job.num_nodes = value.integer(1..=MAX_NODES)?,
    "partition_index" => it.job.partition_index = Some(value.count(0)?),
    "mock_topology" =>
        it.job.mock_topology = Some(value.parsed("auto, or <partitions>x<hosts>x<devices>")?),
    "local_topology_timeout_ms" => it.job.timeouts.local = value.milliseconds()?,
    "global_topology_timeout_ms" => it.job.timeouts.global = value.milliseconds()?,
    "allocator" => it.allocator.kind = value.choice(AllocatorKind::ALL, AllocatorKind::name)?,
    "memory_fraction" => it.allocator.memory_fraction = Some(value.fraction()?),
    "memory_limit_bytes" => it.allocator.memory_limit_bytes = Some(value.bytes()?),
    "preallocate" => it.allocator.preallocate = value.flag()?,
    "pool_cache_bytes" => it.allocator.pool_cache_bytes = Some(value.bytes()?),
    // XLA's pool for collectives, which nothing here runs.
    "collective_memory_size" => _ = value.bytes()?,
    "cuda_staging_bytes" =>
        it.cuda.staging_bytes = value.integer(4096..=1 << 30)?.next_multiple_of(4096),
    "cuda_kernel_threshold" => it.cuda.kernel_threshold = value.bytes()?,
    "cuda_batch_limit" => it.cuda.batch_limit = value.integer(0..=1 << 24)?,
    "cuda_staging_threads" => it.cuda.staging_threads = value.integer(0..=64)?,
    "cuda_streaming_stores" => it.cuda.streaming_stores = value.flag()?,
}

/// Enough of a name to compare and to show, however long it is.
fn shortened(name: &str) -> String {
    env::clean(name).chars().take(64).collect()
}

fn check_known(given: &str) -> Result {
    if NAMES.contains(&env::clean(given)) {
        return Ok(());
    }
    let given = shortened(given);
    let spelled = given.to_lowercase();
    let likeness = |name: &&&str| (strsim::jaro_winkler(&spelled, name) * 1e6) as u32;
    let nearest = NAMES.iter().max_by_key(likeness).unwrap_or(&"");
    Err(error!(
        InvalidArgument,
        "the option {given:?} is unknown; the nearest known one is {nearest:?}"
    ))
}

impl ClientOptions {
    /// Whether `given` is one of our names, the start of one, or one slip of the pen from one.
    pub(crate) fn resembles_a_name(given: &str) -> bool {
        let spelled = shortened(given).to_lowercase();
        NAMES
            .iter()
            .any(|name| name.starts_with(&spelled) || strsim::osa_distance(&spelled, name) <= 1)
    }

    /// The options in `explicit`, and for the rest `RAWBUF_<NAME>` or the default.
    ///
    /// An unknown name is refused, and the error gives the nearest known one.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn from_pairs(explicit: &[(&str, OptionValue<'_>)]) -> Result<ClientOptions> {
        explicit.iter().try_for_each(|(given, _)| check_known(given))?;
        let mut options = ClientOptions::default();
        for &name in NAMES {
            let variable = format!("RAWBUF_{}", name.to_uppercase());
            if let Some(&(_, value)) = explicit.iter().rfind(|(given, _)| env::clean(given) == name)
            {
                options.set(name, value, &format!("the option {name}"))?;
            } else if let Some(text) = env::var(&variable) {
                options.set(name, OptionValue::Text(&text), &variable)?;
            }
        }
        Ok(options)
    }

    /// The client's place among several processes.
    #[cfg(feature = "internals")]
    pub fn job(&self) -> &JobOptions {
        &self.job
    }

    /// The defaults, overridden by the environment.
    pub fn from_env() -> Result<ClientOptions> {
        ClientOptions::from_pairs(&[])
    }

    /// Holds fields that were set in code to the rules of their options.
    pub(super) fn validated(&self) -> Result<ClientOptions> {
        let mut options = self.clone();
        let counts = [
            ("device_count", Some(self.device_count)),
            ("feed_capacity", Some(self.feed_capacity)),
            ("max_inflight_computations", self.max_inflight_computations),
            ("num_nodes", Some(self.job.num_nodes)),
            ("partition_index", self.job.partition_index),
            ("cuda_staging_bytes", Some(self.cuda.staging_bytes)),
            ("cuda_staging_threads", Some(self.cuda.staging_threads)),
        ];
        let counts =
            counts.into_iter().filter_map(|(name, count)| Some((name, count?.to_string())));
        let fraction = self
            .allocator
            .memory_fraction
            .map(|fraction| ("memory_fraction", fraction.to_string()));
        for (name, text) in counts.chain(fraction) {
            options.set(name, OptionValue::Text(&text), &format!("the option {name}"))?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: OptionValue<'_>, origin: &str) -> Result {
        convert(self, name, value).map_err(|valid| {
            error!(InvalidArgument, "{origin} is {value}; valid values are {valid}")
        })
    }
}
