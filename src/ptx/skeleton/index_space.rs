//! From row-major offsets to the indices that the element function of a `Generate` or a `Permute` takes.

use crate::analysis::Collapse;
use crate::ir::{Function, Inst, Region, Value};
use crate::llvm::Reg;
use crate::ptx::code::{Batch, Streams, Thread};

pub struct IndexSpace<'f> {
    f: &'f Function,
    shape: &'f [Value],
    body: Region,
    /// The offset, if the body needs its indices only to rebuild that. Then nothing is divided.
    offset: Option<Value>,
    /// Whether it is the kernel's own space, for whose extents the host has passed reciprocals.
    is_outermost: bool,
}

impl<'f> IndexSpace<'f> {
    pub fn of(f: &'f Function, inst: Inst) -> Self {
        let shape = f.op(inst).space().unwrap_or_default();
        let body = f.op(inst).regions()[0];
        let mut offset = None;
        if !shape.is_empty() {
            let collapse = Collapse::of(f, shape, body);
            if collapse.axes == shape.len() {
                offset = collapse.offset;
            }
        }
        IndexSpace { f, shape, body, offset, is_outermost: !f.in_parallel(f.region_of(inst)) }
    }

    /// The body's reads that advance with the offset. The arguments are those of [`Streams::of`].
    pub fn streams(&self, written: &[Value], longest: usize) -> Streams {
        let f = self.f;
        let body = self.body;
        match (self.offset, self.shape.last().zip(f.parameters(body).last())) {
            (Some(offset), _) => Streams::of(f, body, offset, written, longest),
            // No run may reach into the next row.
            (None, Some((&width, &column))) => {
                Streams::of(f, body, column, written, longest).requiring_multiple(f, width)
            }
            (None, None) => Streams::none(body),
        }
    }

    pub fn index(&self, t: &Thread, offset: Reg) -> Vec<Reg> {
        match self.offset {
            Some(_) => [vec![t.i64(0); self.shape.len() - 1], vec![offset]].concat(),
            None if self.is_outermost => t.index_in_space(offset, &t.uniforms(self.shape)),
            None => t.unflatten(offset, &t.uniforms(self.shape)),
        }
    }

    /// The index of each item. A run stays within a row, so only the offset of its first item is divided.
    pub fn indices(&self, t: &Thread, batch: &Batch) -> Vec<Vec<Reg>> {
        let mut indices = Vec::new();
        for position in batch.positions().step_by(batch.run) {
            let first = self.index(t, position);
            for k in 0..batch.run as i64 {
                let mut index = first.clone();
                if let Some(column) = index.last_mut() {
                    *column = t.plus(*column, k);
                }
                indices.push(index);
            }
        }
        indices
    }
}
