//! Opens the driver at run time, and turns its result codes into errors.

use std::ffi::CStr;
use std::ptr;

use once_cell::race::OnceBox;

use crate::error::{Code, Error, Result, ensure, error};
use crate::os::fork::Origin;
use crate::os::library;
use crate::sys::cuda::{Api, CUpointer_attribute, CUresult};

/// The driver's own name. Plain `libcuda.so` may be a toolkit's stub.
const LIBRARY: &str = "libcuda.so.1";
/// Our PTX needs CUDA 12.0, which the driver reports as this.
const OLDEST_VERSION: i32 = 12_000;

/// The status for each of the driver's codes. For any other it is `INTERNAL`.
const STATUSES: [(CUresult, Code); 7] = [
    (CUresult::CUDA_ERROR_OUT_OF_MEMORY, Code::ResourceExhausted),
    (CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, Code::AlreadyExists),
    (CUresult::CUDA_ERROR_INVALID_VALUE, Code::InvalidArgument),
    (CUresult::CUDA_ERROR_INVALID_HANDLE, Code::InvalidArgument),
    (CUresult::CUDA_ERROR_NOT_SUPPORTED, Code::Unimplemented),
    (CUresult::CUDA_ERROR_DEINITIALIZED, Code::Unavailable),
    (CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE, Code::Unavailable),
];

static DRIVER: OnceBox<(Api, Origin)> = OnceBox::new();

/// Calls the driver, inside the caller's `unsafe` block, and gives a `Result<(), DriverError>`.
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::cuda::driver::check(($crate::backend::cuda::driver::api().$name)($($argument),*), stringify!($name))
    };
}
pub(super) use cu;

/// Opens and initialises the driver, which is then never unloaded.
pub fn start() -> Result {
    let (_, origin) =
        DRIVER.get_or_try_init(|| load().map(|api| Box::new((api, Origin::current()))))?;
    ensure!(
        !origin.is_inherited(),
        FailedPrecondition,
        "CUDA cannot be used in a process that forked after opening it"
    );
    let mut version = 0;
    // SAFETY: these calls have no precondition.
    let started = unsafe { cu!(cuInit(0)).and_then(|()| cu!(cuDriverGetVersion(&mut version))) };
    started.map_err(|cause| {
        error!(Unavailable, "CUDA cannot start: {}", Error::from(cause).message())
    })?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    ensure!(
        version >= OLDEST_VERSION,
        Unavailable,
        "the CUDA driver serves version {major}.{minor}, but 12.0 or later is needed"
    );
    Ok(())
}

/// Whether this very process has opened the driver.
pub fn is_ours() -> bool {
    DRIVER.get().is_some_and(|(_, origin)| !origin.is_inherited())
}

/// The table, which [`start`] has loaded.
pub fn api() -> &'static Api {
    &DRIVER.get().expect("the driver is started before it is called").0
}

fn load() -> Result<Api> {
    let path = library::named_by("RAWBUF_CUDA_DRIVER").unwrap_or_else(|| LIBRARY.into());
    let shown = path.display();
    // SAFETY: the path names a CUDA driver, whose symbols are never unloaded.
    unsafe {
        let resolve = library::open(&path)
            .map_err(|cause| error!(Unavailable, "cannot open the CUDA driver {shown}: {cause}"))?;
        Api::load(&resolve).map_err(|name| {
            error!(Unavailable, "the CUDA driver {shown} lacks the function {name}")
        })
    }
}

/// What the driver knows of an address. The hosts that CUDA runs on are little-endian, so a value of
/// 32 bits reads the same in 64.
///
/// # Safety
/// Each attribute is a number of at most 64 bits.
pub unsafe fn pointer_attributes<const N: usize>(
    address: usize,
    mut names: [CUpointer_attribute; N],
) -> DriverResult<[usize; N]> {
    let mut values = [0; N];
    let mut places = values.each_mut().map(|value| ptr::from_mut(value).cast());
    let (names, places) = (names.as_mut_ptr(), places.as_mut_ptr());
    // SAFETY: as the caller promised.
    unsafe { cu!(cuPointerGetAttributes(N as u32, names, places, address as u64)) }.map(|()| values)
}

/// A driver call that failed.
#[derive(Clone, Copy, Debug)]
pub struct DriverError {
    code: u32,
    call: &'static str,
}

pub type DriverResult<T = ()> = std::result::Result<T, DriverError>;

pub fn check(code: u32, call: &'static str) -> DriverResult {
    if code == 0 { Ok(()) } else { Err(DriverError { code, call }) }
}

/// Logs the failure of a call whose caller has nobody to tell, such as a release.
pub fn log_failure(result: DriverResult) {
    // The driver shuts down before some destructors run, and takes everything with it.
    if let Err(failure) = result
        && !failure.is(CUresult::CUDA_ERROR_DEINITIALIZED)
    {
        tracing::warn!("{}", Error::from(failure));
    }
}

impl DriverError {
    pub fn is(self, code: CUresult) -> bool {
        self.code == code as u32
    }

    fn status(self) -> Code {
        STATUSES.into_iter().find(|&(code, _)| self.is(code)).map_or(Code::Internal, |it| it.1)
    }

    fn name(self) -> String {
        let mut name = ptr::null();
        // SAFETY: the driver leaves the pointer null or sets it to a static C string.
        let name = unsafe {
            (api().cuGetErrorName)(self.code, &mut name);
            name.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy())
        };
        match name {
            Some(name) => name.into(),
            // A toolkit's stub cannot even name its own error.
            None if self.is(CUresult::CUDA_ERROR_STUB_LIBRARY) => "CUDA_ERROR_STUB_LIBRARY".into(),
            None => "an unknown error".into(),
        }
    }
}

impl From<DriverError> for Error {
    fn from(failure: DriverError) -> Error {
        let DriverError { code, call } = failure;
        Error::new(failure.status(), format!("{call} failed with {} ({code})", failure.name()))
    }
}
