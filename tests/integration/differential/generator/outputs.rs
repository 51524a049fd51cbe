//! What a program returns.

use super::faults::{bad_division, bad_read};
use super::types::Kind;
use super::{Generator, Production, Risk, hazards, nests, require, rounding, tuple, unreached, updates, versions};
use accel::ir::Scalar;

const OUTPUTS: &[(usize, Production)] = &[
    (16, exact),
    (2, irregular),
    (1, rounding::function),
    (3, rounding::accumulation),
    (3, rounding::one_value),
    (12, nest),
    (8, failing),
    (10, hazardous_nest),
    (2, unreached::unreached_value),
    (2, unreached::empty_by_huge),
    (2, resized),
];

/// The higher the rank, the fewer of these are taken.
const NEST_EXTENTS: [usize; 12] = [3, 4, 5, 9, 16, 21, 33, 40, 67, 150, 1030, 20_011];

impl Generator {
    /// The last expression of the entry point.
    pub fn outputs(&mut self) -> String {
        let mut outputs = Vec::new();
        let mut kind = self.any_kind();
        loop {
            self.choose.open();
            outputs.push(self.choose.weighted(OUTPUTS)(self, &kind).unwrap_or_else(|| self.value(&kind)));
            self.choose.close();
            if outputs.len() == 3 || !self.choose.one_in(4) {
                break;
            }
            if self.choose.one_in(2) {
                kind = self.any_kind();
            }
        }
        // A value that is both returned and used must not be fused away or overwritten.
        if self.choose.one_in(4) {
            outputs.extend(self.visible(|variable| variable.kind.is_array()).map(|variable| variable.name));
        }
        tuple(outputs)
    }

    fn any_kind(&mut self) -> Kind {
        let rank = self.choose.weighted(&[(18, 1), (8, 0), (16, 2), (6, 3), (2, 4)]);
        Kind::new(self.any_type(), &self.any_shape(rank))
    }
}

fn exact(g: &mut Generator, kind: &Kind) -> Option<String> {
    Some(g.value(kind))
}

fn irregular(g: &mut Generator, kind: &Kind) -> Option<String> {
    Some(g.irregular_vector(kind.ty)?.0)
}

/// A loop nest at the top of the program, with extents at which it is tiled, packed and shared among threads.
fn nest(g: &mut Generator, kind: &Kind) -> Option<String> {
    let production = g.choose.weighted(&[nests::PRODUCTIONS, updates::PRODUCTIONS].concat());
    at_top(g, kind, production)
}

fn hazardous_nest(g: &mut Generator, kind: &Kind) -> Option<String> {
    at_top(g, &Kind::new(kind.ty.part(), &[]), hazards::hazardous_nest)
}

fn resized(g: &mut Generator, kind: &Kind) -> Option<String> {
    at_top(g, kind, versions::resizing_loops)
}

/// What `production` gives for a shape of [`NEST_EXTENTS`], and for the type of `kind` or a float.
fn at_top(g: &mut Generator, kind: &Kind, production: Production) -> Option<String> {
    let ty = if g.choose.one_in(3) { g.choose.pick(&[Scalar::F32, Scalar::F64]).into() } else { kind.ty };
    (0..8).find_map(|_| {
        let rank = g.choose.weighted(&[(6, 2), (1, 1), (1, 3)]);
        let extents = &NEST_EXTENTS[..[0, 12, 10, 6][rank]];
        let mut shape: Vec<usize> = (0..rank).map(|_| g.choose.pick(extents)).collect();
        if g.choose.one_in(3) {
            shape = vec![shape[0]; rank];
        }
        require(g.fits(&shape))?;
        production(g, &Kind::new(ty, &shape))
    })
}

/// Every element is returned, so the check may not be skipped.
fn failing(g: &mut Generator, kind: &Kind) -> Option<String> {
    let output = g.choose.pick(&[bad_read as Production, bad_division])(g, kind)?;
    g.risk = g.risk.map(|risk| Risk { skippable: false, ..risk });
    Some(output)
}
