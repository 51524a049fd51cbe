//! Splits a long fold down columns into blocks of rows. Threads then get whole rows, which they read in order.

use super::rewrite::{Pass, Rewriter, Verbatim, rewrite_if};
use crate::analysis::column_fold;
use crate::ir::{BinaryOp, Function, Inst, Op, Value};

/// As many terms as a float sum may take in one accumulator.
const BLOCK: i64 = 128;
/// So few rows can be read side by side.
const FEW: i64 = 16;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| long_fold(f, inst).is_some(), &mut Split { partials: None })
}

fn long_fold(f: &Function, inst: Inst) -> Option<Inst> {
    let fold = column_fold(f, inst).filter(|_| !f.in_parallel(f.region_of(inst)))?;
    let length = f.op(fold).space()?[0];
    (!f.defined_in(length, f.region_of(fold)) && f.integer(length).is_none_or(|length| length > FEW)).then_some(fold)
}

struct Split {
    /// While the second stage is emitted: the fold, and the results of its blocks.
    partials: Option<(Inst, Vec<Value>)>,
}

/// The fold of each block of rows, with the blocks as the outermost axis.
fn blocks(r: &mut Rewriter, inst: Inst, fold: Inst) -> Vec<Value> {
    let old = r.old;
    let (Op::Generate { shape, body }, Op::Fold { length, element, operator, .. }) = (old.op(inst), old.op(fold))
    else {
        unreachable!("a column fold is a `Fold` in a `Generate`")
    };
    let (length, block, almost) = (r.get(*length), r.b.i64(BLOCK), r.b.i64(BLOCK - 1));
    let padded = r.b.add(length, almost);
    let shape = [vec![r.b.binary(BinaryOp::Div, padded, block)], r.get_all(shape)].concat();
    let index = r.b.open_indexed(shape.len());
    r.set_all(old.parameters(*body), &index[1..]);
    old.insts(*body).iter().take_while(|&&inst| inst != fold).for_each(|&inst| r.visit(&mut Verbatim, inst));
    let first = r.b.mul(index[0], block);
    let left = r.b.sub(length, first);
    let length = r.b.binary(BinaryOp::Min, left, block);
    let within = r.b.open_indexed(1)[0];
    let row = r.b.add(first, within);
    let yields = r.inline(&mut Verbatim, *element, &[row]);
    let element = r.b.close(yields);
    let operator = r.operator(&mut Verbatim, operator);
    let totals = r.b.push(Op::Fold { length, seed: None, element, operator });
    let body = r.b.close(totals);
    r.b.push(Op::Generate { shape, body })
}

impl Split {
    fn in_two_stages(&mut self, r: &mut Rewriter, inst: Inst, fold: Inst) -> Vec<Value> {
        self.partials = Some((fold, blocks(r, inst, fold)));
        let op = r.translate(self, inst);
        self.partials = None;
        r.b.push(op)
    }
}

impl Pass for Split {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let results = match (old.op(inst), &self.partials) {
            (Op::Fold { seed, operator, .. }, Some((fold, partials))) if *fold == inst => {
                let (shape, outer) = (r.b.shape(partials[0]).to_vec(), r.get_all(old.parameters(old.region_of(inst))));
                let index = [r.b.open_indexed(1), outer].concat();
                let offset = r.b.offset(&index, &shape);
                let yields = partials.iter().map(|&partial| r.b.index(partial, &[offset])).collect();
                let element = r.b.close(yields);
                let (seed, operator) = (seed.as_ref().map(|seed| r.get_all(seed)), r.operator(&mut Verbatim, operator));
                r.b.push(Op::Fold { length: shape[0], seed, element, operator })
            }
            _ => {
                let Some(fold) = long_fold(old, inst) else { return r.copy(self, inst) };
                let (few, length) = (r.b.i64(FEW), r.get(old.op(fold).operands()[0]));
                let condition = r.b.less(few, length);
                r.b.open_branch();
                let staged = self.in_two_stages(r, inst, fold);
                let then = r.b.close(staged);
                r.b.open_branch();
                let direct = r.translate(&mut Verbatim, inst);
                let direct = r.b.push(direct);
                let otherwise = r.b.close(direct);
                r.b.push(Op::If { condition, then, otherwise })
            }
        };
        r.set_results(inst, &results);
    }
}
