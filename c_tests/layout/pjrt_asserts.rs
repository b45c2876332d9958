//! Prints a C file that compiles only if our PJRT declarations agree with upstream's headers.

use rawbuf::sys::{Declaration, Field, pjrt};

const HEADERS: [&str; 5] = [
    "pjrt_c_api.h",
    "pjrt_c_api_device_event.h",
    "pjrt_c_api_layouts_extension.h",
    "pjrt_c_api_memory_descriptions_extension.h",
    "pjrt_c_api_raw_buffer_extension.h",
];

fn main() {
    for header in HEADERS {
        println!("#include \"xla/pjrt/c/{header}\"");
    }
    pjrt::declarations().for_each(print_asserts);
}

fn print_asserts(declaration: Declaration) {
    match declaration {
        Declaration::Constant { name, value } => print_equal(name, value),
        Declaration::Type { name, size: None } => println!("extern {name}* {name}_exists;"),
        Declaration::Type { name, size: Some(size) } => {
            print_equal(&format!("sizeof({name})"), size);
        }
        Declaration::Struct { name, fields, struct_size } => {
            if let Some(size) = struct_size {
                print_equal(&format!("{name}_STRUCT_SIZE"), size);
            }
            let named_in_c = fields.iter().filter(|field| !is_anonymous_union(name, field));
            named_in_c.for_each(|field| print_field(name, field));
        }
        Declaration::Union { parent, members, .. } => {
            members.iter().for_each(|member| print_field(parent, member));
        }
    }
}

fn is_anonymous_union(name: &str, candidate: &Field) -> bool {
    pjrt::declarations().any(|declaration| {
        matches!(declaration, Declaration::Union { parent, field, .. }
            if parent == name && field == candidate.name)
    })
}

fn print_field(parent: &str, field: &Field) {
    let name = field.name.trim_start_matches("r#");
    print_equal(&format!("offsetof({parent}, {name})"), field.offset);
    print_equal(&format!("sizeof((({parent}*)0)->{name})"), field.size);
}

fn print_equal(expression: &str, ours: impl std::fmt::Display) {
    println!("_Static_assert({expression} == {ours}, \"rawbuf has {expression} = {ours}\");");
}
