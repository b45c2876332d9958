//! The lock around the driver, what every call goes through, and the thread that runs callbacks.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, Mutex, MutexGuard};

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::CUstream;

use crate::driver::{Callback, Driver, this_thread};
use crate::failure::{Failure, Outcome, fail_if, require};
use crate::order::{Clock, Place};
use crate::schedule::UNBLOCKED;
use crate::settings::{Schedule, Settings};
use crate::work::Work;

const STICKY: [u32; 2] = [CUDA_ERROR_ILLEGAL_ADDRESS as u32, CUDA_ERROR_MISALIGNED_ADDRESS as u32];

type Guard = MutexGuard<'static, Driver>;

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
    // SAFETY: the handlers only take and give back the lock.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child)) };
    Mutex::new(Driver::new(Settings::from_environment()))
});

thread_local! {
    pub static CALLS_OF_THREAD: Cell<u64> = const { Cell::new(0) };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

pub fn lock() -> Guard {
    DRIVER.lock().expect("a panic ends the process")
}

fn sleep(driver: Guard) -> Guard {
    UNBLOCKED.wait(driver).expect("a panic ends the process")
}

/// A child must not inherit the lock from a thread that it does not have.
extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn after_fork() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    after_fork();
    let mut driver = lock();
    driver.is_forked |= driver.is_initialised;
}

/// What a function needs before it can be called, and whether it releases something.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Anytime,
    Initialised,
    InContext,
    /// Takes effect even if it is made to fail.
    Release,
    /// A release that needs a current context, unless an error has made it impossible to push one.
    ReleaseInContext,
}

/// One call in progress, which holds the lock except while it blocks.
pub struct Call {
    name: &'static str,
    driver: Option<Guard>,
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("the lock is held")
    }
}

/// Runs the body of a driver function, and gives its `CUresult`.
pub fn enter(c_name: &'static CStr, class: Class, body: impl FnOnce(&mut Call) -> Outcome) -> u32 {
    let name = c_name.to_str().expect("names are ASCII");
    let mut call = Call { name, driver: Some(lock()) };
    call.total_calls += 1;
    call.count(name);
    CALLS_OF_THREAD.set(CALLS_OF_THREAD.get() + 1);
    let forced = call.inject(c_name).or(call.lost);
    let releases = matches!(class, Class::Release | Class::ReleaseInContext);
    if let Some(code) = forced.filter(|_| !releases) {
        return code;
    }
    let Err(Failure { code, rule }) = call.admit(class).and_then(|()| body(&mut call)) else {
        return forced.unwrap_or(0);
    };
    if let Some(rule) = rule {
        call.report(format!("{name}: {rule}"));
    }
    forced.unwrap_or(code)
}

impl Call {
    fn inject(&mut self, name: &'static CStr) -> Option<u32> {
        let injection = &mut self.injection;
        injection.countdown = injection.countdown.checked_sub(1)?;
        if injection.countdown > 0 {
            return None;
        }
        injection.failed_call = Some(name);
        let code = injection.code;
        if STICKY.contains(&code) {
            self.lose(code);
        }
        Some(code)
    }

    fn admit(&mut self, class: Class) -> Outcome {
        let in_callback = IN_CALLBACK.get();
        require!(!in_callback, CUDA_ERROR_NOT_PERMITTED, "a callback may not call the driver");
        let is_usable = self.is_initialised && !self.is_forked;
        fail_if(class != Class::Anytime && !is_usable, CUDA_ERROR_NOT_INITIALIZED)?;
        if class == Class::InContext || (class == Class::ReleaseInContext && self.lost.is_none()) {
            self.current()?;
        }
        self.captures.admit(this_thread(), self.name)
    }

    /// The place that this call's operation takes in `stream`, if it is submitted without blocking.
    pub fn place_in(&mut self, stream: CUstream) -> Outcome<Place> {
        let stream = self.stream(stream)?;
        require!(
            !self.is_capturing(stream) && !self.joins_capture(stream),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the work would become part of a capture"
        );
        Ok(self.streams.next_place(stream, self.name))
    }

    /// Waits as a call does that only may wait: the program learns nothing from it.
    pub fn block_until(&mut self, target: &Clock) {
        while !self.run_until(target) {
            self.driver = self.driver.take().map(sleep);
        }
    }

    pub fn block_until_idle(&mut self, device: usize) {
        let end = self.streams.end_of(|stream| stream.device == device);
        self.block_until(&end);
    }

    pub fn synchronize(&mut self, target: &Clock) -> Outcome {
        self.block_until(target);
        self.require_not_lost()?;
        self.streams.observe(target);
        self.memory.pools.values_mut().for_each(|pool| pool.trim(pool.threshold));
        Ok(())
    }

    pub fn submit_callback(
        &mut self,
        stream: CUstream,
        function: Box<dyn FnOnce() + Send>,
    ) -> Outcome {
        let place = self.place_in(stream)?;
        self.callbacks.push_back(Callback { point: place.stamp.point, function });
        self.submit(place, Work::Callback);
        if !std::mem::replace(&mut self.has_callback_thread, true) {
            std::thread::spawn(run_callbacks);
        }
        UNBLOCKED.notify_all();
        Ok(())
    }
}

/// Runs the callbacks of all streams one at a time, as the real driver may.
fn run_callbacks() {
    IN_CALLBACK.set(true);
    let mut driver = lock();
    loop {
        let Some(Callback { point, function }) = due_callback(&mut driver) else {
            driver = sleep(driver);
            continue;
        };
        let before = driver.streams.front(point.stream).expect("it is due").place.after.clone();
        driver.streams.observe(&before);
        drop(driver);
        function();
        driver = lock();
        if !driver.streams.has_run(point) {
            driver.streams.end_callback(point);
        }
        driver.run_unasked();
        UNBLOCKED.notify_all();
    }
}

/// The driver promises no order between streams, so a random schedule first tries any callback.
fn due_callback(driver: &mut Driver) -> Option<Callback> {
    let count = driver.callbacks.len();
    let drawn = match &mut driver.settings.schedule {
        Schedule::Random(random) => random.choice(0..count)?,
        _ => 0,
    };
    // The oldest callback waits for no other, so only a hold stops it.
    [drawn, 0].into_iter().find_map(|index| {
        let point = driver.callbacks.get(index)?.point;
        driver.run_until(&Clock(vec![point]));
        // A kernel that faulted on the way has dropped all callbacks.
        let place = &driver.streams.front(point.stream)?.place;
        let is_next = place.stamp.point.number == point.number;
        let is_due = is_next && !driver.is_held && driver.streams.pending(&place.after).is_none();
        is_due.then(|| driver.callbacks.remove(index))?
    })
}
