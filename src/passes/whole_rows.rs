//! Picks one writer for each row that a `scatter` writes, on a GPU.
//!
//! Where rows collide in a `scatter`, one writer must win the whole row. A GPU shares a row out among threads, so the
//! writers first scatter their own numbers, and then only the one whose number stayed writes.
//!
//! ```text
//! for w, j: a[at[w], j] = v[w, j]    =>    for w:    winner[at[w]] = w
//!                                          for w, j: if winner[at[w]] == w { a[at[w], j] = v[w, j] }
//! ```

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::Variation;
use crate::ir::{BinaryOp, Builder, CompareOp, Function, Inst, Op, PermuteYields, Region, Value};

pub fn run(function: &Function) -> Option<Function> {
    rewrite_if(function, |inst| RowScatter::of(function, inst).is_some(), &mut WholeRows)
}

/// A scatter that writes whole rows, in the old function.
struct RowScatter<'a> {
    targets: &'a [Value],
    shape: &'a [Value],
    element: Region,
    /// How many of the last axes are those of a row. The axes of `shape` before them number the writers.
    row_rank: usize,
    /// Which row of the targets an element goes to.
    row: Value,
}

impl<'a> RowScatter<'a> {
    fn of(function: &'a Function, inst: Inst) -> Option<Self> {
        let Op::Permute { ref targets, ref shape, element, operator: None, distinct: false, .. } = *function.op(inst)
        else {
            return None;
        };
        if function.is_in_element(inst) {
            return None;
        }
        let PermuteYields { keep, offset, .. } = PermuteYields::new(function.yields(element));
        let mut scatter = RowScatter { targets, shape, element, row_rank: 0, row: offset };
        let target_extents = function.shape(targets[0])[1..].iter().rev();
        for (axis, &extent) in (1..shape.len()).rev().zip(target_extents) {
            let index = function.parameters(element)[axis];
            let Some(row) = outer_part(function, scatter.row, index, extent) else { break };
            let along_axis = Variation::of(function, element, index);
            if shape[axis] != extent || along_axis.varies(keep) || along_axis.varies(row) {
                break;
            }
            scatter.row_rank += 1;
            scatter.row = row;
        }
        (scatter.row_rank > 0).then_some(scatter)
    }
}

/// If `offset` is `outer * extent + index`, returns `outer`.
fn outer_part(function: &Function, offset: Value, index: Value, extent: Value) -> Option<Value> {
    let other_operand = |result: Value, op: BinaryOp, known: Value| match *function.producing_op(result)? {
        Op::Binary(found, a, b) if found == op && a == known => Some(b),
        Op::Binary(found, a, b) if found == op && b == known => Some(a),
        _ => None,
    };
    let start = other_operand(offset, BinaryOp::Add, index)?;
    if function.integer(extent) == Some(1) { Some(start) } else { other_operand(start, BinaryOp::Mul, extent) }
}

/// One element of the scatter, in the new function.
struct Write {
    yields: Vec<Value>,
    row: Value,
    writer: Value,
}

struct WholeRows;

impl WholeRows {
    /// Opens an element function, and emits the old one in it.
    fn open_element(&mut self, r: &mut Rewriter, scatter: &RowScatter, writers: &[Value]) -> Write {
        let index = r.b.open_indexed(scatter.shape.len());
        let yields = r.inline(self, scatter.element, &index);
        Write { yields, row: r.get(scatter.row), writer: r.b.offset(&index[..writers.len()], writers) }
    }

    /// The vector that has the winning writer of each row of the targets.
    fn winners(&mut self, r: &mut Rewriter, scatter: &RowScatter, writers: &[Value], row_shape: &[Value]) -> Value {
        // Only the first element of a row takes part, and none if rows are empty.
        let one = r.b.i64(1);
        let first_of_row: Vec<Value> = row_shape.iter().map(|&extent| r.b.min(extent, one)).collect();
        let target = r.get(scatter.targets[0]);
        let target_rows = &r.b.shape(target)[..r.b.rank(target) - scatter.row_rank];
        let winners_shape = [target_rows, &first_of_row].concat();
        let row_count = r.b.size(&winners_shape);
        let zero = r.b.i64(0);
        let targets = r.b.generate(&[row_count], |_, _| vec![zero]);

        let write = self.open_element(r, scatter, writers);
        let keep = PermuteYields::new(&write.yields).keep;
        let element = r.b.close(PermuteYields { keep, offset: write.row, fields: &[write.writer] }.to_vec());
        let shape = [writers, &first_of_row].concat();
        r.b.push(Op::Permute { targets, shape, element, operator: None, distinct: false, in_place: false })[0]
    }
}

impl Pass for WholeRows {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(scatter) = RowScatter::of(r.old, inst) else { return r.copy(self, inst) };
        let targets = r.get_all(scatter.targets);
        let shape = r.get_all(scatter.shape);
        let (writers, row_shape) = shape.split_at(shape.len() - scatter.row_rank);
        let winners = self.winners(r, &scatter, writers, row_shape);

        let write = self.open_element(r, &scatter, writers);
        let yields = PermuteYields::new(&write.yields);
        let has_won = |b: &mut Builder| {
            let winner = b.index(winners, &[write.row]);
            vec![b.compare(CompareOp::Eq, winner, write.writer)]
        };
        let keep = r.b.branch(yields.keep, has_won, |b| vec![b.bool(false)])[0];
        let element = r.b.close(PermuteYields { keep, ..yields }.to_vec());
        let permute = Op::Permute { targets, shape, element, operator: None, distinct: true, in_place: false };
        let results = r.b.push(permute);
        r.set_results(inst, &results);
    }
}
