//! Turns the table's arguments into the core's types, and results into handles.

use std::ffi::c_char;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use once_cell::race::OnceBox;
use smallvec::SmallVec;

use super::header::*;
pub use crate::abi::error::fenced;
pub use crate::abi::fence::{UserData, need, quietly, unsigned};
use crate::abi::{error, fence};
use crate::buffer::{Buffer, RawBuffer};
use crate::checkpoint::{Checkpoint, Tensor};
use crate::error::{Error, Result, ensure, error};
use crate::event::Event;
use crate::memory::{MemoryKind, MemorySpace};
use crate::os::lists;
use crate::shape::Shape;

/// Refuses a null argument, by the name that it has in the header.
macro_rules! arg {
    ($argument:ident) => {
        need($argument, stringify!($argument))?
    };
}
pub(super) use arg;

/// The body of a call with one result. Nothing happens if the result has nowhere to go.
pub fn answer<T>(
    out: Option<&mut T>,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> *mut rawbuf_error {
    fenced(|| {
        let out = need(out, name)?;
        *out = make()?;
        Ok(())
    })
}

/// Like [`answer`], for a handle that the caller then owns.
pub fn give<H, T: Into<H>>(
    out: Option<&mut *mut H>,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> *mut rawbuf_error {
    answer(out, name, || Ok(boxed(make()?.into())))
}

/// Like [`give`], for an event.
pub fn give_event(
    out: Option<&mut *mut rawbuf_event>,
    make: impl FnOnce() -> Result<Event>,
) -> *mut rawbuf_error {
    answer(out, "event", || make().map(rawbuf_event::new))
}

pub fn boxed<H>(handle: H) -> *mut H {
    Box::into_raw(Box::new(handle))
}

/// The `_destroy` slot of every boxed handle.
pub extern "C" fn destroy<H>(handle: Option<Box<H>>) {
    quietly((), || drop(handle));
}

/// The body of every call that ends in `after, after_count, event`.
///
/// # Safety
/// The arguments follow the header's rules.
#[inline]
pub unsafe fn start(
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
    work: impl FnOnce(&[Event]) -> Result<Event>,
) -> *mut rawbuf_error {
    fenced(|| {
        need((!event.is_null()).then_some(()), "event")?;
        let started = match after_count {
            0 => work(&[]),
            // SAFETY: as the caller promised.
            _ => work(&unsafe { events(after, after_count) }?),
        }?;
        // SAFETY: it is valid, and `after`, which it may point into, is no longer borrowed.
        unsafe { event.write(rawbuf_event::new(started)) };
        Ok(())
    })
}

/// # Safety
/// `after` leads to `count` pointers, each null or a live event.
pub unsafe fn events(
    after: *const *mut rawbuf_event,
    count: usize,
) -> Result<SmallVec<[Event; 4]>> {
    // SAFETY: as the caller promised.
    let handles = unsafe { fence::slice(after, count, "after") }?;
    fence::claim_dependencies(count)?;
    // SAFETY: as the caller promised.
    handles
        .iter()
        .map(|handle| Ok(Event::clone(&need(unsafe { handle.as_ref() }, "after[i]")?.get())))
        .collect()
}

/// The item that the caller's index chooses. `what` is an item's name in the error.
pub fn nth<'a, T>(items: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    let missing = || error!(InvalidArgument, "there is no {what} {index} among {}", items.len());
    items.get(index).ok_or_else(missing)
}

/// The kind with this name, which is the device's own if null.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn memory_kind(name: *const c_char) -> Result<MemoryKind> {
    // SAFETY: as the caller promised.
    unsafe { fence::text(name) }?
        .map_or(Ok(MemoryKind::Device), |name| MemoryKind::from_name(&name))
}

/// Takes over an error that the caller must give.
///
/// # Safety
/// `error` is null or a live error, which is not used again.
pub unsafe fn required_error(error: *mut rawbuf_error) -> Result<Error> {
    // SAFETY: as the caller promised.
    need(unsafe { error::from_c(error) }.err(), "error")
}

/// A struct that starts with its size, and may gain fields at its end.
///
/// # Safety
/// Any bytes are a valid value of a struct that the caller fills.
pub unsafe trait Growable: Sized {
    /// Its size in the release that brought it, which never changes.
    const FIRST_SIZE: usize;
}

macro_rules! first_sizes {
    ($($name:ty = $size:literal,)*) => {$(
        // SAFETY: callers fill only integers, raw pointers and optional functions.
        unsafe impl Growable for $name {
            const FIRST_SIZE: usize = $size;
        }
    )*};
}

first_sizes! {
    rawbuf_allocator = 32,
    rawbuf_check_extras = 40,
    rawbuf_check_options = 24,
    rawbuf_client_config = 56,
    rawbuf_comparison_info = 80,
    rawbuf_device_info = 48,
    rawbuf_kernel_buffer_options = 32,
    rawbuf_memory_stats = 64,
    rawbuf_redzone_options = 32,
    rawbuf_request = 48,
    rawbuf_shape_info = 72,
    rawbuf_source = 80,
    rawbuf_violation = 88,
}

/// Copies in the caller's struct. Fields that it lacks are zero, and those past ours are ignored.
///
/// # Safety
/// `pointer` is null or leads to as many bytes as its first word says.
pub unsafe fn read_sized<T: Growable>(pointer: *const T, name: &str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: both structs have the shared bytes, and any bytes are a valid `T`.
    unsafe {
        pointer.cast::<u8>().copy_to(value.as_mut_ptr().cast(), shared_size(pointer, name)?);
        Ok(value.assume_init())
    }
}

/// Like [`read_sized`] for options. Null gives zeros, and so the default of every field.
///
/// # Safety
/// As for [`read_sized`].
pub unsafe fn read_options<T: Growable>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: as the caller promised, and any bytes are a valid `T`.
    unsafe { if pointer.is_null() { Ok(mem::zeroed()) } else { read_sized(pointer, name) } }
}

/// Fills the fields that the caller's struct has, and leaves its size and any past ours alone.
///
/// # Safety
/// As for [`read_sized`].
pub unsafe fn write_sized<T: Growable>(
    pointer: *mut T,
    name: &str,
    make: impl FnOnce(usize) -> Result<T>,
) -> Result {
    // SAFETY: both structs have the shared bytes.
    unsafe {
        let size = shared_size(pointer, name)?;
        let value = make(pointer.cast::<usize>().read())?;
        pointer.cast::<u8>().copy_from((&raw const value).cast(), size);
    }
    Ok(())
}

/// The bytes that the caller's struct and ours both have, in whole words so as to split no field.
///
/// # Safety
/// `pointer` is null or leads to a struct that starts with its size.
unsafe fn shared_size<T: Growable>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the struct starts with its size.
    let (given, least) = (*need(unsafe { pointer.cast::<usize>().as_ref() }, name)?, T::FIRST_SIZE);
    ensure!(
        given >= least,
        InvalidArgument,
        "the struct_size of `{name}` is {given}, but must be at least {least}"
    );
    Ok(size_of::<T>().min(given - given % size_of::<usize>()))
}

/// The pointer to an object as a handle of no size, from which [`behind`] gets it back.
fn expose<T, Handle>(object: *const T) -> *const Handle {
    std::ptr::with_exposed_provenance(object.expose_provenance())
}

/// A reference to a handle of no size gives no right to the object, so that is taken up anew.
fn behind<Handle, T>(handle: &Handle) -> *mut T {
    std::ptr::with_exposed_provenance_mut(std::ptr::from_ref(handle).addr())
}

impl rawbuf_event {
    #[inline]
    pub fn new(event: Event) -> *mut rawbuf_event {
        expose::<_, Self>(event.into_raw()).cast_mut()
    }

    #[inline]
    pub fn get(&self) -> ManuallyDrop<Event> {
        // SAFETY: only `new` makes this type, and the reference that it holds is never dropped here.
        ManuallyDrop::new(unsafe { Event::from_raw(behind(self)) })
    }
}

impl rawbuf_memory_space {
    pub fn borrowed(space: &MemorySpace) -> *const rawbuf_memory_space {
        expose(space.as_raw())
    }

    pub fn get(&self) -> ManuallyDrop<MemorySpace> {
        // SAFETY: only `borrowed` makes this type, and the header says how long it is valid.
        unsafe { MemorySpace::borrow_raw(behind(self)) }
    }
}

impl From<Shape> for rawbuf_shape {
    fn from(shape: Shape) -> rawbuf_shape {
        rawbuf_shape { shape, text: OnceBox::new() }
    }
}

impl rawbuf_checkpoint {
    pub fn new(checkpoint: Checkpoint) -> Result<rawbuf_checkpoint> {
        let handles = |tensor: &Tensor| {
            let shape = tensor.shape().ok().map(|it| Shape::Array(it.clone()).into());
            Ok((format!("{}\0", tensor.name()), shape, rawbuf_medium(tensor.file().clone())))
        };
        let (all, mut first) = (checkpoint.tensors(), 0);
        let rows = lists::collect(all.iter().enumerate().map(|(index, it)| {
            first = if all[first].file() == it.file() { first } else { index };
            let shape = it.shape().ok().map(ToString::to_string);
            Ok((it.name(), shape, first, it.offset(), it.crc32(), it.kind()))
        }))?;
        let contents = fence::c_string(&serde_json::to_string(&rows).expect("it has no map"));
        let metadata = fence::c_string(&serde_json::json!(checkpoint.metadata()).to_string());
        let tensors = lists::collect(all.iter().map(handles))?;
        Ok(rawbuf_checkpoint { checkpoint, metadata, contents, tensors })
    }
}

impl From<Buffer> for rawbuf_buffer {
    fn from(buffer: Buffer) -> rawbuf_buffer {
        rawbuf_buffer(Arc::new(buffer))
    }
}

impl From<RawBuffer> for rawbuf_raw {
    fn from(raw: RawBuffer) -> rawbuf_raw {
        rawbuf_raw(raw)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A struct that had two words when it was released.
    type Grown = [usize; 3];
    first_sizes!(Grown = 16,);

    #[test]
    fn a_grown_struct_is_served_from_its_first_size() {
        for (size, read, written) in [(16, 0, 7), (20, 0, 7), (24, 7, 2), (32, 7, 2)] {
            let mut theirs = [size, 6, 7, 8];
            let pointer = theirs.as_mut_ptr().cast::<Grown>();
            // SAFETY: the array has at least `size` bytes.
            unsafe {
                assert_eq!(read_sized(pointer, "it").unwrap(), [size, 6, read]);
                write_sized(pointer, "it", |size| Ok([size, 1, 2])).unwrap();
            }
            assert_eq!(theirs, [size, 1, written, 8]);
        }
        // SAFETY: the array has more than 15 bytes.
        let refusal = unsafe { read_sized::<Grown>(&[15, 0, 0], "it") }.unwrap_err();
        assert!(refusal.message().ends_with("is 15, but must be at least 16"));
    }
}
