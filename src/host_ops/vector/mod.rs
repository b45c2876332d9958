//! The instruction sets, and the choice of one to run a kernel.

// A method of an instruction set is one intrinsic, whose conditions are exactly those of the trait.
#![allow(unsafe_op_in_unsafe_fn)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(test)]
mod model;
#[cfg_attr(target_arch = "x86_64", path = "sse2.rs")]
#[cfg_attr(target_arch = "aarch64", path = "neon.rs")]
mod portable;
mod traits;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("rawbuf runs on x86-64 and AArch64");

pub use portable::{Lane, fence, prefetch};
pub use traits::{Kernel, LANE, LINE, Vector};

use super::level::SimdLevel;

/// An instruction set that this CPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// Plain arrays of 64 bytes, which test the kernels at that width on any CPU.
    #[cfg(test)]
    Model,
}

#[cfg(test)]
thread_local! {
    static FORCED: std::cell::Cell<Option<Option<Isa>>> = const { std::cell::Cell::new(None) };
}

impl Isa {
    /// The set that kernels use; none at the scalar level.
    #[inline]
    pub fn active() -> Option<Isa> {
        #[cfg(test)]
        if let Some(forced) = FORCED.get() {
            return forced;
        }
        Isa::of(SimdLevel::active())
    }

    /// Runs `test` with each set that this CPU runs as the active one, after `None` for the scalar reference.
    #[cfg(test)]
    pub fn with_each(mut test: impl FnMut(Option<Isa>)) {
        let real = SimdLevel::supported().iter().map(|&level| Isa::of(level));
        real.chain([Some(Isa::Model)]).for_each(|isa| Isa::with(isa, || test(isa)));
    }

    /// Runs `test` with this set as the active one on this thread.
    #[cfg(test)]
    pub fn with(isa: Option<Isa>, test: impl FnOnce()) {
        FORCED.set(Some(isa));
        test();
        FORCED.set(None);
    }

    #[inline]
    fn of(level: SimdLevel) -> Option<Isa> {
        match level {
            SimdLevel::Scalar => None,
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx2 => Some(Isa::Avx2),
            #[cfg(target_arch = "x86_64")]
            SimdLevel::Avx512 => Some(Isa::Avx512),
            _ => Some(Isa::Portable),
        }
    }

    /// This set or a narrower one, whose vectors fit in `bytes`, which is at least a lane.
    pub fn fitting(self, bytes: usize) -> Isa {
        match self {
            _ if bytes >= 64 => self,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512 if bytes >= 32 => Isa::Avx2,
            _ => Isa::Portable,
        }
    }

    /// Runs a kernel.
    ///
    /// # Safety
    /// The kernel's pointers are valid as its fields describe.
    #[inline]
    pub unsafe fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Isa::Portable => portable::run(kernel),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::run(kernel),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => avx512::run(kernel),
            #[cfg(test)]
            Isa::Model => model::run(kernel),
        }
    }
}
