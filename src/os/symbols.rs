//! Reads libraries' symbols: the function that an address lies in, and the place of an import.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;

/// An address, as `addr2line` takes it.
pub struct Location {
    pub file: PathBuf,
    pub offset: usize,
    /// Unless the file has been stripped.
    pub function: Option<String>,
}

pub fn locate(address: usize) -> Option<Location> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` follows no address, and on success fills `info` with a C string.
    let (file, base) = unsafe {
        (libc::dladdr(address as *const _, info.as_mut_ptr()) != 0).then_some(())?;
        let info = info.assume_init();
        (CStr::from_ptr(info.dli_fname.as_ref()?), info.dli_fbase as usize)
    };
    let (file, offset) = (PathBuf::from(OsStr::from_bytes(file.to_bytes())), address - base);
    let function = symbol_at(&file, offset).map(|name| demangled(&name).unwrap_or(name));
    Some(Location { file, offset, function })
}

/// The loader knows only exported functions, and the file's own table has the static ones too.
fn symbol_at(path: &Path, offset: usize) -> Option<String> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let is_stripped = file.symbol_table().ok()?.is_none();
    let table = if is_stripped { file.dynamic_symbol_table() } else { file.symbol_table() };
    let (symbols, names) = table.ok()??;
    let has_it = |it: &elf::symbol::Symbol| (offset as u64).wrapping_sub(it.st_value) < it.st_size;
    let found = symbols.iter().filter(|it| it.st_symtype() == elf::abi::STT_FUNC).find(has_it)?;
    names.get(found.st_name as usize).ok().map(str::to_owned)
}

fn demangled(name: &str) -> Option<String> {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
}

/// Where a library keeps the address of a function that it imports, from the library's start.
pub fn import_slot(path: &Path, name: &str) -> Option<usize> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let (symbols, names) = file.dynamic_symbol_table().ok()??;
    let index = symbols.iter().position(|it| names.get(it.st_name as usize).ok() == Some(name))?;
    let tables = file.section_headers().clone();
    tables.iter().filter(|it| it.sh_type == elf::abi::SHT_RELA).find_map(|table| {
        let found = file.section_data_as_relas(table).ok()?.find(|it| it.r_sym as usize == index);
        found.map(|it| it.r_offset as usize)
    })
}
