//! Builds the allocator that a client's options ask for: XLA's `GpuAllocatorConfig`.

use std::sync::Arc;

use super::Allocator;
use super::allocator::{Direct, Limited};
use super::caches;
use super::pool::{Pool, PoolConfig, REGION_GRANULE};
use crate::backend::{Backend, Supply};
use crate::error::Result;

const DEFAULT_CACHE_LIMIT: usize = 2 << 30;
/// XLA's default share of the device, for a pool that is taken whole.
const PREALLOCATED_FRACTION: f64 = 0.75;

/// Where a device's own memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllocatorKind {
    /// The same as `Bfc`.
    #[default]
    Default,
    /// Straight from the driver or the system, each time.
    Platform,
    /// Our pool: best fit, with coalescing.
    Bfc,
    /// The CUDA driver's stream-ordered pool. On the CPU it is the same as `Platform`.
    CudaAsync,
}

impl AllocatorKind {
    /// Every kind.
    pub const ALL: &[AllocatorKind] = &[Self::Default, Self::Platform, Self::Bfc, Self::CudaAsync];

    /// The value of the client option `allocator`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Platform => "platform",
            Self::Bfc => "bfc",
            Self::CudaAsync => "cuda_async",
        }
    }
}

/// How each device allocates its own memory. By default a pool grows on demand, with no limit,
/// because another library has usually taken most of the device already.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct AllocatorConfig {
    /// The option `allocator`.
    pub kind: AllocatorKind,
    /// The limit, as a share of the device's total memory.
    pub memory_fraction: Option<f64>,
    /// The limit in bytes, which overrides the share. A pool rounds it up to 2 MiB.
    pub memory_limit_bytes: Option<usize>,
    /// Whether our pool takes its whole limit, by default 0.75 of the device, as the client starts.
    pub preallocate: bool,
    /// The most freed memory that a pool keeps for reuse. By default an eighth of the device's
    /// memory, up to 2 GiB.
    pub pool_cache_bytes: Option<usize>,
}

impl AllocatorConfig {
    /// The most that `backend`'s device may allocate, if there is a limit.
    pub(crate) fn limit(&self, backend: &dyn Backend) -> Option<usize> {
        let fraction = self
            .memory_fraction
            .or((self.is_pooled() && self.preallocate).then_some(PREALLOCATED_FRACTION));
        let share = |fraction| (backend.hardware().memory_bytes as f64 * fraction) as usize;
        let limit = self.memory_limit_bytes.or(fraction.map(share))?;
        limit.checked_next_multiple_of(if self.is_pooled() { REGION_GRANULE } else { 1 })
    }

    /// Whether the device's own memory needs no more than [`pool`](Self::pool) gives.
    pub(crate) fn is_plain_pool(&self, backend: &dyn Backend) -> bool {
        self.is_pooled() && self.limit(backend).is_none()
    }

    /// The allocator of the device's own memory.
    pub(crate) fn build(&self, backend: &Arc<dyn Backend>) -> Result<Arc<dyn Allocator>> {
        let (config, limit) = (self.pool_config(&**backend), self.limit(&**backend));
        let supply = match self.kind {
            AllocatorKind::CudaAsync => Supply::StreamOrdered { cache_bytes: config.cache_bytes },
            _ => Supply::Device,
        };
        let most = limit.unwrap_or(usize::MAX);
        let source = Limited::new(Direct { backend: backend.clone(), supply }, most);
        Ok(match limit.filter(|&limit| self.preallocate && limit > 0) {
            _ if !self.is_pooled() => Arc::new(source),
            Some(limit) => Arc::new(Pool::preallocated(source, limit).map_err(|cause| {
                cause.context(format_args!("cannot preallocate {limit} bytes"))
            })?),
            None => caches::register(Pool::new(source, PoolConfig { limit: most, ..config })),
        })
    }

    /// A pool with no limit.
    pub(crate) fn pool(&self, backend: &Arc<dyn Backend>, supply: Supply) -> Arc<dyn Allocator> {
        let source = Direct { backend: backend.clone(), supply };
        caches::register(Pool::new(source, self.pool_config(&**backend)))
    }

    fn is_pooled(&self) -> bool {
        matches!(self.kind, AllocatorKind::Default | AllocatorKind::Bfc)
    }

    fn pool_config(&self, backend: &dyn Backend) -> PoolConfig {
        let default_cache = || (backend.hardware().memory_bytes / 8).min(DEFAULT_CACHE_LIMIT);
        PoolConfig {
            threshold: backend.pooling_threshold(),
            cache_bytes: self.pool_cache_bytes.unwrap_or_else(default_cache),
            limit: usize::MAX,
        }
    }
}
