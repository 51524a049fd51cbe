//! Arrays that can be read outside their bounds.

use super::context::slots;
use super::formula::formula;
use super::shapes::Array;
use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::Value;
use std::rc::Rc;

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
    /// Where index 0 lies, in a stencil.
    centre: Option<Vec<Value>>,
}

impl Extended {
    fn new(cx: &mut Context, array: &Term, boundary: &Term) -> Result<Self> {
        let (array, _) = cx.array_along(array, None)?;
        let boundary = match boundary {
            Term::Edge(_) | Term::Function(_) => boundary.clone(),
            _ => cx.conform_to_element(boundary, &array.term)?,
        };
        Ok(Extended { array, boundary, centre: None })
    }

    pub(super) fn array(&self) -> &Term {
        &self.array.term
    }

    /// The same array, with nothing else that belongs to a region.
    pub(super) fn clamped(&self) -> Term {
        Term::Extended(Rc::new(Extended { array: self.array.clone(), boundary: Term::Edge(Edge::Clamp), centre: None }))
    }

    pub(super) fn depth(&self) -> usize {
        self.boundary.depth().max(self.array.term.depth())
    }

    pub(super) fn read(&self, cx: &mut Context, given: &[Value]) -> Result<Term> {
        let Array { term: array, shape } = &self.array;
        if given.len() != shape.len() {
            fail!(Type, "this extended array has rank {}, and needs as many indices, not {}", shape.len(), given.len());
        }
        let mut index = given.to_vec();
        let mut open_axes: Vec<usize> = (0..shape.len()).collect();
        if let Some(centre) = &self.centre {
            open_axes.retain(|&axis| cx.ir.integer(given[axis]) != Some(0));
            index = centre.iter().zip(given).map(|(&centre, &offset)| cx.ir.add(centre, offset)).collect();
        }
        if let Term::Edge(edge) = self.boundary {
            if self.centre.is_none() {
                let origin = vec![cx.ir.i64(0); shape.len()];
                let holds = cx.is_inside(&origin, shape);
                let message = format!("an extended array of shape {} has no element to read", slots(shape.len()));
                cx.check_optionally(holds, &message, shape);
            }
            for axis in open_axes {
                index[axis] = edge.inside(cx, index[axis], shape[axis])?;
            }
            return Ok(cx.read(array, &index));
        }
        let (points, extents): (Vec<_>, Vec<_>) = open_axes.iter().map(|&axis| (index[axis], shape[axis])).unzip();
        let inside = cx.is_inside(&points, &extents);
        let outside = |cx: &mut Context| match &self.boundary {
            function @ Term::Function(_) => {
                let element = cx.apply_at(function, &index)?;
                cx.conform_to_element(&element, array)
            }
            element => Ok(element.clone()),
        };
        cx.branch(inside, |cx| Ok(cx.read(array, &index)), outside)
    }
}

impl Edge {
    fn inside(self, cx: &mut Context, point: Value, extent: Value) -> Result<Value> {
        if self == Edge::Clamp {
            return Ok(formula(cx, [point, extent], |[i, n]| i.max(0).min(n - 1)));
        }
        let outside = |cx: &mut Context| {
            let folded = formula(cx, [point, extent], |[i, n]| {
                let period = if self == Edge::Wrap { n } else { (n * 2 - 2).max(1) };
                let rest = i % period;
                let rest = rest.lt(0).select(rest + period, rest);
                if self == Edge::Wrap { rest } else { rest.lt(n).select(rest, period - rest) }
            });
            Ok(folded.into())
        };
        let inside = cx.ir.in_bounds(point, extent);
        Ok(cx.branch(inside, |_| Ok(point.into()), outside)?.leaves()[0])
    }
}

pub(super) fn extend(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    Ok(Term::Extended(Rc::new(Extended::new(cx, &arguments[0], &arguments[1])?)))
}

pub(super) fn stencil(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let extended = Extended::new(cx, &arguments[2], &arguments[1])?;
    let shape = extended.array.shape.clone();
    cx.require_regular(&shape, "stencil")?;
    cx.tabulate(&shape, |cx, index| {
        let centred = Extended { centre: Some(index.to_vec()), ..extended };
        cx.apply(&arguments[0], &[Term::Extended(Rc::new(centred))])
    })
}
