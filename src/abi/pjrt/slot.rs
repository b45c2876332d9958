//! Turns a Rust function into a slot of a PJRT table.

use std::ptr;

use crate::abi::error::fenced;
use crate::abi::fence::need;
use crate::error::{Result, ensure};
use crate::sys::SizedStruct;
use crate::sys::pjrt::{PJRT_Device_AddressableMemories, PJRT_Error, PJRT_Plugin_Attributes, Slot};

/// The sizes that older headers gave to whole structs, by leaving the last field out of the count.
/// No header had these structs without that field, and their hosts read it.
const MISCOUNTED: [(&str, usize); 2] =
    [(PJRT_Plugin_Attributes::NAME, 24), (PJRT_Device_AddressableMemories::NAME, 32)];

/// A slot that checks its argument struct and then calls a function.
///
/// - `slot!(function)` calls `function(args)`.
/// - `slot!(field => function)` calls `function(args, handle)`, with the handle in `args.field`.
/// - A last argument `optional from Args.field` also serves older structs, which end before it.
macro_rules! slot {
    ($module:ident::$function:ident $($rest:tt)*) => {
        slot!([] $module::$function $($rest)*)
    };
    ($subject:ident => $($rest:tt)*) => {
        slot!([$subject] $($rest)*)
    };
    (
        [$($subject:ident)?] $module:ident::$function:ident
        $(, optional from $args:ident.$field:ident)?
    ) => {
        $crate::abi::pjrt::slot::slot_of::<
            { [$(::std::mem::offset_of!($args, $field),)? usize::MAX][0] },
            _,
            _,
        >(|args| {
            #[allow(unused_unsafe)]
            // SAFETY: the caller fills the struct as upstream's header says.
            unsafe {
                $module::$function(
                    args
                    $(, super::Handle::borrow(args.$subject, stringify!($subject))?)?
                )
            }
        })
    };
}

/// Defines functions for [`slot!`] that only read a handle, and fill one field. Each line has the
/// function's name, the field of its argument struct to fill, and the value.
macro_rules! getters {
    ($handle:ident: $type:ty; $($name:ident: $args:ident.$field:ident = $value:expr;)+) => {$(
        #[allow(unused_variables)]
        pub fn $name(args: &mut $args, $handle: &$type) -> $crate::error::Result {
            args.$field = $value;
            Ok(())
        }
    )+};
}

/// Defines the function for [`slot!`] that destroys the handle in a field.
macro_rules! destructor {
    ($name:ident: $args:ident { $field:ident: $type:ty }) => {
        pub unsafe fn $name(args: &mut $args) -> $crate::error::Result {
            // SAFETY: the caller gives up the handle.
            unsafe { <$type as super::Handle>::release(args.$field, stringify!($field)) }
        }
    };
}

pub(super) use {destructor, getters, slot};

/// The work of [`slot!`]. `Body` captures nothing, so its type alone is enough to call it.
pub const fn slot_of<const OPTIONAL_FROM: usize, Args, Body>(_: Body) -> Slot<Args>
where
    Args: SizedStruct,
    Body: Fn(&mut Args) -> Result + Copy,
{
    assert!(size_of::<Body>() == 0);
    Some(enter::<OPTIONAL_FROM, Args, Body>)
}

unsafe extern "C" fn enter<const OPTIONAL_FROM: usize, Args, Body>(
    args: *mut Args,
) -> *mut PJRT_Error
where
    Args: SizedStruct,
    Body: Fn(&mut Args) -> Result + Copy,
{
    // SAFETY: `slot_of` was given a value of this type, which is `Copy` and has no bytes. The
    // struct is the caller's.
    fenced(|| unsafe { with_args(args, OPTIONAL_FROM, std::mem::zeroed::<Body>()) })
}

/// The fence of a function that cannot return an error, and so can only log one.
///
/// # Safety
/// As for [`with_args`].
pub unsafe fn without_error<Args: SizedStruct>(
    args: *mut Args,
    body: impl FnOnce(&mut Args) -> Result,
) {
    // SAFETY: as the caller promised.
    let result = crate::error::catch_panic(|| unsafe { with_args(args, usize::MAX, body) });
    if let Err(error) = result {
        tracing::error!("{error}");
    }
}

/// Runs `body` on the caller's struct. Optional fields that it lacks read as zero.
///
/// # Safety
/// `args` is null or leads to as many bytes as its first word says, or to a whole struct whose
/// size is [`MISCOUNTED`].
#[inline]
unsafe fn with_args<Args: SizedStruct>(
    args: *mut Args,
    optional_from: usize,
    body: impl FnOnce(&mut Args) -> Result,
) -> Result {
    // SAFETY: the struct starts with its size.
    let given = *need(unsafe { args.cast::<usize>().as_ref() }, "args")?;
    let known = known_size::<Args>(given, optional_from)?;
    // Even a whole struct is copied, because the caller's size leaves out trailing padding.
    let mut ours = Args::ZEROED;
    let (theirs, copy) = (args.cast::<u8>(), (&raw mut ours).cast::<u8>());
    // SAFETY: both structs have `known` bytes, and any bytes are valid for their fields.
    unsafe { ptr::copy_nonoverlapping(theirs, copy, known) };
    body(&mut ours)?;
    // SAFETY: as above.
    unsafe { ptr::copy_nonoverlapping((&raw const ours).cast(), theirs, known) };
    Ok(())
}

/// The end of the last field that lies wholly within `given` bytes.
#[inline]
fn known_size<Args: SizedStruct>(given: usize, optional_from: usize) -> Result<usize> {
    if given >= Args::STRUCT_SIZE || MISCOUNTED.contains(&(Args::NAME, given)) {
        return Ok(Args::STRUCT_SIZE);
    }
    let (name, required) = (Args::NAME, optional_from.min(Args::STRUCT_SIZE));
    ensure!(
        given >= required,
        InvalidArgument,
        "the struct_size of {name} is {given}, but must be at least {required}"
    );
    let ends = Args::FIELDS.iter().map(|field| field.end());
    Ok(ends.filter(|&end| end <= given).max().unwrap_or(required))
}
