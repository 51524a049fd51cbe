//! Assignment. Assigning to a part, as in `p.v[i] = x`, gives the whole variable a new value with that part replaced.

use super::{Flow, Frame, hints};
use crate::error::Result;
use crate::ir::Position;
use crate::lang::ast::{Assignment, Expr, ExprKind, Local, Name};
use crate::ops::limits::STEPS_PER_TUPLE;
use crate::ops::{Context, Subscript, Term};

/// A part of a variable. An array of tuples is a tuple of arrays, so the fields can be taken first.
struct Place {
    local: Local,
    position: Position,
    fields: Vec<Name>,
    /// The subscripts of each pair of brackets. Each applies to the view that the one before it gives.
    subscripts: Vec<Vec<Subscript>>,
}

impl Frame {
    pub(super) fn assignment(&mut self, cx: &mut Context, code: &Assignment, position: Position) -> Flow<()> {
        // Everything is evaluated before anything is written.
        let value = self.eval(cx, &code.value)?;
        let mut writes = Vec::new();
        self.collect_writes(cx, &code.place, value, &mut writes)?;
        if let Some(operator) = code.operator {
            for (place, value) in &mut writes {
                let old = self.read(cx, place)?;
                cx.ir.position = position;
                *value = cx.call(operator, &[old, value.clone()])?;
            }
        }
        for (place, value) in writes {
            cx.ir.position = if place.subscripts.is_empty() { position } else { place.position };
            let new = with_part_replaced(cx, &self.locals[&place.local], &place.fields, &place.subscripts, &value)?;
            self.assign(place.local, new);
        }
        Ok(())
    }

    fn read(&self, cx: &mut Context, place: &Place) -> Result<Term> {
        cx.ir.position = place.position;
        let mut part = self.locals[&place.local].clone();
        for name in &place.fields {
            part = cx.field(&part, name)?;
        }
        for subscripts in &place.subscripts {
            part = cx.index(&part, subscripts)?;
        }
        Ok(part)
    }

    /// Adds each place in the tuple `place` to `writes`, with its field of `value`.
    fn collect_writes(
        &mut self,
        cx: &mut Context,
        place: &Expr,
        value: Term,
        writes: &mut Vec<(Place, Term)>,
    ) -> Flow<()> {
        cx.ir.position = place.position;
        cx.spend(1)?;
        match &place.kind {
            // The parser lets only `_` through.
            ExprKind::Global(_) => {}
            ExprKind::Tuple(places) => {
                for (place, field) in places.iter().zip(cx.unpack(&value, places.len())?) {
                    self.collect_writes(cx, place, field.clone(), writes)?;
                }
            }
            _ => writes.push((self.place(cx, place)?, value)),
        }
        Ok(())
    }

    fn place(&mut self, cx: &mut Context, expr: &Expr) -> Flow<Place> {
        cx.ir.position = expr.position;
        cx.descend(|cx| match &expr.kind {
            ExprKind::Local(local) => {
                self.require_not_poisoned(*local)?;
                Ok(Place { local: *local, position: expr.position, fields: Vec::new(), subscripts: Vec::new() })
            }
            ExprKind::Field(whole, name) => {
                let mut place = self.place(cx, whole)?;
                place.fields.push(name.clone());
                Ok(place)
            }
            ExprKind::Index(whole, subscripts) => {
                hints::refuse_negative_subscripts(cx, subscripts)?;
                let mut place = self.place(cx, whole)?;
                let subscripts = self.subscripts(cx, subscripts, expr.position)?;
                match place.subscripts.last_mut() {
                    // `a[i][j]` is `a[i, j]`, which copies no row.
                    Some(last) if last.iter().all(|point| matches!(point, Subscript::Point(_))) => {
                        last.extend(subscripts)
                    }
                    _ => place.subscripts.push(subscripts),
                }
                Ok(place)
            }
            ExprKind::Invalid(error) => Err((**error).clone().into()),
            _ => unreachable!("the parser lets only places through"),
        })
    }
}

/// `whole` with `value` in place of a part.
fn with_part_replaced(
    cx: &mut Context,
    whole: &Term,
    fields: &[Name],
    subscripts: &[Vec<Subscript>],
    value: &Term,
) -> Result<Term> {
    match (fields, subscripts) {
        ([name, deeper @ ..], _) => {
            let k = cx.field_index(whole, name)?;
            let tuple = whole.as_tuple().expect("it has a field");
            cx.spend(STEPS_PER_TUPLE + tuple.fields.len())?;
            let mut fields = tuple.fields.clone();
            fields[k] = with_part_replaced(cx, &fields[k], deeper, subscripts, value)?;
            Term::tuple(tuple.kind.clone(), fields)
        }
        ([], []) => {
            let like = cx.infer_none_types(whole, value)?;
            cx.conform(value, &like)
        }
        ([], [only]) => cx.update(whole, only, value),
        ([], [first, deeper @ ..]) => {
            let view = cx.index(whole, first)?;
            let view = with_part_replaced(cx, &view, &[], deeper, value)?;
            cx.update(whole, first, &view)
        }
    }
}
