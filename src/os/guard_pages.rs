//! Memory between wide ranges of inaccessible pages, and the signal handler that notes their use.
//!
//! The handler opens the page and returns, so the faulting code runs on to its end, on any thread.
//! It is installed only while such memory exists, and passes on every fault that is not ours.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::{io, mem, ptr};

use super::fork::PerProcess;
use super::sync::Mutex;
use crate::error::{Result, error};

/// The inaccessible bytes on each side.
const REACH: usize = 1 << 30;
/// After so many faults all pages are opened, since each open one costs the kernel a mapping.
const MOST_FAULTS: usize = 16;

/// Whole pages that may be used, with guard pages on both sides.
pub struct GuardPages {
    watch: &'static Watch,
    inside: Range<usize>,
}

/// The first use of one guard page.
pub struct Fault<'a> {
    pub address: usize,
    /// The address of the instruction.
    pub code: usize,
    /// Whether the processor says that it was a write. Not all do, and it may be followed by one.
    pub is_write: bool,
    /// The page, which was filled with the pattern as it was opened.
    pub page: &'a [u8],
}

/// What the signal handler knows of one mapping. These are reused, and never freed.
#[derive(Default)]
struct Watch {
    next: Option<&'static Watch>,
    is_taken: AtomicBool,
    /// 0 while there is no mapping.
    start: AtomicUsize,
    len: AtomicUsize,
    pattern: AtomicUsize,
    count: AtomicUsize,
    /// The address of each fault, that of its instruction, and whether it is known to be a write.
    faults: [[AtomicUsize; 3]; MOST_FAULTS],
}

#[derive(Default)]
struct Installed {
    users: usize,
    /// What to put back.
    replaced: Option<libc::sigaction>,
    /// Whether someone has replaced our handler, and so may pass faults on to it.
    was_buried: bool,
}

static WATCHES: AtomicPtr<Watch> = AtomicPtr::new(ptr::null_mut());
static INSTALLED: PerProcess<Mutex<Installed>> = PerProcess::new();
/// Who gets the faults that are not ours.
static EARLIER: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

fn page_size() -> usize {
    // SAFETY: it only reads what the kernel gave the process, which a signal handler may do.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

impl GuardPages {
    pub fn new(size: usize, pattern: [u8; 8]) -> Result<GuardPages> {
        let size = size.next_multiple_of(page_size());
        let refused = || {
            let cause = io::Error::last_os_error();
            error!(ResourceExhausted, "cannot map {size} bytes between guard pages: {cause}")
        };
        let (len, flags) = (size + 2 * REACH, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping touches nothing that exists.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, libc::PROT_NONE, flags | libc::MAP_NORESERVE, -1, 0)
        };
        if start == libc::MAP_FAILED {
            return Err(refused());
        }
        let (start, watch) = (start as usize, INSTALLED.get().lock().add_user());
        watch.count.store(0, SeqCst);
        watch.faults.iter().for_each(|noted| noted[0].store(0, SeqCst));
        watch.pattern.store(usize::from_ne_bytes(pattern), SeqCst);
        watch.len.store(len, SeqCst);
        watch.start.store(start, SeqCst);
        let pages = GuardPages { watch, inside: start + REACH..start + REACH + size };
        // SAFETY: the range is in the mapping.
        if unsafe { open(pages.inside()) } { Ok(pages) } else { Err(refused()) }
    }

    pub fn inside(&self) -> Range<usize> {
        self.inside.clone()
    }

    /// The first few faults. Whatever caused them must have ended.
    pub fn faults(&self) -> impl Iterator<Item = Fault<'_>> {
        self.watch.faults.iter().take(self.watch.count.load(SeqCst)).map(|noted| {
            let ([address, code, is_write], size) =
                (noted.each_ref().map(|it| it.load(SeqCst)), page_size());
            // SAFETY: the page was opened, and is in the mapping.
            let page = unsafe { std::slice::from_raw_parts((address / size * size) as _, size) };
            Fault { address, code, is_write: is_write != 0, page }
        })
    }
}

impl Drop for GuardPages {
    fn drop(&mut self) {
        let (start, len) = (self.watch.start.swap(0, SeqCst), self.watch.len.load(SeqCst));
        // SAFETY: the mapping is ours, and no longer used.
        unsafe { libc::munmap(start as *mut _, len) };
        self.watch.is_taken.store(false, SeqCst);
        INSTALLED.get().lock().remove_user();
    }
}

impl Installed {
    fn add_user(&mut self) -> &'static Watch {
        self.users += 1;
        if self.users == 1 {
            self.install();
        }
        watches().find(|watch| !watch.is_taken.swap(true, SeqCst)).unwrap_or_else(|| {
            let watch = Watch { next: watches().next(), is_taken: true.into(), ..Watch::default() };
            let watch = Box::leak(Box::new(watch));
            WATCHES.store(watch, SeqCst);
            watch
        })
    }

    /// Goes on top each time, because Python's `faulthandler` ends the process at any fault.
    fn install(&mut self) {
        let found = set_action(None);
        // A forked child may have inherited ours.
        if found.sa_sigaction == our_handler() {
            return;
        }
        // SAFETY: what is stored there is never freed or changed.
        let known = unsafe { EARLIER.load(SeqCst).as_ref() };
        let key = |action: &libc::sigaction| (action.sa_sigaction, action.sa_flags);
        // Passing faults to one that passes them back would never end.
        if !self.was_buried && known.map(key) != Some(key(&found)) {
            EARLIER.store(super::leak::leak(found), SeqCst);
        }
        let sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        set_action(Some(libc::sigaction { sa_sigaction: our_handler(), sa_flags, ..found }));
        self.replaced = Some(found);
    }

    fn remove_user(&mut self) {
        self.users = self.users.saturating_sub(1);
        if let Some(replaced) = self.replaced.take_if(|_| self.users == 0) {
            let is_on_top = set_action(None).sa_sigaction == our_handler();
            set_action(is_on_top.then_some(replaced));
            self.was_buried |= !is_on_top;
        }
    }
}

/// Gives the action for SIGSEGV, and then sets it if there is a new one.
fn set_action(new: Option<libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and a new one is ours or one that was set before.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(libc::SIGSEGV, new.as_ref().map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

fn watches() -> impl Iterator<Item = &'static Watch> {
    // SAFETY: a watch is complete when it is stored, and is never freed.
    std::iter::successors(unsafe { WATCHES.load(SeqCst).as_ref() }, |watch| watch.next)
}

/// # Safety
/// The range is whole pages of a mapping of ours.
unsafe fn open(range: Range<usize>) -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: as the caller promised.
    range.is_empty() || unsafe { libc::mprotect(range.start as *mut _, range.len(), access) == 0 }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn our_handler() -> usize {
    on_fault as Handler as usize
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and the earlier action is of the kind that its flags say.
    unsafe {
        let (address, was_sent) = ((*info).si_addr() as usize, (*info).si_code <= 0);
        let errno = *libc::__errno_location();
        let is_ours = !was_sent && watches().any(|it| it.serve(address, instruction(context)));
        *libc::__errno_location() = errno;
        let Some(&earlier) = EARLIER.load(SeqCst).as_ref().filter(|_| !is_ours) else { return };
        match earlier.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                set_action(Some(earlier));
                // A real fault comes again by itself.
                was_sent.then(|| libc::raise(signal));
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

impl Watch {
    /// Notes a fault and opens its page, if it is in this mapping.
    fn serve(&self, address: usize, (code, is_write): (usize, bool)) -> bool {
        let (start, len, size) = (self.start.load(SeqCst), self.len.load(SeqCst), page_size());
        // A jump into the mapping would fault for ever.
        if start == 0 || address.wrapping_sub(start) >= len || address == code {
            return false;
        }
        let page = address / size * size;
        let mut earlier = self.faults.iter().take(self.count.load(SeqCst));
        if earlier.any(|noted| noted[0].load(SeqCst) / size * size == page) {
            // Another thread is opening it. If that fails, its fault ends the process.
            return true;
        }
        // SAFETY: both ranges are in the mapping, which the faulting code is still using.
        unsafe {
            let Some(noted) = self.faults.get(self.count.fetch_add(1, SeqCst)) else {
                return open(start..start + len);
            };
            let values = [address, code, is_write.into()];
            noted.iter().zip(values).for_each(|(place, value)| place.store(value, SeqCst));
            open_filled(page, self.pattern.load(SeqCst))
        }
    }
}

/// The page is filled elsewhere and then moved, or the fill could erase another thread's write.
///
/// # Safety
/// It is a page of a mapping of ours.
unsafe fn open_filled(page: usize, pattern: usize) -> bool {
    let (size, access) = (page_size(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the new page is ours alone, and the caller vouches for its place.
    unsafe {
        let new = libc::mmap(
            ptr::null_mut(),
            size,
            access,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        new != libc::MAP_FAILED && {
            std::slice::from_raw_parts_mut(new.cast(), size / size_of::<usize>()).fill(pattern);
            libc::mremap(new, size, size, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, page)
                != libc::MAP_FAILED
        }
    }
}

/// The address of the instruction, and whether it is known to have been writing.
///
/// # Safety
/// `context` is that of a signal.
unsafe fn instruction(context: *mut c_void) -> (usize, bool) {
    // SAFETY: as the caller promised.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return (
        registers.gregs[libc::REG_RIP as usize] as usize,
        registers.gregs[libc::REG_ERR as usize] & 2 != 0,
    );
    #[cfg(target_arch = "aarch64")]
    return (registers.pc as usize, false);
}
