//! Recycles blocks, so that a repeated run asks the system for nothing and takes no page faults.
//!
//! Large blocks share one cache. For small ones each thread has a cache of its own, so that it touches nothing that
//! another thread writes. A buffer goes back to the cache that it was requested from, whichever thread drops it.
//!
//! Cached blocks count against the memory cap, so an allocation that would fail first empties the caches.

use super::free_list::{Block, FreeList};
use super::host::{CACHE_LINE, Host};
use super::{Allocator, Location, Size, thread_index};
use crate::error::Result;
use crate::fail;
use crate::process::fork::PerProcess;
use crate::process::lock;
use std::iter;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

/// Sizes are rounded up to this many steps between two powers of two, so that a slowly growing array keeps finding its
/// block. That wastes at most an eighth.
const SIZES_PER_DOUBLING: usize = 8;
/// The largest block that goes to a thread's own cache.
const MAX_SMALL_BLOCK: usize = 512 << 10;
/// The most that a thread's cache keeps.
const SMALL_CACHE_BYTES: usize = 4 << 20;
/// The large cache keeps this many times the peak use, since a run may need blocks of several sizes one after another.
const LARGE_CACHE_IN_PEAKS: usize = 2;
/// The large cache keeps at most the whole memory divided by this, and leaves the rest to other programs.
const MEMORY_PER_LARGE_CACHE: usize = 4;

/// Hands out buffers.
pub struct Pool {
    backing: Arc<Backing>,
    large: Arc<Cache>,
    small: [Arc<Cache>; thread_index::COUNT],
    external_cache: OnceLock<Weak<dyn ExternalCache>>,
}

/// A cache outside the pool whose contents take the pool's memory, such as the plans of Fourier transforms.
pub trait ExternalCache: Send + Sync {
    /// The size of the buffers and reservations that are kept.
    fn kept_bytes(&self) -> usize;

    /// Drops all that is kept.
    fn release(&self);
}

/// A share of the cap, for memory that a library allocates by itself.
pub struct Reservation {
    backing: Arc<Backing>,
    bytes: usize,
}

/// Storage that starts on a cache line.
pub struct Buffer {
    block: Block,
    home: Arc<Cache>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// Bytes in live buffers.
    pub in_use: usize,
    /// The most that was in use at once. It may count small buffers that were only cached.
    pub peak: usize,
    /// Bytes kept for reuse.
    pub cached: usize,
    /// The most that may be in use and cached together.
    pub limit: usize,
    /// Buffers asked of the pool.
    pub requests: u64,
    /// The requests that needed new memory.
    pub allocations: u64,
}

/// The allocator, and the account of what was taken from it.
struct Backing {
    allocator: Box<dyn Allocator>,
    /// What the user allows, which may be more than there is.
    cap: AtomicUsize,
    /// Bytes in buffers, reservations and caches.
    held: AtomicUsize,
    /// The part of `held` that is in the large cache.
    in_large_cache: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicU64,
}

/// A free list, and the allocator that its blocks go back to. Each buffer holds an `Arc` of its cache, so the alignment
/// keeps the reference counts of different threads' caches off the same cache line.
#[repr(align(128))]
struct Cache {
    backing: Arc<Backing>,
    free_list: PerProcess<Mutex<FreeList>>,
    is_large: bool,
}

impl Pool {
    pub fn host() -> Arc<Pool> {
        Pool::new(Host::new())
    }

    pub fn new(allocator: impl Allocator + 'static) -> Arc<Pool> {
        let backing = Arc::new(Backing {
            cap: usize::MAX.into(),
            allocator: Box::new(allocator),
            held: 0.into(),
            in_large_cache: 0.into(),
            peak: 0.into(),
            allocations: 0.into(),
        });
        let cache = |is_large| Arc::new(Cache { backing: backing.clone(), free_list: PerProcess::default(), is_large });
        Arc::new(Pool {
            large: cache(true),
            small: std::array::from_fn(|_| cache(false)),
            backing,
            external_cache: OnceLock::new(),
        })
    }

    /// What `external_cache` holds then counts as cached, and is given back with the rest. A pool has at most one.
    pub fn set_external_cache(&self, external_cache: &Arc<impl ExternalCache + 'static>) {
        let external_cache = Arc::downgrade(external_cache);
        assert!(self.external_cache.set(external_cache).is_ok());
    }

    fn external_cache(&self) -> Option<Arc<dyn ExternalCache>> {
        self.external_cache.get()?.upgrade()
    }

    pub fn allocator(&self) -> &dyn Allocator {
        &*self.backing.allocator
    }

    pub fn location(&self) -> Location {
        self.allocator().location()
    }

    /// The most that may be in use and cached together.
    pub fn limit(&self) -> usize {
        self.backing.limit()
    }

    /// Caps the bytes that are in use and cached together.
    pub fn limit_to(&self, bytes: usize) {
        self.backing.cap.fetch_min(bytes, Relaxed);
    }

    /// The contents are unspecified.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let exact = bytes.max(1).checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX);
        if exact > self.backing.limit() {
            return self.out_of_memory(bytes);
        }
        let rounded = exact.next_multiple_of((1 << exact.ilog2()) / SIZES_PER_DOUBLING);
        let home = if rounded <= MAX_SMALL_BLOCK { &self.small[thread_index::current()] } else { &self.large };
        let mut block = home.take(rounded);
        if block.is_none() {
            block = self.backing.allocate(rounded)?;
        }
        if block.is_none() {
            // Memory is short, so free what is cached and ask for no more than is needed.
            self.trim();
            block = self.backing.allocate(exact)?;
        }
        match block {
            Some(block) => Ok(Buffer { block, home: home.clone() }),
            None => self.out_of_memory(bytes),
        }
    }

    /// Counts `bytes` against the cap, without allocating them.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        if !self.backing.try_hold(bytes) {
            self.trim();
            if !self.backing.try_hold(bytes) {
                return self.out_of_memory(bytes);
            }
        }
        self.backing.update_peak();
        Ok(Reservation { backing: self.backing.clone(), bytes })
    }

    #[cold]
    fn out_of_memory<T>(&self, bytes: usize) -> Result<T> {
        let Statistics { in_use, limit, .. } = self.statistics();
        let place = match self.location() {
            Location::Host => "the host".into(),
            Location::Cuda(ordinal) => format!("GPU {ordinal}"),
        };
        let bound = if limit < self.allocator().total_bytes() { "the target's memory cap is" } else { "it has" };
        let [bytes, in_use, limit] = [bytes, in_use, limit].map(Size);
        fail!(Memory, "cannot allocate {bytes} on {place}: {bound} {limit}, of which this target is using {in_use}")
    }

    /// Gives all that is cached back to the system, and returns its size.
    pub fn trim(&self) -> usize {
        let mut bytes = self.empty_caches();
        if let Some(external_cache) = self.external_cache() {
            bytes += external_cache.kept_bytes();
            external_cache.release();
            // The external cache's buffers have just gone back to the caches, and are already counted.
            self.empty_caches();
        }
        bytes
    }

    fn empty_caches(&self) -> usize {
        self.caches().map(|cache| cache.shrink(cache.lock(), 0)).sum()
    }

    pub fn statistics(&self) -> Statistics {
        let mut cached = self.external_cache().map_or(0, |external_cache| external_cache.kept_bytes());
        let mut requests = 0;
        for cache in self.caches() {
            let free_list = cache.lock();
            cached += free_list.bytes();
            requests += free_list.requests();
        }
        let Backing { held, peak, allocations, .. } = &*self.backing;
        Statistics {
            in_use: held.load(Relaxed).saturating_sub(cached),
            peak: peak.load(Relaxed),
            cached,
            limit: self.limit(),
            requests,
            allocations: allocations.load(Relaxed),
        }
    }

    fn caches(&self) -> impl Iterator<Item = &Cache> {
        iter::once(&self.large).chain(&self.small).map(Arc::as_ref)
    }
}

impl Backing {
    fn limit(&self) -> usize {
        self.cap.load(Relaxed).min(self.allocator.total_bytes())
    }

    /// Counts `bytes` as held, if the cap allows.
    fn try_hold(&self, bytes: usize) -> bool {
        let limit = self.limit();
        self.held.fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|&n| n <= limit)).is_ok()
    }

    /// A new block, or `None` if the cap or the allocator has no room for it.
    fn allocate(&self, bytes: usize) -> Result<Option<Block>> {
        if !self.try_hold(bytes) {
            return Ok(None);
        }
        let data = self.allocator.allocate(bytes);
        if let Ok(Some(_)) = data {
            self.allocations.fetch_add(1, Relaxed);
            self.update_peak();
        } else {
            self.held.fetch_sub(bytes, Relaxed);
        }
        Ok(data?.map(|data| Block { data, bytes }))
    }

    fn update_peak(&self) {
        let in_use = self.held.load(Relaxed).saturating_sub(self.in_large_cache.load(Relaxed));
        self.peak.fetch_max(in_use, Relaxed);
    }

    fn free(&self, block: Block) {
        // SAFETY: the block came from `allocate`, and has just left its cache.
        unsafe { self.allocator.free(block.data, block.bytes) };
        self.held.fetch_sub(block.bytes, Relaxed);
    }
}

impl Cache {
    fn lock(&self) -> MutexGuard<'_, FreeList> {
        lock(self.free_list.get())
    }

    fn take(&self, bytes: usize) -> Option<Block> {
        let block = self.lock().take(bytes)?;
        if self.is_large {
            self.backing.in_large_cache.fetch_sub(block.bytes, Relaxed);
            self.backing.update_peak();
        }
        Some(block)
    }

    fn put(&self, block: Block) {
        let mut capacity = SMALL_CACHE_BYTES;
        if self.is_large {
            self.backing.in_large_cache.fetch_add(block.bytes, Relaxed);
            let wanted = LARGE_CACHE_IN_PEAKS * self.backing.peak.load(Relaxed);
            capacity = wanted.min(self.backing.allocator.total_bytes() / MEMORY_PER_LARGE_CACHE);
        }
        let mut free_list = self.lock();
        free_list.put(block);
        self.shrink(free_list, capacity);
    }

    /// Frees the oldest blocks until at most `capacity` bytes are left, and returns the bytes freed.
    fn shrink(&self, mut free_list: MutexGuard<FreeList>, capacity: usize) -> usize {
        let evicted: Vec<Block> = iter::from_fn(|| free_list.evict(capacity)).collect();
        // Freeing may take long: a GPU's driver waits for every kernel that is running.
        drop(free_list);
        for &block in &evicted {
            self.backing.free(block);
            if self.is_large {
                self.backing.in_large_cache.fetch_sub(block.bytes, Relaxed);
            }
        }
        evicted.iter().map(|block| block.bytes).sum()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.shrink(self.lock(), 0);
    }
}

impl Buffer {
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.data.as_ptr()
    }

    /// At least the bytes that were asked for.
    pub fn capacity(&self) -> usize {
        self.block.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.home.put(self.block);
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.backing.held.fetch_sub(self.bytes, Relaxed);
    }
}
