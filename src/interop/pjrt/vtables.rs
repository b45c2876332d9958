//! Checks the vtable of an object that any runtime may have made.

use crate::error::{Result, error};
use crate::sys::SizedStruct;

/// A vtable, unless it is null or too short. A shorter one may order its functions differently.
///
/// # Safety
/// `table` is null or leads to as many bytes as its first word says, during `'a`.
pub unsafe fn vtable<'a, Table: SizedStruct>(table: *const Table) -> Result<&'a Table> {
    let (name, needed) = (Table::NAME, Table::STRUCT_SIZE);
    // SAFETY: as the caller promised.
    match unsafe { table.cast::<usize>().as_ref() } {
        // SAFETY: it is long enough, and a table of pointers has no trailing padding.
        Some(&size) if size >= needed => Ok(unsafe { &*table }),
        Some(size) => Err(error!(
            InvalidArgument,
            "the struct_size of {name} is {size}, but must be at least {needed}"
        )),
        None => Err(error!(InvalidArgument, "the {name} is null")),
    }
}

/// Refuses a function that a vtable leaves null.
macro_rules! function {
    ($table:expr, $name:ident) => {
        $table.$name.ok_or_else(|| {
            let name = stringify!($name);
            $crate::error::error!(InvalidArgument, "the vtable's function `{name}` is null")
        })
    };
}

pub(crate) use function;
