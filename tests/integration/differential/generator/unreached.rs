//! Work that never runs, and that would fail, take all memory or never end if the compiler moved it to where it does.

use super::scope::{Block, words};
use super::types::Kind;
use super::{Generator, HUGE, Production, require};
use accel::ir::Scalar;
use std::collections::BTreeSet;

pub const PRODUCTIONS: &[(usize, Production)] = &[(3, unreached_value)];

impl Generator {
    /// An `i64` whose value the build can't see.
    pub fn runtime_integer(&mut self, value: i64) -> String {
        self.input_of(Scalar::I64, &[], &[value])
    }

    /// An extent that no array has.
    pub fn absurd_extent(&mut self) -> String {
        let extent = self.choose.pick(&[HUGE, HUGE, 1 << 62, -7]);
        self.runtime_integer(extent)
    }

    /// A block that gives any value of that kind, but in which some of the names of extents stand for absurd ones.
    fn doomed_block(&mut self, kind: &Kind) -> String {
        let block = self.block(Block::branch(), |g| g.value(kind));
        let is_extent = |word: &&str| word.strip_prefix('n').is_some_and(|digits| digits.parse::<usize>().is_ok());
        let names: BTreeSet<&str> = words(&block).filter(is_extent).collect();
        let mut shadows = String::new();
        for name in names {
            if !self.choose.one_in(4) {
                shadows += &format!("let {name} = {}; ", self.absurd_extent());
            }
        }
        format!("{{ {shadows}{block} }}")
    }
}

/// A value, to which a loop without trips would have added any other.
pub fn unreached_value(g: &mut Generator, kind: &Kind) -> Option<String> {
    let operator = if kind.ty.part() == Scalar::Bool { "^=" } else { "+=" };
    Some(g.block(Block::branch(), |g| {
        let (total, none, [trip, outer]) = (g.mutable(kind).name, g.runtime_integer(0), g.counters());
        let step = format!("{total} {operator} {};", g.doomed_block(kind));
        let statement = match g.choose.below(5) {
            0 | 1 => format!("for {trip} in 0..{none} {{ {step} }}"),
            2 => format!("for {outer} in 0..{} {{ for {trip} in {outer}..{none} {{ {step} }} }}", g.extent(3)),
            3 => format!("for {trip} in 0..{} {{ if {trip} < {none} {{ {step} }} }}", g.extent(3)),
            _ => format!("var {trip} = 0; while {trip} < {none} {{ {step} {trip} += 1; }}"),
        };
        g.statement(statement);
        total
    }))
}

/// A matrix without rows, whose rows would be huge. Its shape is not that of `kind`.
pub fn empty_by_huge(g: &mut Generator, kind: &Kind) -> Option<String> {
    let ty = if kind.ty.part().is_float() { Scalar::F64 } else { Scalar::I64 };
    require(!g.fixed.contains(&0))?;
    let matrix = EmptyMatrix { ty, rows: g.extent(0), columns: g.extent(HUGE as usize) };
    let mut name = g.input_of(ty, &[0, HUGE as usize], &[]);
    for _ in 0..=g.choose.below(3) {
        let (expression, next) = (matrix.operation(g, &name), g.name("t"));
        g.statement(format!("let {next} = {expression};"));
        name = next;
    }
    Some(match g.choose.below(5) {
        0 => name,
        4 => {
            let [i, j] = g.counters();
            let element = matrix.element(g, &name, &i, &j);
            format!("generate(({}, {}), |{j}, {i}| {element})", matrix.columns, matrix.rows)
        }
        1 => format!("flatten(compute({name}))"),
        2 => format!("sum({name})"),
        _ => format!("fold_all(+, 0, {name})"),
    })
}

struct EmptyMatrix {
    ty: Scalar,
    rows: String,
    columns: String,
}

impl EmptyMatrix {
    /// Another such matrix, which is made from `source`.
    fn operation(&self, g: &mut Generator, source: &str) -> String {
        let (EmptyMatrix { rows, columns, .. }, [i, j, copy]) = (self, g.counters());
        let element = self.element(g, source, &i, &j);
        let updated = |statement: String| format!("{{ var {copy} = {source}; {statement} {copy} }}");
        match g.choose.below(12) {
            0..=4 => format!("generate(({rows}, {columns}), |{i}, {j}| {element})"),
            5 => format!("generate({rows}, |{i}| generate({columns}, |{j}| {element}))"),
            6 => updated(format!(
                "for {i} in 0..{rows} {{ for {j} in 0..{columns} {{ {copy}[{i}, {j}] += {element}; }} }}"
            )),
            7 => updated(format!("for _ in 0..{} {{ {copy}[.., 1..] += {copy}[.., ..{columns} - 1]; }}", g.extent(9))),
            8 => {
                let boundary = g.choose.pick(&["Clamp", "Mirror", "0"]);
                let taps = format!("sum(generate({}, |{j}| {copy}[0, {j} - 4]))", g.extent(9));
                format!("stencil(|{copy}| {taps}, {boundary}, {source})")
            }
            9 => format!("scanl1(+, {source}, {})", g.choose.below(2)),
            10 => format!("generate({rows}, |{i}| {source}[{i}] - maximum({source}[{i}]))"),
            _ => format!("matmul(matmul({source}, transpose({source})), {source})"),
        }
    }

    /// An element at `[i, j]`, with terms that are costly and ignore one of the axes.
    fn element(&self, g: &mut Generator, source: &str, i: &str, j: &str) -> String {
        let (EmptyMatrix { ty, columns, .. }, [k]) = (self, g.counters());
        let terms = [
            format!("{source}[{i}, {j}]"),
            format!("{ty}(exp(sin(f64({j}))))"),
            format!("sum({source}[{i}])"),
            format!("sum({source}[.., {j}])"),
            format!("{ty}(exp(sin(f64({source}[0, {j}]))))"),
            format!("{ty}(sum(generate({columns}, |{k}| ({k} * {k}) ^ {j})))"),
            format!("{ty}(sum(generate({columns}, |{k}| {k} * {k} % 7)))"),
        ];
        let chosen: Vec<String> = (0..=g.choose.below(3)).map(|_| g.choose.pick(&terms)).collect();
        format!("{ty}({i}) - {}", chosen.join(" - "))
    }
}
