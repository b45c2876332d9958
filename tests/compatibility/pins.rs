//! Macros that use an item as a program could, so that a change to it stops the build.

macro_rules! same_types {
    ($($one:ty = $other:ty;)*) => { $(const _: fn($one) -> $other = |value| value;)* };
}

macro_rules! values {
    ($($value:path: $type:ty;)*) => { $(const _: $type = $value;)* };
}

macro_rules! implement {
    ($($type:ty: $($trait:path),+;)*) => {
        $(const _: () = {
            const fn check<T>() where $(T: $trait),+ {}
            check::<$type>()
        };)*
    };
}

/// The public fields of structs that may have others.
macro_rules! fields {
    ($($name:ident { $($field:tt: $type:ty),* })*) => {
        $(const _: () = {
            fn pin<'a>(value: &mut $name) { $(let _: &mut $type = &mut value.$field;)* }
        };)*
    };
}

/// The fields of structs that programs build, and which therefore cannot gain one.
macro_rules! all_fields {
    ($($name:ident { $($field:tt: $type:ty),* })*) => {
        $(const _: () = {
            fn pin<'a>() { let _ = $name { $($field: $crate::pins::any::<$type>()),* }; }
        };)*
    };
}

/// Builds and matches each variant. Only an enum that ends in `or _` may gain one.
macro_rules! variants {
    ($($name:ident { $($variant:ident $({ $($field:tt: $type:ty),* })?),* } $(or $rest:tt)?;)*) => {
        $(const _: () = {
            fn pin<'a>(value: $name) {
                $(let _ = $name::$variant { $($($field: $crate::pins::any::<$type>()),*)? };)*
                match value {
                    $($name::$variant { .. } => {})*
                    $($rest => {})?
                }
            }
        };)*
    };
}

macro_rules! numbers {
    ($($name:ident { $($variant:ident = $number:literal),* })*) => {
        $($(const _: () = assert!($name::$variant as i64 == $number);)*)*
    };
}

macro_rules! functions {
    ($($($path:ident)::+($($name:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(const _: () = {
            fn pin<'a>($($name: $type),*) $(-> $result)? { $($path)::+($($name),*) }
        };)*
    };
}

macro_rules! const_functions {
    ($($($path:ident)::+($($name:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(const _: () = {
            const fn pin<'a>($($name: $type),*) $(-> $result)? { $($path)::+($($name),*) }
        };)*
    };
}

macro_rules! unsafe_functions {
    ($($($path:ident)::+($($name:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(const _: () = {
            #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
            fn pin<'a>($($name: $type),*) $(-> $result)? { unsafe { $($path)::+($($name),*) } }
        };)*
    };
}

pub fn any<T>() -> T {
    unreachable!("pins are compiled and never run")
}
