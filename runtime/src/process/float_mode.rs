//! The calling thread's floating-point mode.

use crate::arch::FloatState;
use std::marker::PhantomData;

/// While this lives, the thread rounds to nearest, keeps subnormals and traps on nothing. Dropping it restores the
/// mode and the exception flags that were found.
#[must_use]
pub struct FloatMode {
    before: FloatState,
    this_thread: PhantomData<*const ()>,
}

impl FloatMode {
    #[inline]
    pub fn standard() -> FloatMode {
        let before = FloatState::current();
        // Writing is slow, and nearly every caller is in the standard mode already.
        if before != before.in_standard_mode() {
            before.in_standard_mode().make_current();
        }
        FloatMode { before, this_thread: PhantomData }
    }
}

impl Drop for FloatMode {
    #[inline]
    fn drop(&mut self) {
        if FloatState::current() != self.before {
            self.before.make_current();
        }
    }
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
        FloatState::UNUSUAL.make_current();
        let guard = FloatMode::standard();
        assert!(arithmetic_is_standard());
        drop(guard);
        assert_eq!(FloatState::current(), FloatState::UNUSUAL);
        assert!(!arithmetic_is_standard());
    }

    #[test]
    fn helper_threads_do_not_inherit_the_mode_of_their_creator() {
        let _ours = FloatMode::standard();
        FloatState::UNUSUAL.make_current();
        thread::spawn("test", || assert!(arithmetic_is_standard())).unwrap().join().unwrap();
        assert_eq!(thread::on_large_stack(0, || Ok(arithmetic_is_standard())), Ok(true));
    }
}
