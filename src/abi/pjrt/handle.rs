//! Counted objects behind PJRT's pointers. The first word of each says what it is and whose.

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;

use crate::abi::fence::need;
use crate::error::{Result, error};
use crate::sys::List;

/// What a PJRT pointer leads to.
#[repr(C)]
pub struct Tagged<T> {
    pub tag: *const c_void,
    pub value: T,
}

/// A Rust type that stands behind the PJRT type `C`.
pub trait Handle: Sized + Send + Sync {
    type C;
    const NAME: &str;

    /// An address that no other type, and no other copy of the library, has. Where PJRT wants a
    /// vtable in the first word, it is that vtable.
    fn tag() -> *const c_void;

    /// A pointer that owns one reference.
    fn into_c(self) -> *mut Self::C {
        Arc::into_raw(Arc::new(Tagged { tag: Self::tag(), value: self })).cast_mut().cast()
    }

    /// The object, unless the pointer is null or another runtime's.
    ///
    /// # Safety
    /// `pointer` is null, or a handle of any runtime that lives during `'a`.
    #[inline]
    unsafe fn recognise<'a>(pointer: *const Self::C) -> Option<&'a Self> {
        // SAFETY: every handle has a first word, and only ours have our tag there.
        unsafe {
            let ours = !pointer.is_null()
                && pointer.cast::<*const c_void>().read_unaligned() == Self::tag();
            ours.then(|| &(*pointer.cast::<Tagged<Self>>()).value)
        }
    }

    /// Like [`recognise`](Self::recognise), with an error that names the argument.
    ///
    /// # Safety
    /// As for `recognise`.
    #[inline]
    unsafe fn borrow<'a>(pointer: *const Self::C, name: &str) -> Result<&'a Self> {
        need((!pointer.is_null()).then_some(()), name)?;
        // SAFETY: as the caller promised.
        unsafe { Self::recognise(pointer) }.ok_or_else(|| {
            error!(
                InvalidArgument,
                "the argument `{name}` is not a {} of this copy of rawbuf",
                Self::NAME
            )
        })
    }

    /// Adds a reference.
    ///
    /// # Safety
    /// `pointer` came from [`into_c`](Self::into_c), and is live.
    unsafe fn retain(pointer: *const Self::C) {
        // SAFETY: as the caller promised.
        unsafe { Arc::increment_strong_count(pointer.cast::<Tagged<Self>>()) }
    }

    /// Takes over a reference, and gives the object if that was the last.
    ///
    /// # Safety
    /// As for [`recognise`](Self::recognise), and the caller gives up its reference. A static
    /// object that has the tag, such as the ready event, holds none.
    unsafe fn take(pointer: *const Self::C, name: &str) -> Result<Option<Self>> {
        // SAFETY: the tag shows that it is ours, and the caller that `into_c` made it.
        let shared = unsafe {
            Self::borrow(pointer, name)?;
            Arc::from_raw(pointer.cast::<Tagged<Self>>())
        };
        Ok(Arc::into_inner(shared).map(|tagged| tagged.value))
    }

    /// Drops a reference. Null does nothing.
    ///
    /// # Safety
    /// As for [`take`](Self::take).
    unsafe fn release(pointer: *const Self::C, name: &str) -> Result {
        // SAFETY: as the caller promised.
        if pointer.is_null() { Ok(()) } else { unsafe { Self::take(pointer, name) }.map(drop) }
    }
}

/// Implements [`Handle`], with `vtable` or else a static of its own as the tag.
macro_rules! handle {
    ($rust:ty => $c:ident) => {
        $crate::abi::pjrt::handle::handle!($rust => $c, vtable = *{
            static TAG: u8 = 0;
            &TAG
        });
    };
    ($rust:ty => $c:ident, vtable = $vtable:expr) => {
        impl $crate::abi::pjrt::Handle for $rust {
            type C = $c;
            const NAME: &str = stringify!($c);

            #[inline]
            fn tag() -> *const ::std::ffi::c_void {
                (&raw const $vtable).cast()
            }
        }
    };
}

pub(super) use handle;

/// One reference that we keep ourselves. A slice of these is a C array of the pointers.
#[repr(transparent)]
pub struct Owned<T: Handle>(*mut T::C);

// SAFETY: it is an `Arc` of a value that is `Send` and `Sync`.
unsafe impl<T: Handle> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Handle> Sync for Owned<T> {}

impl<T: Handle> Owned<T> {
    pub fn new(value: T) -> Owned<T> {
        Owned(value.into_c())
    }

    pub fn as_c(&self) -> *mut T::C {
        self.0
    }

    /// The pointer and the count of a list.
    pub fn list(items: &[Owned<T>]) -> List<*mut T::C> {
        List { items: items.as_ptr().cast(), count: items.len() }
    }
}

impl<T: Handle> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: our reference keeps it alive.
        unsafe { &(*self.0.cast::<Tagged<T>>()).value }
    }
}

impl<T: Handle> Clone for Owned<T> {
    fn clone(&self) -> Owned<T> {
        // SAFETY: our reference keeps it alive.
        unsafe { T::retain(self.0) };
        Owned(self.0)
    }
}

impl<T: Handle> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is our reference.
        drop(unsafe { Arc::from_raw(self.0.cast::<Tagged<T>>()) });
    }
}
