//! Merges the update of a slice of a row with what made that row, inside an element function.
//!
//! ```text
//! r = generate(n, |j| c[j]); r[..k] = t    =>    r = generate(n, |j| if j < k { t[j] } else { c[j] })
//! ```
//!
//! Such an update would otherwise run an element at a time. As a branch it has the lanes, and fuses like any map.

use super::tidy;
use crate::analysis::{Polynomial, always_writes, inst_count, is_loop};
use crate::ir::{CompareOp, Function, Inst, Op, PermuteYields};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};

/// The row may be computed in two places, so it should be small.
const MAX_ROW_SIZE: u64 = 32;

pub fn run(f: &Function) -> Option<Function> {
    rewrite_if(f, |inst| start_of_slice(f, inst).is_some(), &mut Overwrite).map(tidy)
}

/// The first index that `inst` writes, if it overwrites consecutive elements of a row that is cheap to compute.
fn start_of_slice(f: &Function, inst: Inst) -> Option<Polynomial> {
    let Op::Permute { ref targets, element, operator: None, distinct: true, .. } = *f.op(inst) else { return None };
    let (&[target], &[index], &[_, offset, _]) = (&targets[..], f.parameters(element), f.yields(element)) else {
        return None;
    };
    let Op::Generate { body, .. } = *f.producing_op(target)? else { return None };
    let (stride, start) = Polynomial::of(f, offset).linear_in(index)?;
    let suits = f.is_in_element(inst)
        && f.defining_region(target) == f.region_of(inst)
        && f.rank(target) == 1
        && !f.region_contains(body, &is_loop)
        && inst_count(f, body) <= MAX_ROW_SIZE
        && always_writes(f, element)
        && stride.as_number() == Some(1)
        && start.atoms().all(|atom| !f.defined_in(atom, element));
    suits.then_some(start)
}

struct Overwrite;

impl Pass for Overwrite {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let (Op::Permute { targets, shape, element, .. }, Some(start)) = (r.old.op(inst), start_of_slice(r.old, inst))
        else {
            return r.copy(self, inst);
        };
        let target = r.get(targets[0]);
        let length = r.get(shape[0]);
        let first = r.polynomial(&start);
        let end = r.b.add(first, length);
        let shape = r.b.shape(target).to_vec();
        let index = r.b.open_indexed(1);
        let mut condition = r.b.less(index[0], end);
        if !start.is_zero() {
            let is_past_start = r.b.compare(CompareOp::Le, first, index[0]);
            condition = if end == shape[0] { is_past_start } else { r.b.and(is_past_start, condition) };
        }
        let then = r.branch_region(|r| {
            let index_in_slice = r.b.sub(index[0], first);
            r.inline(self, *element, &[index_in_slice]).split_off(PermuteYields::HEADER)
        });
        let otherwise = r.branch_region(|r| vec![r.b.index(target, &index)]);
        let yields = r.b.push(Op::If { condition, then, otherwise });
        let body = r.b.close(yields);
        let results = r.b.push(Op::Generate { shape, body });
        r.set_results(inst, &results);
    }
}
