//! Finds the products that fuse with a sum.

use crate::analysis::field_op;
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Region, Scalar, UnaryOp, Value};
use crate::options::MathMode;
use crate::passes::uses::use_counts;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::{BuildHasher, Hash};

/// The values through which a product reaches its use: reads and their arrays, and last the multiplication.
type Path = Vec<Value>;

/// The values on the paths of all the products that fuse.
pub(super) fn fused_products(function: &Function, math: MathMode) -> FxHashSet<Value> {
    let mut origins = Vec::with_capacity(function.value_count());
    for value in function.values() {
        origins.push(Origin::of(function, value, &origins));
    }
    let mut search = Search {
        function,
        use_counts: use_counts(function),
        origins,
        fused: FxHashSet::default(),
        terms: FxHashSet::default(),
        subtracted: Vec::new(),
    };
    let mut products = Vec::new();
    for inst in function.all_insts() {
        match *function.op(inst) {
            Op::Binary(BinaryOp::Mul, ..) => products.push(function.results(inst)[0]),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) if math != MathMode::Sums => {
                search.visit_sum(inst, op, left, right);
            }
            Op::Fold { element, ref operator, .. } => search.visit_fold(element, operator.region),
            _ => {}
        }
    }
    search.finish(&products)
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// What a scalar, or each element of an array, is made from.
#[derive(Clone, Copy)]
struct Origin {
    /// Equal for values that the same arithmetic makes from the same arrays, whatever the indices and signs.
    formula: u64,
    is_product: bool,
    is_negated: bool,
}

impl Origin {
    fn plain(formula: u64) -> Origin {
        Origin { formula, is_product: false, is_negated: false }
    }

    /// `earlier` has the origins of the values that were made before `value`.
    fn of(function: &Function, value: Value, earlier: &[Origin]) -> Origin {
        let origin_of = |operand: Value| earlier[operand.index()];
        let (inst, k) = match function.definition(value) {
            Definition::Result(inst, k) => (inst, k),
            Definition::Constant(constant) if constant.scalar().is_float() => {
                let number = constant.as_float();
                return Origin { formula: hash(number.abs().to_bits()), is_product: false, is_negated: number < 0.0 };
            }
            _ => return Origin::plain(hash(value)),
        };
        match *function.op(inst) {
            Op::Index { array, .. } | Op::Compute(array) => origin_of(array),
            Op::Generate { body, .. } => origin_of(function.yields(body)[k]),
            Op::Unary(UnaryOp::Neg, operand) => {
                let origin = origin_of(operand);
                Origin { is_negated: !origin.is_negated, ..origin }
            }
            Op::Binary(BinaryOp::Mul, a, b) => {
                let (a, b) = (origin_of(a), origin_of(b));
                let formula = hash([a.formula.min(b.formula), a.formula.max(b.formula)]);
                Origin { formula, is_product: true, is_negated: a.is_negated != b.is_negated }
            }
            ref op if op.is_arithmetic() => {
                let operands: Vec<u64> = op.operands().iter().map(|&operand| origin_of(operand).formula).collect();
                Origin::plain(hash((op.without_operands(), operands)))
            }
            _ => Origin::plain(hash(value)),
        }
    }
}

struct Search<'a> {
    function: &'a Function,
    /// Indexed by [`Value::index`], as are the origins.
    use_counts: Vec<usize>,
    origins: Vec<Origin>,
    fused: FxHashSet<Value>,
    /// The values on the path of each product that only a sum or difference sees, whether it fuses or not.
    terms: FxHashSet<Value>,
    /// The products in differences, which fuse unless the program also has them rounded.
    subtracted: Vec<Path>,
}

impl Search<'_> {
    fn visit_sum(&mut self, inst: Inst, op: BinaryOp, left: Value, right: Value) {
        let region = self.function.region_of(inst);
        let paths = [left, right].map(|term| self.path(term, region));
        for path in paths.iter().flatten() {
            self.terms.extend(path);
        }
        // If both terms are products, the left one fuses.
        let [left_path, right_path] = paths;
        let Some(path) = left_path.or(right_path) else { return };
        let left = self.origins[left.index()];
        let right = self.origins[right.index()];
        let is_difference = op == BinaryOp::Sub || left.is_negated != right.is_negated;
        if !is_difference {
            self.fused.extend(path);
        } else if !(left.is_product && right.is_product) {
            self.subtracted.push(path);
        }
    }

    fn visit_fold(&mut self, element: Region, operator: Region) {
        let function = self.function;
        for k in 0..function.yields(operator).len() {
            if field_op(function, operator, k) == Some(BinaryOp::Add)
                && let Some(path) = self.path(function.yields(element)[k], element)
            {
                self.fused.extend(path);
            }
        }
    }

    /// Decides the subtracted products, given all the `products` of the function.
    fn finish(mut self, products: &[Value]) -> FxHashSet<Value> {
        let mut rounded_formulas = FxHashSet::default();
        for product in products {
            if !self.terms.contains(product) {
                rounded_formulas.insert(self.origins[product.index()].formula);
            }
        }
        for path in self.subtracted {
            if !rounded_formulas.contains(&self.origins[path[0].index()].formula) {
                self.fused.extend(path);
            }
        }
        self.fused
    }

    /// The path of `term`, which is used in `region`, if it is a product that nothing else sees.
    fn path(&self, mut term: Value, mut region: Region) -> Option<Path> {
        let function = self.function;
        if !matches!(function.scalar(term), Scalar::F32 | Scalar::F64) || !self.origins[term.index()].is_product {
            return None;
        }
        let has_one_use = |value: Value| self.use_counts[value.index()] == 1;
        let mut path = Path::new();
        while has_one_use(term) && function.defining_region(term) == region {
            path.push(term);
            match *function.producing_op(term)? {
                Op::Binary(BinaryOp::Mul, ..) => return Some(path),
                Op::Index { array, ref index } if has_one_use(array) => {
                    let Definition::Result(producer, k) = function.definition(array) else { return None };
                    let Op::Generate { body, .. } = *function.op(producer) else { return None };
                    if !visits_once(function, index, region, function.defining_region(array)) {
                        return None;
                    }
                    path.push(array);
                    term = function.yields(body)[k];
                    region = body;
                }
                _ => return None,
            }
        }
        None
    }
}

/// Whether `index`, in `region`, moves with every loop from there out to `outer`. An array that is read more often
/// than that is likely to be stored, and its two factors would then take twice the memory.
fn visits_once(function: &Function, index: &[Value], region: Region, outer: Region) -> bool {
    let mut sources = FxHashSet::default();
    let mut pending = index.to_vec();
    while let Some(value) = pending.pop() {
        if sources.insert(value)
            && function.defining_region(value) != outer
            && let Some(op) = function.producing_op(value)
        {
            pending.extend(op.operands());
        }
    }
    let mut between = function.ancestors(region).take_while(|&region| region != outer);
    between.all(|region| function.parameters(region).iter().all(|parameter| sources.contains(parameter)))
}
