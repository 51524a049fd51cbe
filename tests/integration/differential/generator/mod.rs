//! Makes well-typed programs, with inputs, whose results the language fixes.
//!
//! Generation starts from the type and shape wanted. A production gives an expression of that kind and asks for its
//! operands in turn. Each value is bound with `let`, so that later ones can share it. Extents are known here, but the
//! program mostly gets them at run time: the extent 17 is the name `n17`.
//!
//! Results are exact, apart from one kind of last step that comes with a tolerance. To keep them so, floats are folded
//! only where nothing rounds, and nothing observes the sign of a zero or the bits of a NaN. Half of the programs are
//! built with the default `math`, and in those only products that are exact meet a sum.

mod collectives;
mod control;
mod elementwise;
mod enums;
mod faults;
mod hazards;
mod inputs;
mod nests;
mod operators;
mod outputs;
mod ragged;
mod rounding;
mod rows;
mod scope;
mod types;
mod unreached;
mod updates;
mod versions;
mod views;

use super::choices::{Choices, Tree};
use crate::support::{Layout, Tensor};
use accel::error::ErrorKind;
use accel::ir::Scalar;
use inputs::Input;
use scope::Block;
use std::collections::BTreeSet;
use std::fmt;
use types::{Kind, Type};

/// Around the vector widths and block sizes. The simplest comes first.
const EXTENTS: [usize; 33] = [
    1, 0, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 255, 256, 257, 1023, 1024, 1025, 4095, 4096,
    4097, 16383, 16384, 16385, 32769, 50021,
];
/// Roughly the most elements that one expression computes, over all the times that it runs.
const MAX_WORK: usize = 70_000;
/// No loop of so many trips ends within a test, and no array of so many elements fits in memory.
const HUGE: i64 = 1_000_000_000_000;
const MAX_DEPTH: usize = 5;
const MAX_RANK: usize = 5;

/// An expression of the kind, or `None` if the production has none.
type Production = fn(&mut Generator, &Kind) -> Option<String>;

/// A generated program and its inputs.
pub struct Sample {
    pub source: String,
    pub options: String,
    pub inputs: Vec<Tensor>,
    pub layout: Layout,
    pub tolerance: f64,
    pub risk: Option<Risk>,
    pub choices: Tree,
    /// The number of values bound outside any block.
    pub bindings: usize,
    /// Which of those the program returns, in place of its results.
    pub focus: Option<usize>,
}

/// The one check in a program that may fail.
#[derive(Clone, Copy)]
pub struct Risk {
    pub kind: ErrorKind,
    /// Whether it guards a value that no result may need.
    pub skippable: bool,
}

/// The test-program format, without the expected result.
impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.source)?;
        if !self.options.is_empty() {
            writeln!(f, "// options: {}", self.options)?;
        }
        if self.tolerance > 0.0 {
            writeln!(f, "// tolerance: {:e}", self.tolerance)?;
        }
        if self.layout != Layout::Dense {
            writeln!(f, "// layout: {}", self.layout)?;
        }
        writeln!(f, "// input: {}", list(&self.inputs))
    }
}

struct Generator {
    choose: Choices,
    /// The few types and extents that this program favours, so that values often fit where another is wanted.
    types: Vec<Type>,
    extents: Vec<usize>,
    /// Extents that appear as numbers in the source.
    fixed: BTreeSet<usize>,
    /// Those that appear as names.
    named: BTreeSet<usize>,
    inputs: Vec<Input>,
    layout: Layout,
    /// The open blocks, outermost first.
    blocks: Vec<Block>,
    names: usize,
    depth: usize,
    /// The number of productions still allowed.
    fuel: usize,
    /// Whether a check that can fail is still to be placed.
    wants_risk: bool,
    risk: Option<Risk>,
    tolerance: f64,
    /// Whether the program is built with `math=strict`, so that no product fuses with a sum.
    is_strict: bool,
}

pub fn generate(choose: Choices, focus: Option<usize>) -> Sample {
    let mut g = Generator::new(choose);
    let mut result = g.outputs();
    let unchecked = g.choose.one_in(8) && g.risk.is_none();
    let body = g.blocks.remove(0);
    if let Some(variable) = focus.and_then(|focus| body.variables.get(focus)) {
        result = variable.name.clone();
        g.risk = g.risk.map(|risk| Risk { skippable: true, ..risk });
    }
    let text = body.without_unused(&result);
    let (parameters, inputs) = g.parameters(&text);
    let options = [g.is_strict.then_some("math=strict"), unchecked.then_some("checks=off")];
    Sample {
        source: format!("{}pub fn main({parameters}) {text}\n", enums::declarations(&text)),
        options: list(options.into_iter().flatten()),
        inputs,
        layout: g.layout,
        tolerance: g.tolerance,
        risk: g.risk,
        choices: g.choose.finish(),
        bindings: body.variables.len(),
        focus,
    }
}

impl Generator {
    fn new(mut choose: Choices) -> Self {
        let types = (0..2).map(|_| Type::choose(&mut choose)).collect();
        let (least, count) = choose.weighted(&[(12, (0, 18)), (5, (12, 13)), (3, (25, 8))]);
        let extents = [&EXTENTS[least..][..count], &EXTENTS[..18], &EXTENTS[..9]].map(|range| choose.pick(range));
        Generator {
            types,
            extents: extents.into(),
            fixed: extents.into_iter().filter(|_| choose.one_in(5)).collect(),
            named: BTreeSet::new(),
            inputs: Vec::new(),
            layout: if choose.one_in(2) { choose.pick(&Layout::ALL) } else { Layout::Dense },
            blocks: vec![Block::default()],
            names: 0,
            depth: 0,
            fuel: choose.pick(&[24, 12, 8, 6, 4]),
            wants_risk: choose.one_in(6),
            risk: None,
            tolerance: 0.0,
            is_strict: choose.one_in(2),
            choose,
        }
    }

    /// A name or a literal of that kind.
    fn value(&mut self, kind: &Kind) -> String {
        self.choose.open();
        let atom = match self.produce(kind) {
            Some(expression) => self.bind(kind, expression),
            None => self.leaf(kind),
        };
        self.choose.close();
        atom
    }

    fn produce(&mut self, kind: &Kind) -> Option<String> {
        if self.choose.below(40) <= 4 * self.depth || self.depth == MAX_DEPTH || self.fuel == 0 {
            return None;
        }
        let tables = [
            elementwise::PRODUCTIONS,
            views::PRODUCTIONS,
            collectives::PRODUCTIONS,
            control::PRODUCTIONS,
            nests::PRODUCTIONS,
            rows::PRODUCTIONS,
            updates::PRODUCTIONS,
            hazards::PRODUCTIONS,
            unreached::PRODUCTIONS,
            versions::PRODUCTIONS,
            enums::PRODUCTIONS,
            ragged::PRODUCTIONS,
            faults::PRODUCTIONS,
        ];
        self.fuel -= 1;
        self.depth += 1;
        let expression = (0..12).find_map(|_| self.choose.weighted(&tables.concat())(self, kind));
        self.depth -= 1;
        expression
    }

    fn value_of(&mut self, ty: impl Into<Type>, shape: &[usize]) -> String {
        self.value(&Kind::new(ty, shape))
    }

    fn any_type(&mut self) -> Type {
        let (first, second) = (self.types[0], self.types[1]);
        self.choose.weighted(&[(4, first), (3, second), (1, Scalar::I64.into())])
    }

    fn any_scalar_type(&mut self) -> Scalar {
        self.any_type().part()
    }

    /// Whether an array of that shape may be computed here.
    fn fits(&self, shape: &[usize]) -> bool {
        shape.len() <= MAX_RANK && shape.iter().fold(self.repeats(), |work, &extent| work * extent.max(1)) <= MAX_WORK
    }

    /// An extent for one more axis of `shape`, if there is room for one.
    fn any_extent(&mut self, shape: &[usize]) -> Option<usize> {
        let candidates = [self.extents[0], self.extents[0], self.extents[1], self.extents[2]];
        let preferred = self.choose.pick(&candidates);
        [preferred, self.extents[2], 2, 1].into_iter().find(|&extent| self.fits(&[shape, &[extent]].concat()))
    }

    fn any_shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape = Vec::new();
        for _ in 0..rank {
            let extent = self.any_extent(&shape).unwrap_or(1);
            shape.insert(self.choose.below(shape.len() + 1), extent);
        }
        shape
    }

    /// An axis of an array of that rank, and the argument that names it: nothing, or a comma and a number.
    fn any_axis(&mut self, rank: usize) -> (usize, String) {
        let axis = rank - 1 - self.choose.below(rank);
        (axis, if axis == rank - 1 { String::new() } else { format!(", {axis}") })
    }

    fn extent(&mut self, extent: usize) -> String {
        if self.fixed.contains(&extent) {
            return extent.to_string();
        }
        self.named.insert(extent);
        format!("n{extent}")
    }

    fn shape(&mut self, shape: &[usize]) -> String {
        tuple(shape.iter().map(|&extent| self.extent(extent)).collect())
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A single item stands alone.
fn tuple(mut items: Vec<String>) -> String {
    if items.len() == 1 { items.remove(0) } else { format!("({})", list(items)) }
}

/// Goes on with a production only if it applies.
fn require(applies: bool) -> Option<()> {
    applies.then_some(())
}
