//! An associative operator, as the threads of a team apply it.

use super::Thread;
use crate::analysis::{region_cost, rounds};
use crate::ir::{Direction, Op, Operator, Value};
use crate::llvm::{Lanes, Reg, Tally, Ty, Var};

/// An operator that costs no more than this runs without asking whether its result is wanted.
const UNGUARDED_COST: u64 = 16;

/// An operator on registers. What comes first in the order of work is its first operand.
pub struct Monoid<'m> {
    pub types: Vec<Ty>,
    /// It is present only if the operator is commutative and cannot fail.
    pub identity: Option<Vec<Reg>>,
    /// Whether the result depends on the association, as that of `+` on floats does.
    rounds: bool,
    /// Whether it is cheap and cannot fail, so that it may be applied to values whose result nobody wants.
    pub is_speculatable: bool,
    apply: Box<Apply<'m>>,
}

type Apply<'m> = dyn Fn(&[Reg], &[Reg]) -> Vec<Reg> + 'm;

impl<'m> Monoid<'m> {
    pub fn new(t: &'m Thread, operator: &'m Operator, direction: Direction) -> Self {
        let f = t.f;
        let region = operator.region;
        Monoid {
            types: t.types_of(f.yields(region)),
            identity: t.identity(operator, Lanes::SCALAR),
            rounds: rounds(f, operator),
            is_speculatable: !f.region_contains(region, &|op| !Op::is_arithmetic(op))
                && region_cost(f, region) <= UNGUARDED_COST,
            apply: Box::new(move |passed, next| t.scan_step(operator, direction, passed, next, Lanes::SCALAR)),
        }
    }

    /// Adds integers of that many bits.
    pub fn count(t: &'m Thread, bits: u32) -> Self {
        let apply = Box::new(|a: &[Reg], b: &[Reg]| vec![t.add(a[0], b[0])]);
        let ty = t.int_type(bits);
        Monoid { types: vec![ty], identity: Some(vec![ty.zero()]), rounds: false, is_speculatable: true, apply }
    }

    /// `a` combined with `b` if `condition` holds, and otherwise `fallback`.
    pub fn combine_if(&self, t: &Thread, condition: Reg, a: &[Reg], b: &[Reg], fallback: &[Reg]) -> Vec<Reg> {
        if self.is_speculatable {
            t.select_all(condition, &(self.apply)(a, b), fallback)
        } else {
            t.attempt(condition, fallback, || (self.apply)(a, b))
        }
    }

    pub fn combine(&self, t: &Thread, a: &[Reg], b: &[Reg]) -> Vec<Reg> {
        self.combine_if(t, t.bool(true), a, b, a)
    }

    /// The result of a fold of `length` elements whose total is `total`. If there are none, it is the seed alone.
    pub fn with_seed(&self, t: &Thread, seed: Option<&[Value]>, total: Vec<Reg>, length: Reg) -> Vec<Reg> {
        let Some(seed) = seed else { return total };
        let seed = t.uniforms(seed);
        self.combine_if(t, t.non_zero(length), &seed, &total, &seed)
    }

    /// Adds `next` to `running` if that `has_begun`, and otherwise starts it with `next`.
    pub fn extend(&self, t: &Thread, running: &[Var], has_begun: Reg, next: &[Reg]) {
        t.set_all(running, &self.combine_if(t, has_begun, &t.get_all(running), next, next));
    }

    /// Adds to `running` the total of the block of that `number`, in a way that keeps rounding errors small.
    pub fn add_block(&self, t: &Thread, running: &[Var], number: Reg, total: &[Reg]) {
        if !self.rounds {
            return self.extend(t, running, t.non_zero(number), total);
        }
        t.set_all(running, &Tally::add_on_stack(t, number, total, &|a, b| self.combine(t, a, b)));
    }

    /// Variables for a total, which hold the identity if there is one.
    pub fn start(&self, t: &Thread) -> Vec<Var> {
        t.vars(&self.identity.clone().unwrap_or_else(|| t.zeros(&self.types)))
    }
}
