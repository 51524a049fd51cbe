//! A team folds a range.

use super::Team;
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, Batch, Batching, Elements, Layout, Monoid, Thread, WARP, WARPS};

/// How many terms one accumulator takes before it is added to the total, which keeps rounding errors small.
const MAX_TERMS: usize = 1024;
/// The most batches that those terms may come in. The range that they cover is a *span*.
const MAX_BATCHES: usize = 128;

impl Team {
    /// Folds the elements in `range`, and gives every thread the result. An empty range gives the identity, if any.
    /// The order in which they are combined does not depend on `batching.is_aligned`.
    pub fn fold(
        &self,
        t: &Thread,
        monoid: &Monoid,
        range: [Reg; 2],
        batching: Batching,
        elements: Elements,
    ) -> Vec<Reg> {
        let (total, warps) = match &monoid.identity {
            Some(identity) => (self.fold_in_any_order(t, monoid, identity, range, batching, elements), t.i32(WARPS)),
            None => self.fold_in_order(t, monoid, range, batching, elements),
        };
        let of_block = || self.lane_per_warp(t).fold_lanes(t, monoid, &self.totals_of_warps(t, &total), warps);
        t.attempt(self.is_block, &total, of_block)
    }

    /// Neighbouring threads read neighbouring runs, and combine their totals only at the end. Returns the warp's total.
    fn fold_in_any_order(
        &self,
        t: &Thread,
        monoid: &Monoid,
        identity: &[Reg],
        [start, end]: [Reg; 2],
        batching: Batching,
        elements: Elements,
    ) -> Vec<Reg> {
        let whole = batching.whole;
        let partial = Layout { items: batching.partial, run: batching.whole.run };
        let step = |layout: Layout| t.times(t.wide(self.width), layout.items as i64);
        let span = t.times(step(whole), (MAX_TERMS / whole.items).min(MAX_BATCHES) as i64);
        let total = monoid.start(t);
        let spans = t.var(t.i64(0));
        t.guarded(|| {
            t.for_range_by(t.add(start, t.times(t.wide(self.rank), whole.run as i64)), end, span, |first| {
                let first = t.opaque(first);
                let subtotal = monoid.start(t);
                let next = t.var(first);
                let span_end = t.add(first, span);
                let add = |batch: Batch| {
                    for (item, values) in batch.items.iter().zip(elements(&batch)) {
                        monoid.extend(t, &subtotal, t.bool(true), &t.select_all(item.is_in_range, &values, identity));
                    }
                };
                // Whole batches come first. The loop after this one takes the rest of the span.
                t.when(batching.is_aligned, || {
                    let limit = t.min(span_end, t.sub(end, whole.reach(t, self.width)));
                    let has_batch = || {
                        t.keep_rolled();
                        t.less(t.get(next), limit)
                    };
                    let add_whole = || {
                        add(whole.whole(t, t.opaque(t.get(next)), self.width));
                        t.increase(next, step(whole));
                    };
                    t.repeat_while(has_batch, add_whole);
                    t.when(t.less(span_end, end), || t.give_up_if(t.is_run_over()));
                });
                t.for_range_by(t.get(next), t.min(span_end, end), step(partial), |first| {
                    t.keep_rolled();
                    add(partial.partial(t, t.opaque(first), self.width, end));
                    t.poll();
                });
                monoid.add_block(t, &total, t.get(spans), &t.get_all(&subtotal));
                t.increase(spans, t.i64(1));
            });
        });
        self.fold_lanes(t, monoid, &t.get_all(&total), self.lanes)
    }

    /// Each warp takes a piece of the range, a tile at a time, and each lane neighbouring elements of the tile.
    /// Returns the warp's total, and how many warps had any elements.
    fn fold_in_order(
        &self,
        t: &Thread,
        monoid: &Monoid,
        [start, end]: [Reg; 2],
        batching: Batching,
        elements: Elements,
    ) -> (Vec<Reg>, Reg) {
        let layout = batching.whole;
        let items = batching.whole.items as i64;
        let length = t.sub(end, start);
        let tile = t.times(t.wide(self.lanes), items);
        let share = t.times(t.div_ceil(length, t.i64(BLOCK * items)), WARP * items);
        let piece = t.max(t.select(self.is_block, share, length), t.i64(1));
        let start = t.add(start, t.mul(piece, t.wide(t.div(self.rank, t.i32(WARP)))));
        let end = t.min(end, t.add(start, piece));
        let total = monoid.start(t);
        let zeros = t.zeros(&monoid.types);
        let in_warp = self.within_warp(t);
        let tiles = t.var(t.i64(0));
        let fold_batch = |batch: Batch| {
            let mut values = elements(&batch).into_iter();
            let mut sum = values.next().expect("a batch has an item");
            for (item, next) in batch.items[1..].iter().zip(values) {
                sum = monoid.combine_if(t, item.is_in_range, &sum, &next, &sum);
            }
            sum
        };
        t.guarded(|| {
            t.for_range_by(start, end, tile, |tile_start| {
                let first = t.add(tile_start, t.times(t.wide(self.lane), items));
                let alone = t.i32(1);
                let is_whole = t.and(batching.is_aligned, t.at_most(t.plus(first, items), end));
                let own = t.attempt(is_whole, &zeros, || fold_batch(layout.whole(t, first, alone)));
                let is_partial = t.and(t.not(is_whole), t.less(first, end));
                let own = t.attempt(is_partial, &own, || fold_batch(layout.partial(t, first, alone, end)));
                let count = t.div_ceil(t.min(t.sub(end, tile_start), tile), t.i64(items));
                let tile_total = self.fold_lanes(t, monoid, &own, t.narrow(count));
                monoid.add_block(t, &total, t.get(tiles), &tile_total);
                t.increase(tiles, t.i64(1));
                in_warp.poll(t);
            });
        });
        (t.get_all(&total), t.narrow(t.div_ceil(length, piece)))
    }
}
