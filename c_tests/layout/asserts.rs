//! Prints a C file that compiles only if our declarations of an interface agree with its headers.

use rawbuf::internals::sys::{Declaration, Field, dlpack, pjrt, xla_ffi};
use rawbuf::internals::transfer::HostSemantics;
use rawbuf::{Code, ElementType};

const PJRT_HEADERS: [&str; 5] = [
    "pjrt_c_api.h",
    "pjrt_c_api_device_event.h",
    "pjrt_c_api_layouts_extension.h",
    "pjrt_c_api_memory_descriptions_extension.h",
    "pjrt_c_api_raw_buffer_extension.h",
];

/// What later versions call the things that they renamed.
const XLA_FFI_PROLOGUE: &str = r#"#include "xla/ffi/api/c_api.h"
#if XLA_FFI_API_MINOR > 3
#define XLA_FFI_Extension_Base XLA_FFI_InternalExtension
#define XLA_FFI_Error_GetMessage XLA_FFI_Error_GetDetails
#define XLA_FFI_ExecutionContext_Get XLA_FFI_InvokeContext_Get
#endif"#;

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("pjrt") => print_pjrt(),
        Some("xla_ffi") => print_xla_ffi(),
        Some("dlpack") => print_dlpack(),
        other => panic!("the interface must be pjrt, xla_ffi or dlpack, not {other:?}"),
    }
}

fn print_pjrt() {
    for header in PJRT_HEADERS {
        println!("#include \"xla/pjrt/c/{header}\"");
    }
    pjrt::DECLARATIONS.concat().iter().for_each(print_asserts);

    for code in (1..).map_while(Code::from_number) {
        print_equal(&format!("PJRT_Error_Code_{}", code.name()), code as i32);
    }
    // This one type is newer than the headers.
    for &known in ElementType::ALL.iter().filter(|&&known| known != ElementType::F8E5M3Fnu) {
        print_equal(&format!("PJRT_Buffer_Type_{}", known.name().to_uppercase()), known as i32);
    }
    for (name, semantics) in [
        ("ImmutableOnlyDuringCall", HostSemantics::DuringCall),
        ("ImmutableUntilTransferCompletes", HostSemantics::UntilTransferCompletes),
        ("ImmutableZeroCopy", HostSemantics::ImmutableZeroCopy),
        ("MutableZeroCopy", HostSemantics::MutableZeroCopy),
    ] {
        print_equal(&format!("PJRT_HostBufferSemantics_k{name}"), semantics as i32);
    }
}

fn print_xla_ffi() {
    println!("{XLA_FFI_PROLOGUE}");
    xla_ffi::DECLARATIONS.iter().for_each(print_asserts);

    // We read results with the declarations of arguments.
    print_equal("XLA_FFI_RetType_BUFFER", xla_ffi::XLA_FFI_ArgType_BUFFER);
    for &field in xla_ffi::XLA_FFI_Args::FIELDS {
        let name = if field.name == "args" { "rets" } else { field.name };
        print_field("XLA_FFI_Rets", &Field { name, ..field });
    }
}

fn print_dlpack() {
    println!("#include \"dlpack/dlpack.h\"");
    dlpack::DECLARATIONS.iter().for_each(print_asserts);
}

fn print_asserts(declaration: &Declaration) {
    match *declaration {
        Declaration::Constant { name, value } => print_equal(name, value),
        Declaration::Enum { name, size } => print_equal(&format!("sizeof({name})"), size),
        Declaration::Opaque { name } => println!("extern {name}* {name}_exists;"),
        Declaration::Struct { name, size, fields, struct_size } => {
            // The table grows, so its size is not ours to state.
            if name != "XLA_FFI_Api" {
                print_equal(&format!("sizeof({name})"), size);
            }
            if let Some(size) = struct_size {
                print_equal(&format!("{name}_STRUCT_SIZE"), size);
            }
            let is_union = |field: &Field| field.type_name == format!("{name}_Value");
            let named_in_c = fields.iter().filter(|field| !is_union(field));
            named_in_c.for_each(|field| print_field(name, field));
        }
        Declaration::Union { parent, members } => {
            members.iter().for_each(|member| print_field(parent, member));
        }
    }
}

fn print_field(parent: &str, field: &Field) {
    let name = field.name.trim_start_matches("r#");
    let print = |name: &str, offset: usize, size: usize| {
        print_equal(&format!("offsetof({parent}, {name})"), offset);
        print_equal(&format!("sizeof((({parent}*)0)->{name})"), size);
    };
    let count = match name {
        "create_options" => "num_options".to_owned(),
        "dynamic_dim_indices" => "num_dynamic_dims".to_owned(),
        "minor_to_major" => "minor_to_major_size".to_owned(),
        "shape_dims" => "shape_num_dims".to_owned(),
        "tile_dim_sizes" => "num_tiles".to_owned(),
        "transfer_metadata" => "num_metadata".to_owned(),
        "unpadded_dims" => "num_dims".to_owned(),
        _ if field.type_name == "Text" => format!("{name}_size"),
        _ if field.type_name.starts_with("List") => format!("num_{name}"),
        _ => return print(name, field.offset, field.size),
    };
    // A list is two fields in C.
    print(name, field.offset, field.size / 2);
    print(&count, field.offset + field.size / 2, field.size / 2);
}

fn print_equal(expression: &str, ours: impl std::fmt::Display) {
    println!("_Static_assert({expression} == {ours}, \"rawbuf has {expression} = {ours}\");");
}
