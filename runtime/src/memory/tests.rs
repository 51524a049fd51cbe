use super::host::Host;
use super::*;
use crate::error::{ErrorKind, Result};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: usize = 1 << 20;

/// A device whose memory is the host's under other addresses, so that any direct access faults.
pub struct FakeDevice {
    host: Host,
    ordinal: i32,
    /// What other users of the device have left.
    free: Arc<AtomicUsize>,
}

impl FakeDevice {
    const DISPLACEMENT: usize = 1 << 55;

    pub fn pool(ordinal: i32, free: Arc<AtomicUsize>) -> Arc<Pool> {
        Pool::new(FakeDevice { host: Host::new(), ordinal, free })
    }

    pub fn on_host(address: *const u8) -> *mut u8 {
        address.cast_mut().wrapping_sub(Self::DISPLACEMENT)
    }
}

impl Allocator for FakeDevice {
    fn location(&self) -> Location {
        Location::Cuda(self.ordinal)
    }

    fn total_bytes(&self) -> usize {
        1024 * MIB
    }

    fn allocate(&self, bytes: usize) -> Result<Option<NonNull<u8>>> {
        if self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_err() {
            return Ok(None);
        }
        Ok(self.host.allocate(bytes)?.and_then(|block| NonNull::new(block.as_ptr().wrapping_add(Self::DISPLACEMENT))))
    }

    unsafe fn free(&self, block: NonNull<u8>, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
        unsafe { self.host.free(NonNull::new(Self::on_host(block.as_ptr())).unwrap(), bytes) }
    }

    unsafe fn copy(&self, &(mut transfer): &Transfer) -> Result<()> {
        assert!(transfer.to_pitch.min(transfer.from_pitch) >= transfer.bytes);
        if transfer.route != Route::ToHost {
            transfer.to = Self::on_host(transfer.to);
        }
        if transfer.route != Route::FromHost {
            transfer.from = Self::on_host(transfer.from);
        }
        unsafe { self.host.copy(&transfer) }
    }

    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<()> {
        unsafe { self.host.zero(Self::on_host(data), bytes) }
    }
}

fn fill(buffer: &Buffer, byte: u8) {
    unsafe { buffer.as_ptr().write_bytes(byte, buffer.capacity()) }
}

fn page_faults() -> i64 {
    let mut usage = unsafe { std::mem::zeroed() };
    assert_eq!(unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) }, 0);
    usage.ru_minflt
}

#[test]
fn buffers_are_aligned_and_large_enough() {
    let pool = Pool::host();
    for bytes in [0, 1, 64, 65, 4097, MIB / 2, MIB / 2 + 1, 2 * MIB - 1, 2 * MIB, 5 * MIB + 3] {
        let buffer = pool.allocate(bytes).unwrap();
        assert!(buffer.capacity() >= bytes && buffer.as_ptr().addr().is_multiple_of(64));
        fill(&buffer, 1);
    }
    assert_eq!(pool.statistics().in_use, 0);
}

#[test]
fn a_repeated_pattern_takes_no_new_memory_and_no_faults() {
    let pool = Pool::host();
    let round = || {
        drop([8 * MIB, 100, 8 * MIB].map(|bytes| pool.allocate(bytes).inspect(|buffer| fill(buffer, 1)).unwrap()));
        fill(&pool.allocate(3 * MIB).unwrap(), 1);
    };
    round();
    let faults = page_faults();
    (0..20).for_each(|_| round());
    // Fewer than one a round: the system may move a page at any time.
    assert!(page_faults() - faults < 20);
    let Statistics { allocations, requests, peak, .. } = pool.statistics();
    assert_eq!((allocations, requests, peak), (4, 84, 16 * MIB + 128));
}

#[test]
fn what_is_kept_is_bounded() {
    let pool = Pool::host();
    for megabytes in 1..60 {
        drop(pool.allocate(megabytes * MIB).unwrap());
    }
    drop(Vec::from_iter((0..1000).map(|_| pool.allocate(100_000).unwrap())));
    let cached = pool.statistics().cached;
    assert!(cached <= 2 * 60 * MIB + 4 * MIB, "{cached}");
    assert_eq!((pool.trim(), pool.statistics().cached), (cached, 0));
}

#[test]
fn the_whole_cap_can_be_used_and_no_more() {
    let pool = Pool::host();
    pool.limit_to(100 * MIB);
    drop(pool.allocate(20 * MIB).unwrap());
    let held = [pool.allocate(99 * MIB).unwrap(), pool.allocate(MIB).unwrap()];
    let error = pool.allocate(1).err().unwrap();
    assert!(error.kind == ErrorKind::Memory && error.message.contains("cap is 100.0 MiB"), "{error}");
    drop(held);
    assert_eq!(pool.statistics().in_use, 0);
}

#[test]
fn absurd_sizes_fail() {
    for bytes in [1 << 50, isize::MAX as usize, usize::MAX - 64, usize::MAX] {
        assert_eq!(Pool::host().allocate(bytes).err().unwrap().kind, ErrorKind::Memory);
    }
}

#[test]
fn cached_memory_is_given_back_before_failing_and_everything_in_the_end() {
    let free = Arc::new(AtomicUsize::new(10 * MIB));
    let pool = FakeDevice::pool(0, free.clone());
    drop([pool.allocate(4 * MIB).unwrap(), pool.allocate(1000).unwrap()]);
    let all = pool.allocate(10 * MIB).unwrap();
    assert!(pool.allocate(1).err().unwrap().message.contains("GPU 0"));
    drop(pool);
    drop(all);
    assert_eq!(free.load(Relaxed), 10 * MIB);
}

#[test]
fn threads_never_get_the_same_block() {
    let pool = &Pool::host();
    std::thread::scope(|scope| {
        for thread in 0..6 {
            scope.spawn(move || {
                for round in 0..300 {
                    let buffer = pool.allocate([100, 5000, MIB][round % 3]).unwrap();
                    unsafe { buffer.as_ptr().write_volatile(thread) };
                    if round % 50 == 0 {
                        pool.trim();
                        std::thread::yield_now();
                    }
                    assert_eq!(unsafe { buffer.as_ptr().read_volatile() }, thread);
                }
            });
        }
    });
    assert_eq!(pool.statistics().in_use, 0);
}
