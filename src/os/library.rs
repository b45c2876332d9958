//! Opens shared libraries at run time.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicPtr, Ordering::Release};

use super::env;
use super::pages::{self, page_size};
use super::signals::set_action;

/// The library that a variable names. A set-user-ID process ignores it.
pub fn named_by(variable: &str) -> Option<PathBuf> {
    // SAFETY: it only reads a value that the kernel gave the process.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    env::var(variable).filter(|_| !privileged).map(PathBuf::from)
}

/// Opens a library for good. It gives a function that finds symbols, or else the loader's words.
///
/// # Safety
/// The library's initialisers are safe to run.
pub unsafe fn open(path: &Path) -> Result<impl Fn(&CStr) -> *mut c_void + use<>, String> {
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|it| it.to_string())?;
    // SAFETY: as the caller promised. The handle is never closed.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        if library.is_null() {
            let cause = libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy());
            return Err(cause.unwrap_or_default().into_owned());
        }
        Ok(move |name: &CStr| libc::dlsym(library, name.as_ptr()))
    }
}

/// Runs `load`, and then puts back the host's handlers of these signals.
pub fn keeping_handlers<T, const N: usize>(signals: [i32; N], load: impl FnOnce() -> T) -> T {
    let before = signals.map(|signal| (signal, set_action(signal, None)));
    let loaded = load();
    for (signal, action) in before {
        set_action(signal, Some(action));
    }
    loaded
}

/// The start and the path of each mapping of a file, in the order of their addresses.
pub fn mapped_files() -> Vec<(usize, String)> {
    let mapping = |line: &str| {
        let start = usize::from_str_radix(line.split_once('-')?.0, 16).ok()?;
        Some((start, line[line.find('/')?..].to_owned()))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(mapping).collect()
}

/// Makes a library call `function` in place of one that it imports.
///
/// # Safety
/// `slot` is where the library keeps the address of a function of the same type.
pub unsafe fn redirect(slot: usize, function: *mut c_void) -> bool {
    let page = slot / page_size() * page_size();
    // SAFETY: as the caller promised. The loader may have made the page read-only.
    unsafe {
        let is_open = pages::open(page..page + page_size());
        is_open.then(|| AtomicPtr::from_ptr(slot as _).store(function, Release)).is_some()
    }
}

/// Whether the process has loaded the library with this soname. Asking loads nothing.
pub fn is_loaded(soname: &CStr) -> bool {
    // SAFETY: the name is a C string, and the only reference that is dropped is the one taken here.
    unsafe {
        let handle = libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if !handle.is_null() {
            libc::dlclose(handle);
        }
        !handle.is_null()
    }
}
