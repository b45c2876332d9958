//! The client: what creating one sets up, and what dropping one ends.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{ClientOptions, Device, Job, device};
use crate::backend;
use crate::error::{Result, error};
use crate::event::{Scope, runner};
use crate::host_ops;
use crate::memory::MemorySpace;
use crate::os::sync::{Mutex, rank};
use crate::os::{env, trace};
use crate::topology::{KeyValueStore, MockTopology, Topology, claim_job};

/// A set of devices on one back end.
///
/// Dropping it does not block. Buffers stay usable and work in flight runs to its end, but whatever
/// still waits for the caller, such as an unfinished upload or a copy behind an unset promise,
/// fails with `CANCELLED`.
pub struct Client {
    job: Job,
    devices: Vec<Arc<Device>>,
    /// What is known of each process's incarnation.
    incarnations: Mutex<HashMap<usize, u64>>,
    /// The end of each range of host memory that is registered, by its start.
    pub(super) registered: Mutex<BTreeMap<usize, usize>, { rank::WORK }>,
    pub(crate) scope: Arc<Scope>,
}

impl Client {
    /// Opens the back end. No thread starts until there is work for it.
    pub fn new(options: &ClientOptions) -> Result<Client> {
        Client::with_store(options, None)
    }

    /// Like [`new`](Self::new). If `num_nodes` is above 1, it blocks until the other nodes have told
    /// of their devices through `store`, which is not used after the call.
    pub(crate) fn with_store(
        options: &ClientOptions,
        store: Option<&dyn KeyValueStore>,
    ) -> Result<Client> {
        let options = &options.validated()?;
        host_ops::simd_level()?;
        runner::thread_count()?;
        trace::start()?;
        let scope = Scope::new();
        let backends = backend::open(options.backend, options.device_count, options.cuda)?;
        let hardware = backends.iter().map(|backend| backend.hardware()).collect();
        let job = Job::join(options.backend, hardware, options.job, store)?;
        let devices = device::build_all(&backends, &job, options, &scope)?;
        let (incarnations, registered) = Default::default();
        tracing::info!(
            backend = options.backend.name(),
            devices = devices.len(),
            process = job.process_index(),
            "client created"
        );
        Ok(Client { job, devices, incarnations, registered, scope })
    }

    /// The name that JAX knows the platform by.
    pub(crate) fn platform_name(&self) -> &'static str {
        self.job.topology().backend().platform_name()
    }

    /// The library's name and version.
    pub const PLATFORM_VERSION: &str = concat!("rawbuf ", env!("CARGO_PKG_VERSION"));

    /// The topology of this process's devices, or of the mock job that `name` gives, such as `2x4x8`.
    /// It takes no memory and waits for no other node.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn describe(name: &str, options: &ClientOptions) -> Result<Topology> {
        let options = options.validated()?;
        let named =
            Some(env::clean(name)).filter(|name| !name.is_empty()).map(str::parse).transpose()?;
        let mock = named.or(options.job.mock_topology).unwrap_or(MockTopology::Auto);
        let local = backend::open(options.backend, options.device_count, options.cuda)?;
        let (num_nodes, devices) = match mock {
            MockTopology::Auto => {
                (options.job.num_nodes, local.iter().map(|device| device.hardware()).collect())
            }
            MockTopology::Exactly(sizes) => {
                let num_nodes = sizes.partitions.saturating_mul(sizes.hosts_per_partition);
                claim_job(num_nodes, num_nodes.saturating_mul(sizes.devices_per_host))?;
                (num_nodes, vec![local[0].hardware(); sizes.devices_per_host])
            }
        };
        mock.build(options.backend, num_nodes, &devices)
    }

    /// The devices that this process can address, in order of id. There is at least one.
    pub fn devices(&self) -> &[Arc<Device>] {
        &self.devices
    }

    /// Every memory space of every device.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn spaces(&self) -> impl Iterator<Item = &MemorySpace> {
        self.devices.iter().flat_map(|device| device.memory_spaces())
    }

    /// The addressable device with this id.
    pub fn device(&self, id: i32) -> Result<&Arc<Device>> {
        let (first, count) = (self.devices[0].id(), self.devices.len());
        let found = usize::try_from(i64::from(id) - i64::from(first))
            .ok()
            .and_then(|index| self.devices.get(index));
        found.ok_or_else(|| {
            error!(
                InvalidArgument,
                "no device has the id {id}; the client has {count}, from id {first}"
            )
        })
    }

    /// The job that the client is part of, which may be this process alone.
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    /// Replaces what is known of each process's incarnation, which changes when it restarts.
    pub(crate) fn set_incarnations(
        &self,
        by_process: impl IntoIterator<Item = (usize, u64)>,
    ) -> Result {
        self.scope.origin.check()?;
        let processes = self.job.topology().nodes().len();
        let known = by_process.into_iter().filter(|&(process, _)| process < processes);
        *self.incarnations.lock() = known.collect();
        Ok(())
    }

    /// The latest incarnation of a process, local or remote, if it is known.
    pub(crate) fn incarnation_of(&self, process: usize) -> Option<u64> {
        self.scope.origin.check().ok()?;
        self.incarnations.lock().get(&process).copied()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.scope.origin.is_inherited() {
            return std::mem::forget(std::mem::take(&mut self.devices));
        }
        for device in &self.devices {
            device.infeed().close();
            device.outfeed().close();
        }
        self.scope.close();
        for &start in self.registered.lock().keys() {
            self.devices[0].backend.unregister_host(start);
        }
    }
}
