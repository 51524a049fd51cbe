//! Rows whose lengths only the device finds out, such as segments. Blocks draw them from a work queue.
//!
//! A row goes through *rounds* of ever wider teams until one finds it short enough. The first three take place within a
//! block, on a batch of rows and with lists in shared memory. Longer rows are listed in global memory for a launch
//! that gives each a block, and the longest for launches that split them. So the host never waits for the lengths.

use super::row::{Nest, Part, Phase};
use super::{Skeleton, div_ceil};
use crate::error::Result;
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, ModuleBuilder, Space, Team, Thread};
use crate::ptx::launch::Launch;

/// The width of the teams in each round within a block, and the longest row that they keep.
const ROUNDS: [(i64, i64); 3] = [(1, 8), (4, 128), (32, 4096)];
const MAX_BATCH: i64 = 1024;
/// A visit to the queue is slow, but each block should make a few, to even out the load.
const VISITS: i64 = 4;
/// Rows are split into about this many pieces for each block that the device can run, and each into no more.
const PIECES_PER_BLOCK: i64 = 4;

pub struct Segments(pub Nest);

/// Rows in global memory, in no particular order.
#[derive(Clone, Copy)]
struct List {
    count: Reg,
    rows: Reg,
}

impl List {
    fn append(&self, t: &Thread, row: Reg) {
        t.put(self.rows, t.take(Space::Global, self.count, t.i64(1)), row);
    }
}

impl Segments {
    /// Tells the team's first thread whether the row was longer than `limit`.
    fn try_row(&self, t: &Thread, team: Team, row: Reg, limit: Reg, part: Part) -> Reg {
        let is_too_long = t.var(t.bool(false));
        t.guarded(|| self.0.row(t, team, row, Part { limit: Some((limit, is_too_long)), ..part }));
        t.and(t.get(is_too_long), t.is_zero(team.rank))
    }

    /// `width` and `limit` are the same throughout a block, so one entry serves all launches.
    fn work(&self, t: &Thread, own: [Reg; 13]) {
        let [
            queue,
            rows,
            batch,
            from_count,
            from_rows,
            to_count,
            to_rows,
            limit,
            all_pieces,
            phase,
            spreads,
            partials,
            storage,
        ] = own;
        let (word, half) = (t.int_type(64), t.int_type(32));
        let is_listed = t.non_zero(from_rows);
        let [from, to] = [(from_count, from_rows), (to_count, to_rows)]
            .map(|(count, rows)| List { count: t.global(count), rows: t.global(rows) });
        let rows = t.attempt(is_listed, &[rows], || vec![t.load(word, from.count)])[0];
        t.leave_if(t.is_zero(rows));
        let pieces = t.max(t.div(all_pieces, rows), t.i64(1));
        // With too many rows to split, the first phase does them whole.
        t.leave_if(t.and(t.equal(pieces, t.i64(1)), t.non_zero(phase)));
        let tasks = t.select(t.non_zero(spreads), t.mul(rows, pieces), rows);

        let rounds = t.select(is_listed, t.i32(1), t.i32(ROUNDS.len() as i64));
        let (counts, lists) =
            (t.shared(half, ROUNDS.len() as i64), t.shared(half, (ROUNDS.len() as i64 - 1) * MAX_BATCH));
        let clear = || (1..ROUNDS.len()).for_each(|round| t.put(counts, t.i32(round as i64), t.i32(0)));
        let in_list = |round: Reg, place: Reg| t.at(half, lists, t.add(t.times(t.plus(round, -1), MAX_BATCH), place));
        t.work_queue(t.global(queue), t.div_ceil(tasks, batch), clear, |ticket| {
            let first = t.mul(ticket, batch);
            t.step(t.i32(0), rounds, t.i32(1), |round| {
                let of_round = |field: fn((i64, i64)) -> i64| {
                    (0..)
                        .zip(ROUNDS)
                        .fold(t.i64(0), |other, (k, row)| t.select(t.equal(round, t.i32(k)), t.i64(field(row)), other))
                };
                let team = Team::new(t, t.select(is_listed, t.i64(BLOCK), of_round(|round| round.0)), self.0.fields);
                let limit = t.select(is_listed, limit, of_round(|round| round.1));
                let whole_batch = t.min(batch, t.sub(tasks, first));
                let count =
                    t.attempt(t.non_zero(round), &[whole_batch], || vec![t.wide(t.fetch(half, counts, round))])[0];
                let (number, teams) = team.in_block(t);
                t.step(number, count, teams, |place| {
                    let place = t.narrow(place);
                    let place = t.attempt(t.non_zero(round), &[place], || vec![t.load(half, in_list(round, place))])[0];
                    let task = t.add(first, t.wide(place));
                    let found =
                        t.attempt(is_listed, &[task, t.i64(0), t.sub(t.thread_in_grid(), t.wide(team.rank))], || {
                            let entry = t.rem(task, rows);
                            vec![
                                t.fetch(word, from.rows, entry),
                                t.div(task, rows),
                                t.select(t.equal(pieces, t.i64(1)), t.block(), entry),
                            ]
                        });
                    let [row, piece, slot] = [0, 1, 2].map(|k| found[k]);
                    let (partials, storage) = (t.global(partials), t.global(storage));
                    let part = Part { pieces, piece, phase, slot, partials, storage, limit: None };
                    t.when(self.try_row(t, team, row, limit, part), || {
                        let next = t.plus(round, 1);
                        let pass_on = || {
                            _ = t.store(in_list(next, t.take(Space::Shared, t.at(half, counts, next), t.i32(1))), place)
                        };
                        t.either(t.less(next, rounds), pass_on, || to.append(t, row));
                    });
                });
                t.barrier();
            });
        });
    }
}

impl Skeleton for Segments {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry("segments", |t, own| self.work(t, own));
    }

    fn launch(&self, launch: &mut Launch) -> Result<()> {
        let nest = &self.0;
        let (rows, storage_bytes) = (nest.rows(launch), nest.storage(launch));
        if rows == 0 {
            return Ok(());
        }
        let resident = launch.resident("segments");
        let blocks = launch.affordable(resident.min(rows), storage_bytes.saturating_mul(BLOCK));
        let storage = launch.temporary(storage_bytes.saturating_mul(blocks * BLOCK))?;
        let counters = launch.zeroed(8 * (4 + nest.phases.len() as i64))?;
        let counter = |k: i64| counters + 8 * k;
        let long = [counter(0), launch.temporary(8 * rows)?];
        let longest = [counter(1), launch.temporary(8 * rows)?];

        let batch = div_ceil(rows, VISITS * resident).min(MAX_BATCH);
        launch.run("segments", blocks, &[counter(2), rows, batch, 0, 0, long[0], long[1], 0, 0, 0, 0, 0, storage])?;
        // A block would be the last at work on any row longer than this.
        let limit = if nest.phases.is_empty() { i64::MAX } else { (resident * BLOCK).max(2 * ROUNDS[2].1) };
        launch.run(
            "segments",
            blocks,
            &[counter(3), 0, 1, long[0], long[1], longest[0], longest[1], limit, 0, 0, 0, 0, storage],
        )?;

        let all_pieces = PIECES_PER_BLOCK * resident;
        let partials = launch.temporary(nest.partial_bytes(all_pieces, 1))?;
        for (number, &phase) in (0..).zip(&nest.phases) {
            let spreads = i64::from(phase == Phase::Pieces);
            let own = [
                counter(4 + number),
                0,
                1,
                longest[0],
                longest[1],
                0,
                0,
                i64::MAX,
                all_pieces,
                number,
                spreads,
                partials,
                0,
            ];
            launch.run("segments", resident, &own)?;
        }
        Ok(())
    }

    fn describe(&self) -> String {
        "rows from a work queue, each with 1 to 256 threads or more, by its length".into()
    }
}
