//! Nests of `for` loops that are nearly what a loop pass looks for, but for one or two [hazards](Hazard).
//!
//! A nest updates two arrays of one kind. A statement has a subscript on each axis whose loop is around it, and a slice
//! on the others, so the same grammar gives scalar loops, loops over rows or columns, and time steps. Each nest draws
//! its hazards once and then uses them often. One that had them all would be left alone by every pass.

use super::scope::Block;
use super::types::Kind;
use super::updates::shifted;
use super::{Generator, HUGE, Production, list, require};
use accel::error::ErrorKind;
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[(4, hazardous_nest)];

/// Reading an old version may copy the array at each trip. This many elements in all take a few milliseconds.
const MAX_COPIED_ELEMENTS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Hazard {
    /// `let old = x;`, which is read after `x` is updated.
    StaleVersion,
    /// `(x, y) = (y, x);`
    Swap,
    /// A flag or a total that the loops carry decides whether a statement runs.
    CarriedCondition,
    /// A running total is a subscript.
    CarriedSubscript,
    /// A subscript is within bounds only under its condition.
    GuardedSubscript,
    /// The end of the inner loops and slices is within bounds only under a condition.
    GuardedEnd,
    /// A loop has no trips, and those inside it would fail or never end.
    NoTrips,
    /// The last trips along one axis are out of bounds.
    Overrun,
}

const HAZARDS: [(usize, Hazard); 8] = [
    (3, Hazard::StaleVersion),
    (2, Hazard::Swap),
    (2, Hazard::CarriedCondition),
    (2, Hazard::CarriedSubscript),
    (2, Hazard::GuardedSubscript),
    (2, Hazard::GuardedEnd),
    (3, Hazard::NoTrips),
    (1, Hazard::Overrun),
];

/// One level of a nest.
#[derive(Clone, Copy)]
enum Level {
    /// A loop along that axis.
    Axis(usize),
    /// A loop of so many trips, whose counter is in no subscript.
    Repeat(usize),
    /// A loop without trips. It may be along an axis.
    NoTrips(Option<usize>),
    /// A test of where the loops and slices inside it end.
    Guard,
}

/// How the cursor moves. Only a sum takes it out of bounds.
#[derive(Clone, Copy, PartialEq)]
enum CursorStep {
    Toggle,
    Maximum,
    Sum,
}

/// What is known of one axis at some place in a nest.
#[derive(Clone)]
struct Axis {
    /// Of the loop along it, if that is around this place.
    counter: Option<String>,
    /// What the loops and slices take for its extent.
    end: String,
    /// Whether they leave out the first and last index, so that a statement can reach its neighbours.
    has_border: bool,
}

impl Axis {
    /// The indices that a statement works on, moved by `offset`.
    fn subscript(&self, offset: i64) -> String {
        let border = i64::from(self.has_border);
        match &self.counter {
            Some(counter) => shifted(counter, offset),
            None => format!("{}..{}", border + offset, shifted(&self.end, offset - border)),
        }
    }
}

/// What a statement can name at some place in a nest.
#[derive(Clone)]
struct Scope {
    kind: Kind,
    hazards: Vec<Hazard>,
    arrays: [String; 2],
    old_versions: Vec<String>,
    /// Variables that the loops carry: an element, a `bool`, and an `i64` that is not negative.
    total: String,
    flag: String,
    cursor: String,
    cursor_step: CursorStep,
    axes: Vec<Axis>,
    /// The counters of the loops around this place, each with a bound.
    counters: Vec<(String, usize)>,
}

impl Scope {
    fn has(&self, hazard: Hazard) -> bool {
        self.hazards.contains(&hazard)
    }

    /// An element of `array` that depends on the counters of the loops along the axes.
    fn element_of(&self, array: &str) -> String {
        format!("{array}[{}]", list(self.axes.iter().map(|axis| axis.counter.as_deref().unwrap_or("1"))))
    }
}

/// A subscript that is no affine function of the counters, and the condition under which it is in bounds.
struct IndirectSubscript {
    text: String,
    guard: Option<String>,
}

pub fn hazardous_nest(g: &mut Generator, kind: &Kind) -> Option<String> {
    let has_arithmetic = kind.ty.is_real() && kind.ty.part() != Scalar::Bool;
    require(has_arithmetic && (1..=3).contains(&kind.rank()) && kind.shape.iter().all(|&extent| extent >= 2))?;
    let mut hazards = vec![g.choose.weighted(&HAZARDS)];
    if g.choose.one_in(3) {
        hazards.push(g.choose.weighted(&HAZARDS));
    }
    let levels = g.levels(kind, &hazards);
    Some(g.block(Block::branch(), |g| {
        let scope = g.declare_nest(kind, hazards);
        g.nest_body(scope.clone(), &levels);
        let ([first, second], corner) = (&scope.arrays, list(vec![0; kind.rank()]));
        if g.choose.one_in(2) {
            g.statement(format!("{first}[{corner}] += {};", scope.total));
        }
        if g.choose.one_in(2) { format!("{first} - {second} - {second}") } else { first.clone() }
    }))
}

impl Generator {
    /// The outermost first.
    fn levels(&mut self, kind: &Kind, hazards: &[Hazard]) -> Vec<Level> {
        let mut axes: Vec<usize> = (0..kind.rank()).collect();
        if self.choose.one_in(4) {
            axes.reverse();
        }
        if self.choose.one_in(2) {
            axes.truncate(self.choose.below(kind.rank()));
        }
        let mut levels: Vec<Level> = axes.into_iter().map(Level::Axis).collect();
        if levels.is_empty() || self.choose.one_in(3) {
            let trips = self.choose.pick(&[2, 3, 1, 5, 9]);
            let place = if self.choose.one_in(4) { self.choose.below(levels.len() + 1) } else { 0 };
            levels.insert(place, Level::Repeat(if self.fits(&[kind.size(), trips]) { trips } else { 1 }));
        }
        if hazards.contains(&Hazard::NoTrips) {
            let place = self.choose.below(levels.len());
            match levels[place] {
                _ if self.choose.one_in(2) => levels.insert(place + self.choose.below(2), Level::NoTrips(None)),
                Level::Axis(axis) => levels[place] = Level::NoTrips(Some(axis)),
                _ => levels[place] = Level::NoTrips(None),
            }
        }
        if hazards.contains(&Hazard::GuardedEnd) {
            levels.insert(1 + self.choose.below(levels.len()), Level::Guard);
        }
        levels
    }

    fn declare_nest(&mut self, kind: &Kind, hazards: Vec<Hazard>) -> Scope {
        let arrays = [(); 2].map(|()| {
            let (first, name) = (self.input(kind), self.name("t"));
            let first = if self.choose.one_in(4) { format!("{first} + 1") } else { first };
            self.statement(format!("var {name} = {first};"));
            name
        });
        let [total, flag, cursor] = [(); 3].map(|()| self.name("t"));
        let first = self.literal(&kind.element());
        self.statement(format!("var ({total}, {flag}, {cursor}) = ({first}, false, 0);"));
        let mut axes = Vec::new();
        for &extent in &kind.shape {
            axes.push(Axis { counter: None, end: self.extent(extent), has_border: !self.choose.one_in(3) });
        }
        if hazards.contains(&Hazard::Overrun) {
            self.wants_risk = self.risk.is_none();
            if self.take_risk(ErrorKind::Bounds).is_some() {
                let axis = self.choose.below(kind.rank());
                axes[axis].end = self.runtime_integer(kind.shape[axis] as i64 + 2);
            }
        }
        let cursor_step = self.choose.pick(&[CursorStep::Toggle, CursorStep::Maximum, CursorStep::Sum]);
        let (old_versions, counters) = (Vec::new(), Vec::new());
        Scope { kind: kind.clone(), hazards, arrays, old_versions, total, flag, cursor, cursor_step, axes, counters }
    }

    /// Adds the statements of the block that holds `levels`.
    fn nest_body(&mut self, mut scope: Scope, levels: &[Level]) {
        let can_afford_copies = self.repeats() * scope.kind.size() <= MAX_COPIED_ELEMENTS;
        if scope.has(Hazard::StaleVersion) && can_afford_copies && self.choose.one_in(2) {
            let (old, array) = (self.name("t"), &scope.arrays[usize::from(self.choose.one_in(5))]);
            self.statement(format!("let {old} = {array};"));
            scope.old_versions.push(old);
        }
        if self.choose.one_in(if levels.is_empty() { 3 } else { 10 }) {
            self.nest_statement(&scope);
        }
        match levels.split_first() {
            Some((&level, inner_levels)) => self.nest_level(scope.clone(), level, inner_levels),
            None => self.nest_statement(&scope),
        }
        if !levels.is_empty() && self.choose.one_in(10) {
            self.nest_statement(&scope);
        }
        if scope.has(Hazard::Swap) && !scope.counters.is_empty() && !self.choose.one_in(3) {
            let [first, second] = &scope.arrays;
            self.statement(format!("({first}, {second}) = ({second}, {first});"));
        }
    }

    fn nest_level(&mut self, mut scope: Scope, level: Level, inner_levels: &[Level]) {
        let [counter] = self.counters();
        let (head, trips) = match level {
            Level::Axis(axis) => {
                let range = self.range_along(&scope.axes[axis]);
                scope.axes[axis].counter = Some(counter.clone());
                (format!("for {counter} in {range}"), scope.kind.shape[axis])
            }
            Level::Repeat(trips) => (format!("for {counter} in 0..{}", self.extent(trips)), trips),
            Level::NoTrips(along) => {
                let start = along.map_or(0, |axis| i64::from(scope.axes[axis].has_border));
                let end = self.choose.pick(&[start, start - 1, -HUGE]);
                if let Some(axis) = along {
                    scope.axes[axis].counter = Some(counter.clone());
                }
                for axis in &mut scope.axes {
                    if !self.choose.one_in(3) {
                        axis.end = self.absurd_extent();
                    }
                }
                (format!("for {counter} in {start}..{}", self.runtime_integer(end)), 1)
            }
            Level::Guard => (format!("if {}", self.guard_an_end(&mut scope)), 1),
        };
        if !matches!(level, Level::Guard) {
            scope.counters.push((counter, trips));
        }
        let body = self.block(Block::loop_body(trips, Vec::new()), |g| {
            g.nest_body(scope, inner_levels);
            g.take_last_statement()
        });
        self.statement(format!("{head} {body}"));
    }

    fn range_along(&mut self, axis: &Axis) -> String {
        let border = i64::from(axis.has_border);
        match self.choose.below(8) {
            6 => format!("{}..{} by -1", shifted(&axis.end, -1 - border), border - 1),
            7 => format!("{border}..{} by 2", shifted(&axis.end, -border)),
            _ => format!("{border}..{}", shifted(&axis.end, -border)),
        }
    }

    /// Gives the innermost axis that has no loop yet a new end, and returns a condition under which that is valid.
    fn guard_an_end(&mut self, scope: &mut Scope) -> String {
        let axis = scope.axes.iter().rposition(|axis| axis.counter.is_none()).unwrap_or(0);
        let extent = scope.kind.shape[axis];
        let end = self.choose.pick(&[extent as i64 - 1, HUGE, 2, 1, -3]);
        let end = self.runtime_integer(end);
        let reach = match scope.counters.last() {
            Some((counter, _)) if !self.choose.one_in(4) => format!("{counter} + {end}"),
            _ => end.clone(),
        };
        let condition = format!("{end} >= 2 && {reach} <= {}", self.extent(extent));
        scope.axes[axis].end = end;
        condition
    }

    fn nest_statement(&mut self, scope: &Scope) {
        let mut axes = scope.axes.clone();
        let indirect = self.indirect_axis(scope);
        if let Some((axis, _)) = indirect
            && axes[axis].counter.is_none()
        {
            axes[axis] = Axis { counter: Some("1".into()), end: String::new(), has_border: false };
        }
        let place = |g: &mut Self, array: &str, may_move: bool, is_indirect: bool| {
            let mut subscripts = Vec::new();
            for axis in &axes {
                let offset = if may_move && axis.has_border { g.choose.pick(&[0, -1, -1, 1, 0]) } else { 0 };
                subscripts.push(axis.subscript(offset));
            }
            if let Some((axis, subscript)) = indirect.as_ref().filter(|_| is_indirect) {
                subscripts[*axis] = subscript.text.clone();
            }
            format!("{array}[{}]", list(subscripts))
        };

        // The less of the written array a statement reads, the more passes may take it.
        let written = usize::from(self.choose.one_in(5));
        let (reads_own_array, reads_neighbours) = (self.choose.one_in(2), self.choose.one_in(2));
        let writes_indirectly = !self.choose.one_in(3);
        let mut terms = Vec::new();
        for _ in 0..=self.choose.below(3) {
            let array = match &scope.old_versions[..] {
                [_, ..] if self.choose.one_in(2) => self.choose.pick(&scope.old_versions),
                _ if reads_own_array && !self.choose.one_in(3) => scope.arrays[written].clone(),
                _ => scope.arrays[1 - written].clone(),
            };
            terms.push(place(self, &array, reads_neighbours, !writes_indirectly));
        }
        if let Some((counter, _)) = scope.counters.first().filter(|_| self.choose.one_in(3)) {
            terms.push(format!("{}({counter})", scope.kind.ty));
        }
        let is_scalar = axes.iter().all(|axis| axis.counter.is_some());
        let target = match is_scalar && self.choose.one_in(6) {
            true => scope.total.clone(),
            false => place(self, &scope.arrays[written], false, writes_indirectly),
        };
        let mut statement = format!("{target} {} {};", self.assignment_operator(), self.mixture(scope.kind.ty, &terms));
        if let Some((_, IndirectSubscript { guard: Some(guard), .. })) = indirect {
            statement = format!("if {guard} {{ {statement} }}");
        }
        if scope.has(Hazard::CarriedCondition) && !self.choose.one_in(4) {
            statement = self.under_carried_condition(scope, statement);
        }
        self.statement(statement);
    }

    /// `statement` under a condition, with a step that changes the condition before or after it.
    fn under_carried_condition(&mut self, scope: &Scope, statement: String) -> String {
        let (Scope { total, flag, .. }, element) = (scope, scope.element_of(&scope.arrays[1]));
        let (step, condition) = match self.choose.below(4) {
            0 => (format!("{flag} ^= {element} > 1;"), flag.clone()),
            1 => (format!("{flag} {} {element} > 1;", self.choose.pick(&["|=", "="])), format!("!{flag}")),
            2 => (format!("{total} += {element};"), format!("{total} > 2")),
            _ => (format!("{total} = max({total}, {element});"), format!("{total} <= {element}")),
        };
        match self.choose.one_in(2) {
            true => format!("if {condition} {{ {statement} }} {step}"),
            false => format!("{step} if {condition} {{ {statement} }}"),
        }
    }

    /// Most of the time, if the nest has such a hazard: an axis, and a subscript for it.
    fn indirect_axis(&mut self, scope: &Scope) -> Option<(usize, IndirectSubscript)> {
        require(scope.has(Hazard::CarriedSubscript) || scope.has(Hazard::GuardedSubscript))?;
        require(!self.choose.one_in(4))?;
        let axis = scope.kind.rank() - 1 - self.choose.below(scope.kind.rank());
        let subscript = match scope.has(Hazard::CarriedSubscript) {
            true => self.carried_subscript(scope, scope.kind.shape[axis]),
            false => self.guarded_subscript(scope, scope.kind.shape[axis]),
        };
        Some((axis, subscript))
    }

    /// Adds the step that moves the cursor.
    fn carried_subscript(&mut self, scope: &Scope, extent: usize) -> IndirectSubscript {
        let (cursor, least_extent) = (&scope.cursor, *scope.kind.shape.iter().min().expect("it is an array"));
        let key = self.key(scope, if scope.cursor_step == CursorStep::Maximum { least_extent } else { 2 }, None);
        self.statement(match scope.cursor_step {
            CursorStep::Toggle => format!("{cursor} ^= {key};"),
            CursorStep::Maximum => format!("{cursor} = max({cursor}, {key});"),
            CursorStep::Sum => format!("{cursor} += {key};"),
        });
        if scope.cursor_step != CursorStep::Sum {
            return IndirectSubscript { text: cursor.clone(), guard: None };
        }
        let extent = self.extent(extent);
        match self.choose.one_in(2) {
            true => IndirectSubscript { text: format!("{cursor} % {extent}"), guard: None },
            false => IndirectSubscript { text: cursor.clone(), guard: Some(format!("{cursor} < {extent}")) },
        }
    }

    fn guarded_subscript(&mut self, scope: &Scope, extent: usize) -> IndirectSubscript {
        let stray = self.choose.pick(&[HUGE, -HUGE, extent as i64, -1]);
        let key = match scope.counters.last() {
            Some((counter, _)) if self.choose.one_in(4) => {
                let shift = self.choose.pick(&[1, -2, stray]);
                format!("{counter} + {}", self.runtime_integer(shift))
            }
            _ => self.key(scope, extent, Some(stray)),
        };
        let guard = Some(format!("{key} >= 0 && {key} < {}", self.extent(extent)));
        if self.choose.one_in(3) {
            return IndirectSubscript { text: key, guard };
        }
        let entries = self.some_indices(extent, extent);
        IndirectSubscript { text: format!("{}[{key}]", self.input_of(Scalar::I64, &[extent], &entries)), guard }
    }

    /// A number below `limit` for each trip of the innermost loop. Every third is `stray` instead, if there is one.
    fn key(&mut self, scope: &Scope, limit: usize, stray: Option<i64>) -> String {
        let (counter, trips) = scope.counters.last().cloned().unwrap_or(("0".into(), 1));
        let mut keys = self.some_indices(trips, limit);
        if let Some(stray) = stray {
            keys.iter_mut().skip(1).step_by(3).for_each(|key| *key = stray);
        }
        format!("{}[{counter}]", self.input_of(Scalar::I64, &[trips], &keys))
    }
}
