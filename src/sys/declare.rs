//! The macro that states each C declaration once, for the compiler and for the layout test.

/// Declares C items, and lists them all in a constant `DECLARATIONS`.
///
/// The sections are optional and come in this order:
/// - `constants` and `enums`: plain integers, since C may pass any value.
/// - `opaque`: types that only appear behind pointers.
/// - `unions`: `Name in Parent.field { .. }` names a union that is anonymous in C.
/// - `plain`: structs that do not carry their size.
/// - `sized`: structs whose first word is their size.
/// - `extensible`: structs that start with `struct_size` and `extension_start`, left unsaid here.
///   The type `ExtensionBase` must be in scope.
/// - Any number of `table` and `slots`: the first fields of a sized struct, and then its `Slot`s.
///   The extensible struct that C calls `Name_Args` has the slot's own name here. A slot that is
///   followed by a comma takes an opaque one.
///
/// Zero must be a valid value of each field, so function pointers go in an `Option`.
macro_rules! declare {
    (
        $(constants { $($constant:ident: $constant_type:ty = $constant_value:literal,)* })?
        $(enums { $($enum:ident { $($variant:ident = $variant_value:literal,)* })* })?
        $(opaque { $($opaque:ident,)* })?
        $(unions { $($union:ident in $parent:ident.$field:ident {
            $($member:ident: $member_type:ty),* $(,)?
        })* })?
        $(plain { $($plain:ident $plain_fields:tt)* })?
        $(sized { $($sized:ident $sized_fields:tt)* })?
        $(extensible { $($extensible:ident $extensible_fields:tt)* })?
        $(table { $table:ident { $($first:ident: $first_type:ty),* $(,)? } }
        slots { $($slot:ident $slot_fields:tt)* })*
    ) => {
        $($(pub const $constant: $constant_type = $constant_value;)*)?
        $($(
            pub type $enum = ::std::ffi::c_int;
            $(pub const $variant: $enum = $variant_value;)*
        )*)?
        $($(declare!(@opaque $opaque);)*)?
        $($(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub union $union {
                $(pub $member: $member_type,)*
            }
        )*)?
        $($(declare!(@struct $plain, stringify!($plain), None, $plain_fields);)*)?
        $($(declare!(@sized $sized, stringify!($sized), $sized_fields);)*)?
        $($(declare!(@extensible $extensible, stringify!($extensible), $extensible_fields);)*)?
        $(
            declare!(@sized $table, stringify!($table), {
                $($first: $first_type,)*
                $($slot: Slot<$slot>,)*
            });
            $(declare!(@slot $slot $slot_fields);)*
        )*

        /// The items of this file, for the layout test.
        pub const DECLARATIONS: &[Declaration] = &[
            $($(Declaration::Constant { name: stringify!($constant), value: $constant_value },)*)?
            $($(
                Declaration::Enum { name: stringify!($enum), size: size_of::<$enum>() },
                $(Declaration::Constant { name: stringify!($variant), value: $variant_value },)*
            )*)?
            $($($opaque::DECLARATION,)*)?
            $($(Declaration::Union {
                parent: stringify!($parent),
                members: &[$(declare!(@field $parent.$field.$member as $member: $member_type),)*],
            },)*)?
            $($($plain::DECLARATION,)*)?
            $($($sized::DECLARATION,)*)?
            $($($extensible::DECLARATION,)*)?
            $($table::DECLARATION, $($slot::DECLARATION,)*)*
        ];
    };

    (@opaque $name:ident) => {
        #[repr(C)]
        pub struct $name {
            _private: [u8; 0],
        }

        impl $name {
            const DECLARATION: Declaration = Declaration::Opaque { name: stringify!($name) };
        }
    };

    (@struct $name:ident, $c_name:expr, $struct_size:expr, { $($field:ident: $type:ty),* $(,)? }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub const FIELDS: &[$crate::sys::Field] =
                &[$(declare!(@field $name.$field as $field: $type),)*];
            const DECLARATION: Declaration = Declaration::Struct {
                name: $c_name,
                size: size_of::<$name>(),
                fields: $name::FIELDS,
                struct_size: $struct_size,
            };
        }
    };

    (@sized $name:ident, $c_name:expr, $fields:tt) => {
        declare!(@struct $name, $c_name, Some(<$name as $crate::sys::SizedStruct>::STRUCT_SIZE), $fields);

        impl $crate::sys::SizedStruct for $name {
            const NAME: &'static str = $c_name;
            const FIELDS: &'static [$crate::sys::Field] = $name::FIELDS;
            // SAFETY: zero is valid for each field (the compiler checks a constant's value),
            // and the first word is the size.
            const ZEROED: Self = unsafe {
                let mut value = ::std::mem::MaybeUninit::<Self>::zeroed();
                value.as_mut_ptr().cast::<usize>().write(Self::STRUCT_SIZE);
                value.assume_init()
            };
        }
    };

    (@extensible $name:ident, $c_name:expr, { $($fields:tt)* }) => {
        declare!(@sized $name, $c_name, {
            struct_size: usize,
            extension_start: *mut ExtensionBase,
            $($fields)*
        });
    };

    (@slot $name:ident,) => { declare!(@opaque $name); };
    (@slot $name:ident $fields:tt) => {
        declare!(@extensible $name, concat!(stringify!($name), "_Args"), $fields);
    };

    (@field $parent:ident.$($path:ident).+ as $name:ident: $type:ty) => {
        $crate::sys::Field {
            name: stringify!($name),
            type_name: stringify!($type),
            offset: ::std::mem::offset_of!($parent, $($path).+),
            size: size_of::<$type>(),
        }
    };
}

pub(super) use declare;

/// The function of this name in a library, or else the name.
///
/// # Safety
/// `F` is the function pointer type of the symbol.
pub(super) unsafe fn symbol<F: Copy>(
    resolve: &dyn Fn(&std::ffi::CStr) -> *mut std::ffi::c_void,
    name: &'static str,
) -> Result<F, &'static str> {
    let address = resolve(&std::ffi::CString::new(name).map_err(|_| name)?);
    // SAFETY: as the caller promised.
    if address.is_null() { Err(name) } else { Ok(unsafe { std::mem::transmute_copy(&address) }) }
}
