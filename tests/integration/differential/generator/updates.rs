//! Arrays that are updated from themselves: by overlapping slices, by nested loops, and step after step.
//!
//! Offsets and directions are drawn freely, so that an update may depend on earlier ones, on later ones or on none.

use super::scope::Block;
use super::types::{Kind, Type};
use super::{Generator, Production, list, require};
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] =
    &[(3, overlapping_slices), (4, nested_loops), (1, wavefront), (1, diagonals), (2, time_steps), (1, elimination)];

/// `index`, moved by a constant.
pub fn shifted(index: &str, by: i64) -> String {
    match by {
        0 => index.into(),
        1.. => format!("{index} + {by}"),
        _ => format!("{index} - {}", -by),
    }
}

/// Whether arrays of that kind have arithmetic, and elements that are not on their border.
fn has_interior(kind: &Kind) -> bool {
    kind.ty.part() != Scalar::Bool && (1..=3).contains(&kind.rank()) && kind.shape.iter().all(|&extent| extent >= 3)
}

impl Generator {
    /// A block that declares two arrays of that kind, lets `change` write statements, and yields their difference or
    /// the first.
    fn with_arrays(&mut self, kind: &Kind, change: impl FnOnce(&mut Self, &[String; 2]) -> String) -> String {
        self.block(Block::branch(), |g| {
            let arrays = [(); 2].map(|()| g.mutable(kind).name);
            let statements = change(g, &arrays);
            g.statement(statements);
            if g.choose.one_in(2) { arrays.join(" - ") } else { arrays[0].clone() }
        })
    }

    /// A sum in which the place of each of `terms` shows.
    pub fn mixture(&mut self, ty: Type, terms: &[String]) -> String {
        let may_multiply = self.is_strict || !ty.part().is_float();
        let mut text = terms[0].clone();
        for term in &terms[1..] {
            text = match self.choose.below(5) {
                0 | 1 => format!("{text} - {term}"),
                2 if may_multiply => format!("({text}) * {} + {term}", if ty.part().is_float() { "0.3" } else { "3" }),
                3 if ty.is_ordered() => format!("max({text}, {term})"),
                _ => format!("{text} + {term}"),
            };
        }
        text
    }

    pub fn assignment_operator(&mut self) -> &'static str {
        self.choose.pick(&["=", "+=", "=", "-="])
    }

    fn neighbour_offsets(&mut self, rank: usize) -> Vec<i64> {
        (0..rank).map(|_| self.choose.pick(&[0, -1, 1, 0])).collect()
    }

    /// The interior of `array`, moved by `offsets`.
    fn interior(&mut self, array: &str, shape: &[usize], offsets: &[i64]) -> String {
        let range = |(&extent, &by): (&usize, &i64)| format!("{}..{}", 1 + by, shifted(&self.extent(extent), by - 1));
        format!("{array}[{}]", list(shape.iter().zip(offsets).map(range)))
    }

    /// An assignment to the interior of `target` from the neighbours in `sources`.
    fn sweep(&mut self, kind: &Kind, target: &str, sources: &[&String]) -> String {
        let mut terms = Vec::new();
        for _ in 0..=self.choose.below(4) {
            let (source, offsets) = (self.choose.pick(sources), self.neighbour_offsets(kind.rank()));
            terms.push(self.interior(source, &kind.shape, &offsets));
        }
        let interior = self.interior(target, &kind.shape, &vec![0; kind.rank()]);
        format!("{interior} {} {};", self.assignment_operator(), self.mixture(kind.ty, &terms))
    }

    /// A range of `length` indices below `extent`.
    fn some_range(&mut self, length: usize, extent: usize) -> String {
        let step = if 2 * length <= extent + 1 && self.choose.one_in(3) { 2 } else { 1 };
        let reach = (length - 1) * step + 1;
        let spare = extent - reach;
        let start = self.choose.pick(&[0, spare, spare.min(1), spare / 2]);
        let end = format!("{} - {}", self.extent(extent), extent - start - reach);
        let start = if self.choose.one_in(4) { self.extent(start) } else { start.to_string() };
        if step == 1 { format!("{start}..{end}") } else { format!("{start}..{end} by 2") }
    }

    /// One statement for the body of a nest, at `index` in the interior.
    fn statement_at(&mut self, kind: &Kind, arrays: &[String; 2], index: &[String], total: &str) -> String {
        let is_independent = self.choose.one_in(3);
        let place = |g: &mut Self, array: &str, is_own: bool| {
            let offsets = if is_own { vec![0; kind.rank()] } else { g.neighbour_offsets(kind.rank()) };
            let mut at: Vec<String> = index.iter().zip(offsets).map(|(index, by)| shifted(index, by)).collect();
            if !is_own && g.choose.one_in(8) {
                let axis = g.choose.below(kind.rank());
                at[axis] = g.index(kind.shape[axis]);
            }
            format!("{array}[{}]", list(at))
        };
        let written = usize::from(self.choose.one_in(4));
        let mut terms = Vec::new();
        for _ in 0..=self.choose.below(3) {
            let read = self.choose.below(2);
            terms.push(place(self, &arrays[read], is_independent && read == written));
        }
        match self.choose.below(6) {
            0 => terms.push(self.value(&kind.element())),
            1 => terms.push(total.into()),
            _ => {}
        }
        let is_own = is_independent || !self.choose.one_in(4);
        let target = if self.choose.one_in(5) { total.into() } else { place(self, &arrays[written], is_own) };
        let assignment = format!("{target} {} {};", self.assignment_operator(), self.mixture(kind.ty, &terms));
        match self.choose.below(10) {
            8 => format!("if {} {{ {assignment} }}", self.value_of(Scalar::Bool, &[])),
            9 => format!("if {} {{ {}; }} {assignment}", self.value_of(Scalar::Bool, &[]), self.any_jump()),
            _ => assignment,
        }
    }

    fn any_jump(&mut self) -> &'static str {
        self.choose.pick(&["continue", "break"])
    }
}

fn overlapping_slices(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind))?;
    Some(g.with_arrays(kind, |g, arrays| {
        let mut statements = Vec::new();
        for _ in 0..=g.choose.below(2) {
            let lengths: Vec<usize> = kind.shape.iter().map(|&n| g.choose.pick(&[n - 1, n, n - 2, n / 2, 1])).collect();
            let slice = |g: &mut Generator, array: &str| {
                let ranges = lengths.iter().zip(&kind.shape).map(|(&length, &extent)| g.some_range(length, extent));
                format!("{array}[{}]", list(ranges))
            };
            let mut terms = Vec::new();
            for _ in 0..=g.choose.below(3) {
                let array = &arrays[usize::from(g.choose.one_in(4))];
                let read = slice(g, array);
                terms.push(match (g.choose.below(10), &lengths[..]) {
                    (7, _) => format!("reverse({read}, {})", g.choose.below(kind.rank())),
                    (8, [.., rows, columns]) if rows == columns => format!("transpose({read})"),
                    (9, _) if !terms.is_empty() => format!("{read}[0]"),
                    _ => read,
                });
            }
            let target = slice(g, &arrays[0]);
            statements.push(format!("{target} {} {};", g.assignment_operator(), g.mixture(kind.ty, &terms)));
        }
        statements.join("\n")
    }))
}

/// Loops over the interior, as they are written in C. They may also add up a scalar.
fn nested_loops(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind))?;
    Some(g.with_arrays(kind, |g, arrays| {
        let (total, first) = (g.name("t"), g.value(&kind.element()));
        let counters: Vec<_> = kind.shape.iter().map(|&extent| g.index_variable(extent)).collect();
        let index: Vec<String> = counters.iter().map(|counter| counter.name.clone()).collect();
        let mut nest = g.block(Block::loop_body(kind.size(), counters), |g| {
            if g.choose.one_in(3) {
                let statement = g.statement_at(kind, arrays, &index, &total);
                g.statement(statement);
            }
            g.statement_at(kind, arrays, &index, &total)
        });
        let mut axes: Vec<usize> = (0..kind.rank()).collect();
        if g.choose.one_in(4) {
            axes.reverse();
        }
        while let Some(axis) = axes.pop() {
            let n = g.extent(kind.shape[axis]);
            let range = match (g.choose.below(8), axes.last()) {
                (5, Some(&outer)) => format!("1..min({}, {n} - 1)", index[outer]),
                (6, _) => format!("{n} - 2..0 by -1"),
                (7, _) => format!("1..{n} - 1 by 2"),
                _ => format!("1..{n} - 1"),
            };
            nest = format!("for {} in {range} {nest}", index[axis]);
            if !axes.is_empty() {
                nest = format!("{{ {nest} }}");
            }
        }
        format!("var {total} = {first};\n{nest}\n{}[{}] += {total};", arrays[0], list(vec![0; kind.rank()]))
    }))
}

/// Each element needs those before it along both axes, as in a dynamic program or in Gauss and Seidel's method.
fn wavefront(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind) && kind.rank() == 2)?;
    Some(g.with_arrays(kind, |g, [table, costs]| {
        let [i, j, old] = g.counters();
        let at = |(down, across): (i64, i64)| format!("{table}[{}, {}]", shifted(&i, down), shifted(&j, across));
        let mut terms = vec![at((-1, 0)), at((0, -1)), format!("{costs}[{i}, {j}]")];
        for offset in [(-1, -1), (-1, 1), (0, 1), (1, 0), (1, -1)] {
            if g.choose.one_in(3) {
                terms.push(at(offset));
            }
        }
        // A term may also come from the table as it was at the start of the row.
        let mut snapshot = String::new();
        if g.choose.one_in(4) {
            snapshot = format!("let {old} = {table}; ");
            terms.push(at(g.choose.pick(&[(0, -1), (-1, 0), (1, 0)])).replacen(table, &old, 1));
        }
        let (m, n, step) = (g.extent(kind.shape[0]), g.extent(kind.shape[1]), g.mixture(kind.ty, &terms));
        let row = format!("for {j} in 1..{n} - 1 {{ {} = {step}; }}", at((0, 0)));
        let nest = format!("for {i} in 1..{m} - 1 {{ {snapshot}{row} }}");
        if g.fits(&[kind.size(), 3]) && g.choose.one_in(3) {
            format!("for _ in 0..{} {{ {nest} }}", g.extent(3))
        } else {
            nest
        }
    }))
}

/// The same dependences, with a loop along each antidiagonal.
fn diagonals(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind) && kind.rank() == 2)?;
    Some(g.with_arrays(kind, |g, [table, costs]| {
        let ([d, i], m, n) = (g.counters(), g.extent(kind.shape[0]), g.extent(kind.shape[1]));
        let at = |down: i64, across: i64| format!("{table}[{}, {d} - {}]", shifted(&i, down), shifted(&i, across));
        let step = g.mixture(kind.ty, &[at(-1, 0), at(0, -1), at(-1, -1), format!("{costs}[{i}, {d} - {i}]")]);
        let along = format!("for {i} in max(1, {d} - {n} + 1)..min({m}, {d}) {{ {} = {step}; }}", at(0, 0));
        format!("for {d} in 2..{m} + {n} - 1 {{ {along} }}")
    }))
}

fn time_steps(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind))?;
    let steps = g.inner_extent(&[kind.size(), 2])?.min(33);
    Some(g.with_arrays(kind, |g, [now, other]| {
        let [t] = g.counters();
        let mut step = match g.choose.below(5) {
            0 => g.sweep(kind, now, &[now]),
            1 => format!("{} {}", g.sweep(kind, other, &[now]), g.sweep(kind, now, &[other])),
            2 => format!("{} ({now}, {other}) = ({other}, {now});", g.sweep(kind, other, &[now, now, other])),
            3 => format!("{} {}", g.sweep(kind, other, &[now, other]), g.sweep(kind, now, &[other, now])),
            _ => {
                let around = g.name("w");
                let taps = [(); 3].map(|()| format!("{around}[{}]", list(g.neighbour_offsets(kind.rank()))));
                let boundary = g.choose.pick(&["Clamp", "Wrap", "Mirror", "1"]);
                format!("{now} = stencil(|{around}| {}, {boundary}, {now}) - {other};", g.mixture(kind.ty, &taps))
            }
        };
        // A boundary condition, or a source that changes with time.
        match g.choose.below(5) {
            3 => step += &format!(" {now}[0] = {now}[{} - 2];", g.extent(kind.shape[0])),
            4 => step += &format!(" {now}[{}] += {}[{t}];", list(vec![1; kind.rank()]), g.value_of(kind.ty, &[steps])),
            _ => {}
        }
        format!("for {t} in 0..{} {{ {step} }}", g.extent(steps))
    }))
}

/// Each step updates a block from a row and a column, as LU factorisation and Floyd and Warshall's method do.
fn elimination(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(has_interior(kind) && kind.rank() == 2 && kind.ty.is_real())?;
    let (rows, columns) = (kind.shape[0], kind.shape[1]);
    require(g.fits(&[rows, columns, rows.min(columns)]))?;
    Some(g.with_arrays(kind, |g, [a, _]| {
        let ([k, i, j], m, n) = (g.counters(), g.extent(rows), g.extent(columns));
        let meet = if g.is_strict || !kind.ty.part().is_float() { g.choose.pick(&["*", "+"]) } else { "+" };
        let (next, from) = (format!("{k} + 1"), g.choose.pick(&[format!("{k} + 1"), k.clone(), "0".into()]));
        let update = match g.choose.below(4) {
            0 => format!(
                "{a}[{from}.., {from}..] -= replicate({n} - ({from}), {a}[{from}.., {k}], 1) {meet} {a}[{k}, {from}..];"
            ),
            1 => format!("for {i} in {from}..{m} {{ {a}[{i}, {from}..] -= {a}[{i}, {k}] {meet} {a}[{k}, {from}..]; }}"),
            2 => format!(
                "{a} = generate(({m}, {n}), |{i}, {j}| min({a}[{i}, {j}], {a}[{i}, {k}] {meet} {a}[{k}, {j}]));"
            ),
            _ => {
                let step = format!("{a}[{i}, {j}] -= {a}[{i}, {k}] {meet} {a}[{k}, {j}];");
                format!("for {i} in {from}..{m} {{ for {j} in {from}..{n} {{ {step} }} }}")
            }
        };
        format!("for {k} in 0..min({m}, {n}) {{ {a}[{next}.., {k}] += {a}[{k}, {k}]; {update} }}")
    }))
}
