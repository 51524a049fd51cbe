//! Folds a stored matrix row by row, so that fusion by tiles can make each row just before it is folded.
//!
//! ```text
//! fold(m * n, |t| p[t])    =>    rows = generate(m, |i| fold(n, |j| p[i, j]))
//!                                fold(m, |i| rows[i])
//! ```

use crate::analysis::{ArrayUses, Polynomial};
use crate::ir::{Function, Inst, Op, Reason, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Nest;
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let uses = std::cell::LazyCell::new(|| ArrayUses::of(f));
    let mut folds = FxHashMap::default();
    for inst in f.all_insts() {
        let has_identity = matches!(f.op(inst), Op::Fold { operator, .. } if operator.identity.is_some());
        if !has_identity || f.is_in_element(inst) || f.has_array(f.results(inst)) {
            continue;
        }
        for matrix in f.free_values(inst) {
            if is_made_for(f, &uses, matrix, inst)
                && let Some(axes) = Axes::of(f, inst, matrix)
            {
                folds.insert(inst, axes);
                break;
            }
        }
    }
    (!folds.is_empty()).then(|| rewrite(f, &mut SplitByRows(folds)))
}

/// Whether a `Generate` stores `matrix` for `fold` alone.
fn is_made_for(f: &Function, uses: &ArrayUses, matrix: Value, fold: Inst) -> bool {
    f.rank(matrix) == 2
        && f.defining_region(matrix) == f.region_of(fold)
        && f.producer(matrix).is_some_and(|producer| Nest::of_generate(f, producer).is_some())
        && uses.within(matrix, fold).len() == uses.of_array(matrix).len()
}

#[derive(Clone, Copy)]
enum Axes {
    /// The fold has an index for each element of this matrix.
    Flat(Value),
    /// It has one for each row, and a loop along the row inside.
    Nested,
}

impl Axes {
    fn of(f: &Function, fold: Inst, matrix: Value) -> Option<Axes> {
        let Op::Fold { length, element, .. } = *f.op(fold) else { return None };
        let [rows, columns] = [0, 1].map(|axis| Polynomial::of(f, f.shape(matrix)[axis]));
        let all_reads = |accepts: &dyn Fn(&[Value]) -> bool| {
            let is_other_read =
                |op: &Op| matches!(op, Op::Index { array, index } if *array == matrix && !accepts(index));
            !f.region_contains(element, &is_other_read)
        };
        if all_reads(&|index| index == f.parameters(element)) && Polynomial::of(f, length) == rows.times(&columns) {
            return Some(Axes::Flat(matrix));
        }
        let is_nested = all_reads(&|index| index.len() == 2) && f.region_contains(element, &Op::is_parallel);
        is_nested.then_some(Axes::Nested)
    }
}

struct SplitByRows(FxHashMap<Inst, Axes>);

impl Pass for SplitByRows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (Op::Fold { length, seed, element, operator }, Some(axes)) = (r.old.op(inst), self.0.remove(&inst)) else {
            return r.copy(self, inst);
        };
        let length = match axes {
            Axes::Flat(matrix) => r.get(r.old.shape(matrix)[0]),
            Axes::Nested => r.get(*length),
        };
        let row = r.b.open_indexed(1)[0];
        let totals = match axes {
            Axes::Nested => r.inline(self, *element, &[row]),
            Axes::Flat(matrix) => {
                let shape = r.get_all(r.old.shape(matrix));
                let index = [row, r.b.open_indexed(1)[0]];
                let offset = r.b.offset(&index, &shape);
                let terms = r.inline(&mut ByAxes { matrix, index }, *element, &[offset]);
                let element = r.b.close(terms);
                let operator = r.operator(self, operator);
                let neutral = operator.identity.iter().flatten().map(|&field| r.b.literal(field)).collect();
                r.b.push(Op::Fold { length: shape[1], seed: Some(neutral), element, operator })
            }
        };
        let body = r.b.close(totals);
        let rows = r.b.push(Op::Generate { shape: vec![length], body });
        for &totals in &rows {
            r.b.set_reason(totals, Reason::PartialTotals);
        }

        let row = r.b.open_indexed(1);
        let totals = rows.iter().map(|&totals| r.b.index(totals, &row)).collect();
        let element = r.b.close(totals);
        let seed = seed.as_ref().map(|seed| r.get_all(seed));
        let operator = r.operator(self, operator);
        let results = r.b.push(Op::Fold { length, seed, element, operator });
        r.set_results(inst, &results);
    }
}

/// Reads the matrix at a row and a column, in place of their offset.
struct ByAxes {
    matrix: Value,
    index: [Value; 2],
}

impl Pass for ByAxes {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !matches!(*r.old.op(inst), Op::Index { array, .. } if array == self.matrix) {
            return r.copy(self, inst);
        }
        let matrix = r.get(self.matrix);
        let element = r.b.index(matrix, &self.index);
        r.set_results(inst, &[element]);
    }
}
