//! Hands parts of a kernel to the gang.

use super::Skeleton;
use crate::ir::Inst;
use crate::llvm::{Reg, Ty};
use accel_runtime::native::services::{GRAIN, Service};

/// A box of indices that is not empty.
pub struct Piece {
    pub worker: Reg,
    pub start: Vec<Reg>,
    pub end: Vec<Reg>,
}

/// A space to be divided.
pub struct Space<'a> {
    pub shape: &'a [Reg],
    /// The powers of two at whose multiples each axis may be cut.
    pub minimum: &'a [i64],
    /// Of the whole space.
    pub work: Reg,
}

type Combine<'a> = dyn Fn(&[Reg], &[Reg]) -> Vec<Reg> + 'a;

/// The steps of an ordered job. See [`crate::sched::Ordered`].
pub struct Steps<'a> {
    /// Those of a total.
    pub types: &'a [Ty],
    pub buffer_bytes: i64,
    /// From a block's number and a buffer, to the block's total.
    pub prepare: &'a dyn Fn(Reg, Reg) -> Vec<Reg>,
    pub combine: &'a Combine<'a>,
    /// Gets the number, the same buffer, and the total of the blocks before, which for the first is zeros.
    pub finish: &'a dyn Fn(Reg, Reg, &[Reg]),
}

impl Skeleton<'_> {
    /// Runs `body` on pieces that tile the space of `inst`.
    pub(super) fn share(&self, inst: Inst, space: Space, body: impl FnOnce(&Piece)) {
        let Space { shape, minimum, work } = space;
        let (rank, zero) = (shape.len(), self.i64(0));
        let has_elements = shape.iter().fold(self.bool(true), |all, &extent| self.and(all, self.less(zero, extent)));
        self.when(has_elements, || {
            if self.stays_inline(inst) {
                return body(&Piece { worker: zero, start: vec![zero; rank], end: shape.to_vec() });
            }
            let closure = self.closure("piece", |arguments| {
                let words = self.load_words(arguments, &vec![zero.ty(); 1 + 2 * rank]);
                body(&Piece { worker: words[0], start: words[1..=rank].to_vec(), end: words[1 + rank..].to_vec() });
            });
            let whole = self.words(&[&vec![zero; 1 + rank], shape].concat());
            let together = || {
                let minimum = self.table(&minimum.iter().flat_map(|least| least.to_le_bytes()).collect::<Vec<_>>());
                let arguments = [
                    self.words(&[closure.function, closure.captured]),
                    self.i64(rank as i64),
                    self.word(whole, 1 + rank),
                    minimum,
                    work,
                    self.i64(self.has_even_work(inst).into()),
                ];
                self.leave_if(self.non_zero(self.service(Service::Share, self.int_type(32), &arguments)));
            };
            self.either(self.less(work, self.i64(2 * GRAIN)), || self.invoke(closure, whole), together);
        });
    }

    /// Runs `body` on each index of `piece` but for its last axis, which is left at the start.
    pub(super) fn each_row(&self, piece: &Piece, body: &dyn Fn(&[Reg])) {
        let outer = piece.start.len() - 1;
        self.count_nested(&piece.start[..outer], &piece.end[..outer], &|row| {
            body(&[row, &piece.start[outer..]].concat())
        });
    }

    /// Returns the total of all the blocks, or zeros if there are none.
    pub(super) fn in_order(&self, blocks: Reg, steps: Steps) -> Vec<Reg> {
        let Steps { types, buffer_bytes, prepare, combine, finish } = steps;
        let leading = [self.int_type(64), self.pointer_type()];
        let closures = [
            self.closure("prepare", |arguments| {
                let words = self.load_words(arguments, &leading);
                self.store_words(arguments, &prepare(words[0], words[1]));
            }),
            self.closure("combine", |arguments| {
                let words = self.load_words(arguments, &types.repeat(2));
                self.store_words(arguments, &combine(&words[..types.len()], &words[types.len()..]));
            }),
            self.closure("finish", |arguments| {
                let words = self.load_words(arguments, &[&leading, types].concat());
                finish(words[0], words[1], &words[2..]);
            }),
        ];
        let closures = self.words(&closures.map(|closure| [closure.function, closure.captured]).concat());
        let total = self.words(&vec![self.i64(0); types.len()]);
        let arguments = [closures, blocks, self.i64(buffer_bytes), total, self.i64(types.len() as i64)];
        self.leave_if(self.non_zero(self.service(Service::InOrder, self.int_type(32), &arguments)));
        self.load_words(total, types)
    }
}
