//! Scans. The primitive is an inclusive scan without a seed, so the other kinds bring in the seed with their first
//! element, and read the array shifted by one where they need to.

use super::fold::builtin_operator;
use super::shapes::{inserted, removed, replaced};
use super::{Context, Kind, Term};
use crate::error::Result;
use crate::ir::{CompareOp, Direction, Op, Scalar, Value};

/// Which of the running totals a scan keeps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScanKind {
    /// The total after each element, without a seed, as in `scanl1`.
    Unseeded,
    /// The total before each element, as in `prescanl`.
    Exclusive,
    /// The total after each element, as in `postscanl`.
    Inclusive,
    /// The total before each element and the final one, as in `scanl`.
    Complete,
}

/// What a plain and a segmented scan have in common.
pub(super) struct Scanner<'a> {
    pub function: &'a Term,
    pub direction: Direction,
    kind: ScanKind,
    seed: Option<Term>,
}

impl<'a> Scanner<'a> {
    /// Takes the operator and any seed from the start of `arguments`, and returns the rest too.
    pub fn new(
        cx: &mut Context,
        direction: Direction,
        kind: ScanKind,
        arguments: &'a [Term],
    ) -> Result<(Self, &'a [Term])> {
        let (given, rest) = arguments.split_at(if kind == ScanKind::Unseeded { 1 } else { 2 });
        let array = cx.array_with_axes(&rest[0])?;
        let seed = given.get(1).map(|seed| cx.conform_to_element(seed, &array.term)).transpose()?;
        Ok((Scanner { function: &given[0], direction, kind, seed }, rest))
    }

    /// The offset from an index of the result to the element of the array that is scanned there.
    pub fn source_offset(&self) -> i64 {
        match (self.kind, self.direction) {
            (ScanKind::Exclusive | ScanKind::Complete, Direction::Left) => -1,
            (ScanKind::Exclusive, Direction::Right) => 1,
            _ => 0,
        }
    }

    /// The value to scan at one index. `starts` says whether the scan begins there, and `read` reads the array.
    pub fn element(&self, cx: &mut Context, starts: Value, read: impl FnOnce(&mut Context) -> Term) -> Result<Term> {
        let Some(seed) = &self.seed else { return Ok(read(cx)) };
        if self.kind != ScanKind::Inclusive {
            return cx.branch(starts, |_| Ok(seed.clone()), |cx| Ok(read(cx)));
        }
        let element = read(cx);
        let (a, b) = if self.direction == Direction::Left { (seed, &element) } else { (&element, seed) };
        cx.branch(starts, |cx| cx.combine(self.function, a, b), |_| Ok(element.clone()))
    }
}

/// The lines that a scan runs along.
pub(super) struct Lines<'a> {
    pub shape: &'a [Value],
    pub axis: usize,
    pub direction: Direction,
}

impl Context {
    /// The inclusive scan of `element`, of which `finish` keeps a part.
    pub(super) fn scan(
        &mut self,
        Lines { shape, axis, direction }: Lines,
        element: impl FnOnce(&mut Self, &[Value]) -> Result<Term>,
        operator: impl FnOnce(&mut Self, &Term, &Term) -> Result<Term>,
        finish: impl FnOnce(&Term) -> Term,
    ) -> Result<Term> {
        let index = self.open_indexed(shape.len());
        let like = element(self, &index)?;
        let element = self.ir.close(like.leaves());
        let operator = self.operator(&like, operator)?;
        let types = [vec![Scalar::I64; shape.len()], self.ir.scalar_types(&like.leaves())].concat();
        let scanned = self.open_element(&types).split_off(shape.len());
        let kept = finish(&like.with_leaves(scanned));
        let finish = self.ir.close(kept.leaves());
        let scan = Op::Scan { shape: shape.to_vec(), axis, direction, element, operator, finish };
        Ok(kept.with_leaves(self.ir.push(scan)))
    }

    /// The inclusive scan, from the left, of the integers `element(0)` to `element(length - 1)`.
    pub(super) fn scan_integers(
        &mut self,
        length: Value,
        element: impl FnOnce(&mut Self, Value) -> Result<Value>,
        operator: impl FnOnce(&mut Self, Value, Value) -> Value,
    ) -> Result<Value> {
        let totals = self.scan(
            Lines { shape: &[length], axis: 0, direction: Direction::Left },
            |cx, index| element(cx, index[0]).map(Term::Typed),
            |cx, a, b| Ok(operator(cx, a.first_leaf(), b.first_leaf()).into()),
            Term::clone,
        )?;
        Ok(totals.first_leaf())
    }
}

pub(super) fn scan(cx: &mut Context, direction: Direction, kind: ScanKind, arguments: &[Term]) -> Result<Term> {
    let (scanner, subject) = Scanner::new(cx, direction, kind, arguments)?;
    let (array, axis) = cx.array_along(&subject[0], subject.get(1))?;
    let mut shape = array.shape.clone();
    if kind == ScanKind::Complete {
        shape[axis] = cx.ir.add_constant(shape[axis], 1);
        cx.check_size(&shape);
    }
    let first = if direction == Direction::Left { cx.ir.i64(0) } else { cx.ir.add_constant(shape[axis], -1) };
    let element = |cx: &mut Context, index: &[Value]| {
        let starts = cx.ir.compare(CompareOp::Eq, index[axis], first);
        let source = cx.ir.add_constant(index[axis], scanner.source_offset());
        scanner.element(cx, starts, |cx| cx.read(&array.term, &replaced(index, axis, source)))
    };
    let lines = Lines { shape: &shape, axis, direction };
    cx.scan(lines, element, |cx, a, b| cx.combine(scanner.function, a, b), Term::clone)
}

/// `prescanl_total` or `prescanr_total`: the exclusive scan and the total, as two views of one complete scan.
pub(super) fn with_total(cx: &mut Context, direction: Direction, arguments: &[Term]) -> Result<Term> {
    let all = scan(cx, direction, ScanKind::Complete, arguments)?;
    let (array, axis) = cx.array_along(&arguments[2], arguments.get(3))?;
    let (skipped, total_at) = if direction == Direction::Left { (0, array.shape[axis]) } else { (1, cx.ir.i64(0)) };
    let before =
        cx.view(&all, &array.shape, |cx, index| replaced(index, axis, cx.ir.add_constant(index[axis], skipped)))?;
    let total = cx.view(&all, &removed(&array.shape, axis), |_, index| inserted(index, axis, total_at))?;
    Term::tuple(Kind::Plain, vec![before, total])
}

pub(super) fn offsets(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let lengths = cx.call("i64", arguments)?;
    scan(cx, Direction::Left, ScanKind::Complete, &[builtin_operator("+"), Term::integer(0), lengths])
}
