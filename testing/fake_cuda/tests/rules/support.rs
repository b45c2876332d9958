//! A process for each test, since the driver's state is global, and short forms of common calls.

use std::ffi::{CStr, c_void};
use std::process::{Command, ExitStatus, Output};
pub use std::ptr::null_mut;

pub use cudarc::driver::sys::CUresult::*;
pub use cudarc::driver::sys::{CUcontext, CUevent, CUresult, CUstream};
pub use fake_cuda::api::*;
pub use fake_cuda::control::*;

pub const LEGACY: CUstream = null_mut();
pub const PER_THREAD: CUstream = 2 as CUstream;
pub const POISON: u8 = 0xd7;

/// Runs the calling test again in a child with `settings`, such as "PEER=0", and gives `check` how
/// that ended and what it printed. There, it runs `body` instead.
pub fn in_child(settings: &str, body: impl FnOnce(), check: impl FnOnce(ExitStatus, &str) -> bool) {
    if let Ok(chosen) = std::env::var("RULES_CHILD") {
        if chosen == settings {
            // A hang fails the test, and a crash leaves no file behind.
            unsafe { libc::alarm(120) };
            unsafe { libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed()) };
            body();
        }
        return;
    }
    let pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let Output { status, stdout, stderr } = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .env("RULES_CHILD", settings)
        .envs(pairs.map(|(name, value)| (format!("FAKE_CUDA_{name}"), value)))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&stdout) + String::from_utf8_lossy(&stderr);
    assert!(
        text.contains("running 1 test") && check(status, &text),
        "{settings}: {status}\n{text}"
    );
}

pub fn passes(status: ExitStatus, _: &str) -> bool {
    status.success()
}

/// Runs `body` with device 0 current, and fails on a violation that it does not take.
pub fn with(settings: &str, body: impl FnOnce()) {
    let checked = || {
        fake_cuda_collect_violations(true);
        start();
        body();
        assert_eq!(violation(), None);
    };
    in_child(settings, checked, passes);
}

pub fn in_each_schedule(body: impl Fn()) {
    for schedule in ["late", "eager", "random:1", "random:2"] {
        with(&format!("SCHEDULE={schedule}"), &body);
    }
}

pub fn start() {
    ok(unsafe { cuInit(0) });
    enter(0);
}

fn violation() -> Option<String> {
    text(fake_cuda_take_violation())
}

pub fn text(start: *const std::ffi::c_char) -> Option<String> {
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// A result with no violation.
#[track_caller]
pub fn plain(code: u32, expected: CUresult) {
    assert_eq!((code, violation()), (expected as u32, None));
}

#[track_caller]
pub fn ok(code: u32) {
    plain(code, CUDA_SUCCESS);
}

#[track_caller]
pub fn caught(words: &str) {
    let violation = violation().expect("a violation");
    assert!(violation.contains(words), "{violation}");
}

#[track_caller]
pub fn refused(code: u32, expected: CUresult, words: &str) {
    caught(words);
    plain(code, expected);
}

#[track_caller]
pub fn invalid(code: u32, words: &str) {
    refused(code, CUDA_ERROR_INVALID_VALUE, words);
}

/// The result that a call writes.
#[track_caller]
pub fn made<T: Default>(call: impl FnOnce(*mut T) -> u32) -> T {
    let mut value = T::default();
    ok(call(&mut value));
    value
}

pub fn retain(device: i32) -> CUcontext {
    made(|context| unsafe { cuDevicePrimaryCtxRetain(context, device) })
}

pub fn enter(device: i32) -> CUcontext {
    let context = retain(device);
    ok(unsafe { cuCtxSetCurrent(context) });
    context
}

pub fn stream() -> CUstream {
    made(|stream| unsafe { cuStreamCreate(stream, 1) })
}

pub fn event() -> CUevent {
    made(|event| unsafe { cuEventCreate(event, 0) })
}

pub fn record(stream: CUstream) -> CUevent {
    let event = event();
    ok(unsafe { cuEventRecord(event, stream) });
    event
}

pub fn device_memory(len: usize) -> u64 {
    made(|address| unsafe { cuMemAlloc_v2(address, len) })
}

pub fn pinned(len: usize) -> *mut c_void {
    made(|address| unsafe { cuMemHostAlloc(address, len, 0) })
}

pub fn pageable(len: usize) -> *mut c_void {
    vec![0u8; len].leak().as_mut_ptr().cast()
}

pub fn bytes(start: *mut c_void, len: usize) -> Vec<u8> {
    unsafe { std::slice::from_raw_parts(start.cast(), len) }.to_vec()
}

/// Queues a write, which leaves a violation for the test to take.
pub fn fill(address: u64, byte: u8, len: usize, stream: CUstream) {
    assert_eq!(unsafe { cuMemsetD8Async(address, byte, len, stream) }, 0);
}

/// Waits for the context, which leaves a violation for the test to take.
pub fn finish() {
    assert_eq!(unsafe { cuCtxSynchronize() }, 0);
}

pub fn download(address: u64, len: usize) -> Vec<u8> {
    let host = pageable(len);
    ok(unsafe { cuMemcpyDtoHAsync_v2(host, address, len, LEGACY) });
    ok(unsafe { cuStreamSynchronize(LEGACY) });
    bytes(host, len)
}

pub fn live(what: &CStr) -> i64 {
    unsafe { fake_cuda_live(what.as_ptr()) }
}

/// Whether `call` makes the work that is queued before it run.
pub fn runs_earlier_work(stream: CUstream, call: impl FnOnce()) -> bool {
    let flag = pinned(1);
    fill(flag as u64, 1, 1, stream);
    call();
    bytes(flag, 1) == [1]
}
