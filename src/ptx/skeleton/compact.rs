//! Filters in one pass. Votes place the kept elements within a warp, and look-back places the tile.

use super::{Skeleton, div_ceil};
use crate::error::Result;
use crate::ir::{Function, Inst, Region};
use crate::llvm::Reg;
use crate::ptx::code::{BLOCK, LookBack, ModuleBuilder, Monoid, Team, Thread, WARPS, items_per_thread};
use crate::ptx::launch::Launch;

/// The words of a tile's status, for a 64-bit count.
const STATUS_WORDS: i64 = 2;

pub struct Compact {
    inst: Inst,
    element: Region,
    items: usize,
}

impl Compact {
    pub fn new(f: &Function, inst: Inst) -> Compact {
        let element = f.op(inst).regions()[0];
        Compact { inst, element, items: items_per_thread(f, &[element], &f.yields(element)[1..], 16) }
    }

    fn tile(&self, t: &Thread, team: &Team, look_back: LookBack, length: Reg) {
        let (arrays, types) = (t.f.results(self.inst), t.types_of(t.f.yields(self.element)));
        let items = team.tile_items(t, t.times(look_back.tile, BLOCK * self.items as i64), length, self.items);
        let values = team.tile_values(t, &types, &items, &|items| {
            t.in_lockstep(self.element, items.iter().map(|item| vec![item.position]))
        });
        let kept: Vec<Reg> = items.iter().zip(&values).map(|(item, values)| t.and(item.is_real, values[0])).collect();
        // Voting again later is cheaper than a register for each place.
        let vote = |is_kept: Reg| t.ballot(t.i32(-1), is_kept);
        let count = |lanes: Reg| t.apply("ctpop", &[lanes]);
        let in_warp = kept.iter().fold(t.i32(0), |sum, &is_kept| t.add(sum, count(vote(is_kept))));
        let [in_tile, earlier_warps] = [0; 2].map(|zero| t.var(t.i32(zero)));
        team.each_warp(t, &[in_warp], t.i32(WARPS), |warp, count| {
            t.increase(in_tile, count[0]);
            t.increase(earlier_warps, t.select(t.less(warp, t.warp()), count[0], t.i32(0)));
        });
        let in_tile = t.wide(t.get(in_tile));
        let earlier_tiles = look_back.run(t, &Monoid::count(t), &[in_tile])[0];
        t.when(t.and(t.not(look_back.has_successor), t.is_zero(t.thread())), || {
            t.give_back(&[t.add(earlier_tiles, in_tile)])
        });

        // The caller's array may be too short, which the host reports once it has the count.
        let (room, mut before) = (arrays.first().map_or(t.i64(0), |&array| t.size(array)), t.get(earlier_warps));
        for (&is_kept, values) in kept.iter().zip(&values) {
            let lanes = vote(is_kept);
            let place = t.add(earlier_tiles, t.wide(t.add(before, t.count_before(lanes))));
            t.when(t.and(is_kept, t.less(place, room)), || t.write_all(arrays, place, &values[1..]));
            before = t.add(before, count(lanes));
        }
    }
}

impl Skeleton for Compact {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry("compact", |t, [length, tiles, queue]| {
            let (team, queue) = (Team::new(t, t.i32(BLOCK), 1), t.global(queue));
            let statuses = t.word(queue, LookBack::GAP as usize);
            t.work_queue(
                queue,
                tiles,
                || (),
                |tile| {
                    self.tile(
                        t,
                        &team,
                        LookBack { statuses, tile, has_successor: t.less(t.plus(tile, 1), tiles) },
                        length,
                    );
                },
            );
        });
    }

    fn launch(&self, launch: &mut Launch) -> Result<()> {
        let length = launch.space_size(self.inst);
        let tiles = div_ceil(length, BLOCK * self.items as i64).max(1);
        let queue = launch.zeroed(8 * (LookBack::GAP + tiles * STATUS_WORDS))?;
        launch.run("compact", tiles.min(launch.resident("compact")), &[length, tiles, queue])
    }

    fn describe(&self) -> String {
        format!("one pass with look-back, {} in flight per thread", self.items)
    }
}
