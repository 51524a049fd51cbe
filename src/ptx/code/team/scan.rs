//! A team scans a tile.

use super::Team;
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, Item, Layout, Monoid, Shuffle, Thread, WARP};

/// A thread's part of a tile that is to be scanned.
pub struct ScanTile<'s> {
    /// How many elements there are from the tile's start on.
    pub remaining: Reg,
    /// The items are in runs of this many, and those of a warp are neighbours.
    pub run: usize,
    pub items: &'s [Item],
    pub values: Vec<Vec<Reg>>,
}

impl Team {
    /// This thread's first item in the tile at `start`, and the number of lanes that take runs side by side. Each warp
    /// has a contiguous part of the tile.
    pub fn place_in_tile(&self, t: &Thread, start: Reg, layout: Layout) -> (Reg, Reg) {
        let earlier_warps = t.times(t.sub(self.rank, self.lane), layout.items as i64);
        (t.add(start, t.wide(t.add(earlier_warps, t.times(self.lane, layout.run as i64)))), self.lanes)
    }

    /// The inclusive scan of a tile. Each thread scans its runs by itself, so only their totals pass between lanes.
    ///
    /// `before` gets the tile's total, which means nothing unless the tile is full, and returns whether anything
    /// precedes the tile and the total of that.
    pub fn scan_tile(
        &self,
        t: &Thread,
        monoid: &Monoid,
        tile: ScanTile,
        before: impl FnOnce(&[Reg]) -> (Reg, Vec<Reg>),
    ) -> Vec<Vec<Reg>> {
        let ScanTile { remaining, run, items, mut values } = tile;
        // Values past the end reach only later places, so they matter only if the operator can fail.
        let is_wanted = |k: usize| t.or(t.bool(monoid.is_speculatable), items[k].is_in_range);
        let prefix = |exists: Reg, total: Vec<Reg>| Prefix::new(t, monoid, exists, total);

        // Scan each run, and find what precedes it within the warp.
        let mut prefixes = Vec::new();
        let mut warp_total: Option<Vec<Reg>> = None;
        for first in (0..items.len()).step_by(run) {
            for k in first + 1..first + run {
                values[k] = monoid.combine_if(t, is_wanted(k), &values[k - 1], &values[k], &values[k]);
            }
            let last = first + run - 1;
            let mut scanned = self.scan_lanes(t, monoid, &values[last], is_wanted(last));
            if let Some(earlier_runs) = &warp_total {
                scanned = monoid.combine_if(t, is_wanted(last), earlier_runs, &scanned, &scanned);
            }
            let below = self.shuffle_unless_alone(t, Shuffle::Below(t.i32(1)), &scanned);
            prefixes.push(match &warp_total {
                Some(earlier_runs) => prefix(t.bool(true), t.select_all(t.is_zero(self.lane), earlier_runs, &below)),
                None => prefix(t.non_zero(self.lane), below),
            });
            warp_total = Some(self.last_of(t, &scanned));
        }

        // Find what precedes the warp: earlier tiles, and earlier warps of this tile.
        let warp_total = warp_total.expect("a tile has an item");
        let both = t.attempt(self.is_block, &warp_total.repeat(2), || {
            let full_warps =
                t.div(t.narrow(t.min(remaining, t.i64(BLOCK * items.len() as i64))), t.i32(WARP * items.len() as i64));
            let (earlier_warps, total) = self.scan_warps(t, monoid, &warp_total, full_warps);
            [earlier_warps, total].concat()
        });
        let (earlier_warps, total) = both.split_at(warp_total.len());
        let (has_tiles, earlier_tiles) = before(total);
        let earlier_warps = prefix(t.at_most(t.i32(WARP), self.rank), earlier_warps.to_vec());
        let outer = prefix(has_tiles, earlier_tiles).then(t, monoid, &earlier_warps, is_wanted(0));

        // Combine both prefixes into each element.
        for (first, in_warp) in (0..).step_by(run).zip(prefixes) {
            let earlier = outer.then(t, monoid, &in_warp, is_wanted(first));
            for (k, value) in values.iter_mut().enumerate().skip(first).take(run) {
                *value = monoid.combine_if(t, t.and(earlier.exists, is_wanted(k)), &earlier.total, value, value);
            }
        }
        values
    }
}

/// The total of what comes before some element, if anything does.
struct Prefix {
    exists: Reg,
    total: Vec<Reg>,
}

impl Prefix {
    /// With an identity there always is one, which saves a selection for each element.
    fn new(t: &Thread, monoid: &Monoid, exists: Reg, total: Vec<Reg>) -> Prefix {
        match &monoid.identity {
            Some(identity) => Prefix { exists: t.bool(true), total: t.select_all(exists, &total, identity) },
            None => Prefix { exists, total },
        }
    }

    /// This prefix followed by `later`.
    fn then(&self, t: &Thread, monoid: &Monoid, later: &Prefix, is_wanted: Reg) -> Prefix {
        let either = t.select_all(self.exists, &self.total, &later.total);
        let has_both = t.and(t.and(self.exists, later.exists), is_wanted);
        let total = monoid.combine_if(t, has_both, &self.total, &later.total, &either);
        Prefix { exists: t.or(self.exists, later.exists), total }
    }
}
