//! Rows whose lengths only the device finds out, such as segments. Blocks draw them from a work queue.
//!
//! A row goes through *rounds* of ever wider teams until one finds it short enough. The first three take place within a
//! block, on a batch of rows and with lists in shared memory. Longer rows are listed in global memory for a launch
//! that gives each a block, and the longest for launches that split them. So the host never waits for the lengths.

use super::row::{Nest, Part};
use super::{Operands, Skeleton};
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, ModuleBuilder, Space, Team, Thread, WARP};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::segments::{
    self as recipe, BatchesArguments, ListedArguments, MAX_BATCH, MAX_SHORT_ROW,
};

struct Round {
    /// Of the teams.
    width: i64,
    longest_row: i64,
}

/// Those within a block.
const ROUNDS: [Round; 3] = [
    Round { width: 1, longest_row: 8 },
    Round { width: 8, longest_row: 128 },
    Round { width: WARP, longest_row: MAX_SHORT_ROW },
];
const LAST_ROUND: i64 = ROUNDS.len() as i64 - 1;

pub struct Segments(pub Nest);

/// Adds to a list of rows in global memory, which is in no particular order.
fn append(t: &Thread, [count, rows]: [Reg; 2], row: Reg) {
    t.put(t.global(rows), t.take(Space::Global, t.global(count), t.i64(1)), row);
}

/// A property of the round with that `number`, as an `i32`.
fn of_round(t: &Thread, number: Reg, property: impl Fn(&Round) -> i64) -> Reg {
    let mut chosen = t.i32(1);
    for (candidate, round) in (0..).zip(&ROUNDS) {
        chosen = t.select(t.equal(number, t.i32(candidate)), t.i32(property(round)), chosen);
    }
    chosen
}

impl Segments {
    /// Tells the team's first thread whether the row was longer than `limit`.
    fn try_row(&self, t: &Thread, team: Team, row: Reg, limit: Reg, part: Part) -> Reg {
        let is_too_long = t.var(t.bool(false));
        t.guarded(|| self.0.row(t, team, row, Part { limit: Some((limit, is_too_long)), ..part }));
        t.and(t.get(is_too_long), t.is_zero(team.rank))
    }

    fn batches(&self, t: &Thread, arguments: BatchesArguments<Reg>) {
        let BatchesArguments { queue, rows, batch, storage, long_count, long_rows } = arguments;
        // For each round but the first, how many rows it has and their places in the batch.
        let half = t.int_type(32);
        let (counts, lists) = (t.shared(half, LAST_ROUND), t.shared(half, LAST_ROUND * MAX_BATCH));
        let count_for = |round: Reg| t.at(half, counts, t.plus(round, -1));
        let listed = |round: Reg, k: Reg| t.at(half, lists, t.add(t.times(t.plus(round, -1), MAX_BATCH), k));
        let clear = || (1..=LAST_ROUND).for_each(|round| _ = t.store(count_for(t.i32(round)), t.i32(0)));
        let run_round = |first: Reg, round: Reg| {
            let width = of_round(t, round, |round| round.width);
            let limit = of_round(t, round, |round| round.longest_row);
            let team = Team::new(t, width, 0).within_warp(t);
            let or_listed =
                |first: Reg, address: Reg| t.attempt(t.non_zero(round), &[first], || vec![t.load(half, address)])[0];
            let count = or_listed(t.narrow(t.min(batch, t.sub(rows, first))), count_for(round));
            let (number, teams) = team.in_block(t);
            t.step(t.narrow(number), count, t.narrow(teams), |k| {
                let place = or_listed(k, listed(round, k));
                let (row, next) = (t.add(first, t.wide(place)), t.plus(round, 1));
                let part = Part::whole(t, t.sub(t.thread_in_grid(), t.wide(team.rank)), t.global(storage));
                t.when(self.try_row(t, team, row, t.wide(limit), part), || {
                    let pass_on = || _ = t.store(listed(next, t.take(Space::Shared, count_for(next), t.i32(1))), place);
                    t.either(t.less(round, t.i32(LAST_ROUND)), pass_on, || append(t, [long_count, long_rows], row));
                });
            });
            t.barrier();
        };
        t.work_queue(t.global(queue), t.div_ceil(rows, batch), clear, |ticket| {
            t.step(t.i32(0), t.i32(LAST_ROUND + 1), t.i32(1), |round| run_round(t.mul(ticket, batch), round));
        });
    }

    fn listed(&self, t: &Thread, arguments: ListedArguments<Reg>) {
        let ListedArguments { queue, count, rows, limit, all_pieces, phase, spreads, partials, storage, .. } =
            arguments;
        let ListedArguments { long_count, long_rows, .. } = arguments;
        let (word, team) = (t.int_type(64), Team::new(t, t.i32(BLOCK), self.0.fields));
        let count = t.load(word, t.global(count));
        t.leave_if(t.is_zero(count));
        let pieces = t.max(t.div(all_pieces, count), t.i64(1));
        // With too many rows to split, the first phase does them whole.
        let is_whole = t.equal(pieces, t.i64(1));
        t.leave_if(t.and(is_whole, t.non_zero(phase)));
        let run_task = |task: Reg| {
            let (entry, piece) = (t.rem(task, count), t.div(task, count));
            let (row, slot) = (t.fetch(word, t.global(rows), entry), t.select(is_whole, t.block(), entry));
            let part =
                Part { pieces, piece, phase, partials: t.global(partials), ..Part::whole(t, slot, t.global(storage)) };
            t.when(self.try_row(t, team, row, limit, part), || append(t, [long_count, long_rows], row));
        };
        t.work_queue(t.global(queue), t.select(t.non_zero(spreads), t.mul(count, pieces), count), || (), run_task);
    }
}

impl Skeleton for Segments {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Segments, |t, own| self.batches(t, own));
        module.entry(EntryPoint::LongSegments, |t, own| self.listed(t, own));
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Segments(recipe::Segments(self.0.recipe(operands)))
    }

    fn describe(&self) -> String {
        "rows from a work queue, each with 1 to 256 threads or more, by its length".into()
    }
}
