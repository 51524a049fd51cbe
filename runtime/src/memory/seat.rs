//! Numbers the live threads from zero. A new thread takes the number of one that has ended, and so finds its blocks.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Threads beyond this many share seats.
pub const SEATS: usize = u64::BITS as usize;

/// A bit for each seat.
static TAKEN: AtomicU64 = AtomicU64::new(0);

enum Seat {
    Own(usize),
    Shared(usize),
}

impl Seat {
    fn take() -> Seat {
        static LATECOMERS: AtomicUsize = AtomicUsize::new(0);
        // Adding one carries into the lowest clear bit, and overflows if there is none.
        let with_first_free_seat = |taken: u64| Some(taken | taken.checked_add(1)?);
        match TAKEN.fetch_update(Relaxed, Relaxed, with_first_free_seat) {
            Ok(taken) => Seat::Own(taken.trailing_ones() as usize),
            Err(_) => Seat::Shared(LATECOMERS.fetch_add(1, Relaxed) % SEATS),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Seat::Own(number) = *self {
            TAKEN.fetch_and(!(1 << number), Relaxed);
        }
    }
}

/// Below [`SEATS`].
pub fn of_this_thread() -> usize {
    thread_local!(static SEAT: Seat = Seat::take());
    // A thread that is ending has given its seat up.
    SEAT.try_with(|(Seat::Own(number) | Seat::Shared(number))| *number).unwrap_or(0)
}
