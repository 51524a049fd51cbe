//! Extended arrays, which can be read outside their bounds, and the stencils that are built on them.
//!
//! A boundary says what lies outside. An [`Edge`] maps the index to one inside the array, a function computes an
//! element from the index, and any other term is itself that element.

use super::context::placeholders;
use super::shapes::Array;
use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{BinaryOp, Definition, MAX_ELEMENTS, Op, UnaryOp, Value};
use std::rc::Rc;

/// How many levels of an expression `is_small_offset` looks through. Each can double the magnitude, and the leaves are
/// at most [`MAX_ELEMENTS`], so this depth leaves room in an `i64` to add an index.
const OFFSET_DEPTH: u32 = 5;

/// A boundary that maps an outside index to an inside one.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Clamp,
    Wrap,
    Mirror,
}

pub struct Extended {
    array: Array,
    /// An edge, a function or an element.
    boundary: Term,
    /// In a stencil, the index that subscripts are relative to.
    centre: Option<Vec<Value>>,
}

impl Extended {
    fn new(cx: &mut Context, array: &Term, boundary: &Term) -> Result<Self> {
        let array = cx.array_with_axes(array)?;
        let boundary = match boundary {
            Term::Edge(_) | Term::Function(_) => boundary.clone(),
            _ => cx.conform_to_element(boundary, &array.term)?,
        };
        Ok(Extended { array, boundary, centre: None })
    }

    pub(super) fn array(&self) -> &Term {
        &self.array.term
    }

    /// The same array with the boundary `Clamp` and no centre, so that it holds no other values of a region.
    pub(super) fn clamped(&self) -> Term {
        Term::Extended(Rc::new(Extended { array: self.array.clone(), boundary: Term::Edge(Edge::Clamp), centre: None }))
    }

    pub(super) fn depth(&self) -> usize {
        self.boundary.depth().max(self.array.term.depth())
    }

    pub(super) fn read(&self, cx: &mut Context, given: &[Value]) -> Result<Term> {
        let rank = self.array.rank();
        if given.len() != rank {
            fail!(Type, "this extended array has rank {rank}, and needs as many indices, not {}", given.len());
        }
        let points: Vec<Point> = given.iter().enumerate().map(|(axis, &given)| self.point(cx, axis, given)).collect();
        match self.boundary {
            Term::Edge(edge) => self.read_inside(cx, edge, &points),
            _ => self.read_or_substitute(cx, &points),
        }
    }

    /// Where the subscript `given` lies on `axis`. In a stencil, it is an offset from the centre.
    fn point(&self, cx: &mut Context, axis: usize, given: Value) -> Point {
        let Some(centre) = &self.centre else {
            return Point { index: given, may_be_outside: true, huge_offset: None };
        };
        let may_be_outside = cx.ir.integer(given) != Some(0);
        let mut offset = given;
        let mut huge_offset = None;
        if !is_small_offset(cx, given, OFFSET_DEPTH) {
            match self.boundary {
                Term::Edge(Edge::Clamp) => offset = cx.ir.formula([given], |[offset]| offset.min(MAX_ELEMENTS)),
                _ => huge_offset = Some(given),
            }
        }
        Point { index: cx.ir.add(centre[axis], offset), may_be_outside, huge_offset }
    }

    /// Reads the element that `edge` maps `points` to.
    fn read_inside(&self, cx: &mut Context, edge: Edge, points: &[Point]) -> Result<Term> {
        let shape = &self.array.shape;
        // An array that has a centre has an element.
        if self.centre.is_none() {
            let origin = vec![cx.ir.i64(0); shape.len()];
            let holds = cx.is_inside(&origin, shape);
            let message = format!("an extended array of shape {} has no element to read", placeholders(shape.len()));
            cx.check_optionally(holds, &message, shape);
        }
        let mut index = Vec::new();
        for (&point, &extent) in points.iter().zip(shape) {
            index.push(if point.may_be_outside { edge.inside(cx, point, extent)? } else { point.index });
        }
        Ok(cx.read(&self.array.term, &index))
    }

    /// Outside the array, the boundary gives the element.
    fn read_or_substitute(&self, cx: &mut Context, points: &[Point]) -> Result<Term> {
        let mut is_inside = cx.ir.bool(true);
        for (point, &extent) in points.iter().zip(&self.array.shape) {
            if point.may_be_outside {
                let is_in_bounds = cx.ir.in_bounds(point.index, extent);
                is_inside = cx.ir.and(is_inside, is_in_bounds);
            }
        }
        let substitute = |cx: &mut Context| match &self.boundary {
            function @ Term::Function(_) => {
                let index: Vec<Value> = points.iter().map(|point| point.saturated(cx)).collect();
                let element = cx.apply_at(function, &index)?;
                cx.conform_to_element(&element, &self.array.term)
            }
            element => Ok(element.clone()),
        };
        let index: Vec<Value> = points.iter().map(|point| point.index).collect();
        cx.branch(is_inside, |cx| Ok(cx.read(&self.array.term, &index)), substitute)
    }
}

/// A subscript of an extended array.
#[derive(Clone, Copy)]
struct Point {
    index: Value,
    may_be_outside: bool,
    /// The offset from the centre, if it may be so large that the sum overflows. The index is then negative, and so out
    /// of bounds like the true sum. The overflow shows as an index that is less than the offset.
    huge_offset: Option<Value>,
}

impl Point {
    /// The index, or `i64::MAX` if computing it overflowed.
    fn saturated(self, cx: &mut Context) -> Value {
        let Some(offset) = self.huge_offset else { return self.index };
        cx.ir.formula([self.index, offset], |[i, offset]| i.unless(i.lt(offset), i64::MAX))
    }
}

/// Whether `offset` is plainly too small to overflow when an index is added to it.
fn is_small_offset(cx: &Context, offset: Value, depth: u32) -> bool {
    let holds_for = |part: Value| depth > 0 && is_small_offset(cx, part, depth - 1);
    match cx.ir.definition(offset) {
        Definition::Constant(constant) => constant.as_integer().abs() <= MAX_ELEMENTS.into(),
        Definition::Extent(..) => true,
        Definition::Parameter(region, place) => {
            let is_loop_counter = place == 0 && cx.nesting.loops.contains(&region);
            is_loop_counter || cx.nesting.index_regions.contains(&region)
        }
        Definition::Result(inst, _) => match *cx.ir.op(inst) {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max, a, b) => {
                holds_for(a) && holds_for(b)
            }
            Op::Binary(BinaryOp::Div | BinaryOp::Shr, a, _) | Op::Unary(UnaryOp::Neg, a) => holds_for(a),
            Op::Convert(_, a) => cx.ir.scalar(a).is_integer() && cx.ir.scalar(a).bits() < 64,
            _ => false,
        },
    }
}

impl Edge {
    /// The index below `extent` that stands for `point`.
    fn inside(self, cx: &mut Context, point: Point, extent: Value) -> Result<Value> {
        let Point { index: point, huge_offset, .. } = point;
        if self == Edge::Clamp {
            return Ok(cx.ir.formula([point, extent], |[i, n]| i.max(0).min(n - 1)));
        }
        let outside = |cx: &mut Context| {
            let period = cx.ir.formula([extent], |[n]| if self == Edge::Wrap { n } else { (n * 2 - 2).max(1) });
            // The centre is less than a period, so subtracting one period undoes an overflow.
            let point = huge_offset.map_or(point, |offset| {
                cx.ir.formula([point, offset, period], |[i, offset, period]| i.lt(offset).select(i - period, i))
            });
            let folded = cx.ir.formula([point, extent, period], |[i, n, period]| {
                let rest = i % period;
                let rest = rest.lt(0).select(rest + period, rest);
                if self == Edge::Wrap { rest } else { rest.lt(n).select(rest, period - rest) }
            });
            Ok(folded.into())
        };
        let inside = cx.ir.in_bounds(point, extent);
        Ok(cx.branch(inside, |_| Ok(point.into()), outside)?.first_leaf())
    }
}

pub(super) fn extend(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    Ok(Term::Extended(Rc::new(Extended::new(cx, &arguments[0], &arguments[1])?)))
}

pub(super) fn stencil(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let extended = Extended::new(cx, &arguments[2], &arguments[1])?;
    let shape = extended.array.shape.clone();
    cx.tabulate(&shape, |cx, index| {
        let centred = Extended { centre: Some(index.to_vec()), ..extended };
        cx.apply(&arguments[0], &[Term::Extended(Rc::new(centred))])
    })
}
