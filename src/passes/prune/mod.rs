//! Dead code elimination: removes what no output and no check needs, down to single fields of folds and single values
//! carried by loops.
//!
//! ```text
//! (sum, _) = fold(n, |i| (a[i], b[i]), (+, max))    =>    sum = fold(n, |i| a[i], +)
//! ```
//!
//! A check stays as long as the region that it is in. A shape check, an assertion or a print also keeps that region.
//! [`liveness`] finds what stays, and this module copies it.

mod liveness;

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::fieldwise_identity;
use crate::ir::{Function, Inst, Op, Operator, Region, Value};
use liveness::{Liveness, passed_through};

pub fn run(function: &Function) -> Function {
    rewrite(function, &mut Prune { live: Liveness::of(function) })
}

/// The items whose place in `kept` is true.
fn pick<T: Copy>(items: &[T], kept: &[bool]) -> Vec<T> {
    items.iter().zip(kept).filter(|(_, kept)| **kept).map(|(item, _)| *item).collect()
}

struct Prune {
    live: Liveness,
}

impl Prune {
    /// Copies the live instructions of `region` to the current place, and returns what `yields` have become.
    fn emit(&mut self, r: &mut Rewriter, region: Region, yields: &[Value]) -> Vec<Value> {
        for &inst in r.old.insts(region) {
            r.visit(self, inst);
        }
        r.get_all(yields)
    }

    /// Copies a region of a parallel operation, with only these of its parameters and yields.
    fn region(&mut self, r: &mut Rewriter, region: Region, parameters: &[Value], yields: &[Value]) -> Region {
        let new_parameters = r.b.open_element(&r.old.scalar_types(parameters));
        r.set_all(parameters, &new_parameters);
        let yields = self.emit(r, region, yields);
        r.b.close(yields)
    }

    /// Copies an element function. `kept` chooses among its last yields, and any before those always stay.
    fn element(&mut self, r: &mut Rewriter, element: Region, kept: &[bool]) -> Region {
        let yields = r.old.yields(element);
        let (header, fields) = yields.split_at(yields.len() - kept.len());
        self.region(r, element, r.old.parameters(element), &[header, &pick(fields, kept)].concat())
    }

    fn operator(&mut self, r: &mut Rewriter, operator: &Operator, kept: &[bool]) -> Operator {
        let fields = r.old.yields(operator.region);
        let kept = &kept[..fields.len()];
        let parameters = pick(r.old.parameters(operator.region), &kept.repeat(2));
        let region = self.region(r, operator.region, &parameters, &pick(fields, kept));
        let identity = match &operator.identity {
            Some(identity) => Some(pick(identity, kept)),
            None => fieldwise_identity(&r.b, region),
        };
        Operator { region, identity }
    }

    /// Maps the live results of `inst` that are [`passed_through`], and returns which results it still has to make.
    fn kept_results(&self, r: &mut Rewriter, inst: Inst) -> Vec<bool> {
        let old = r.old;
        let mut kept = self.live.of_values(old.results(inst));
        for (k, &result) in old.results(inst).iter().enumerate() {
            if kept[k]
                && let Some(source) = passed_through(old, inst, k)
            {
                kept[k] = false;
                let source = r.get(source);
                r.set(result, source);
                if let Op::Loop { body, .. } = *old.op(inst) {
                    r.set(old.carried(body)[k], source);
                }
            }
        }
        kept
    }

    /// The operation of `inst` with only the `kept` results, unless it is of a kind that stays whole.
    fn narrowed(&mut self, r: &mut Rewriter, inst: Inst, kept: &[bool]) -> Option<Op> {
        let old = r.old;
        Some(match *old.op(inst) {
            Op::If { condition, then, otherwise } => Op::If {
                condition: r.get(condition),
                then: r.branch_region(|r| self.emit(r, then, &pick(old.yields(then), kept))),
                otherwise: r.branch_region(|r| self.emit(r, otherwise, &pick(old.yields(otherwise), kept))),
            },
            Op::Loop { trips, ref init, body } => {
                let trips = trips.map(|trips| r.get(trips));
                let init = r.get_all(&pick(init, kept));
                let old_places: Vec<usize> = (0..kept.len()).filter(|&k| kept[k]).collect();
                let resizes = |k: usize, axis: usize| Rewriter::resizes(old, inst, old_places[k], axis);
                let (counter, carried) = r.b.open_loop(&init, resizes);
                r.set(old.parameters(body)[0], counter);
                r.set_all(&pick(old.carried(body), kept), &carried);
                let yields = self.emit(r, body, &pick(old.yields(body), kept));
                Op::Loop { trips, init, body: r.b.close(yields) }
            }
            Op::Generate { ref shape, body } => {
                Op::Generate { shape: r.get_all(shape), body: self.element(r, body, kept) }
            }
            Op::Tiles { count, rows, length, body } => Op::Tiles {
                count: r.get(count),
                rows: r.get(rows),
                length: r.get(length),
                body: self.element(r, body, kept),
            },
            Op::Fold { length, ref seed, element, ref operator } => Op::Fold {
                length: r.get(length),
                seed: seed.as_ref().map(|seed| r.get_all(&pick(seed, kept))),
                element: self.element(r, element, kept),
                operator: self.operator(r, operator, kept),
            },
            Op::Scan { ref shape, axis, direction, element, ref operator, finish } => {
                let left_operand = &old.parameters(operator.region)[..old.yields(element).len()];
                let kept_fields = self.live.of_values(left_operand);
                let (index, scanned) = old.parameters(finish).split_at(shape.len());
                let finish_parameters = [index, &pick(scanned, &kept_fields)].concat();
                Op::Scan {
                    shape: r.get_all(shape),
                    axis,
                    direction,
                    element: self.element(r, element, &kept_fields),
                    operator: self.operator(r, operator, &kept_fields),
                    finish: self.region(r, finish, &finish_parameters, &pick(old.yields(finish), kept)),
                }
            }
            Op::Permute { ref targets, ref shape, element, ref operator, distinct, in_place } => Op::Permute {
                targets: r.get_all(&pick(targets, kept)),
                shape: r.get_all(shape),
                element: self.element(r, element, kept),
                operator: operator.as_ref().map(|operator| self.operator(r, operator, kept)),
                distinct,
                in_place,
            },
            Op::Compact { length, element } => {
                Op::Compact { length: r.get(length), element: self.element(r, element, kept) }
            }
            Op::Sort { keys, payload } => {
                Op::Sort { keys: r.get(keys), payload: payload.filter(|_| kept[1]).map(|payload| r.get(payload)) }
            }
            _ => return None,
        })
    }
}

impl Pass for Prune {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let mut kept = self.kept_results(r, inst);
        if !self.live.has_inst(inst) {
            return;
        }
        if let Op::Sort { .. } = old.op(inst) {
            // A sort returns its keys, wanted or not.
            kept[0] = true;
        }
        let old_results = pick(old.results(inst), &kept);
        let results = if let Some(side) = r.known_side(inst) {
            self.emit(r, side, &pick(old.yields(side), &kept))
        } else if let Some(op) = self.narrowed(r, inst, &kept) {
            r.push_as(&old_results, op)
        } else {
            return r.copy(self, inst);
        };
        r.set_all(&old_results, &results);
        if let Op::Compact { .. } = old.op(inst) {
            // The count is defined together with the first result, which may be gone.
            r.set(old.shape(old.results(inst)[0])[0], r.b.shape(results[0])[0]);
        }
    }
}
