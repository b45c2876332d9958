//! Plays another library that uses the device beside us.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rawbuf::internals::backend::DeviceSync;
use rawbuf::internals::sys::cuda::{Api, CUcontext, CUdeviceptr, CUevent, CUstream};
use rawbuf::{Client, Event, RawBuffer};

use crate::fake::Fake;

/// Calls the driver, and expects success.
macro_rules! cu {
    ($caller:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: each test passes live handles, and memory that it keeps until the work has ended.
        let code = unsafe { ($caller.api.$name)($($argument),*) };
        assert_eq!(code, 0, stringify!($name));
    }};
}
pub(crate) use cu;

/// Another library, with device 0's primary context current, a stream and an event.
pub struct Caller {
    pub api: Api,
    pub context: CUcontext,
    pub stream: CUstream,
    pub event: CUevent,
}

impl Caller {
    pub fn new(fake: &Fake) -> Caller {
        let mut caller =
            Caller { api: fake.api(), context: null_mut(), stream: null_mut(), event: null_mut() };
        cu!(caller, cuInit(0));
        cu!(caller, cuDevicePrimaryCtxRetain(&mut caller.context, 0));
        cu!(caller, cuCtxPushCurrent_v2(caller.context));
        cu!(caller, cuStreamCreate(&mut caller.stream, 1));
        cu!(caller, cuEventCreate(&mut caller.event, 2));
        caller
    }

    /// Takes the fake, and starts a caller and then a client.
    pub fn with_client(options: &[(&str, &str)]) -> (Fake, Caller, Client) {
        let fake = Fake::take();
        let (caller, client) = (Caller::new(&fake), fake.client(options));
        (fake, caller, client)
    }

    pub fn memset(&self, raw: &RawBuffer, byte: u8, stream: CUstream) {
        let address = raw.device_pointer().unwrap() as CUdeviceptr;
        cu!(self, cuMemsetD8Async(address, byte, raw.len(), stream));
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        cu!(self, cuEventDestroy_v2(self.event));
        cu!(self, cuStreamDestroy_v2(self.stream));
        cu!(self, cuCtxPopCurrent_v2(&mut null_mut()));
        cu!(self, cuDevicePrimaryCtxRelease_v2(0));
    }
}

pub fn event_after(client: &Client, handle: DeviceSync) -> Event {
    // SAFETY: each test passes a live handle of device 0.
    unsafe { client.devices()[0].event_after(handle) }.unwrap()
}

pub fn signal_after(
    client: &Client,
    event: &Event,
    handle: DeviceSync,
    timeout: Option<Duration>,
) -> rawbuf::Result {
    // SAFETY: each test passes a live handle of device 0.
    unsafe { client.devices()[0].signal_after(event, handle, timeout) }
}

/// Holds up later work in `stream`, as a long kernel would, until the result is dropped.
pub fn stall(fake: &Fake, stream: CUstream) -> Sender<()> {
    extern "C" fn wait(receiver: Box<Receiver<()>>) {
        let _ = receiver.recv();
    }
    type HostFunction = extern "C" fn(Box<Receiver<()>>);
    let launch: extern "C" fn(CUstream, HostFunction, *mut c_void) -> u32 =
        fake.function(c"cuLaunchHostFunc");
    let (sender, receiver) = mpsc::channel();
    assert_eq!(launch(stream, wait, Box::into_raw(Box::new(receiver)).cast()), 0);
    sender
}
