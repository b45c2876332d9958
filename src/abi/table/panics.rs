//! Forces a panic behind each kind of entry point of both tables, and on each kind of thread.
//!
//! The library has no hook for that: the faults are allocators, factories, callbacks and a `tracing`
//! subscriber that panic. They change the whole process, so they run in one of their own.

use std::ffi::{CStr, c_void};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{mem, ptr, thread};

use tracing::span;

use super::buffers::buffer_delete;
use super::convert::{self, boxed};
use super::header::*;
use super::raw::{delayed_allocate, raw_allocate};
use crate::abi::error::from_c;
use crate::abi::pjrt::{BufferHandle, ClientHandle, EventHandle, Handle, RawHandle, open_client};
use crate::abi::{fence, xla_ffi};
use crate::backend::{Address, ArrayCopy, BackendKind, Work};
use crate::buffer::{self, Buffer, RawBuffer};
use crate::client::{Client, ClientOptions};
use crate::error::{Code, Result, catch_panic};
use crate::event::{Event, Promise, runner};
use crate::host_ops::{Block, Direction};
use crate::interop::{DlpackExport, default_client};
use crate::memory::{Access, Allocation, Allocator, MemorySpace, PoolStats};
use crate::redzone::checked::CheckOptions;
use crate::schedule::{Held, Mover, schedule};
use crate::shape::Shape;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;
use crate::sys::xla_ffi::*;

const PATIENCE: Duration = Duration::from_secs(60);
/// Too much for the caller's thread.
const LARGE: usize = 4 << 20;

#[test]
fn panics_stay_inside_and_print_nothing() {
    let program = std::env::current_exe().unwrap();
    let output = Command::new(&program)
        .args(["force_every_panic", "--ignored", "--nocapture"])
        .env("RAWBUF_CUDA_DRIVER", program.with_file_name("libfake_cuda.so"))
        .env_remove("RAWBUF_LOG")
        .output()
        .unwrap();
    let [report, noise] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success() && report.contains("1 passed"), "{report}{noise}");
    assert_eq!(noise, "");
}

#[test]
#[ignore = "the test above runs it in a process of its own"]
fn force_every_panic() {
    let cases: [fn(); _] = [
        calls_give_internal,
        getters_give_their_fallback,
        releases_return,
        checked_handlers_give_internal,
        callbacks_hold_up_no_others,
        parts_of_a_job_fail_it,
        planning_fails_the_event,
        completions_fail_the_event,
    ];
    // Asking for a table silences panics, and with them a failed assertion.
    super::rawbuf_get_api(RAWBUF_API_VERSION);
    let outcome = catch_panic(|| Ok(cases.map(|case| case())));
    assert!(outcome.inspect_err(|failure| println!("{failure}")).is_ok());
}

// ---- Tables, faults and checks ----

fn pjrt() -> &'static PJRT_Api {
    unsafe extern "C" {
        fn GetPjrtApi() -> *const c_void;
    }
    // SAFETY: the table is static.
    unsafe { &*GetPjrtApi().cast() }
}

fn raw_extension() -> &'static PJRT_RawBuffer_Extension {
    let mut extension = pjrt().extension_start;
    // SAFETY: the chain is static, and has such an extension.
    unsafe {
        while (*extension).r#type != PJRT_Extension_Type_RawBuffer {
            extension = (*extension).next;
        }
        &*extension.cast()
    }
}

/// Calls a PJRT slot with these fields, and gives its error.
macro_rules! call {
    ($table:expr, $slot:ident, $($field:ident: $value:expr),*) => {{
        let mut args = empty_args($table.$slot);
        $(args.$field = $value;)*
        $table.$slot.unwrap()(&mut args)
    }};
}

fn empty_args<Args: SizedStruct>(_: Slot<Args>) -> Args {
    Args::ZEROED
}

fn client(backend: BackendKind) -> (Arc<Client>, MemorySpace) {
    let client = open_client(&ClientOptions { backend, ..Default::default() }, None).unwrap();
    let space = client.devices()[0].default_memory().clone();
    (client, space)
}

/// An allocator that panics at every call, or else only as it frees.
enum Broken {
    Always,
    OnFree,
}

// SAFETY: nothing touches the memory that it claims to have.
unsafe impl Allocator for Broken {
    fn allocate(&self, _: usize, alignment: usize) -> Result<usize> {
        if matches!(self, Broken::Always) { panic!("on purpose") } else { Ok(alignment) }
    }

    unsafe fn free(&self, _: usize, _: usize) {
        panic!("on purpose")
    }

    fn pool_stats(&self) -> Option<PoolStats> {
        panic!("on purpose")
    }
}

#[track_caller]
fn assert_internal<T>(result: Result<T>) {
    let error = result.err().expect("it succeeded");
    assert!(error.code() == Code::Internal && error.message().contains("panicked"), "{error}");
}

/// It polls, because a thread that waits may do the work itself.
fn outcome(event: &Event) -> Result {
    let deadline = std::time::Instant::now() + PATIENCE;
    while !event.is_done() && std::time::Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    event.poll().expect("the event stays pending")
}

fn assert_usable(space: &MemorySpace) {
    let (raw, mut found) = (RawBuffer::allocate(space, LARGE).unwrap(), vec![0; LARGE]);
    // SAFETY: the test orders its work on these bytes.
    outcome(&unsafe { raw.fill(0, LARGE, &[7], &[]) }.unwrap()).unwrap();
    raw.read(0, &mut found).unwrap();
    assert!(found == vec![7; LARGE]);
}

/// The client refuses new work with the panic's message, and still frees `last`, its only memory.
fn assert_broken(space: &MemorySpace, last: RawBuffer) {
    assert_internal(Buffer::over(&last, &Shape::Token, &[]));
    assert_internal(RawBuffer::allocate(space, 4));
    // SAFETY: the test orders its work on these bytes.
    assert_internal(unsafe { last.fill(0, 1, &[0], &[]) });
    drop(last);
    assert_eq!(space.stats().bytes_in_use, 0);
}

// ---- Entry points ----

fn calls_give_internal() {
    let (client, space) = client(BackendKind::Cpu);
    space.set_allocator(Arc::new(Broken::Always)).unwrap();
    let (raw, delayed) = RawBuffer::delayed(&space, 4).unwrap();
    // SAFETY: the test orders its work on these bytes.
    let queued = unsafe { raw.fill(0, 4, &[0], &[]) }.unwrap();
    let factory = buffer::register_factory(|_: &_| panic!("on purpose"));
    let pjrt_client = ClientHandle::new(client).into_c();
    let mut devices = PJRT_Client_Devices { client: pjrt_client, ..SizedStruct::ZEROED };
    // SAFETY: every pointer is null, a live handle or a local.
    unsafe {
        let (space, mut made) = (rawbuf_memory_space::borrowed(&space).as_ref(), ptr::null_mut());
        assert_internal(from_c(raw_allocate(space, 4, Some(&mut made))));
        assert!(made.is_null());
        let delayed = Some(Box::new(rawbuf_delayed(delayed)));
        assert_internal(from_c(delayed_allocate(delayed, ptr::null())));
        assert_internal(outcome(&queued));

        from_c(pjrt().PJRT_Client_Devices.unwrap()(&mut devices)).unwrap();
        let device = *devices.devices.items;
        assert_internal(from_c(call!(pjrt(), PJRT_Client_CreateUninitializedBuffer,
            client: pjrt_client, device: device, shape_element_type: 1)));
        assert_internal(from_c(call!(pjrt(), PJRT_Device_MemoryStats, device: device)));
        assert_internal(from_c(call!(raw_extension(), PJRT_RawBuffer_CreateRawAliasOfBuffer,
            buffer: ptr::null_mut())));
    }
    // This would wait for ever for a call that the panic had left open.
    thread::spawn(move || buffer::unregister_factory(factory)).join().unwrap().unwrap();
}

/// No getter without an error calls anything that could be made to panic, so this is their fence.
fn getters_give_their_fallback() {
    assert_eq!(fence::quietly(7, || panic!("on purpose")), 7);
}

fn releases_return() {
    let (_client, space) = client(BackendKind::Cpu);
    let bytes: Shape = "u8[4]".parse().unwrap();
    // SAFETY: each handle is new, and is given to the function that destroys its kind.
    let releases: [&dyn Fn(RawBuffer); _] = unsafe {
        [
            &|raw| convert::destroy(Some(Box::new(rawbuf_raw(raw)))),
            &|raw| {
                let buffer = Buffer::over(&{ raw }, &bytes, &[]).unwrap().into();
                buffer_delete(boxed::<rawbuf_buffer>(buffer).as_ref());
            },
            &|raw| {
                let buffer = Buffer::over(&{ raw }, &bytes, &[]).unwrap();
                let buffer = BufferHandle::export(buffer).unwrap();
                assert_internal(from_c(call!(pjrt(), PJRT_Buffer_Destroy, buffer: buffer)));
            },
            &|raw| {
                let raw = RawHandle::export(raw).unwrap();
                assert_internal(from_c(
                    call!(raw_extension(), PJRT_RawBuffer_Destroy, buffer: raw),
                ));
            },
            &|raw| {
                let raw = RawHandle::export(raw).unwrap();
                (*(*raw).vtable).dec_ref.unwrap()(raw);
            },
            &|raw| {
                let tensor = DlpackExport::new(&{ raw }, &bytes).unwrap().into_versioned();
                (*tensor).deleter.unwrap()(tensor);
            },
            &|raw| {
                let tensor = DlpackExport::new(&{ raw }, &bytes).unwrap().into_legacy().unwrap();
                (*tensor).deleter.unwrap()(tensor);
            },
        ]
    };
    for release in releases {
        let raw =
            RawBuffer::whole(Allocation::allocate(&space, 4, Arc::new(Broken::OnFree)).unwrap());
        let released = raw.release_event().unwrap();
        release(raw);
        assert_internal(outcome(&released));
    }

    // A second panic during the unwinding of the first would abort.
    let foreign = || {
        // SAFETY: it has no bytes.
        unsafe { RawBuffer::foreign(&space, ptr::null_mut(), 0, Access::ReadOnly, || panic!()) }
    };
    let pair = (foreign().unwrap(), foreign().unwrap());
    fence::quietly((), || drop(pair));
}

fn checked_handlers_give_internal() {
    unsafe extern "C" fn succeed(_: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
        ptr::null_mut()
    }
    unsafe extern "C" fn create(args: *mut XLA_FFI_Error_Create_Args) -> *mut XLA_FFI_Error {
        // SAFETY: the arguments are the library's.
        let (code, message) = unsafe { ((*args).errc, CStr::from_ptr((*args).message)) };
        crate::abi::error::into_c(crate::abi::error::from_status(code, &message.to_string_lossy()))
    }
    unsafe extern "C" fn destroy(_: *mut XLA_FFI_Error_Destroy_Args) {}
    unsafe extern "C" fn no_stream(_: *mut XLA_FFI_Stream_Get_Args) -> *mut XLA_FFI_Error {
        ptr::dangling_mut()
    }

    let client = default_client(BackendKind::Cpu).unwrap();
    client.devices()[0].default_memory().set_allocator(Arc::new(Broken::Always)).unwrap();
    let handler = xla_ffi::checked(succeed, BackendKind::Cpu, CheckOptions::default()).unwrap();
    let (mut byte, mut api) = (0u8, mem::MaybeUninit::<XLA_FFI_Api>::zeroed());
    // SAFETY: zero is a value of every field but the three functions, which are set here.
    unsafe {
        let api = api.as_mut_ptr();
        (*api).XLA_FFI_Error_Create = create;
        (*api).XLA_FFI_Error_Destroy = destroy;
        (*api).XLA_FFI_Stream_Get = no_stream;
        let scalar = XLA_FFI_Buffer { dtype: 1, data: (&raw mut byte).cast(), ..mem::zeroed() };
        let (types, buffers) = ([XLA_FFI_ArgType_BUFFER], [&raw const scalar]);
        let mut frame = XLA_FFI_CallFrame { api, ..mem::zeroed() };
        frame.struct_size = size_of_val(&frame);
        frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
        (frame.args.size, frame.args.types, frame.args.args) =
            (1, types.as_ptr(), buffers.as_ptr());
        assert_internal(from_c(handler(&mut frame)));
    }
}

// ---- Threads ----

fn callbacks_hold_up_no_others() {
    let (gate, lost, (sender, later)) = (Promise::new(), Promise::new(), mpsc::channel());
    let (event, abandoned) = (gate.event(), lost.event());
    let broken = move |_| {
        let _lost = lost;
        panic!("on purpose")
    };
    event.on_done(broken).unwrap();
    event.on_done(move |result| sender.send(result).unwrap()).unwrap();
    gate.set(Ok(()));
    later.recv_timeout(PATIENCE).unwrap().unwrap();
    assert_internal(outcome(&abandoned));

    let work = EventHandle::export(Event::spawn(|| panic!("on purpose")).unwrap());
    // SAFETY: the event is live.
    assert_internal(unsafe { from_c(call!(pjrt(), PJRT_Event_Await, event: work)) });
}

fn parts_of_a_job_fail_it() {
    let promise = Promise::internal();
    let event = promise.event();
    let part = |part| assert_ne!(part, 3, "on purpose");
    runner::start(&runner::Job::new(8, part, |result| promise.set(result)));
    assert_internal(outcome(&event));
}

/// The CPU plans on the caller's thread, and a GPU on that of a lane.
fn planning_fails_the_event() {
    for &backend in BackendKind::ALL {
        let (_client, space) = client(backend);
        let (raw, byte) = (RawBuffer::allocate(&space, 64).unwrap(), &0u8);
        let impossible = ArrayCopy {
            direction: Direction::ToDevice,
            element_bits: 24,
            cast: None,
            blocks: vec![Block { axes: Default::default(), host_offset: 0, device_offset: 0 }],
            host: Address::host(byte),
            device: raw.allocated_address(),
            overwritten_bytes: 0,
            relayouts: None,
        };
        let (mover, held) = (Mover::of(&space), Held::of([&raw.memory]));
        // SAFETY: the work panics before it touches memory.
        let event = unsafe { schedule(mover, held, &[], || Ok(Work::Arrays(vec![impossible]))) };
        assert_internal(outcome(&event));
        assert_broken(&space, raw);
        assert_usable(&client(backend).1);
    }
}

static IS_ARMED: AtomicBool = AtomicBool::new(false);
static PANICKED_ON: Mutex<String> = Mutex::new(String::new());

/// Panics as a transfer is logged, which is on the thread that ends it.
struct BrokenLog;

impl tracing::Subscriber for BrokenLog {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "rawbuf::transfer"
    }

    fn event(&self, _: &tracing::Event<'_>) {
        if IS_ARMED.swap(false, Ordering::SeqCst) {
            *PANICKED_ON.lock().unwrap() = thread::current().name().unwrap_or_default().into();
            panic!("on purpose");
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

fn completions_fail_the_event() {
    tracing::subscriber::set_global_default(BrokenLog).unwrap();
    let (host, device) = (BackendKind::Cpu, BackendKind::Cuda);
    // SAFETY: the test orders its work on these bytes.
    let fill = |raw: &RawBuffer| unsafe { raw.fill(0, raw.len(), &[1], &[]) }.unwrap();
    let download = |raw: &RawBuffer| raw.read_async(0, raw.len(), &[]).unwrap().event().clone();
    let this_thread = thread::current();
    type Start = fn(&RawBuffer) -> Event;
    let cases: [(_, _, Start, _); _] = [
        (host, 4, fill, this_thread.name().unwrap()),
        (host, LARGE, fill, "rawbuf-copy"),
        (device, 4, fill, "rawbuf-cuda"),
        (device, 4, download, "rawbuf-download"),
    ];
    for (backend, size, start, thread) in cases {
        let (_client, space) = client(backend);
        let raw = RawBuffer::allocate(&space, size).unwrap();
        IS_ARMED.store(true, Ordering::SeqCst);
        assert_internal(outcome(&start(&raw)));
        assert_eq!(*PANICKED_ON.lock().unwrap(), thread);
        let refusal = RawBuffer::allocate(&space, 4).unwrap_err();
        assert!(refusal.message().contains("on purpose"), "{refusal}");
        assert_broken(&space, raw);
        assert_usable(&client(backend).1);
    }
}
