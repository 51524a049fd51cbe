//! Recognises matrix products in the wide sense: at each row and column, a fold of arithmetic on values that depend
//! on the row alone and values that depend on the column alone. All-pairs distances and min-plus products are such.

use super::{Variation, is_heavy};
use crate::ir::{Function, Inst, Op, Region, Value};

/// Beyond these, the panels and registers of a blocked product run out.
const MAX_PACKED: usize = 4;
const MAX_FIELDS: usize = 3;
const MAX_PRODUCT: usize = 24;

pub struct Contraction {
    pub fold: Inst,
    pub rows: Factor,
    pub columns: Factor,
    /// The instructions of the fold's element that depend on both.
    pub product: Vec<Inst>,
}

/// What can be computed knowing only the row, or only the column.
#[derive(Default)]
pub struct Factor {
    /// Those ahead of the fold, then those in its element.
    pub insts: Vec<Inst>,
    /// The values that the product takes from them.
    pub packed: Vec<Value>,
}

impl Contraction {
    /// The rows and columns are the last two axes of the `Generate` `inst`.
    pub fn find(f: &Function, inst: Inst) -> Option<Contraction> {
        let Op::Generate { shape, body } = f.op(inst) else { return None };
        let &[.., row, column] = f.parameters(*body) else { return None };
        let mut heavy = f.insts(*body).iter().copied().filter(|&inst| f.contains(inst, &is_heavy));
        let fold = heavy.next().filter(|_| heavy.next().is_none())?;
        let Op::Fold { length, element, operator, .. } = f.op(fold) else { return None };
        let is_short = |extent: &Value| f.integer(*extent).is_some_and(|extent| extent < 4);
        let makes_array =
            |region: Region| f.region_contains(region, &|op| matches!(op, Op::Vector(_) | Op::Update { .. }));
        if f.defined_in(*length, *body)
            || operator.identity.is_none()
            || f.results(fold).len() > MAX_FIELDS
            || f.results(fold).iter().chain(f.yields(*body)).any(|&value| f.is_array(value))
            || shape[shape.len() - 2..].iter().any(is_short)
            || f.region_contains(*element, &is_heavy)
            || makes_array(*body)
        {
            return None;
        }
        let [by_row, by_column] = [row, column].map(|index| Variation::of(f, *body, index, false));
        let mut found = Contraction { fold, rows: Factor::default(), columns: Factor::default(), product: Vec::new() };
        for &inst in f.insts(*body).iter().take_while(|&&inst| inst != fold).chain(f.insts(*element)) {
            let (on_row, on_column) = (by_row.affects(f, inst), by_column.affects(f, inst));
            found.rows.insts.extend((!on_column).then_some(inst));
            found.columns.insts.extend((!on_row).then_some(inst));
            match (on_row && on_column, f.region_of(inst) == *element) {
                (true, true) if f.op(inst).is_arithmetic() => found.product.push(inst),
                // Such a check might guard a factor's reads.
                (true, inside) if inside || f.results(inst).is_empty() => return None,
                _ => {}
            }
        }
        let used =
            found.product.iter().flat_map(|&inst| f.op(inst).operands()).chain(f.yields(*element).iter().copied());
        for value in used.filter(|&value| f.defined_in(value, *body)) {
            let factor = match (by_row.varies(value), by_column.varies(value)) {
                (true, true) if f.home(value) == *element => continue,
                (true, true) => return None,
                (_, true) => &mut found.columns,
                _ => &mut found.rows,
            };
            if !factor.packed.contains(&value) {
                factor.packed.push(value);
            }
        }
        let is_matrix = |factor: &Factor, variation: &Variation| {
            factor.packed.len() <= MAX_PACKED
                && factor.packed.iter().any(|&value| f.home(value) == *element && variation.varies(value))
        };
        let suits = found.product.len() <= MAX_PRODUCT
            && is_matrix(&found.rows, &by_row)
            && is_matrix(&found.columns, &by_column);
        suits.then_some(found)
    }
}
