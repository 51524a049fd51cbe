//! What a nest of `for` loops does to the values that it carries, as a list of statements.
//!
//! Each carried value is a *variable*, and each SSA value that stands for it at some point is one of its *versions*. A
//! statement takes the current version of one variable to the next.
//!
//! ```text
//! for i in 0..n {
//!     y[i] = f(x[i])       Element, of the variable y
//!     z[i, ..] = y[i]      Slice, of z, with a read of y
//!     count += x[i]        Accumulate, of count
//! }
//! ```
//!
//! In a nest that has such a list, versions never fork and variables never change places. An array version is only
//! indexed or updated, and a scalar one is only accumulated, so no statement sees a running total. A read may be of an
//! older version than the current one.

use super::may_leave_early;
use crate::analysis::access::{Access, Carrier, Dependence};
use crate::analysis::{Facts, Intervals};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// The search for the variable that a branch yields gives up once it has this many candidates open.
const MAX_CANDIDATES: usize = 16;

pub struct Statement {
    pub inst: Inst,
    pub variable: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// An `Update`.
    Element,
    /// A `Permute` that writes each element of a slice.
    Slice,
    /// `s = op(s, term)` or `a[i] = op(a[i], term)`, with an operator whose order changes no bits.
    Accumulate { op: BinaryOp, term: Value, condition: Option<Value> },
}

#[derive(Default)]
pub struct Statements {
    /// In the order of the text.
    pub list: Vec<Statement>,
    /// The variable of each version.
    pub versions: FxHashMap<Value, usize>,
    /// The loops that have a statement inside, the outermost first.
    pub loops: Vec<Inst>,
    /// What reads or computes a version only on behalf of an `Accumulate`.
    pub absorbed: Vec<Inst>,
    /// With the variable of each, the reads and writes that may depend on one another, in the order of the text.
    pub accesses: Vec<(usize, Access)>,
}

impl Statements {
    /// `None` if the loop `inst` uses a version other than to index it, or to make the next one.
    pub fn of<'f>(f: &'f Function, facts: &mut Facts<'f>, inst: Inst) -> Option<Statements> {
        let mut uses: FxHashMap<Value, usize> = FxHashMap::default();
        f.walk(inst, &mut |nested| {
            for value in direct_uses(f, nested) {
                *uses.entry(value).or_default() += 1;
            }
        });
        let mut finder = Finder { f, facts, uses, found: Statements::default() };
        let Op::Loop { init, .. } = f.op(inst) else { return None };
        finder.visit_loop(inst, &(0..init.len()).collect::<Vec<_>>(), &mut init.clone())?;
        Some(finder.found)
    }

    /// Whether the trips of `inner`, one of the loops, touch no element that another of them writes.
    pub fn is_independent(&self, f: &Function, intervals: &Intervals, inner: Inst) -> bool {
        self.has_only(f, intervals, inner, |dependence, _| !dependence.is_carried())
    }

    /// The same, except that a trip may read what a later one overwrites, by a statement that comes later in the text.
    /// Such a read still gets the old element if each statement runs for all trips before the next does.
    pub fn at_most_reads_ahead(&self, f: &Function, intervals: &Intervals, inner: Inst) -> bool {
        self.has_only(f, intervals, inner, |dependence, is_earlier_read| {
            !dependence.is_carried() || is_earlier_read && matches!(dependence, Dependence::AtDistance(..0))
        })
    }

    /// Whether each dependence from a write in the loop `inner` `is_harmless`, given whether it leads to a read that
    /// precedes that write in the text.
    fn has_only(
        &self,
        f: &Function,
        intervals: &Intervals,
        inner: Inst,
        is_harmless: impl Fn(Dependence, bool) -> bool,
    ) -> bool {
        let scope = f.op(inner).regions()[0];
        let carrier = Carrier { f, intervals, scope, index: f.parameters(scope)[0] };
        let is_inside = |(_, access): &&(usize, Access)| f.ancestors(f.region_of(access.inst)).any(|r| r == scope);
        let inside = self.accesses.iter().filter(is_inside).enumerate();
        inside.clone().filter(|(_, (_, write))| write.is_write).all(|(write_place, (variable, write))| {
            inside.clone().filter(|(_, (other, _))| other == variable).all(|(place, (_, access))| {
                is_harmless(carrier.dependence(write, access), !access.is_write && place < write_place)
            })
        })
    }
}

/// The operands of `inst`, and what its regions yield.
fn direct_uses(f: &Function, inst: Inst) -> Vec<Value> {
    let mut values = f.op(inst).operands().to_vec();
    for region in f.op(inst).regions() {
        values.extend(f.yields(region));
    }
    values
}

/// Walks a nest in order. `current` always has the latest version of each variable.
struct Finder<'a, 'f> {
    f: &'f Function,
    facts: &'a mut Facts<'f>,
    /// How often the nest uses each value.
    uses: FxHashMap<Value, usize>,
    found: Statements,
}

impl Finder<'_, '_> {
    fn advance(&mut self, current: &mut [Value], variable: usize, version: Value) {
        current[variable] = version;
        self.found.versions.insert(version, variable);
    }

    fn advance_to_results(&mut self, current: &mut [Value], variables: &[usize], inst: Inst) {
        for (&variable, &result) in variables.iter().zip(self.f.results(inst)) {
            self.advance(current, variable, result);
        }
    }

    fn variable(&self, value: Value) -> Option<usize> {
        self.found.versions.get(&value).copied()
    }

    /// The loop `inst` carries these `variables`.
    fn visit_loop(&mut self, inst: Inst, variables: &[usize], current: &mut [Value]) -> Option<()> {
        let f = self.f;
        let Op::Loop { trips: Some(_), body, .. } = *f.op(inst) else { return None };
        if may_leave_early(f, body) {
            return None;
        }
        self.found.loops.push(inst);
        let mut inner = current.to_vec();
        for (&variable, &carried) in variables.iter().zip(f.carried(body)) {
            if f.own_extents(carried).next().is_some() {
                return None;
            }
            self.advance(&mut inner, variable, carried);
        }
        self.visit_region(body, variables, inner, current)?;
        self.advance_to_results(current, variables, inst);
        Some(())
    }

    /// `region` must yield the last versions of `variables`, and leave the others as they are in `outer`.
    fn visit_region(
        &mut self,
        region: Region,
        variables: &[usize],
        mut current: Vec<Value>,
        outer: &[Value],
    ) -> Option<()> {
        let mark = self.facts.mark();
        self.facts.enter(region);
        let visited = self.f.insts(region).iter().try_for_each(|&inst| self.visit(inst, &mut current));
        self.facts.forget_since(mark);
        visited?;
        let yields_last_versions =
            variables.iter().map(|&variable| current[variable]).eq(self.f.yields(region).iter().copied());
        let keeps_others =
            (0..current.len()).all(|variable| variables.contains(&variable) || current[variable] == outer[variable]);
        (yields_last_versions && keeps_others).then_some(())
    }

    fn visit(&mut self, inst: Inst, current: &mut [Value]) -> Option<()> {
        let (f, op) = (self.f, self.f.op(inst));
        let variable_of = |value: &Value| current.iter().position(|version| version == value);
        let (variable, kind) = match op {
            _ if self.is_steered_by_version(op) => return None,
            Op::Check { holds, .. } => {
                self.facts.assume(*holds, true);
                return Some(());
            }
            _ if f.free_values(inst).iter().all(|&value| self.variable(value).is_none()) => return Some(()),
            Op::Update { array, index, value } if variable_of(array).is_some() && self.variable(*value).is_none() => {
                (variable_of(array)?, self.accumulation_at(*array, index, *value).unwrap_or(Kind::Element))
            }
            Op::Permute { targets, element, operator: None, distinct: true, .. } if targets.len() == 1 => {
                if !f.constant(f.yields(*element)[0]).is_some_and(|keeps| keeps.is_true()) {
                    return None;
                }
                self.visit_reads(inst, Some(targets[0]))?;
                (variable_of(&targets[0])?, Kind::Slice)
            }
            Op::Loop { init, .. } if init.iter().any(|first| variable_of(first).is_some()) => {
                let variables: Vec<usize> = init.iter().map(variable_of).collect::<Option<_>>()?;
                return self.visit_loop(inst, &variables, current);
            }
            Op::If { then, otherwise, .. } if self.has_statement(inst) => {
                let before = self.found.list.len();
                let variables = self.variables_through(*then, current)?;
                for side in [*then, *otherwise] {
                    self.visit_region(side, &variables, current.to_vec(), current)?;
                }
                self.advance_to_results(current, &variables, inst);
                return (self.found.list.len() > before).then_some(());
            }
            _ if op.is_arithmetic() => return self.visit_arithmetic(inst, current),
            _ => return self.visit_reads(inst, None),
        };
        match kind {
            Kind::Element => self.found.accesses.push((variable, Access::of(f, inst)?)),
            Kind::Slice => self.note_slice(inst, variable),
            Kind::Accumulate { .. } => {}
        }
        self.found.list.push(Statement { inst, variable, kind });
        self.advance(current, variable, f.results(inst)[0]);
        Some(())
    }

    /// Whether a version says where, whether or how often `op` works. That takes the value at each trip, and a
    /// reduction gives only the last.
    fn is_steered_by_version(&self, op: &Op) -> bool {
        let is_version = |value: &Value| self.variable(*value).is_some();
        match op {
            Op::Update { index, .. } => index.iter().any(is_version),
            Op::If { condition, .. } | Op::Select(condition, ..) => is_version(condition),
            Op::Loop { trips, .. } => trips.iter().any(is_version),
            Op::Check { .. } => op.operands().iter().any(is_version),
            _ => false,
        }
    }

    /// Whether the branch `inst` has a statement inside.
    fn has_statement(&self, inst: Inst) -> bool {
        let is_scalar_version = |&value: &Value| !self.f.is_array(value) && self.variable(value).is_some();
        self.f.results(inst).iter().any(|&result| self.f.is_array(result))
            || self.f.free_values(inst).iter().any(is_scalar_version)
    }

    /// The variables that the side of a branch yields.
    fn variables_through(&self, side: Region, current: &[Value]) -> Option<Vec<usize>> {
        let f = self.f;
        let origin = |&yielded: &Value| {
            let mut pending = vec![yielded];
            while let Some(value) = pending.pop() {
                if let Some(variable) = current.iter().position(|&version| version == value) {
                    return Some(variable);
                }
                if let Some(inst) = f.producer(value).filter(|_| f.defined_in(value, side)) {
                    let place = f.results(inst).iter().position(|&result| result == value)?;
                    match f.op(inst) {
                        Op::Loop { init, .. } => pending.push(init[place]),
                        Op::If { then, .. } => pending.push(f.yields(*then)[place]),
                        op => pending
                            .extend(op.operands().into_iter().filter(|&x| f.type_of(x) == f.type_of(value)).take(2)),
                    }
                }
                if pending.len() > MAX_CANDIDATES {
                    return None;
                }
            }
            None
        };
        f.yields(side).iter().map(origin).collect()
    }

    fn note_slice(&mut self, inst: Inst, variable: usize) {
        let (mark, element) = (self.facts.mark(), self.f.op(inst).regions()[0]);
        self.facts.enter(element);
        self.found.accesses.push((variable, Access::written_by(self.f, self.facts, inst, &[])));
        self.facts.forget_since(mark);
    }

    /// Notes the reads in `inst`, which may have no other use for a version than as its `target`.
    fn visit_reads(&mut self, inst: Inst, target: Option<Value>) -> Option<()> {
        let (f, mut only_reads) = (self.f, true);
        f.walk(inst, &mut |nested| {
            for value in direct_uses(f, nested) {
                match (self.variable(value), Access::of(f, nested)) {
                    (Some(variable), Some(read)) if read.array == value && !read.is_write => {
                        self.found.accesses.push((variable, read))
                    }
                    (Some(_), _) => only_reads &= nested == inst && target == Some(value),
                    (None, _) => {}
                }
            }
        });
        only_reads.then_some(())
    }

    /// The operator and the term, if `value` is `op(old, term)`, and nothing else needs it or `old`.
    fn exact_step(&self, value: Value, is_old: impl Fn(Value) -> bool) -> Option<(BinaryOp, Value, Value)> {
        let &Op::Binary(op, a, b) = self.f.producing_op(value)? else { return None };
        let is_exact = !self.f.scalar(value).is_float() || matches!(op, BinaryOp::Min | BinaryOp::Max);
        let (old, term) = if is_old(a) { (a, b) } else { (b, a) };
        (op.is_commutative() && is_exact && is_old(old) && !is_old(term)).then_some((op, old, term))
    }

    /// For an update whose element depends on data. Others are left to the test of independence.
    fn accumulation_at(&mut self, array: Value, index: &[Value], value: Value) -> Option<Kind> {
        let f = self.f;
        let is_old = |old: Value| matches!(f.producing_op(old), Some(Op::Index { array: a, index: i }) if *a == array && i == index);
        let (op, old, term) = self.exact_step(value, is_old)?;
        let read = f.producer(old)?;
        let (_, access) = self.found.accesses.iter().find(|(_, access)| access.inst == read)?;
        let is_computed =
            |atom: Value| f.producer(atom).is_some() && f.defined_in(atom, f.op(self.found.loops[0]).regions()[0]);
        let is_indirect = access.subscripts.iter().flat_map(|subscript| subscript.atoms()).any(is_computed);
        if !is_indirect || self.uses[&old] != 1 || self.uses[&value] != 1 {
            return None;
        }
        self.found.accesses.retain(|(_, access)| access.inst != read);
        self.found.absorbed.extend([read, f.producer(value).expect("it is a sum")]);
        Some(Kind::Accumulate { op, term, condition: None })
    }

    /// A step of a reduction into a scalar, perhaps under a condition that has become a `Select`.
    fn visit_arithmetic(&mut self, inst: Inst, current: &mut [Value]) -> Option<()> {
        let (f, result) = (self.f, self.f.results(inst)[0]);
        let (step, condition) = match *f.op(inst) {
            Op::Select(condition, stepped, old) if current.contains(&old) => (stepped, Some(condition)),
            _ => (result, None),
        };
        let (op, old, term) = self.exact_step(step, |old| current.contains(&old) && self.variable(old).is_some())?;
        let is_selected = |&other: &Inst| matches!(*f.op(other), Op::Select(_, a, b) if [a, b] == [result, old]);
        if condition.is_none()
            && self.uses.get(&result) == Some(&1)
            && f.insts(f.region_of(inst)).iter().any(is_selected)
        {
            self.found.absorbed.push(inst);
            return Some(());
        }
        let variable = self.variable(old)?;
        let is_plain = condition.is_none_or(|_| f.op(inst).operands()[2] == old) && self.variable(term).is_none();
        if !is_plain {
            return None;
        }
        self.found.list.push(Statement { inst, variable, kind: Kind::Accumulate { op, term, condition } });
        self.advance(current, variable, result);
        Some(())
    }
}
