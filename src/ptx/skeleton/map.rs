//! A `Generate` whose elements each take one thread, in a loop that strides by the size of the grid.

use super::{Skeleton, div_ceil};
use crate::analysis::Collapse;
use crate::error::Result;
use crate::ir::{Function, Inst, Op, Region, Value};
use crate::llvm::{Lanes, Reg, Val};
use crate::ptx::code::{BLOCK, ModuleBuilder, Thread, items_per_thread};
use crate::ptx::launch::Launch;

/// More blocks than fit at once, so that a slow multiprocessor is given fewer.
pub const WAVES: i64 = 4;

#[derive(Clone, Copy)]
pub struct Map {
    pub inst: Inst,
    pub items: usize,
}

impl Map {
    pub fn new(f: &Function, inst: Inst) -> Map {
        let body = f.op(inst).regions()[0];
        // Memory is kept busy by 16 bytes in flight for each thread, or as near to that as is cheap.
        let is_narrow = f.results(inst).iter().all(|&result| f.scalar(result).bytes() < 4);
        Map { inst, items: items_per_thread(f, &[body], f.yields(body), if is_narrow { 8 } else { 4 }) }
    }

    /// Computes the elements `first`, `first + stride`, ... of a batch, and likewise every `step` up to `end`.
    pub fn generate(
        &self,
        t: &Thread,
        [first, stride, step, end]: [Reg; 4],
        index_of: &dyn Fn(Reg, &[Reg]) -> Vec<Reg>,
    ) {
        let Op::Generate { ref shape, body } = *t.f.op(self.inst) else { unreachable!("a map is a `Generate`") };
        let (arrays, index_of) = (t.f.results(self.inst), indexer(t, shape, body, index_of));
        t.step(first, end, step, |first| {
            if self.items == 1 {
                let index: Vec<Val> = index_of(first).into_iter().map(Val::Uniform).collect();
                t.generate_element(body, &index, &t.values(arrays), Val::Uniform(first), Lanes::SCALAR);
            } else {
                let items = t.items(first, stride, end, self.items);
                for (item, values) in
                    items.iter().zip(t.in_lockstep(body, items.iter().map(|item| index_of(item.position))))
                {
                    t.when(item.is_real, || t.write_all(arrays, item.position, &values));
                }
            }
            t.poll();
        });
    }
}

/// From an offset in `shape` to the arguments of `body`. If that only rebuilds the offset, nothing is divided.
pub fn indexer<'i>(
    t: &Thread,
    shape: &[Value],
    body: Region,
    index_of: &'i dyn Fn(Reg, &[Reg]) -> Vec<Reg>,
) -> impl Fn(Reg) -> Vec<Reg> + use<'i> {
    let is_flat = !shape.is_empty() && Collapse::of(t.f, shape, body).axes == shape.len();
    let (extents, zero) = (t.uniforms(shape), t.i64(0));
    move |offset| {
        if is_flat { [vec![zero; extents.len() - 1], vec![offset]].concat() } else { index_of(offset, &extents) }
    }
}

impl Skeleton for Map {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry("map", |t, [size]| {
            let tile = BLOCK * self.items as i64;
            let first = t.add(t.times(t.block(), tile), t.wide(t.thread()));
            self.generate(t, [first, t.i32(BLOCK), t.times(t.blocks(), tile), size], &|offset, shape| {
                t.index_in_space(offset, shape)
            });
        });
    }

    fn launch(&self, launch: &mut Launch) -> Result<()> {
        let size = launch.space_size(self.inst);
        launch.run("map", div_ceil(size, BLOCK * self.items as i64).min(WAVES * launch.resident("map")), &[size])
    }

    fn describe(&self) -> String {
        format!("grid-stride loop, {} in flight per thread", self.items)
    }
}
