//! The floating-point mode that casts need. XLA's threads, and any that they start, flush subnormal
//! numbers to zero.

use std::arch::asm;

/// Gives this thread IEEE arithmetic, and on drop the mode that it had.
pub struct DefaultRounding(u64);

impl DefaultRounding {
    pub fn enter() -> DefaultRounding {
        // On x86-64, every exception is masked.
        DefaultRounding(exchange(if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 }))
    }
}

impl Drop for DefaultRounding {
    fn drop(&mut self) {
        exchange(self.0);
    }
}

fn exchange(mode: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &raw const mode);
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", "msr fpcr, {}", inout(reg) before, in(reg) mode);
    }
    before
}
