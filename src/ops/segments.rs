//! Folds and scans of the segments that a vector of offsets cuts from the innermost axis.
//!
//! Segment `j` is `offsets[j]..offsets[j + 1]`. A segmented fold is a `Fold` inside a `Generate`. A segmented scan is
//! one flat `Scan` over pairs of a head flag and an element.

use super::fold::builtin_operator;
use super::scan::{Lines, ScanKind, Scanner};
use super::shapes::{Array, replaced};
use super::{Context, Term};
use crate::error::{ErrorKind, Result};
use crate::ir::{Constant, Direction, Op, PermuteYields, Scalar, Value};

/// An array, and offsets whose values are not checked yet.
struct Segments {
    array: Array,
    /// The array's innermost axis.
    axis: usize,
    offsets: Value,
    count: Value,
}

impl Segments {
    fn new(cx: &mut Context, subject: &[Term]) -> Result<Self> {
        let (array, axis) = cx.array_along(&subject[0], None)?;
        let offsets = match subject[1] {
            Term::Typed(offsets) if cx.ir.rank(offsets) == 1 && cx.ir.scalar(offsets).is_integer() => offsets,
            ref other => return Err(cx.needs("a vector of integers as its offsets", other)),
        };
        let length = cx.ir.shape(offsets)[0];
        let [holds, count] = cx.ir.formulas([length], |[length]| [length.gt(0), length - 1]);
        cx.check(holds, ErrorKind::Shape, "the offsets are empty: m segments need m + 1 of them", &[]);
        Ok(Segments { array, axis, offsets, count })
    }

    fn offset(&self, cx: &mut Context, j: Value) -> Value {
        let offset = cx.ir.index(self.offsets, &[j]);
        cx.ir.convert(Scalar::I64, offset)
    }

    /// The first and the last offset, checked.
    fn span(&self, cx: &mut Context) -> [Value; 2] {
        let zero = cx.ir.i64(0);
        let extent = self.array.shape[self.axis];
        let (first, last) = (self.offset(cx, zero), self.offset(cx, self.count));
        let holds = cx.ir.formula([first, last, extent], |[first, last, n]| first.ge(0) & first.le(last) & last.le(n));
        let message = "the offsets run from {} to {}, but must not decrease or leave 0..={}";
        cx.check(holds, ErrorKind::Bounds, message, &[first, last, extent]);
        [first, last]
    }

    /// The start and the end of segment `j`, checked to lie between `first` and `last`.
    fn bounds(&self, cx: &mut Context, j: Value, [first, last]: [Value; 2]) -> [Value; 2] {
        let next = cx.ir.add_constant(j, 1);
        let (start, end) = (self.offset(cx, j), self.offset(cx, next));
        let holds = cx.ir.formula([first, start, end, last], |[first, start, end, last]| {
            first.le(start) & start.le(end) & end.le(last)
        });
        let message = "segment {} is {}..{}, but the offsets must not decrease or leave {}..={}";
        cx.check(holds, ErrorKind::Bounds, message, &[j, start, end, first, last]);
        [start, end]
    }

    /// Checks that no offset is less than the one before it, nor equal if each segment `needs_element`.
    fn check_order(&self, cx: &mut Context, needs_element: bool) -> Result<()> {
        // This is -1 if some segment has a negative length, 0 if some segment is empty, and otherwise 1.
        let least = cx.fold(&builtin_operator("min"), Some(&Term::integer(1)), self.count, |cx, j| {
            let next = cx.ir.add_constant(j, 1);
            let ends = [self.offset(cx, j), self.offset(cx, next)];
            let sign = cx.ir.formula(ends, |[start, end]| {
                let is_positive = end.gt(start).convert(Scalar::I64);
                let is_negative = end.lt(start).convert(Scalar::I64);
                is_positive - is_negative
            });
            Ok(sign.into())
        })?;
        let [ordered, filled] = cx.ir.formulas([least.first_leaf()], |[least]| [least.ge(0), least.gt(0)]);
        cx.check(ordered, ErrorKind::Bounds, "the offsets must not decrease", &[]);
        if needs_element {
            cx.check(filled, ErrorKind::Shape, "`fold1_seg` needs an element, but a segment is empty", &[]);
        }
        Ok(())
    }
}

/// A bit for each index of a scan, set where a segment begins. The bits are numbered in the direction of the scan, so
/// that the lanes of a vector share a word.
struct HeadFlags {
    words: Value,
    length: Value,
    direction: Direction,
}

impl HeadFlags {
    const WORD: Scalar = Scalar::U32;
    const WORD_SHIFT: i64 = u32::BITS.ilog2() as i64;

    /// For each of the `count` segments, `head` gives whether it sets a flag, and the index of that flag.
    fn new(
        cx: &mut Context,
        length: Value,
        direction: Direction,
        count: Value,
        head: impl FnOnce(&mut Context, Value) -> [Value; 2],
    ) -> Result<Self> {
        let word_count = cx.ir.formula([length], |[length]| (length >> Self::WORD_SHIFT) + 1);
        let zero = cx.ir.zero(Self::WORD);
        let blank = cx.tabulate(&[word_count], |_, _| Ok(zero.into()))?;
        let flags = HeadFlags { words: blank.first_leaf(), length, direction };
        let number = cx.open_indexed(1)[0];
        let [is_marked, place] = head(cx, number);
        let [word, bit] = flags.word_and_bit(cx, place);
        let element = cx.ir.close(PermuteYields { keep: is_marked, offset: word, fields: &[bit] }.to_vec());
        let operator = cx.operator(&zero.into(), |cx, a, b| Ok(cx.ir.or(a.first_leaf(), b.first_leaf()).into()))?;
        let marking = Op::Permute {
            targets: vec![flags.words],
            shape: vec![count],
            element,
            operator: Some(operator),
            distinct: false,
            in_place: false,
        };
        Ok(HeadFlags { words: cx.ir.push(marking)[0], ..flags })
    }

    fn word_and_bit(&self, cx: &mut Context, place: Value) -> [Value; 2] {
        let one = cx.ir.literal(Constant::from_integer(Self::WORD, 1));
        cx.ir.formulas([place, self.length, one], |[place, length, one]| {
            let number = if self.direction == Direction::Left { place } else { length - 1 - place };
            // A shift counts modulo the width.
            [number >> Self::WORD_SHIFT, one << number.convert(Self::WORD)]
        })
    }

    fn has(&self, cx: &mut Context, place: Value) -> Value {
        let [word, bit] = self.word_and_bit(cx, place);
        let word = cx.ir.index(self.words, &[word]);
        cx.ir.formula([word, bit], |[word, bit]| (word & bit).convert(Scalar::Bool))
    }
}

/// `subject` is the array and the offsets.
pub(super) fn fold(cx: &mut Context, function: &Term, seed: Option<&Term>, subject: &[Term]) -> Result<Term> {
    let segments = Segments::new(cx, subject)?;
    let Segments { ref array, axis, count, .. } = segments;
    let shape = replaced(&array.shape, axis, count);
    if axis > 0 {
        cx.check_size(&shape);
    }
    // Each element of the result checks its own segment. If the result is empty, the offsets are checked here.
    let size = cx.ir.size(&shape);
    let is_empty = cx.equals(size, 0);
    let check_offsets = |cx: &mut Context| {
        segments.span(cx);
        if axis > 0 {
            segments.check_order(cx, seed.is_none())?;
        }
        Ok(Term::unit())
    };
    cx.branch(is_empty, check_offsets, |_| Ok(Term::unit()))?;
    cx.tabulate(&shape, |cx, index| {
        let span = [cx.ir.i64(0), array.shape[axis]];
        let [start, end] = segments.bounds(cx, index[axis], span);
        if seed.is_none() {
            let holds = cx.ir.less(start, end);
            cx.check(holds, ErrorKind::Shape, "`fold1_seg` needs an element, but segment {} is empty", &[index[axis]]);
        }
        let length = cx.ir.sub(end, start);
        cx.fold(function, seed, length, |cx, k| {
            let place = cx.ir.add(start, k);
            Ok(cx.read(&array.term, &replaced(index, axis, place)))
        })
    })
}

/// Scans pairs of a flag and a total. The flag says whether a segment starts among the elements so far, and the total
/// is that of the elements since the last such start.
pub(super) fn scan(cx: &mut Context, direction: Direction, kind: ScanKind, arguments: &[Term]) -> Result<Term> {
    let (scanner, subject) = Scanner::new(cx, direction, kind, arguments)?;
    let segments = Segments::new(cx, subject)?;
    let Segments { ref array, axis, count, .. } = segments;
    let span @ [first, last] = segments.span(cx);
    // A complete scan makes each segment one longer, for its seed.
    let inserts_seeds = kind == ScanKind::Complete;
    let mut length = cx.ir.sub(last, first);
    if inserts_seeds {
        length = cx.ir.add(length, count);
    }
    let shape = replaced(&array.shape, axis, length);
    if inserts_seeds {
        cx.check_size(&shape);
    }

    let always = cx.ir.bool(true);
    let starts = HeadFlags::new(cx, length, direction, count, |cx, j| {
        let [start, end] = segments.bounds(cx, j, span);
        cx.ir.formulas([start, end, first, j, always], |[start, end, first, j, always]| {
            match (inserts_seeds, direction) {
                (true, Direction::Left) => [always, start - first + j],
                (true, Direction::Right) => [always, end - first + j],
                (false, Direction::Left) => [start.lt(end), start - first],
                (false, Direction::Right) => [start.lt(end), end - first - 1],
            }
        })
    })?;
    // In a complete scan, an element is shifted by the number of seeds that have been inserted up to its index.
    let one_if_seed = |cx: &mut Context, k| {
        let is_seed = starts.has(cx, k);
        Ok(cx.ir.convert(Scalar::I64, is_seed))
    };
    let seeds =
        if inserts_seeds { Some(cx.scan_integers(length, one_if_seed, |cx, a, b| cx.ir.add(a, b))?) } else { None };

    let element = |cx: &mut Context, index: &[Value]| {
        let k = index[axis];
        let starts = starts.has(cx, k);
        let element = scanner.element(cx, starts, |cx| {
            let lag = match seeds {
                Some(seeds) => cx.ir.index(seeds, &[k]),
                None => cx.ir.i64(-scanner.source_offset()),
            };
            let source = cx.ir.formula([first, k, lag], |[first, k, lag]| first + k - lag);
            cx.read(&array.term, &replaced(index, axis, source))
        })?;
        Ok(Term::pair(starts.into(), element))
    };
    let operator = |cx: &mut Context, a: &Term, b: &Term| {
        let later = if direction == Direction::Left { b } else { a };
        let combined = |cx: &mut Context| cx.combine(scanner.function, total_of(a), total_of(b));
        let total = cx.branch(has_start(later), |_| Ok(total_of(later).clone()), combined)?;
        Ok(Term::pair(cx.ir.or(has_start(a), has_start(b)).into(), total))
    };
    cx.scan(Lines { shape: &shape, axis, direction }, element, operator, |scanned| total_of(scanned).clone())
}

fn has_start(pair: &Term) -> Value {
    pair.first_leaf()
}

fn total_of(pair: &Term) -> &Term {
    &pair.components()[1]
}
