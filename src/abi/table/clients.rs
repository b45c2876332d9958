//! Slots for clients and their devices.

use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::convert::*;
use super::header::*;
use crate::abi::fence::{self, c_string};
use crate::abi::pjrt::{CallbackStore, open_client};
use crate::backend::BackendKind;
use crate::client::{Client, ClientOptions, OptionValue};
use crate::error::Result;
use crate::host_ops::SimdLevel;
use crate::interop;
use crate::os::lists;
use crate::sys::pjrt::{PJRT_KeyValueGetCallback, PJRT_KeyValuePutCallback};

impl From<Arc<Client>> for rawbuf_client {
    fn from(client: Arc<Client>) -> rawbuf_client {
        let devices = client
            .devices()
            .iter()
            .map(|device| rawbuf_device { device: device.clone(), kind: c_string(device.kind()) });
        rawbuf_client {
            devices: devices.collect(),
            platform_name: c_string(client.platform_name()),
            client,
        }
    }
}

/// Creates a client. `config` may be NULL. The caller owns `client`.
pub unsafe extern "C" fn client_create(
    config: *const rawbuf_client_config,
    client: Option<&mut *mut rawbuf_client>,
) -> *mut rawbuf_error {
    // SAFETY: the config is null or follows the header's rules. Its callbacks have PJRT's types,
    // which the header can name only opaquely.
    give(client, "client", || unsafe {
        let config = read_options(config, "config")?;
        let get: PJRT_KeyValueGetCallback = std::mem::transmute(config.kv_get);
        let put: PJRT_KeyValuePutCallback = std::mem::transmute(config.kv_put);
        let store = CallbackStore::new(get, config.kv_get_user_arg, put, config.kv_put_user_arg);
        open_client(&options(fence::slice(config.options, config.option_count, "options")?)?, store)
    })
}

/// # Safety
/// Each name and value is null or a C string.
unsafe fn options(given: &[rawbuf_option]) -> Result<ClientOptions> {
    // SAFETY: as the caller promised.
    let text = |text, name| need(unsafe { fence::text(text) }?, name);
    let pair = |option: &rawbuf_option| {
        Ok((text(option.name, "options[i].name")?, text(option.value, "options[i].value")?))
    };
    let texts = lists::collect(given.iter().map(pair))?;
    ClientOptions::from_pairs(&Vec::from_iter(
        texts.iter().map(|(name, value)| (&**name, OptionValue::Text(value))),
    ))
}

/// Gives a handle to the process's default client for `backend`, "cpu" or "cuda". That client
/// is made on first use and is never destroyed. An alias is placed in one of its memory spaces
/// unless the `rawbuf_source` names a space. The caller owns the handle.
pub unsafe extern "C" fn client_default(
    backend: *const c_char,
    client: Option<&mut *mut rawbuf_client>,
) -> *mut rawbuf_error {
    give(client, "client", || {
        // SAFETY: the name is null or a C string.
        let name = need(unsafe { fence::text(backend) }?, "backend")?;
        interop::default_client(BackendKind::from_name(&name)?)
    })
}

/// The instruction set that the library's CPU code uses, as a static string such as "avx2".
pub extern "C" fn simd_level() -> *const c_char {
    static NAME: OnceBox<CString> = OnceBox::new();
    NAME.get_or_init(|| Box::new(c_string(SimdLevel::active().name()))).as_ptr()
}

/// The name that JAX knows the platform by, borrowed from the handle.
pub extern "C" fn client_platform_name(client: Option<&rawbuf_client>) -> *const c_char {
    client.map_or(ptr::null(), |client| client.platform_name.as_ptr())
}

/// How many devices this process can address.
pub extern "C" fn client_device_count(client: Option<&rawbuf_client>) -> usize {
    client.map_or(0, |client| client.devices.len())
}

/// One of those devices, borrowed from the handle.
pub extern "C" fn client_device(
    client: Option<&rawbuf_client>,
    index: usize,
    device: Option<&mut *const rawbuf_device>,
) -> *mut rawbuf_error {
    answer(device, "device", || nth(&arg!(client).devices, index, "device").map(ptr::from_ref))
}

/// Prepares host memory for DMA. It must stay mapped until it is unregistered or the client is
/// destroyed. Ranges may be adjacent, but may not overlap. The caller still owns the memory.
pub unsafe extern "C" fn client_register_host_memory(
    client: Option<&rawbuf_client>,
    data: *mut c_void,
    size: i64,
) -> *mut rawbuf_error {
    // SAFETY: the header asks the caller to keep the range mapped.
    fenced(|| unsafe {
        arg!(client).client.register_host_memory(data.cast(), unsigned(size, "size")?)
    })
}

/// Unregisters the range that starts at `data`. No copy may be using it.
pub extern "C" fn client_unregister_host_memory(
    client: Option<&rawbuf_client>,
    data: *mut c_void,
) -> *mut rawbuf_error {
    fenced(|| arg!(client).client.unregister_host_memory(data.cast()))
}

/// The device's number, unique within its job.
pub extern "C" fn device_id(device: Option<&rawbuf_device>) -> i32 {
    device.map_or(0, |device| device.device.id())
}

/// The device's model name, borrowed from the device.
pub extern "C" fn device_kind(device: Option<&rawbuf_device>) -> *const c_char {
    device.map_or(ptr::null(), |device| device.kind.as_ptr())
}

/// Gives the device's memory space of one `kind`: "device" (or NULL), "pinned_host" or
/// "unpinned_host". The space is borrowed.
pub unsafe extern "C" fn device_memory_space(
    device: Option<&rawbuf_device>,
    kind: *const c_char,
    space: Option<&mut *const rawbuf_memory_space>,
) -> *mut rawbuf_error {
    answer(space, "space", || {
        // SAFETY: the kind is null or a C string.
        let kind = unsafe { memory_kind(kind) }?;
        Ok(rawbuf_memory_space::borrowed(arg!(device).device.memory_space(kind)))
    })
}

/// Empties the device's infeed and outfeed. The queued values, and the calls that are waiting
/// on either queue, fail with `RAWBUF_ABORTED`. The device and its buffers stay usable.
pub extern "C" fn device_reset(device: Option<&rawbuf_device>) -> *mut rawbuf_error {
    fenced(|| arg!(device).device.reset())
}
