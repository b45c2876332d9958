//! Our handler for the signals of a crash. It is installed only while someone listens, and passes
//! on to the earlier handler every signal that no listener has dealt with.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{mem, ptr};

use super::fork::PerProcess;
use super::leak::leak;
use super::sync::Mutex;

const SIGNALS: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGILL, "SIGILL"),
];

/// A signal that has arrived.
pub struct Signal {
    pub name: &'static str,
    /// The address that could not be used, if this is a segmentation fault.
    pub fault: Option<usize>,
    /// The address of the instruction.
    pub code: usize,
    /// Whether the processor says that it was writing. Not all do.
    pub is_write: bool,
}

/// Says whether it has removed the signal's cause. It must be async-signal-safe.
pub type Listener = fn(&Signal) -> bool;

/// Each role has one listener. They hear of a signal in this order.
#[derive(Clone, Copy)]
pub enum Role {
    /// Needs only SIGSEGV.
    Repair,
    Witness,
}

/// Keeps our handler installed.
pub struct Listening {
    signal_count: usize,
}

#[derive(Default)]
struct Installed {
    users: usize,
    /// What to put back.
    replaced: Option<libc::sigaction>,
    /// Whether someone has replaced our handler, and so may pass signals on to it.
    was_buried: bool,
}

static LISTENERS: [AtomicPtr<()>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];
static INSTALLED: PerProcess<Mutex<[Installed; SIGNALS.len()]>> = PerProcess::new();
/// Who gets each signal after us.
static EARLIER: [AtomicPtr<libc::sigaction>; SIGNALS.len()] =
    [const { AtomicPtr::new(ptr::null_mut()) }; SIGNALS.len()];

impl Listening {
    pub fn new(role: Role, listener: Listener) -> Listening {
        LISTENERS[role as usize].store(listener as *mut (), SeqCst);
        let signal_count = if matches!(role, Role::Repair) { 1 } else { SIGNALS.len() };
        let mut installed = INSTALLED.get().lock();
        (0..signal_count).for_each(|at| installed[at].add_user(at));
        Listening { signal_count }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut installed = INSTALLED.get().lock();
        (0..self.signal_count).for_each(|at| installed[at].remove_user(SIGNALS[at].0));
    }
}

impl Installed {
    /// Goes on top each time, because Python's `faulthandler` ends the process at any fault.
    fn add_user(&mut self, at: usize) {
        self.users += 1;
        if self.users > 1 {
            return;
        }
        let number = SIGNALS[at].0;
        let found = set_action(number, None);
        // A forked child may have inherited ours.
        if found.sa_sigaction == our_handler() {
            return;
        }
        // SAFETY: what is stored there is never freed or changed.
        let known = unsafe { EARLIER[at].load(SeqCst).as_ref() };
        let key = |action: &libc::sigaction| (action.sa_sigaction, action.sa_flags);
        // Passing signals to one that passes them back would never end.
        if !self.was_buried && known.map(key) != Some(key(&found)) {
            EARLIER[at].store(leak(found), SeqCst);
        }
        let sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        let ours = libc::sigaction { sa_sigaction: our_handler(), sa_flags, ..found };
        set_action(number, Some(ours));
        self.replaced = Some(found);
    }

    fn remove_user(&mut self, number: c_int) {
        self.users = self.users.saturating_sub(1);
        if let Some(replaced) = self.replaced.take_if(|_| self.users == 0) {
            let is_on_top = set_action(number, None).sa_sigaction == our_handler();
            set_action(number, is_on_top.then_some(replaced));
            self.was_buried |= !is_on_top;
        }
    }
}

/// Gives the action for a signal, and then sets it if there is a new one.
pub(super) fn set_action(number: c_int, new: Option<libc::sigaction>) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and a new one is ours or one that was set before.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(number, new.as_ref().map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn our_handler() -> usize {
    on_signal as Handler as usize
}

unsafe extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(at) = SIGNALS.iter().position(|signal| signal.0 == number) else { return };
    // SAFETY: the kernel passes both pointers, only listeners are stored as listeners, and the
    // earlier action is of the kind that its flags say.
    unsafe {
        let was_sent = (*info).si_code <= 0;
        let fault = (number == libc::SIGSEGV && !was_sent).then(|| (*info).si_addr() as usize);
        let (code, is_write) = instruction(context);
        let signal = Signal { name: SIGNALS[at].1, fault, code, is_write };
        let errno = *libc::__errno_location();
        let is_repaired = LISTENERS.iter().any(|listener| {
            let listener = mem::transmute::<*mut (), Option<Listener>>(listener.load(SeqCst));
            listener.is_some_and(|listener| listener(&signal))
        });
        *libc::__errno_location() = errno;
        let earlier = EARLIER[at].load(SeqCst).as_ref();
        let Some(&earlier) = earlier.filter(|_| !is_repaired) else { return };
        match earlier.sa_sigaction {
            libc::SIG_IGN if was_sent => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                set_action(number, Some(earlier));
                // A real fault comes again by itself.
                was_sent.then(|| libc::raise(number));
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(number, info, context)
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(number),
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

/// Records that a listener can read without a lock. They are reused, and never freed.
pub struct Records<T: 'static>(AtomicPtr<Record<T>>);

pub struct Record<T: 'static> {
    next: Option<&'static Record<T>>,
    is_taken: AtomicBool,
    pub value: T,
}

impl<T: Default + Sync> Records<T> {
    pub const fn new() -> Self {
        Records(AtomicPtr::new(ptr::null_mut()))
    }

    /// A record that nobody else has. It holds what its last user left.
    pub fn take(&self) -> &'static Record<T> {
        self.all().find(|record| !record.is_taken.swap(true, SeqCst)).unwrap_or_else(|| {
            let record = Record { next: None, is_taken: true.into(), value: T::default() };
            let record = Box::into_raw(Box::new(record));
            let mut first = self.0.load(SeqCst);
            // SAFETY: the record is ours alone until the exchange succeeds, and is never freed.
            unsafe {
                loop {
                    (*record).next = first.as_ref();
                    match self.0.compare_exchange(first, record, SeqCst, SeqCst) {
                        Ok(_) => return &*record,
                        Err(newer) => first = newer,
                    }
                }
            }
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Record<T>> + use<T> {
        // SAFETY: a record is complete when it is stored, and is never freed.
        std::iter::successors(unsafe { self.0.load(SeqCst).as_ref() }, |record| record.next)
    }
}

impl<T> Record<T> {
    pub fn give_back(&self) {
        self.is_taken.store(false, SeqCst);
    }
}
