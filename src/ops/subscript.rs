//! `a[...]`, read and written. Subscripts select a [`Part`] of the array. Reading it makes a view, and writing it makes
//! an `Update` of one element or a `Permute` of several.

use super::context::placeholders;
use super::permute::Write;
use super::shapes::{Array, require_rank};
use super::{Context, Progression, Range, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{Element, Op, Scalar, UnaryOp, Value};

#[derive(Clone)]
pub enum Subscript {
    /// An integer, or a tuple of them for several axes.
    Point(Term),
    Range(Box<Range>),
}

impl From<Term> for Subscript {
    fn from(point: Term) -> Self {
        Subscript::Point(point)
    }
}

#[derive(Clone, Copy)]
enum Axis {
    Fixed(Value),
    Spanned(Progression),
}

/// A part of an array, as the index or the range that is taken from each axis. Its bounds have been checked.
struct Part(Vec<Axis>);

impl Part {
    fn shape(&self) -> Vec<Value> {
        self.0.iter().filter_map(|axis| if let Axis::Spanned(span) = axis { Some(span.count) } else { None }).collect()
    }

    /// Where the element at `index` of the part lies in the array.
    fn locate(&self, cx: &mut Context, index: &[Value]) -> Vec<Value> {
        let mut index = index.iter();
        let locate = |axis: &Axis| match axis {
            Axis::Fixed(point) => *point,
            Axis::Spanned(span) => span.at(cx, *index.next().expect("there is an index per span")),
        };
        self.0.iter().map(locate).collect()
    }
}

impl Context {
    pub fn index(&mut self, source: &Term, subscripts: &[Subscript]) -> Result<Term> {
        if let Term::Extended(extended) = source {
            let part = self.window(subscripts)?;
            self.check_size(&part.shape());
            return self.tabulate(&part.shape(), |cx, index| {
                let place: Vec<Value> = part.locate(cx, index).iter().map(|&i| cx.ir.convert(Scalar::I64, i)).collect();
                extended.read(cx, &place)
            });
        }
        let array = self.indexable_array(source)?;
        let part = self.part(&array, subscripts)?;
        self.view(&array.term, &part.shape(), |cx, index| part.locate(cx, index))
    }

    /// `target` with `value` written over a part of it.
    pub fn update(&mut self, target: &Term, subscripts: &[Subscript], value: &Term) -> Result<Term> {
        let target = self.infer_none_types(target, value)?;
        let array = self.indexable_array(&target)?;
        let part = self.part(&array, subscripts)?;
        let shape = part.shape();
        let like = self.zeros_like(&array.term);
        let value = self.conform_elements(value, &like)?;
        if self.rank(&value) > shape.len() {
            fail!(Type, "can't write {} over a part that has rank {}", self.describe(&value), shape.len());
        }
        let (targets, values) = (array.term.leaves(), value.leaves());
        if shape.is_empty() {
            let index = part.locate(self, &[]);
            let mut updated = Vec::new();
            for (array, value) in targets.into_iter().zip(values) {
                updated.push(self.ir.push(Op::Update { array, index: index.clone(), value })[0]);
            }
            return Ok(array.term.with_leaves(updated));
        }
        let given = self.shape_of(&value);
        let shape = self.unify_shapes(&shape, &self.broadcast_to(&given, &shape));
        self.write_distinct(&array, &shape, |cx, index| {
            let place = part.locate(cx, index);
            let source = cx.broadcast_index(&given, index);
            let offset = cx.ir.offset(&place, &array.shape);
            Ok(Write { keep: cx.ir.bool(true), offset, element: cx.read(&value, &source) })
        })
    }

    /// The element of an array or an extended array at `index`. Only the first `given` components come from the user,
    /// and so need a check.
    pub(super) fn element(&mut self, source: &Term, index: &[Value], given: usize) -> Result<Term> {
        if let Term::Extended(extended) = source {
            return extended.read(self, index);
        }
        let array = self.indexable_array(source)?;
        self.require_axes(&array, index.len())?;
        self.check_index(&index[..given], &array.shape, None);
        Ok(self.read(&array.term, index))
    }

    /// What `term` means between brackets: an index, a range that was given a name, or a tuple of both.
    pub fn subscripts_of(&self, term: Term) -> Vec<Subscript> {
        if term.components().iter().all(|component| self.range_of(component).is_none()) {
            return vec![Subscript::Point(term)];
        }
        let subscript = |component: &Term| match self.range_of(component) {
            Some(range) => Subscript::Range(Box::new(range)),
            None => Subscript::Point(component.clone()),
        };
        term.components().iter().map(subscript).collect()
    }

    /// The components of an index, as `i64`.
    pub(super) fn index_components(&mut self, index: &Term) -> Result<Vec<Value>> {
        if self.rank(index) > 0 {
            let advice = if self.element_type(index) == Some(Element::Real(Scalar::Bool)) {
                "compact(mask, a) reads where a mask is true, and a = select(mask, x, a) writes there"
            } else {
                "gather(ix, a) reads at many"
            };
            fail!(Type, "an index must be an integer, not {}; {advice}", self.describe(index));
        }
        index.components().iter().map(|point| self.index_value(point, "an index")).collect()
    }

    /// Checks an index into the outer axes of `shape`. If there is a condition `wanted`, the check applies only where
    /// it holds.
    pub(super) fn check_index(&mut self, index: &[Value], shape: &[Value], wanted: Option<Value>) {
        let mut holds = self.is_inside(index, shape);
        if let Some(wanted) = wanted {
            let unwanted = self.ir.unary(UnaryOp::Not, wanted);
            holds = self.ir.or(unwanted, holds);
        }
        let message =
            format!("index {} is out of bounds for shape {}", placeholders(index.len()), placeholders(shape.len()));
        self.check_optionally(holds, &message, &[index, shape].concat());
    }

    pub(super) fn is_inside(&mut self, index: &[Value], shape: &[Value]) -> Value {
        let mut all_inside = self.ir.bool(true);
        for (&point, &extent) in index.iter().zip(shape) {
            let inside = self.ir.in_bounds(point, extent);
            all_inside = self.ir.and(all_inside, inside);
        }
        all_inside
    }

    pub(super) fn require_axes(&self, array: &Array, count: usize) -> Result<()> {
        if count > array.rank() {
            fail!(Type, "{count} indices are too many for {}", self.describe(&array.term));
        }
        Ok(())
    }

    fn indexable_array(&mut self, source: &Term) -> Result<Array> {
        let rank = self.rank(source);
        let has_other_rank = |part: &Term| !matches!(part, Term::Tuple(_)) && self.rank(part) != rank;
        if rank == 0 || source.contains(&has_other_rank) {
            let advice =
                if source.as_tuple().is_some() { "; the fields of a tuple are t.0, t.1 and so on" } else { "" };
            fail!(Type, "only arrays can be indexed, not {}{advice}", self.describe(source));
        }
        self.array(source)
    }

    /// A part of an extended array, which has no bounds to check.
    fn window(&mut self, subscripts: &[Subscript]) -> Result<Part> {
        let mut axes = Vec::new();
        for subscript in subscripts {
            match subscript {
                Subscript::Point(point) => axes.extend(self.index_components(point)?.into_iter().map(Axis::Fixed)),
                Subscript::Range(range) if range.start.is_none() || range.end.is_none() => {
                    fail!(Type, "an extended array has no ends, so a range in it needs both, as in -1..=1")
                }
                Subscript::Range(range) => axes.push(Axis::Spanned(self.progression(range)?)),
            }
        }
        require_rank(axes.len())?;
        Ok(Part(axes))
    }

    fn part(&mut self, array: &Array, subscripts: &[Subscript]) -> Result<Part> {
        let mut axes = Vec::new();
        for subscript in subscripts {
            match subscript {
                Subscript::Point(point) => axes.extend(self.index_components(point)?.into_iter().map(Axis::Fixed)),
                Subscript::Range(range) => {
                    self.require_axes(array, axes.len() + 1)?;
                    axes.push(Axis::Spanned(self.span(range, array.shape[axes.len()])?));
                }
            }
            self.require_axes(array, axes.len())?;
        }
        self.check_fixed_axes(array, &axes);
        for &extent in &array.shape[axes.len()..] {
            axes.push(Axis::Spanned(self.span(&Range::default(), extent)?));
        }
        Ok(Part(axes))
    }

    /// The indices before the first range share one check. Each later one has its own, which names its axis.
    fn check_fixed_axes(&mut self, array: &Array, axes: &[Axis]) {
        let fixed = |axis: &Axis| if let Axis::Fixed(point) = axis { Some(*point) } else { None };
        let leading: Vec<Value> = axes.iter().map_while(fixed).collect();
        self.check_index(&leading, &array.shape, None);
        for (k, axis) in axes.iter().enumerate().skip(leading.len()) {
            if let Some(point) = fixed(axis) {
                let holds = self.ir.in_bounds(point, array.shape[k]);
                let message =
                    format!("index {{}} is out of bounds for axis {k} of shape {}", placeholders(array.rank()));
                self.check_optionally(holds, &message, &[&[point], &array.shape[..]].concat());
            }
        }
    }
}
