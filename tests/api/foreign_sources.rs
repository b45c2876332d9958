//! Aliases of other libraries' objects, made through the Rust API.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rawbuf::internals::buffer::{
    ForeignSource, SourceFields, register_factory, unregister_factory,
};
use rawbuf::internals::interop::DlpackExport;
use rawbuf::internals::sys::pjrt::*;
use rawbuf::internals::sys::{CBool, SizedStruct};
use rawbuf::{Code, RawBuffer};

use crate::common::{allocate, assert_fails, client, contents};

unsafe extern "C" {
    fn GetPjrtApi() -> *const c_void;
}

/// Calls a PJRT slot that must succeed, and gives its arguments back.
macro_rules! call {
    ($table:ident.$slot:ident, $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut args = $args { $($field $(: $value)?,)* ..SizedStruct::ZEROED };
        assert!($table.$slot.unwrap()(&mut args).is_null());
        args
    }};
}

unsafe extern "C" fn count(_: *mut c_void, releases: *mut c_void) {
    // SAFETY: `pointer_to` passes a counter that outlives the alias.
    unsafe { &*releases.cast::<AtomicUsize>() }.fetch_add(1, SeqCst);
}

/// # Safety
/// The bytes and the counter outlive every alias.
unsafe fn pointer_to(bytes: &mut [u8], releases: Option<&AtomicUsize>) -> ForeignSource {
    let mut fields = SourceFields::new(ForeignSource::POINTER, bytes.as_mut_ptr().cast());
    fields.size = bytes.len();
    fields.release = releases.map(|counter| (count as _, counter.as_ptr().cast()));
    // SAFETY: as the caller promised.
    unsafe { ForeignSource::new(fields) }
}

#[test]
fn a_source_and_its_clones_release_once() {
    let (mut bytes, releases) = ([1, 2], AtomicUsize::new(0));
    // SAFETY: both outlive the alias.
    let source = unsafe { pointer_to(&mut bytes, Some(&releases)) };
    let clone = source.clone();
    let raw = RawBuffer::alias(&source).unwrap();
    assert_fails(RawBuffer::alias(&clone), Code::FailedPrecondition, "taken it over");
    assert_eq!(releases.load(SeqCst), 0);
    drop(raw);
    assert_fails(RawBuffer::alias(&source), Code::FailedPrecondition, "taken it over");
    assert_eq!(releases.load(SeqCst), 1);
}

#[test]
fn a_source_with_nothing_to_release_gives_many_aliases() {
    let mut bytes = [1, 2];
    // SAFETY: the bytes outlive the aliases.
    let source = unsafe { pointer_to(&mut bytes, None) };
    for source in [source.clone(), source] {
        assert_eq!(contents(&RawBuffer::alias(&source).unwrap()), [1, 2]);
    }
}

#[test]
fn a_deleted_tensor_is_not_read_again() {
    let (_client, memory) = client();
    let raw = allocate(&memory, 4);
    let released = raw.release_event().unwrap();
    let tensor = DlpackExport::new(&{ raw }, &"u8[4]".parse().unwrap()).unwrap().into_versioned();
    let fields = SourceFields::new(ForeignSource::DLPACK_VERSIONED, tensor.cast());
    // SAFETY: the tensor is live, and ours to give away.
    let source = unsafe { ForeignSource::new(fields) };
    drop(RawBuffer::alias(&source.clone()).unwrap());
    assert!(released.is_done());
    assert_fails(RawBuffer::alias(&source), Code::FailedPrecondition, "taken it over");
}

#[test]
fn a_source_that_a_factory_kept_expires_with_the_c_call() {
    thread_local!(static KEPT: RefCell<Option<ForeignSource>> = const { RefCell::new(None) });
    let factory = register_factory(|source: &ForeignSource| {
        KEPT.set(Some(source.clone()));
        None
    });
    // SAFETY: the table is static, its first extension is RawBuffer, and null is refused.
    unsafe {
        let api = &*GetPjrtApi().cast::<PJRT_Api>();
        let extension = &*api.extension_start.cast::<PJRT_RawBuffer_Extension>();
        let mut args = SizedStruct::ZEROED;
        let error = extension.PJRT_RawBuffer_CreateRawAliasOfBuffer.unwrap()(&mut args);
        (*(*error).vtable).destroy.unwrap()(error);
    }
    unregister_factory(factory).unwrap();
    assert_fails(RawBuffer::alias(&KEPT.take().unwrap()), Code::FailedPrecondition, "has returned");
}

#[test]
fn a_factory_that_passes_its_source_on_leaves_the_release_with_that_alias() {
    thread_local! {
        static ACTS: Cell<bool> = const { Cell::new(false) };
        static KEPT: Cell<Option<RawBuffer>> = const { Cell::new(None) };
    }
    let factory = register_factory(|source: &ForeignSource| {
        ACTS.take().then(|| RawBuffer::alias(source).inspect(|raw| KEPT.set(Some(raw.clone()))))
    });
    let (mut bytes, releases) = ([1, 2], AtomicUsize::new(0));
    ACTS.set(true);
    // SAFETY: both outlive the aliases.
    drop(RawBuffer::alias(&unsafe { pointer_to(&mut bytes, Some(&releases)) }).unwrap());
    unregister_factory(factory).unwrap();
    assert_eq!(releases.load(SeqCst), 0);
    drop(KEPT.take());
    assert_eq!(releases.load(SeqCst), 1);
}

#[test]
fn a_pjrt_buffer_of_ours_is_aliased_without_its_table() {
    let (bytes, dims) = ([1u8, 2, 3], [3]);
    // SAFETY: the table is static, and each call gets live handles and lists.
    let raw = unsafe {
        let api = &*GetPjrtApi().cast::<PJRT_Api>();
        let client = call!(api.PJRT_Client_Create, PJRT_Client_Create {}).client;
        let devices = call!(api.PJRT_Client_Devices, PJRT_Client_Devices { client });
        let made = call!(
            api.PJRT_Client_BufferFromHostBuffer,
            PJRT_Client_BufferFromHostBuffer {
                client,
                device: *devices.devices.items,
                data: bytes.as_ptr().cast(),
                r#type: rawbuf::ElementType::U8 as _,
                dims: List::of(&dims),
            }
        );
        let fields = SourceFields::new(ForeignSource::PJRT_BUFFER, made.buffer.cast());
        RawBuffer::alias(&ForeignSource::new(fields)).unwrap()
    };
    assert_eq!(contents(&raw), bytes);
}

#[test]
fn another_runtimes_raw_buffer_is_held_until_the_alias_goes() {
    static BYTES: [u8; 2] = [7, 8];
    static REFERENCES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn retain(_: *mut PJRT_RawBuffer) {
        REFERENCES.fetch_add(1, SeqCst);
    }
    extern "C" fn release(_: *mut PJRT_RawBuffer) {
        REFERENCES.fetch_sub(1, SeqCst);
    }
    extern "C" fn size(_: *const PJRT_RawBuffer) -> usize {
        BYTES.len()
    }
    extern "C" fn address(_: *const PJRT_RawBuffer) -> *mut c_void {
        BYTES.as_ptr().cast_mut().cast()
    }
    extern "C" fn is_mutable(_: *const PJRT_RawBuffer) -> CBool {
        false.into()
    }
    extern "C" fn no_event(_: *mut PJRT_RawBuffer, _: *mut PJRT_DeviceEvent) -> *mut PJRT_Error {
        null_mut()
    }
    let vtable = PJRT_RawBuffer_FunctionTable {
        inc_ref: Some(retain),
        dec_ref: Some(release),
        get_on_device_size_in_bytes: Some(size),
        get_host_pointer: Some(address),
        opaque_device_memory_data_pointer: Some(address),
        is_mutable: Some(is_mutable),
        get_raw_buffer_async_value: Some(no_event),
        ..SizedStruct::ZEROED
    };
    let mut theirs = PJRT_RawBuffer { vtable: &vtable };
    let fields = SourceFields::new(ForeignSource::PJRT_RAW_BUFFER, (&raw mut theirs).cast());
    // SAFETY: the buffer and its vtable outlive the alias.
    let raw = RawBuffer::alias(&unsafe { ForeignSource::new(fields) }).unwrap();
    assert_eq!((contents(&raw), REFERENCES.load(SeqCst)), (BYTES.to_vec(), 1));
    drop(raw);
    assert_eq!(REFERENCES.load(SeqCst), 0);
}
