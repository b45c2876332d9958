//! The CUDA back end against NVIDIA's own header and library, which need no GPU.
//!
//! `scripts/test.sh driver nvidia` fetches them, and runs each test in a process of its own.

use std::any::type_name;
use std::ffi::{CStr, CString};
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use rawbuf::internals::sys::cuda::{
    Api, BatchCopy, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, CUmemcpyAttributes,
};
use rawbuf::{BackendKind, Client, ClientOptions, Code, RawBuffer, Result};

use crate::common::ordered;

fn driver_path() -> String {
    std::env::var("RAWBUF_CUDA_DRIVER").expect("RAWBUF_CUDA_DRIVER names the library to test")
}

fn round_trip(backend: BackendKind) -> Result {
    let mut options = ClientOptions::default();
    options.backend = backend;
    let client = Client::new(&options)?;
    let (raw, mut back) = (RawBuffer::allocate(client.device(0)?.default_memory(), 3)?, [0; 3]);
    ordered::write(&raw, 0, vec![1, 2, 3], &[])?.wait()?;
    raw.read(0, &mut back)?;
    assert_eq!(back, [1, 2, 3]);
    Ok(())
}

#[test]
#[ignore = "run by scripts/test.sh nvidia"]
fn library_has_every_function_and_works_or_says_why_not() -> Result {
    let path = CString::new(driver_path()).unwrap();
    // SAFETY: the path names a CUDA driver, which stays loaded.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "cannot open {path:?}");
    // SAFETY: the library is open.
    let resolve = |name: &CStr| unsafe { libc::dlsym(library, name.as_ptr()) };
    let lacks = |name: &&&str| resolve(&CString::new(**name).unwrap()).is_null();
    assert_eq!(Api::REQUIRED.iter().filter(lacks).collect::<Vec<_>>(), [] as [&&str; 0]);

    // SAFETY: the symbols are the driver's.
    let (api, mut version) = (unsafe { Api::load(&resolve) }.unwrap(), 0);
    // SAFETY: this call needs no initialisation.
    assert_eq!(unsafe { (api.cuDriverGetVersion)(&mut version) }, 0);
    let batch_copy = api.batch_copy.expect("the batch copy is found");
    assert_eq!(matches!(batch_copy, BatchCopy::V2(_)), version >= 13_000);

    give_up_root();
    match round_trip(BackendKind::Cuda) {
        Ok(()) => println!("driver {version} has a GPU, and it works"),
        Err(error) => {
            println!("driver {version}: {error}");
            assert_eq!(error.code(), Code::Unavailable);
            assert!(error.message().contains("cuInit failed with CUDA_ERROR_"));
        }
    }
    round_trip(BackendKind::Cpu)
}

/// Started by root, the driver makes nodes in /dev, which JAX then takes for a GPU.
fn give_up_root() {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: neither call has a precondition.
    unsafe {
        if libc::geteuid() == 0 {
            libc::setuid(NOBODY);
        }
    }
}

#[test]
#[ignore = "run by scripts/test.sh driver"]
fn missing_library_is_named_and_the_cpu_still_works() -> Result {
    let error = round_trip(BackendKind::Cuda).unwrap_err();
    assert_eq!(error.code(), Code::Unavailable);
    let cause = format!("cannot open the CUDA driver {}", driver_path());
    assert!(error.message().contains(&cause), "{error}");
    round_trip(BackendKind::Cpu)
}

/// The C spelling of the function pointer that a variant of `BatchCopy` holds.
fn c_signature<F>(_variant: fn(F) -> BatchCopy) -> String {
    let (arguments, result) =
        type_name::<F>().split_once('(').unwrap().1.split_once(") -> ").unwrap();
    let arguments: Vec<_> = arguments.split(", ").map(c_type).collect();
    format!("{} (*)({})", c_type(result), arguments.join(", "))
}

fn c_type(rust: &str) -> String {
    if let Some(target) = rust.strip_prefix("*mut ") {
        return c_type(target) + "*";
    }
    match rust.rsplit("::").next().unwrap() {
        "u32" => "unsigned",
        "u64" => "unsigned long long",
        "usize" => "size_t",
        "CUstream_st" => "struct CUstream_st",
        same => same,
    }
    .to_owned()
}

#[test]
#[ignore = "run by scripts/test.sh driver"]
fn header_agrees_with_our_batch_copy_declarations() {
    macro_rules! same_offsets {
        ($($field:ident),*) => {
            [$(format!(
                "offsetof(CUmemcpyAttributes, {}) == {}",
                stringify!($field),
                offset_of!(CUmemcpyAttributes, $field)
            )),*]
        };
    }
    let mut claims = vec![
        format!("sizeof(CUmemcpyAttributes) == {}", size_of::<CUmemcpyAttributes>()),
        format!("_Alignof(CUmemcpyAttributes) == {}", align_of::<CUmemcpyAttributes>()),
        format!("CU_MEMCPY_SRC_ACCESS_ORDER_STREAM == {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM}"),
        format!("_Generic((PFN_cuMemcpyBatchAsync_v12080)0, {}: 1)", c_signature(BatchCopy::V1)),
        format!("_Generic(cuMemcpyBatchAsync_v2, {}: 1)", c_signature(BatchCopy::V2)),
    ];
    claims.extend(same_offsets!(srcAccessOrder, srcLocHint, dstLocHint, flags));

    let include = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/target/cuda/nvidia/cu13/include");
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", include, "-include", "stddef.h", "-include", "cudaTypedefs.h"])
        .args(["-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    for claim in claims {
        writeln!(compiler.stdin.as_ref().unwrap(), "_Static_assert({claim}, \"{claim}\");")
            .unwrap();
    }
    assert!(compiler.wait().unwrap().success());
}
