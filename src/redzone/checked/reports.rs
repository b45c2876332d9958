//! Where failed checks are told at once, in a process that has asked for that. XLA tells only those
//! who read the call's results.

use std::fs::{self, DirBuilder};
use std::os::fd::RawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::{process, ptr};

use crate::os::crashes::write_to;
use crate::os::leak::leak;

pub struct Reports {
    pub descriptor: RawFd,
    /// Gets one file for each report, which outlasts the process however that ends.
    pub folder: Option<PathBuf>,
}

static CURRENT: AtomicPtr<Reports> = AtomicPtr::new(ptr::null_mut());
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl Reports {
    pub fn current() -> Option<&'static Reports> {
        // SAFETY: what is stored there is never freed or changed.
        unsafe { CURRENT.load(SeqCst).as_ref() }
    }

    pub fn make_current(self) {
        CURRENT.store(leak(self), SeqCst);
    }

    pub fn add(&self, report: &str) {
        write_to(self.descriptor, &format!("{report}\n"));
        let Some(folder) = &self.folder else { return };
        let file = folder.join(format!("{}-{:09}.txt", process::id(), COUNT.fetch_add(1, SeqCst)));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        if let Err(cause) = made.and_then(|()| fs::write(&file, report)) {
            let complaint = format!("rawbuf: cannot write {}: {cause}\n", file.display());
            write_to(self.descriptor, &complaint);
        }
    }
}
