//! The driver's whole state, and what its handles refer to.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{CUcontext, CUdevice, CUstream};
use ptx_interpreter::Module;

use crate::capture::Captures;
use crate::failure::{Failure, Outcome, broken, die, require};
use crate::memory::{Kind, Memory};
use crate::order::{Clock, Point, Users};
use crate::settings::Settings;
use crate::streams::{Role, Streams};

/// A handle that is never given out again, and is none of the default streams.
pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

thread_local! {
    /// Has no destructor, so that calls still work while a thread ends.
    static THREAD: usize = new_handle();
}

pub fn this_thread() -> usize {
    THREAD.with(|thread| *thread)
}

pub fn no_context() -> Failure {
    broken!(CUDA_ERROR_INVALID_CONTEXT, "no context is current")
}

/// A device's primary context.
pub struct Context {
    pub handle: usize,
    pub retained: usize,
}

pub struct Event {
    pub device: usize,
    /// Empty, and so complete, until it is recorded.
    pub record: Clock,
    /// Whether its last record was in a capture, and so stands for no real work.
    pub is_captured: bool,
}

pub struct LoadedModule {
    pub device: usize,
    pub code: Arc<Module>,
    pub users: Users,
}

pub struct Callback {
    pub point: Point,
    pub function: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
pub struct Injection {
    /// The calls until the one that fails, counting that one, or 0.
    pub countdown: u64,
    pub code: u32,
    pub failed_call: Option<&'static std::ffi::CStr>,
}

#[derive(Default)]
pub struct Driver {
    pub settings: Settings,
    pub is_initialised: bool,
    pub is_forked: bool,
    /// The sticky error.
    pub lost: Option<u32>,
    pub is_held: bool,
    pub contexts: Vec<Context>,
    /// Each thread's current contexts, as devices.
    stacks: HashMap<usize, Vec<usize>>,
    pub memory: Memory,
    pub streams: Streams,
    pub captures: Captures,
    /// By device, and by thread for a per-thread stream.
    default_streams: HashMap<(usize, Option<usize>), usize>,
    pub events: HashMap<usize, Event>,
    pub modules: HashMap<usize, LoadedModule>,
    /// By their text. Tests start thousands of contexts, which all load the same.
    pub decoded: HashMap<String, Arc<Module>>,
    /// Each function's module and name.
    pub functions: HashMap<usize, (usize, String)>,
    pub callbacks: VecDeque<Callback>,
    pub has_callback_thread: bool,
    pub calls: HashMap<&'static str, u64>,
    pub total_calls: u64,
    pub injection: Injection,
    /// The violations so far, if they are being collected.
    pub violations: Option<VecDeque<CString>>,
    /// What the program left for a context's reset to clear away, which still counts as live.
    leaked: BTreeMap<&'static str, i64>,
}

impl Driver {
    pub fn new(settings: Settings) -> Driver {
        let context = |_| Context { handle: new_handle(), retained: 0 };
        Driver {
            contexts: (0..settings.devices).map(context).collect(),
            settings,
            ..Driver::default()
        }
    }

    pub fn report(&mut self, violation: String) {
        match &mut self.violations {
            Some(list) => list.push_back(CString::new(violation).unwrap_or_default()),
            None => die(&format!("broken rule: {violation}")),
        }
    }

    pub fn count(&mut self, name: &'static str) {
        *self.calls.entry(name).or_default() += 1;
    }

    pub fn device(&self, device: CUdevice) -> Outcome<usize> {
        let index = usize::try_from(device).ok().filter(|&index| index < self.contexts.len());
        index.ok_or_else(|| broken!(CUDA_ERROR_INVALID_DEVICE, "there is no device {device}"))
    }

    /// The device of a context that is retained.
    pub fn context(&self, handle: CUcontext) -> Outcome<usize> {
        let device = self.contexts.iter().position(|context| context.handle == handle as usize);
        let unknown = || broken!(CUDA_ERROR_INVALID_CONTEXT, "{handle:p} is no context");
        self.retained(device.ok_or_else(unknown)?)
    }

    fn retained(&self, device: usize) -> Outcome<usize> {
        require!(
            self.contexts[device].retained > 0,
            CUDA_ERROR_CONTEXT_IS_DESTROYED,
            "the context of device {device} has been released"
        );
        Ok(device)
    }

    pub fn stack(&mut self) -> &mut Vec<usize> {
        self.stacks.entry(this_thread()).or_default()
    }

    /// The device of the current context.
    pub fn current(&mut self) -> Outcome<usize> {
        let top = self.stack().last().copied();
        self.retained(top.ok_or_else(no_context)?)
    }

    /// Checks a stream's handle, and resolves those of the default streams.
    pub fn stream(&mut self, handle: CUstream) -> Outcome<usize> {
        let (role, thread) = match handle as usize {
            0 | 1 => (Role::Legacy, None),
            2 => (Role::Blocking, Some(this_thread())),
            created => {
                let is_live = self.streams.all.get(&created).is_some_and(|stream| stream.is_owned);
                require!(is_live, CUDA_ERROR_INVALID_HANDLE, "{handle:p} is no live stream");
                return Ok(created);
            }
        };
        let device = self.current()?;
        Ok(*self.default_streams.entry((device, thread)).or_insert_with(|| {
            let handle = new_handle();
            self.streams.insert(handle, device, role, false);
            handle
        }))
    }

    pub fn is_capturing(&self, stream: usize) -> bool {
        self.captures.by_stream.contains_key(&stream)
    }

    /// Whether `stream` is a legacy stream, which would wait for a stream that is being captured.
    pub fn joins_capture(&self, stream: usize) -> bool {
        let this = &self.streams.all[&stream];
        let mut captured = self.captures.by_stream.keys().flat_map(|at| self.streams.all.get(at));
        this.role == Role::Legacy
            && captured.any(|other| other.role == Role::Blocking && other.device == this.device)
    }

    /// The names that [`live`](Self::live) knows, of what a context owns.
    const OWNED: [&str; 6] =
        ["device_bytes", "pinned_bytes", "registrations", "streams", "events", "modules"];

    pub fn live(&self, what: &str) -> Option<i64> {
        let memory = &self.memory;
        let kinds = memory.allocations.values().map(|allocation| &allocation.kind);
        let count = match what {
            "device_bytes" => {
                (0..self.contexts.len()).map(|device| memory.device_bytes(device)).sum()
            }
            "pinned_bytes" => memory.pinned_bytes,
            "registrations" => kinds.filter(|kind| matches!(kind, Kind::Registered { .. })).count(),
            "streams" => self.streams.all.values().filter(|stream| stream.is_owned).count(),
            "events" => self.events.len(),
            "modules" => self.modules.len(),
            "pools" => memory.pools.values().filter(|pool| !pool.destroyed).count(),
            "contexts" => self.contexts.iter().map(|context| context.retained).sum(),
            _ => return None,
        };
        Some(count as i64 + self.leaked.get(what).unwrap_or(&0))
    }

    /// Destroys all that a context owns, once its own work has ended. Pools belong to the device.
    pub fn reset(&mut self, device: usize) -> Outcome {
        let mut doomed = Vec::new();
        for (&start, allocation) in &self.memory.allocations {
            if allocation.device == device && !matches!(allocation.kind, Kind::Pooled { .. }) {
                allocation.users.require_ended()?;
                doomed.push(start);
            }
        }
        let before = Self::OWNED.map(|what| self.live(what));
        doomed.into_iter().for_each(|start| self.memory.remove(start));
        self.memory.peers.retain(|&(from, to)| from != device && to != device);
        self.streams.all.retain(|_, stream| stream.device != device);
        self.default_streams.retain(|&(owner, _), _| owner != device);
        self.events.retain(|_, event| event.device != device);
        self.modules.retain(|_, module| module.device != device);
        for (what, before) in Self::OWNED.into_iter().zip(before) {
            let cleared = before.zip(self.live(what)).map_or(0, |(before, after)| before - after);
            *self.leaked.entry(what).or_default() += cleared;
        }
        Ok(())
    }
}
