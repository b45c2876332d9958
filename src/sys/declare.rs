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
///   `PJRT_Extension_Base` must be in scope.
///
/// Zero must be a valid value of each field, so function pointers go in an `Option`.
macro_rules! declare {
    (
        $(constants { $($constant:ident = $constant_value:literal,)* })?
        $(enums { $($enum:ident { $($variant:ident = $variant_value:literal,)* })* })?
        $(opaque { $($opaque:ident,)* })?
        $(unions { $($union:ident in $parent:ident.$field:ident {
            $($member:ident: $member_type:ty),* $(,)?
        })* })?
        $(plain { $($plain:ident { $($plain_fields:tt)* })* })?
        $(sized { $($sized:ident { $($sized_fields:tt)* })* })?
        $(extensible { $($extensible:ident { $($extensible_fields:tt)* })* })?
    ) => {
        $($(pub const $constant: ::std::ffi::c_int = $constant_value;)*)?
        $($(
            pub type $enum = ::std::ffi::c_int;
            $(pub const $variant: $enum = $variant_value;)*
        )*)?
        $($(
            #[repr(C)]
            pub struct $opaque {
                _private: [u8; 0],
            }
        )*)?
        $($(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub union $union {
                $(pub $member: $member_type,)*
            }
        )*)?
        $($(declare!(@plain $plain { $($plain_fields)* });)*)?
        $($(declare!(@sized $sized { $($sized_fields)* });)*)?
        $($(declare!(@sized $extensible {
            struct_size: usize,
            extension_start: *mut PJRT_Extension_Base,
            $($extensible_fields)*
        });)*)?

        pub(super) const DECLARATIONS: &[&[$crate::sys::Declaration]] = &[
            $($(&[declare!(@constant $constant)],)*)?
            $($(&[
                declare!(@type $enum, Some(size_of::<$enum>())),
                $(declare!(@constant $variant),)*
            ],)*)?
            $($(&[declare!(@type $opaque, None)],)*)?
            $($(&[$crate::sys::Declaration::Union {
                parent: stringify!($parent),
                field: stringify!($field),
                members: &[$($crate::sys::Field {
                    name: stringify!($member),
                    offset: ::std::mem::offset_of!($parent, $field.$member),
                    size: size_of::<$member_type>(),
                },)*],
            }],)*)?
            $($(declare!(@layout $plain, None),)*)?
            $($(declare!(@sized_layout $sized),)*)?
            $($(declare!(@sized_layout $extensible),)*)?
        ];
    };

    (@plain $name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub const FIELDS: &[$crate::sys::Field] = &[$($crate::sys::Field {
                name: stringify!($field),
                offset: ::std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*];
        }
    };

    (@sized $name:ident $fields:tt) => {
        declare!(@plain $name $fields);

        impl $crate::sys::SizedStruct for $name {
            const NAME: &'static str = stringify!($name);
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

    (@constant $name:ident) => {
        $crate::sys::Declaration::Constant { name: stringify!($name), value: $name as i64 }
    };

    (@type $name:ident, $size:expr) => {
        $crate::sys::Declaration::Type { name: stringify!($name), size: $size }
    };

    (@layout $name:ident, $struct_size:expr) => {
        &[
            declare!(@type $name, Some(size_of::<$name>())),
            $crate::sys::Declaration::Struct {
                name: stringify!($name),
                fields: $name::FIELDS,
                struct_size: $struct_size,
            },
        ]
    };

    (@sized_layout $name:ident) => {
        declare!(@layout $name, Some(<$name as $crate::sys::SizedStruct>::STRUCT_SIZE))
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
