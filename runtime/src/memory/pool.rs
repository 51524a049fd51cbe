//! Recycles blocks, so that a repeated run asks the system for nothing and takes no page faults.
//!
//! A buffer goes back to the shelf that it was asked of. Large ones share a shelf. For small ones each thread has
//! its own, and touches nothing that another thread writes.

use super::host::{CACHE_LINE, Host};
use super::shelf::{Block, Shelf};
use super::{Allocator, Location, Size, seat};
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
/// The largest block that goes to a thread's own shelf.
const MAX_SMALL: usize = 512 << 10;
/// The most that a thread's shelf keeps.
const SMALL_ROOM: usize = 4 << 20;
/// The large shelf keeps this many times the peak, since a run may need blocks of several sizes one after another.
const LARGE_ROOM_IN_PEAKS: usize = 2;
/// It leaves the rest of the machine all but one part in this many of the memory.
const MEMORY_PER_LARGE_ROOM: usize = 4;

/// Hands out buffers.
pub struct Pool {
    source: Arc<Source>,
    large: Arc<Depot>,
    small: [Arc<Depot>; seat::SEATS],
    keeper: OnceLock<Weak<dyn Keeper>>,
}

/// Keeps things for reuse that take a pool's memory, such as the plans of Fourier transforms.
pub trait Keeper: Send + Sync {
    /// The size of the buffers and reservations that are kept.
    fn kept_bytes(&self) -> usize;

    /// Drops all that is kept.
    fn release(&self);
}

/// A share of the cap, for memory that a library allocates by itself.
pub struct Reservation {
    source: Arc<Source>,
    bytes: usize,
}

/// Storage that starts on a cache line.
pub struct Buffer {
    block: Block,
    home: Arc<Depot>,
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
    /// Those that needed new memory.
    pub allocations: u64,
}

/// The allocator, and the account of what was taken from it.
struct Source {
    allocator: Box<dyn Allocator>,
    /// What the user allows, which may be more than there is.
    cap: AtomicUsize,
    /// Bytes in buffers and on shelves.
    held: AtomicUsize,
    /// The part of `held` that is on the large shelf.
    idle: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicU64,
}

/// A shelf and its way back to the allocator. Aligned, because buffers count their references to it.
#[repr(align(128))]
struct Depot {
    source: Arc<Source>,
    shelf: PerProcess<Mutex<Shelf>>,
    is_large: bool,
}

impl Pool {
    pub fn host() -> Arc<Pool> {
        Pool::new(Host::new())
    }

    pub fn new(allocator: impl Allocator + 'static) -> Arc<Pool> {
        let source = Arc::new(Source {
            cap: usize::MAX.into(),
            allocator: Box::new(allocator),
            held: 0.into(),
            idle: 0.into(),
            peak: 0.into(),
            allocations: 0.into(),
        });
        let depot = |is_large| Arc::new(Depot { source: source.clone(), shelf: PerProcess::default(), is_large });
        Arc::new(Pool {
            large: depot(true),
            small: std::array::from_fn(|_| depot(false)),
            source,
            keeper: OnceLock::new(),
        })
    }

    /// From now on, what `keeper` has counts as cached, and is given back with the rest. A pool has at most one.
    pub fn set_keeper(&self, keeper: &Arc<impl Keeper + 'static>) {
        let keeper = Arc::downgrade(keeper);
        assert!(self.keeper.set(keeper).is_ok());
    }

    fn keeper(&self) -> Option<Arc<dyn Keeper>> {
        self.keeper.get()?.upgrade()
    }

    pub fn allocator(&self) -> &dyn Allocator {
        &*self.source.allocator
    }

    pub fn location(&self) -> Location {
        self.allocator().location()
    }

    /// The most that may be in use and cached together.
    pub fn limit(&self) -> usize {
        self.source.limit()
    }

    /// Caps the bytes that are in use and cached together.
    pub fn limit_to(&self, bytes: usize) {
        self.source.cap.fetch_min(bytes, Relaxed);
    }

    /// The contents are unspecified.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let exact = bytes.max(1).checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX);
        if exact > self.source.limit() {
            return self.refuse(bytes);
        }
        let roomy = exact.next_multiple_of((1 << exact.ilog2()) / SIZES_PER_DOUBLING);
        let home = if roomy <= MAX_SMALL { &self.small[seat::of_this_thread()] } else { &self.large };
        let mut block = home.take(roomy);
        if block.is_none() {
            block = self.source.obtain(roomy)?;
        }
        if block.is_none() {
            self.trim();
            block = self.source.obtain(exact)?;
        }
        match block {
            Some(block) => Ok(Buffer { block, home: home.clone() }),
            None => self.refuse(bytes),
        }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        if !self.source.hold(bytes) {
            self.trim();
            if !self.source.hold(bytes) {
                return self.refuse(bytes);
            }
        }
        self.source.note_peak();
        Ok(Reservation { source: self.source.clone(), bytes })
    }

    #[cold]
    fn refuse<T>(&self, bytes: usize) -> Result<T> {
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
        let mut bytes = self.empty_shelves();
        if let Some(keeper) = self.keeper() {
            bytes += keeper.kept_bytes();
            keeper.release();
            self.empty_shelves();
        }
        bytes
    }

    fn empty_shelves(&self) -> usize {
        self.depots().map(|depot| depot.shrink(depot.lock(), 0)).sum()
    }

    pub fn statistics(&self) -> Statistics {
        let (mut cached, mut requests) = (self.keeper().map_or(0, |keeper| keeper.kept_bytes()), 0);
        for shelf in self.depots().map(Depot::lock) {
            cached += shelf.bytes();
            requests += shelf.requests();
        }
        let Source { held, peak, allocations, .. } = &*self.source;
        Statistics {
            in_use: held.load(Relaxed).saturating_sub(cached),
            peak: peak.load(Relaxed),
            cached,
            limit: self.limit(),
            requests,
            allocations: allocations.load(Relaxed),
        }
    }

    fn depots(&self) -> impl Iterator<Item = &Depot> {
        iter::once(&self.large).chain(&self.small).map(Arc::as_ref)
    }
}

impl Source {
    fn limit(&self) -> usize {
        self.cap.load(Relaxed).min(self.allocator.total_bytes())
    }

    /// Counts `bytes` as held, if the cap allows.
    fn hold(&self, bytes: usize) -> bool {
        let limit = self.limit();
        self.held.fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|&n| n <= limit)).is_ok()
    }

    fn obtain(&self, bytes: usize) -> Result<Option<Block>> {
        if !self.hold(bytes) {
            return Ok(None);
        }
        let data = self.allocator.allocate(bytes);
        if let Ok(Some(_)) = data {
            self.allocations.fetch_add(1, Relaxed);
            self.note_peak();
        } else {
            self.held.fetch_sub(bytes, Relaxed);
        }
        Ok(data?.map(|data| Block { data, bytes }))
    }

    fn note_peak(&self) {
        self.peak.fetch_max(self.held.load(Relaxed).saturating_sub(self.idle.load(Relaxed)), Relaxed);
    }

    fn give_back(&self, block: Block) {
        // SAFETY: the block came from `obtain`, and has just left its shelf.
        unsafe { self.allocator.free(block.data, block.bytes) };
        self.held.fetch_sub(block.bytes, Relaxed);
    }
}

impl Depot {
    fn lock(&self) -> MutexGuard<'_, Shelf> {
        lock(self.shelf.get())
    }

    fn take(&self, bytes: usize) -> Option<Block> {
        let block = self.lock().take(bytes)?;
        if self.is_large {
            self.source.idle.fetch_sub(block.bytes, Relaxed);
            self.source.note_peak();
        }
        Some(block)
    }

    fn put(&self, block: Block) {
        let mut room = SMALL_ROOM;
        if self.is_large {
            self.source.idle.fetch_add(block.bytes, Relaxed);
            let wanted = LARGE_ROOM_IN_PEAKS * self.source.peak.load(Relaxed);
            room = wanted.min(self.source.allocator.total_bytes() / MEMORY_PER_LARGE_ROOM);
        }
        let mut shelf = self.lock();
        shelf.put(block);
        self.shrink(shelf, room);
    }

    /// Returns the bytes freed.
    fn shrink(&self, mut shelf: MutexGuard<Shelf>, room: usize) -> usize {
        let evicted: Vec<Block> = iter::from_fn(|| shelf.evict(room)).collect();
        // Freeing may take long: a GPU's driver waits for every kernel that is running.
        drop(shelf);
        for &block in &evicted {
            self.source.give_back(block);
            if self.is_large {
                self.source.idle.fetch_sub(block.bytes, Relaxed);
            }
        }
        evicted.iter().map(|block| block.bytes).sum()
    }
}

impl Drop for Depot {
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
        self.source.held.fetch_sub(self.bytes, Relaxed);
    }
}
