//! Shares rows among threads, and partitions a long row into buckets that are then sorted on their own.

use super::buckets::Buckets;
use super::cached::{self, Sorter};
use super::key::{Key, KeySummary};
use super::records::{Records, RecordsMut};
use super::scatter::Scatter;
use super::tiny;
use crate::error::Result;
use crate::native::team::{Plain, Scratch, Team};
use std::ops::Range;
use std::sync::OnceLock;

/// The fewest records that are worth sorting on another thread.
const SORT_GRAIN: usize = 2048;

/// The grain of a pass that does little with each record. Such a pass also checks for cancellation after each grain.
const PASS_GRAIN: usize = 16 << 10;

/// Work is cut into at least this many pieces for each thread, so that they end at about the same time.
const PIECES_PER_THREAD: usize = 4;

type SortRows<'a, K, P> = dyn Fn(Records<K, P>, RecordsMut<K, P>, Scratch) -> Result<()> + Sync + 'a;

pub fn sort_rows<K: Key, P: Plain>(
    team: Team,
    from: Records<K, P>,
    mut to: RecordsMut<K, P>,
    length: usize,
) -> Result<()> {
    let rows = from.keys.len() / length;
    let to = to.share();
    let for_rows = |team: Team, scratch_bytes, sort: &SortRows<K, P>| {
        team.run(rows, SORT_GRAIN.div_ceil(length), scratch_bytes, &|rows, scratch| {
            let range = rows.start * length..rows.end * length;
            // SAFETY: each row is in one piece.
            sort(from.part(range.clone()), unsafe { to.get_mut(range) }, scratch)
        })
    };
    let is_worth_sharing_a_row = rows < team.threads && length > 2 * PASS_GRAIN;
    if length <= tiny::max_records::<K>() {
        for_rows(team, 0, &|from, to, _| {
            tiny::sort_rows(from, to, length);
            Ok(())
        })
    } else if length <= cached::MAX_RECORDS && !is_worth_sharing_a_row {
        for_rows(team, Sorter::<K, P>::scratch_bytes(length), &|from, mut to, scratch| {
            let mut sorter = Sorter::new(scratch, length);
            to.copy_from(from);
            for start in (0..from.keys.len()).step_by(length) {
                sorter.sort(to.part(start..start + length));
            }
            Ok(())
        })
    } else if rows >= PIECES_PER_THREAD * team.threads {
        // There are enough rows to keep all threads busy, so one thread sorts each row.
        for_rows(team, 0, &|from, to, _| sort_into(team.alone(), from, to))
    } else {
        // All threads work together on one row after another.
        for_rows(team.alone(), 0, &|from, to, _| sort_into(team, from, to))
    }
}

fn sort_into<K: Key, P: Plain>(team: Team, from: Records<K, P>, mut to: RecordsMut<K, P>) -> Result<()> {
    let summary = summarise(team, from.keys)?;
    if summary.is_sorted {
        return copy(team, from, &mut to);
    }
    let buckets = partition(team, from, &mut to, summary)?;
    sort_buckets(team, to, buckets)
}

fn sort_in_place<K: Key, P: Plain>(team: Team, mut records: RecordsMut<K, P>) -> Result<()> {
    let summary = summarise(team, records.keys)?;
    let length = records.keys.len();
    if summary.is_sorted {
        return Ok(());
    }
    // The spare copy is freed before the buckets allocate theirs.
    let buckets = team.with_scratch(Scratch::record_bytes::<K, P>(length), |mut scratch| {
        let mut spare = scratch.take_records(length);
        copy(team, records.get(), &mut spare)?;
        partition(team, spare.get(), &mut records, summary)
    })?;
    sort_buckets(team, records, buckets)
}

/// Sorts each small bucket on one thread, and then each large one on all threads. The buckets do not overlap.
fn sort_buckets<K: Key, P: Plain>(team: Team, mut records: RecordsMut<K, P>, buckets: Vec<Range<usize>>) -> Result<()> {
    let max_small = cached::MAX_RECORDS.max(records.keys.len() / (PIECES_PER_THREAD * team.threads));
    let (small, large): (Vec<_>, Vec<_>) = buckets.into_iter().partition(|bucket| bucket.len() <= max_small);
    let max_cached = small.iter().map(Range::len).filter(|&length| length <= cached::MAX_RECORDS).max().unwrap_or(0);
    let shared = records.share();
    team.run(small.len(), 1, Sorter::<K, P>::scratch_bytes(max_cached), &|piece, scratch| {
        // SAFETY: each bucket is one piece.
        let bucket = unsafe { shared.get_mut(small[piece.start].clone()) };
        if bucket.keys.len() > max_cached {
            return sort_in_place(team.alone(), bucket);
        }
        Sorter::new(scratch, max_cached).sort(bucket);
        Ok(())
    })?;
    for bucket in large {
        sort_in_place(team, records.part(bucket))?;
    }
    Ok(())
}

/// Moves each record to its bucket, keeping their order there, and returns the buckets that are yet to be sorted.
fn partition<K: Key, P: Plain>(
    team: Team,
    from: Records<K, P>,
    to: &mut RecordsMut<K, P>,
    summary: KeySummary<K::Ordinal>,
) -> Result<Vec<Range<usize>>> {
    let buckets = Buckets::choose(from.keys, summary, size_of::<K>() + size_of::<P>());
    let chunks = Chunks::new(team, from.keys.len());
    let mut starts = chunks.map(&|chunk| {
        let mut counts = vec![0; buckets.count()];
        chunks.for_each_grain(chunk, |grain| buckets.tally(&from.keys[grain], &mut counts))?;
        Ok(counts)
    })?;
    let ranges = counts_to_starts(&mut starts);
    // SAFETY: the records are borrowed for writing.
    unsafe {
        team.fault_in(to.keys.as_mut_ptr(), to.keys.len())?;
        team.fault_in(to.payload.as_mut_ptr(), to.payload.len())?;
    }
    let to = to.share();
    team.run(chunks.count, 1, Scatter::<K, P>::scratch_bytes(buckets.count()), &|piece, scratch| {
        // SAFETY: the starts leave room for exactly the records that were counted for this chunk.
        let mut scatter = unsafe { Scatter::new(to, &starts[piece.start], scratch) };
        chunks.for_each_grain(piece.start, |grain| scatter.put(from.part(grain), buckets.finder()))?;
        scatter.finish();
        Ok(())
    })?;
    Ok(if buckets.are_exact() { Vec::new() } else { ranges })
}

/// Lays out the records by bucket and then by chunk. It replaces each chunk's count for each bucket with the index at
/// which those records start, and returns the range of each bucket.
fn counts_to_starts(chunks: &mut [Vec<usize>]) -> Vec<Range<usize>> {
    let buckets = chunks[0].len();
    let mut ranges = Vec::with_capacity(buckets);
    let mut next = 0;
    for bucket in 0..buckets {
        let start = next;
        for counts in chunks.iter_mut() {
            let count = counts[bucket];
            counts[bucket] = next;
            next += count;
        }
        ranges.push(start..next);
    }
    ranges
}

fn summarise<K: Key>(team: Team, keys: &[K]) -> Result<KeySummary<K::Ordinal>> {
    let chunks = Chunks::new(team, keys.len());
    let first = KeySummary::of(&keys[..1]);
    let summaries = chunks.map(&|chunk| {
        let mut summary = first;
        chunks.for_each_grain(chunk, |grain| {
            // This includes the key before the grain, to see a descent between two grains.
            let start = grain.start.saturating_sub(1);
            summary = summary.merge(KeySummary::of(&keys[start..grain.end]));
        })?;
        Ok(summary)
    })?;
    Ok(summaries.into_iter().fold(first, KeySummary::merge))
}

fn copy<K: Plain, P: Plain>(team: Team, from: Records<K, P>, to: &mut RecordsMut<K, P>) -> Result<()> {
    let to = to.share();
    team.run(from.keys.len(), PASS_GRAIN, 0, &|piece, _| {
        // SAFETY: pieces do not overlap.
        unsafe { to.get_mut(piece.clone()) }.copy_from(from.part(piece));
        Ok(())
    })
}

/// A row cut into a few parts for each thread, the same in every pass.
struct Chunks<'a> {
    team: Team<'a>,
    count: usize,
    length: usize,
}

impl<'a> Chunks<'a> {
    fn new(team: Team<'a>, length: usize) -> Self {
        let max_chunks = if team.threads == 1 { 1 } else { PIECES_PER_THREAD * team.threads };
        Chunks { team, count: length.div_ceil(PASS_GRAIN).min(max_chunks), length }
    }

    /// Computes a result for each chunk, in parallel.
    fn map<T: Send + Sync>(&self, compute: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<Vec<T>> {
        let results: Vec<_> = (0..self.count).map(|_| OnceLock::new()).collect();
        self.team.run(self.count, 1, 0, &|piece, _| {
            let chunk = piece.start;
            _ = results[chunk].set(compute(chunk)?);
            Ok(())
        })?;
        Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    fn for_each_grain(&self, chunk: usize, mut action: impl FnMut(Range<usize>)) -> Result<()> {
        let chunk_length = self.length.div_ceil(self.count);
        let end = self.length.min((chunk + 1) * chunk_length);
        for start in (chunk * chunk_length..end).step_by(PASS_GRAIN) {
            self.team.check_cancelled()?;
            action(start..end.min(start + PASS_GRAIN));
        }
        Ok(())
    }
}
