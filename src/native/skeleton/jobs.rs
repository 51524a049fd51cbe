//! Hands parts of a kernel to the gang, as jobs.
//!
//! The body of a job becomes a closure, which the runtime calls on each thread. [`Skeleton::share`] runs independent
//! pieces in any order. [`Skeleton::in_order`] runs blocks that each need the total of those before them.

use super::{Bounds, Skeleton};
use crate::ir::Inst;
use crate::llvm::{Reg, Ty};
use accel_runtime::native::services::{GRAIN, Service};

/// A job with less work than two pieces runs on the calling thread.
pub const MIN_SHARED_WORK: i64 = 2 * GRAIN;

/// A box of indices that is not empty.
pub struct Piece {
    /// The number of the thread that runs the piece.
    pub worker: Reg,
    pub start: Vec<Reg>,
    pub end: Vec<Reg>,
}

impl Piece {
    pub(super) fn bounds(&self, axis: usize) -> Bounds {
        Bounds { start: self.start[axis], end: self.end[axis] }
    }
}

/// An index space to be divided into pieces.
pub struct Space<'a> {
    pub shape: &'a [Reg],
    /// The powers of two at whose multiples each axis may be cut.
    pub minimum: &'a [i64],
    /// The estimated work of the whole space.
    pub work: Reg,
}

type Combine<'a> = dyn Fn(&[Reg], &[Reg]) -> Vec<Reg> + 'a;

/// The steps of an ordered job. See [`crate::sched::Ordered`].
pub struct Steps<'a> {
    /// The types of a total's fields.
    pub types: &'a [Ty],
    pub buffer_bytes: i64,
    /// Gets a block's number and a buffer, and returns the block's total.
    pub prepare: &'a dyn Fn(Reg, Reg) -> Vec<Reg>,
    pub combine: &'a Combine<'a>,
    /// Gets the block's number, the same buffer, and the total of the earlier blocks. The first block gets zeros.
    pub finish: &'a dyn Fn(Reg, Reg, &[Reg]),
}

impl Skeleton<'_> {
    /// Runs `body` on pieces that tile the space of `inst`.
    pub(super) fn share(&self, inst: Inst, space: Space, body: impl FnOnce(&Piece)) {
        let Space { shape, minimum, work } = space;
        let rank = shape.len();
        let zero = self.i64(0);
        let has_elements = shape.iter().fold(self.bool(true), |all, &extent| self.and(all, self.less(zero, extent)));
        self.when(has_elements, || {
            if self.stays_inline(inst) {
                return body(&Piece { worker: zero, start: vec![zero; rank], end: shape.to_vec() });
            }
            // A piece is passed as words: the worker, the start on each axis, and the end on each axis.
            let closure = self.closure("piece", |arguments| {
                let words = self.load_words(arguments, &vec![zero.ty(); 1 + 2 * rank]);
                let (start, end) = words[1..].split_at(rank);
                body(&Piece { worker: words[0], start: start.to_vec(), end: end.to_vec() });
            });
            let whole_space = self.words(&[&vec![zero; 1 + rank], shape].concat());
            let on_this_thread = || self.invoke(closure, whole_space);
            let on_the_gang = || {
                let minimum = self.table(&minimum.iter().flat_map(|least| least.to_le_bytes()).collect::<Vec<_>>());
                let closure = self.words(&[closure.function, closure.captured]);
                let axes = self.i64(rank as i64);
                let extents = self.word(whole_space, 1 + rank);
                let is_even = self.i64(self.has_even_work(inst).into());
                self.fallible_service(Service::ParallelFor, &[closure, axes, extents, minimum, work, is_even]);
            };
            self.either(self.less(work, self.i64(MIN_SHARED_WORK)), on_this_thread, on_the_gang);
        });
    }

    /// Runs `body` on the first index of each row of `piece`.
    pub(super) fn each_row(&self, piece: &Piece, body: &dyn Fn(&[Reg])) {
        let outer = piece.start.len() - 1;
        self.count_nested(&piece.start[..outer], &piece.end[..outer], &|row| {
            body(&[row, &piece.start[outer..]].concat())
        });
    }

    /// Runs an ordered job. Returns the total of all the blocks, or zeros if there are none.
    pub(super) fn in_order(&self, blocks: Reg, steps: Steps) -> Vec<Reg> {
        let Steps { types, buffer_bytes, prepare, combine, finish } = steps;
        let number_and_buffer = [self.int_type(64), self.pointer_type()];
        let closures = [
            self.closure("prepare", |arguments| {
                let words = self.load_words(arguments, &number_and_buffer);
                self.store_words(arguments, &prepare(words[0], words[1]));
            }),
            self.closure("combine", |arguments| {
                let words = self.load_words(arguments, &types.repeat(2));
                self.store_words(arguments, &combine(&words[..types.len()], &words[types.len()..]));
            }),
            self.closure("finish", |arguments| {
                let words = self.load_words(arguments, &[&number_and_buffer, types].concat());
                finish(words[0], words[1], &words[2..]);
            }),
        ];
        let closures = self.words(&closures.map(|closure| [closure.function, closure.captured]).concat());
        let total = self.words(&vec![self.i64(0); types.len()]);
        let arguments = [closures, blocks, self.i64(buffer_bytes), total, self.i64(types.len() as i64)];
        self.fallible_service(Service::InOrder, &arguments);
        self.load_words(total, types)
    }
}
