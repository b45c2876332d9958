//! Creates or opens a pool's file, and maps its slots.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use crate::backend::Backend;
use crate::buffer::RawBuffer;
use crate::client::Device;
use crate::error::{Result, ensure};
use crate::event::callbacks;
use crate::formats::pool_file::{MORE_TO_READ, check_header};
use crate::memory::MemoryKind;
use crate::os::files::{self, from_io};

/// The `size` bytes that follow `header` in the file. A missing or empty file gets both.
pub fn map(device: &Device, path: &Path, header: &[u8], size: usize) -> Result<RawBuffer> {
    let total = header.len() + size;
    let file = open(path, header, total)?;
    let (access, descriptor) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
    // SAFETY: a new mapping touches nothing that exists.
    let start =
        unsafe { libc::mmap(ptr::null_mut(), total, access, libc::MAP_SHARED, descriptor, 0) };
    if start == libc::MAP_FAILED {
        return Err(from_io(io::Error::last_os_error()));
    }
    let (start, backend) = (start as usize, device.default_memory().backend());
    // A driver may refuse to pin a disk's pages, and copies are then staged.
    // SAFETY: the mapping unregisters the range before it unmaps it.
    let pinned_by = unsafe { backend.register_host(start, total) }.ok().map(|()| backend.clone());
    let mapping = Mapping { start, size: total, pinned_by };
    let (raw, memory) = RawBuffer::delayed(device.memory_space(MemoryKind::UnpinnedHost), size)?;
    // SAFETY: those bytes are mapped for as long as the owner lives.
    unsafe { memory.wrap(Ok(start + header.len()), mapping) };
    raw.allocation_event().wait().map(|()| raw)
}

fn open(path: &Path, header: &[u8], total: usize) -> Result<File> {
    let existed = path.symlink_metadata().is_ok();
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    let file = files::open(path, &mut options, 0)?;
    // Whoever has the lock first fills an empty file, and the others then find it whole.
    file.lock().map_err(from_io)?;
    let found = file.metadata().map_err(from_io)?;
    ensure!(found.nlink() > 0, Aborted, "it was removed as it was being opened");
    // A write to a page that the disk has no room for would raise SIGBUS.
    let reserve = |()| files::reserve(&file, total);
    if found.len() > 0 {
        check(&file, header, found.len(), total).and_then(reserve)?;
    } else if let Err(cause) = (&file).write_all(header).map_err(from_io).and_then(reserve) {
        let _ = if existed { file.set_len(0) } else { fs::remove_file(path) };
        return Err(cause);
    }
    // The mapping would otherwise keep the lock.
    file.unlock().map_err(from_io).map(|()| file)
}

fn check(file: &File, header: &[u8], size: u64, total: usize) -> Result {
    let mut start = Vec::new();
    file.take((header.len() + MORE_TO_READ) as u64).read_to_end(&mut start).map_err(from_io)?;
    check_header(&start, header)?;
    ensure!(size >= total as u64, DataLoss, "it is cut short: it has {size} of {total} bytes");
    Ok(())
}

struct Mapping {
    start: usize,
    size: usize,
    pinned_by: Option<Arc<dyn Backend>>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (start, size, pinned_by) = (self.start, self.size, self.pinned_by.take());
        // Unregistering waits for the device, which the thread that ends a copy must not.
        callbacks::release(move || {
            pinned_by.inspect(|backend| backend.unregister_host(start));
            // SAFETY: the last buffer over the mapping is gone.
            unsafe { libc::munmap(start as *mut _, size) };
        });
    }
}
