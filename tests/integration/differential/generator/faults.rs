//! Checks that may fail. A program has at most one, so the kind of its error is known.

use super::scope::Block;
use super::types::Kind;
use super::{Generator, Production, Risk, require};
use accel::error::ErrorKind;
use accel::ir::Scalar;

pub const PRODUCTIONS: &[(usize, Production)] = &[(15, assertion), (8, mismatch), (10, bad_read), (8, bad_division)];

impl Generator {
    pub fn take_risk(&mut self, kind: ErrorKind) -> Option<()> {
        require(std::mem::take(&mut self.wants_risk))?;
        self.risk = Some(Risk { kind, skippable: !matches!(kind, ErrorKind::Assert | ErrorKind::Shape) });
        Some(())
    }

    /// An input that holds `values`, but for one that is `bad`. That is often the first or the last.
    fn spoiled_input(&mut self, shape: &[usize], mut values: Vec<i64>, bad: i64) -> String {
        if let Some(last) = values.len().checked_sub(1) {
            values[self.choose.pick(&[last, 0, last / 2, last / 3])] = bad;
        }
        self.integer_input(shape, &values)
    }
}

fn assertion(g: &mut Generator, kind: &Kind) -> Option<String> {
    g.take_risk(ErrorKind::Assert)?;
    Some(g.block(Block::branch(), |g| {
        let holds = match g.visible(|variable| variable.bound.is_some()) {
            Some(i) if g.choose.one_in(2) => format!("{} + 1 < {}", i.name, g.extent(i.bound.unwrap_or(0))),
            _ => g.value_of(Scalar::Bool, &[]),
        };
        g.statement(format!("assert({holds}, \"generated\");"));
        g.value(kind)
    }))
}

/// The extents that disagree are hidden from the build, which might otherwise report them.
fn mismatch(g: &mut Generator, kind: &Kind) -> Option<String> {
    require(kind.rank() == 1)?;
    g.take_risk(ErrorKind::Shape)?;
    let (array, longer) = (g.value(kind), g.integer_input(&[], &[kind.size() as i64 + 1]));
    Some(match g.choose.below(3) {
        0 => format!("map(|p, q| p, {array}, iota(i64({longer})))"),
        1 => format!("take({}, reshape(i64({longer}), {array}))", g.extent(kind.size())),
        _ => format!(
            "take({}, concat({array}, fill(-i64({longer}), {})))",
            g.extent(kind.size()),
            g.literal(&kind.element())
        ),
    })
}

pub fn bad_read(g: &mut Generator, kind: &Kind) -> Option<String> {
    let extent = g.any_extent(&[])?.max(1);
    g.take_risk(ErrorKind::Bounds)?;
    let (array, indices) = (g.value_of(kind.ty, &[extent]), g.some_indices(kind.size(), extent));
    let bad = g.choose.pick(&[extent as i64, -1, 1 << 32, i64::MIN]);
    let index = g.spoiled_input(&kind.shape, indices, bad);
    Some(match kind.is_array() {
        true => format!("gather({index}, {array})"),
        false if g.in_element_function() => format!("{array}[{}]", g.stray_index(extent)),
        false => format!("{array}[{index}]"),
    })
}

pub fn bad_division(g: &mut Generator, kind: &Kind) -> Option<String> {
    let part = kind.ty.part();
    require(kind.ty.is_real() && part.is_integer())?;
    g.take_risk(ErrorKind::Arithmetic)?;
    let divisors = g.spoiled_input(&kind.shape, vec![3; kind.size()], 0);
    Some(format!("{} {} {part}({divisors})", g.value(kind), g.choose.pick(&["/", "%"])))
}
