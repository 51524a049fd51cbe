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

use crate::analysis::access::{Access, Carrier, Dependence};
use crate::analysis::{Facts, Intervals, always_writes, may_leave_early};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;

/// The search for the variable that a branch yields gives up once it has this many candidates open.
const MAX_CANDIDATES: usize = 16;

pub struct Statement {
    pub inst: Inst,
    /// The position of the variable among the values that the outermost loop carries.
    pub variable: usize,
    pub kind: Kind,
}

impl Statement {
    pub fn accumulates(&self) -> bool {
        matches!(self.kind, Kind::Accumulate { .. })
    }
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
    /// The statements, in program order.
    pub list: Vec<Statement>,
    /// The variable of each version.
    pub versions: FxHashMap<Value, usize>,
    /// The loops that have a statement inside, the outermost first.
    pub loops: Vec<Inst>,
    /// The instructions that are part of an `Accumulate`, such as the read of the old element.
    pub absorbed: Vec<Inst>,
    /// The reads and writes that may depend on one another, in program order, each with its variable.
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
        let variables: Vec<usize> = (0..init.len()).collect();
        finder.visit_loop(inst, &variables, &mut init.clone())?;
        Some(finder.found)
    }

    /// Pairs each write with every access to the same variable, itself included.
    pub fn write_access_pairs(&self) -> impl Iterator<Item = (&Access, &Access)> {
        let writes = self.accesses.iter().filter(|(_, access)| access.is_write);
        writes.flat_map(move |(variable, write)| {
            let of_same_variable = self.accesses.iter().filter(move |(other, _)| other == variable);
            of_same_variable.map(move |(_, access)| (write, access))
        })
    }

    /// Whether the trips of `inner`, one of the loops, touch no element that another of them writes.
    pub fn is_independent(&self, f: &Function, intervals: &Intervals, inner: Inst) -> bool {
        self.all_dependences(f, intervals, inner, |dependence, _| !dependence.is_carried())
    }

    /// Like [`Self::is_independent`], but a trip may read an element that a later statement overwrites in a later trip.
    /// Such a read still gets the old element if each statement runs for all trips before the next does.
    pub fn at_most_reads_ahead(&self, f: &Function, intervals: &Intervals, inner: Inst) -> bool {
        self.all_dependences(f, intervals, inner, |dependence, is_earlier_read| {
            let reads_ahead = is_earlier_read && matches!(dependence, Dependence::AtDistance(..0));
            reads_ahead || !dependence.is_carried()
        })
    }

    /// Whether `is_harmless` accepts every dependence between a write and an access in the loop `inner`. Its second
    /// argument says whether the access is a read that precedes the write in program order.
    fn all_dependences(
        &self,
        f: &Function,
        intervals: &Intervals,
        inner: Inst,
        is_harmless: impl Fn(Dependence, bool) -> bool,
    ) -> bool {
        let scope = f.op(inner).regions()[0];
        let carrier = Carrier { f, intervals, scope, index: f.parameters(scope)[0] };
        let is_inside = |access: &Access| f.ancestors(f.region_of(access.inst)).any(|region| region == scope);
        let inside: Vec<&(usize, Access)> = self.accesses.iter().filter(|(_, access)| is_inside(access)).collect();
        for (write_position, (variable, write)) in inside.iter().enumerate() {
            if !write.is_write {
                continue;
            }
            for (position, (other_variable, access)) in inside.iter().enumerate() {
                let is_earlier_read = !access.is_write && position < write_position;
                if other_variable == variable && !is_harmless(carrier.dependence(write, access), is_earlier_read) {
                    return false;
                }
            }
        }
        true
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

/// `op(old, term)`, where `old` is the running total.
struct ReductionStep {
    op: BinaryOp,
    old: Value,
    term: Value,
}

/// Walks a nest in order. `current` always has the latest version of each variable. A visit returns `None` if the nest
/// is not a list of statements.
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
        let f = self.f;
        let op = f.op(inst);
        let variable_of = |value: &Value| current.iter().position(|version| version == value);
        let (variable, kind) = match op {
            _ if self.is_controlled_by_version(op) => return None,
            Op::Check { holds, .. } => {
                self.facts.assume(*holds, true);
                return Some(());
            }
            _ if f.free_values(inst).iter().all(|&value| self.variable(value).is_none()) => return Some(()),
            Op::Update { array, index, value } if variable_of(array).is_some() && self.variable(*value).is_none() => {
                (variable_of(array)?, self.accumulation_at(*array, index, *value).unwrap_or(Kind::Element))
            }
            Op::Permute { targets, element, operator: None, distinct: true, .. } if targets.len() == 1 => {
                if !always_writes(f, *element) {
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

    /// Whether a version decides where, whether or how often `op` works. That would need the version's value at each
    /// trip, and a reduction gives only the last.
    fn is_controlled_by_version(&self, op: &Op) -> bool {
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
        self.f.yields(side).iter().map(|&yielded| self.variable_behind(yielded, side, current)).collect()
    }

    /// Follows `yielded` back through the instructions of `side` to a current version, and returns its variable. This
    /// is only a guess, which [`Self::visit_region`] then verifies.
    fn variable_behind(&self, yielded: Value, side: Region, current: &[Value]) -> Option<usize> {
        let f = self.f;
        let mut pending = vec![yielded];
        while let Some(value) = pending.pop() {
            if let Some(variable) = current.iter().position(|&version| version == value) {
                return Some(variable);
            }
            if let Some(inst) = f.producer(value)
                && f.defined_in(value, side)
            {
                let place = f.results(inst).iter().position(|&result| result == value)?;
                match f.op(inst) {
                    Op::Loop { init, .. } => pending.push(init[place]),
                    Op::If { then, .. } => pending.push(f.yields(*then)[place]),
                    op => {
                        // The old version may be either operand of a binary operation, or either choice of a select.
                        let has_same_type = |&operand: &Value| f.type_of(operand) == f.type_of(value);
                        pending.extend(op.operands().into_iter().filter(has_same_type).take(2));
                    }
                }
            }
            if pending.len() > MAX_CANDIDATES {
                return None;
            }
        }
        None
    }

    fn note_slice(&mut self, inst: Inst, variable: usize) {
        let element = self.f.op(inst).regions()[0];
        let mark = self.facts.mark();
        self.facts.enter(element);
        self.found.accesses.push((variable, Access::written_by(self.f, self.facts, inst, &[])));
        self.facts.forget_since(mark);
    }

    /// Notes the reads of versions in `inst`. Returns `None` if it has any other use for one, except as its `target`.
    fn visit_reads(&mut self, inst: Inst, target: Option<Value>) -> Option<()> {
        let f = self.f;
        let mut only_reads = true;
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

    /// Matches `value` as `op(old, term)`, with a commutative operator that does not round.
    fn exact_step(&self, value: Value, is_old: impl Fn(Value) -> bool) -> Option<ReductionStep> {
        let &Op::Binary(op, a, b) = self.f.producing_op(value)? else { return None };
        let is_exact = !self.f.scalar(value).is_float() || matches!(op, BinaryOp::Min | BinaryOp::Max);
        let (old, term) = if is_old(a) { (a, b) } else { (b, a) };
        let is_step = op.is_commutative() && is_exact && is_old(old) && !is_old(term);
        is_step.then_some(ReductionStep { op, old, term })
    }

    /// Matches `array[index] = op(array[index], term)` where the index depends on data, as in a histogram. An update
    /// with a plain index is left to the dependence test.
    fn accumulation_at(&mut self, array: Value, index: &[Value], value: Value) -> Option<Kind> {
        let f = self.f;
        let is_old = |old: Value| match f.producing_op(old) {
            Some(Op::Index { array: read_array, index: read_index }) => *read_array == array && read_index == index,
            _ => false,
        };
        let ReductionStep { op, old, term } = self.exact_step(value, is_old)?;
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
        let f = self.f;
        let result = f.results(inst)[0];
        let (step, condition) = match *f.op(inst) {
            Op::Select(condition, stepped, old) if current.contains(&old) => (stepped, Some(condition)),
            _ => (result, None),
        };
        let is_current = |old: Value| current.contains(&old) && self.variable(old).is_some();
        let ReductionStep { op, old, term } = self.exact_step(step, is_current)?;
        // If only a `Select` uses this step, then that `Select` is the statement.
        let is_selected = |&other: &Inst| matches!(*f.op(other), Op::Select(_, a, b) if [a, b] == [result, old]);
        if condition.is_none()
            && self.uses.get(&result) == Some(&1)
            && f.insts(f.region_of(inst)).iter().any(is_selected)
        {
            self.found.absorbed.push(inst);
            return Some(());
        }
        let variable = self.variable(old)?;
        let selects_other_variable =
            matches!(*f.op(inst), Op::Select(_, _, kept) if condition.is_some() && kept != old);
        if selects_other_variable || self.variable(term).is_some() {
            return None;
        }
        self.found.list.push(Statement { inst, variable, kind: Kind::Accumulate { op, term, condition } });
        self.advance(current, variable, result);
        Some(())
    }
}
