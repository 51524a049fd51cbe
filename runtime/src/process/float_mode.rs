//! The calling thread's floating-point mode.

use std::marker::PhantomData;

/// While this lives, the thread rounds to nearest, keeps subnormals and traps on nothing. Dropping it restores the
/// mode and the exception flags that were found.
#[must_use]
pub struct FloatMode {
    before: host::State,
    this_thread: PhantomData<*const ()>,
}

impl FloatMode {
    #[inline]
    pub fn standard() -> FloatMode {
        let before = host::read();
        // Writing is slow, and nearly every caller is in the standard mode already.
        if before != host::standard(before) {
            host::write(host::standard(before));
        }
        FloatMode { before, this_thread: PhantomData }
    }
}

impl Drop for FloatMode {
    #[inline]
    fn drop(&mut self) {
        if host::read() != self.before {
            host::write(self.before);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    use std::arch::asm;

    /// MXCSR.
    pub type State = u32;

    pub fn standard(state: State) -> State {
        const FLAGS: State = 0x3f;
        const MASK_ALL_EXCEPTIONS: State = 0x1f80;
        state & FLAGS | MASK_ALL_EXCEPTIONS
    }

    pub fn read() -> State {
        let mut state = 0;
        // SAFETY: writes only to `state`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack, preserves_flags)) };
        state
    }

    pub fn write(state: State) {
        // SAFETY: this is the mode that Rust assumes, or the one that the host called us in.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const state, options(nostack)) };
    }

    /// Rounds upwards and flushes to zero.
    #[cfg(test)]
    pub const UNUSUAL: State = 0xdfc0;
}

#[cfg(target_arch = "aarch64")]
mod host {
    use std::arch::asm;

    /// FPCR and FPSR.
    pub type State = (u64, u64);

    pub fn standard((_, flags): State) -> State {
        (0, flags)
    }

    pub fn read() -> State {
        let (mode, flags);
        // SAFETY: only reads.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) mode, out(reg) flags, options(nostack)) };
        (mode, flags)
    }

    pub fn write((mode, flags): State) {
        // SAFETY: this is the mode that Rust assumes, or the one that the host called us in.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) mode, in(reg) flags, options(nostack)) };
    }

    /// Rounds upwards and flushes to zero.
    #[cfg(test)]
    pub const UNUSUAL: State = (0x140_0000, 0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::thread;
    use std::hint::black_box;

    fn arithmetic_is_standard() -> bool {
        let rounded = black_box(1.0f32) + black_box(1e-10);
        let subnormal = black_box(f32::MIN_POSITIVE) / black_box(2.0);
        black_box(rounded).to_bits() == 1.0f32.to_bits() && black_box(subnormal).to_bits() != 0
    }

    #[test]
    fn the_guard_sets_the_mode_and_restores_the_callers() {
        let _ours = FloatMode::standard();
        host::write(host::UNUSUAL);
        let guard = FloatMode::standard();
        assert!(arithmetic_is_standard());
        drop(guard);
        assert_eq!(host::read(), host::UNUSUAL);
        assert!(!arithmetic_is_standard());
    }

    #[test]
    fn helper_threads_do_not_inherit_the_mode_of_their_creator() {
        let _ours = FloatMode::standard();
        host::write(host::UNUSUAL);
        thread::spawn("test", || assert!(arithmetic_is_standard())).unwrap().join().unwrap();
        assert_eq!(thread::on_large_stack(0, || Ok(arithmetic_is_standard())), Ok(true));
    }
}
