//! Shares rows among threads, and breaks long ones into buckets.

use super::buckets::Buckets;
use super::cached::{self, Sorter};
use super::key::{Key, Survey};
use super::records::{Records, RecordsMut};
use super::scatter::Scatter;
use super::tiny;
use crate::error::Result;
use crate::native::team::{Plain, Scratch, Team};
use std::ops::Range;
use std::sync::OnceLock;

/// The fewest records that are worth sorting on another thread.
const SORT_GRAIN: usize = 2048;

/// The same for a pass that does little with each, and the most between two checks for cancellation in one.
const PASS_GRAIN: usize = 16 << 10;

/// Work is cut into at least this many pieces for each thread, so that they end at about the same time.
const PIECES_PER_THREAD: usize = 4;

type SortSome<'a, K, P> = dyn Fn(Records<K, P>, RecordsMut<K, P>, Scratch) -> Result<()> + Sync + 'a;

pub fn sort_rows<K: Key, P: Plain>(
    team: Team,
    from: Records<K, P>,
    mut to: RecordsMut<K, P>,
    length: usize,
) -> Result<()> {
    let (rows, to) = (from.keys.len() / length, to.share());
    let for_rows = |team: Team, scratch_bytes, sort: &SortSome<K, P>| {
        team.run(rows, SORT_GRAIN.div_ceil(length), scratch_bytes, &|rows, scratch| {
            let range = rows.start * length..rows.end * length;
            // SAFETY: each row is in one piece.
            sort(from.part(range.clone()), unsafe { to.get_mut(range) }, scratch)
        })
    };
    let threads_to_spare = rows < team.threads && length > 2 * PASS_GRAIN;
    if length <= tiny::most::<K>() {
        for_rows(team, 0, &|from, to, _| {
            tiny::sort_rows(from, to, length);
            Ok(())
        })
    } else if length <= cached::MOST && !threads_to_spare {
        for_rows(team, Sorter::<K, P>::scratch_bytes(length), &|from, mut to, scratch| {
            let mut sorter = Sorter::new(scratch, length);
            to.copy_from(from);
            (0..from.keys.len()).step_by(length).for_each(|start| sorter.sort(to.part(start..start + length)));
            Ok(())
        })
    } else if rows >= PIECES_PER_THREAD * team.threads {
        for_rows(team, 0, &|from, to, _| sort_into(team.alone(), from, to))
    } else {
        for_rows(team.alone(), 0, &|from, to, _| sort_into(team, from, to))
    }
}

fn sort_into<K: Key, P: Plain>(team: Team, from: Records<K, P>, mut to: RecordsMut<K, P>) -> Result<()> {
    let survey = survey(team, from.keys)?;
    if survey.sorted {
        return copy(team, from, &mut to);
    }
    let buckets = partition(team, from, &mut to, survey)?;
    sort_buckets(team, to, buckets)
}

fn sort_in_place<K: Key, P: Plain>(team: Team, mut records: RecordsMut<K, P>) -> Result<()> {
    let (survey, length) = (survey(team, records.keys)?, records.keys.len());
    if survey.sorted {
        return Ok(());
    }
    // The copy is gone before the buckets need theirs.
    let buckets = team.with_scratch(Scratch::record_bytes::<K, P>(length), |mut scratch| {
        let mut spare = scratch.take_records(length);
        copy(team, records.get(), &mut spare)?;
        partition(team, spare.get(), &mut records, survey)
    })?;
    sort_buckets(team, records, buckets)
}

/// The buckets do not overlap.
fn sort_buckets<K: Key, P: Plain>(team: Team, mut records: RecordsMut<K, P>, buckets: Vec<Range<usize>>) -> Result<()> {
    let fair = cached::MOST.max(records.keys.len() / (PIECES_PER_THREAD * team.threads));
    let (for_one, for_all): (Vec<_>, Vec<_>) = buckets.into_iter().partition(|bucket| bucket.len() <= fair);
    let most = for_one.iter().map(Range::len).filter(|&length| length <= cached::MOST).max().unwrap_or(0);
    let shared = records.share();
    team.run(for_one.len(), 1, Sorter::<K, P>::scratch_bytes(most), &|piece, scratch| {
        // SAFETY: each bucket is one piece.
        let bucket = unsafe { shared.get_mut(for_one[piece.start].clone()) };
        if bucket.keys.len() > most {
            return sort_in_place(team.alone(), bucket);
        }
        Sorter::new(scratch, most).sort(bucket);
        Ok(())
    })?;
    for_all.into_iter().try_for_each(|bucket| sort_in_place(team, records.part(bucket)))
}

/// Moves each record to its bucket, keeping their order there, and returns the buckets that are yet to be sorted.
fn partition<K: Key, P: Plain>(
    team: Team,
    from: Records<K, P>,
    to: &mut RecordsMut<K, P>,
    survey: Survey<K::Rank>,
) -> Result<Vec<Range<usize>>> {
    let buckets = Buckets::choose(from.keys, survey, size_of::<K>() + size_of::<P>());
    let chunks = Chunks::new(team, from.keys.len());
    let mut starts = chunks.map(&|chunk| {
        let mut counts = vec![0; buckets.count()];
        chunks.for_grains(chunk, |grain| buckets.tally(&from.keys[grain], &mut counts))?;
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
        chunks.for_grains(piece.start, |grain| scatter.put(from.part(grain), buckets.finder()))?;
        scatter.finish();
        Ok(())
    })?;
    Ok(if buckets.are_exact() { Vec::new() } else { ranges })
}

/// Lays out the records by bucket and then by chunk, given how many each chunk has for each bucket.
fn counts_to_starts(chunks: &mut [Vec<usize>]) -> Vec<Range<usize>> {
    let (buckets, mut next) = (chunks[0].len(), 0);
    let lay_out = |bucket: usize| {
        let start = next;
        chunks.iter_mut().for_each(|counts: &mut Vec<usize>| next += std::mem::replace(&mut counts[bucket], next));
        start..next
    };
    (0..buckets).map(lay_out).collect()
}

fn survey<K: Key>(team: Team, keys: &[K]) -> Result<Survey<K::Rank>> {
    let (chunks, first) = (Chunks::new(team, keys.len()), Survey::of(&keys[..1]));
    let surveys = chunks.map(&|chunk| {
        let mut survey = first;
        chunks
            .for_grains(chunk, |grain| survey = survey.merge(Survey::of(&keys[grain.start.max(1) - 1..grain.end])))?;
        Ok(survey)
    })?;
    Ok(surveys.into_iter().fold(first, Survey::merge))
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
        let most = if team.threads == 1 { 1 } else { PIECES_PER_THREAD * team.threads };
        Chunks { team, count: length.div_ceil(PASS_GRAIN).min(most), length }
    }

    fn map<T: Send + Sync>(&self, result: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<Vec<T>> {
        let results: Vec<_> = (0..self.count).map(|_| OnceLock::new()).collect();
        self.team.run(self.count, 1, 0, &|piece, _| result(piece.start).map(|it| _ = results[piece.start].set(it)))?;
        Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    fn for_grains(&self, chunk: usize, mut action: impl FnMut(Range<usize>)) -> Result<()> {
        let each = self.length.div_ceil(self.count);
        let end = self.length.min((chunk + 1) * each);
        for start in (chunk * each..end).step_by(PASS_GRAIN) {
            self.team.check_cancelled()?;
            action(start..end.min(start + PASS_GRAIN));
        }
        Ok(())
    }
}
