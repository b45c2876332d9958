//! Loads the fake driver, and drives its test controls.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rawbuf::internals::sys::cuda::Api;
use rawbuf::{Client, Result};

use crate::common::{client_with, eventually};

const RESOURCES: [&str; 8] = [
    "device_bytes",
    "pinned_bytes",
    "registrations",
    "streams",
    "events",
    "modules",
    "pools",
    "contexts",
];

/// One test's sole use of the driver, whose counters are process-wide.
pub struct Fake {
    library: *mut c_void,
    _turn: MutexGuard<'static, ()>,
}

/// Cargo builds the fake, a development dependency, beside the test programs.
pub fn built_library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libfake_cuda.so")
}

/// Runs some of this program's tests again, in a process with these variables.
#[track_caller]
pub fn rerun(filter: &str, variables: &[(&str, &str)]) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output =
        child.args([filter, "--include-ignored"]).envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let passed = output.status.success() && !report.contains("ok. 0 passed");
    assert!(passed, "with {variables:?}: {report}");
}

/// A copy of the fake in which no function whose name starts with `prefix` can be found.
pub fn library_without(prefix: &str) -> String {
    let mut image = std::fs::read(built_library()).unwrap();
    for at in 0..image.len() - prefix.len() {
        if image[at..].starts_with(prefix.as_bytes()) {
            image[at + 1] = b'_';
        }
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fake_without_{prefix}.so"));
    std::fs::write(&path, image).unwrap();
    path.to_str().unwrap().to_owned()
}

impl Fake {
    pub fn take() -> Fake {
        static TURN: Mutex<()> = Mutex::new(());
        static PATH: OnceLock<CString> = OnceLock::new();
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let path = PATH.get_or_init(|| {
            let path = std::env::var_os("TEST_DRIVER").unwrap_or(built_library().into());
            // SAFETY: the other threads read the environment only through `std`, which locks it.
            unsafe { std::env::set_var("RAWBUF_CUDA_DRIVER", &path) };
            CString::new(path.into_encoded_bytes()).unwrap()
        });
        // SAFETY: the path is a C string.
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!library.is_null(), "cannot open {path:?}");
        Fake { library, _turn: turn }
    }

    pub fn with_client(options: &[(&str, &str)]) -> (Fake, Client) {
        let fake = Fake::take();
        let client = fake.client(options);
        (fake, client)
    }

    pub fn try_client(&self, options: &[(&str, &str)]) -> Result<Client> {
        client_with(&[options, &[("backend", "cuda")]].concat())
    }

    pub fn client(&self, options: &[(&str, &str)]) -> Client {
        self.try_client(options).unwrap()
    }

    /// The driver as another library in the process would call it.
    pub fn api(&self) -> Api {
        // SAFETY: the library is a CUDA driver, and stays loaded.
        unsafe { Api::load(&|name| libc::dlsym(self.library, name.as_ptr())) }.unwrap()
    }

    /// The calls so far of the functions in `names`.
    pub fn calls(&self, names: &[&str]) -> u64 {
        let count = self.function::<extern "C" fn(*const c_char) -> u64>(c"fake_cuda_calls");
        names.iter().map(|name| count(CString::new(*name).unwrap().as_ptr())).sum()
    }

    /// All calls so far but the polls that found nothing, whose number depends on timing.
    pub fn all_calls(&self) -> u64 {
        self.function::<extern "C" fn(*const c_char) -> u64>(c"fake_cuda_calls")(std::ptr::null())
            - self.calls(&["not_ready"])
    }

    pub fn live(&self, resource: &str) -> i64 {
        let live = self.function::<extern "C" fn(*const c_char) -> i64>(c"fake_cuda_live");
        live(CString::new(resource).unwrap().as_ptr())
    }

    #[track_caller]
    pub fn assert_all_released(&self, context: &str) {
        let live = || RESOURCES.map(|resource| (resource, self.live(resource)));
        let is_released = || live().iter().all(|&(_, count)| count == 0);
        assert!(eventually(is_released), "{context}: {:?}", live());
    }

    pub fn fail_call(&self, nth: u64, code: u32) {
        self.function::<extern "C" fn(u64, u32)>(c"fake_cuda_fail_call")(nth, code);
    }

    pub fn failed_call(&self) -> Option<String> {
        let name = self.function::<extern "C" fn() -> *const c_char>(c"fake_cuda_failed_call")();
        // SAFETY: the fake gives null or a static C string.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_str().unwrap().to_owned())
    }

    pub fn recover(&self) {
        self.function::<extern "C" fn()>(c"fake_cuda_recover")();
    }

    /// While the devices are held, no queued work runs.
    pub fn hold(&self, held: bool) {
        self.function::<extern "C" fn(bool)>(c"fake_cuda_hold")(held);
    }

    pub fn function<F: Copy>(&self, name: &CStr) -> F {
        // SAFETY: each caller names the function's type.
        unsafe {
            let address = libc::dlsym(self.library, name.as_ptr());
            assert!(!address.is_null(), "the fake has no {name:?}");
            std::mem::transmute_copy(&address)
        }
    }
}

impl Drop for Fake {
    /// Each test takes the fake first, so its clients are gone by now.
    fn drop(&mut self) {
        self.hold(false);
        self.fail_call(0, 0);
        if !std::thread::panicking() {
            self.assert_all_released("after the test");
        }
    }
}
