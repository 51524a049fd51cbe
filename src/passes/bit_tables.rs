//! Replaces long chains of bit operations in sequential loops by tables, as one does by hand for checksums, shift
//! registers and bit reversals.
//!
//! A value is *linear* if each of its bits is the exclusive or of some bits of other values, its *sources*. It is then
//! the exclusive or of what each byte of the sources contributes, and those contributions can be read side by side.
//!
//! ```text
//! for _ in 0..8 { x = select(x & 1 == 1, (x >> 1) ^ k, x >> 1) }    =>    x = low[x & 255] ^ high[x >> 8]
//! ```
//!
//! Across lanes the operations are cheaper than the reads, so parallel code is left alone.

use super::rewrite::{Pass, Rewriter, rewrite};
use super::uses::regions;
use crate::ir::{BinaryOp, Builder, CompareOp, Constant, Function, Inst, Op, Region, Scalar, UnaryOp, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

/// Reading tables takes this many cycles from a source to the value: a load, and the shift and extension before it.
const TABLE_LATENCY: usize = 8;
/// Each table adds a load that overlaps the others, and an exclusive or.
const LATENCY_PER_TABLE: usize = 2;
/// Bounds the time of the analysis: a longer loop body is left alone.
const MAX_INSTS: usize = 1000;
/// Bounds the cache that the tables of one value take.
const MAX_TABLES: usize = 16;

pub fn run(function: &Function) -> Option<Function> {
    let mut pass = Tabulate::default();
    for region in regions(function) {
        if is_sequential_loop_with_shifts(function, region) {
            pass.chosen.extend(worthwhile_values(function, region));
        }
    }
    if pass.chosen.is_empty() {
        return None;
    }
    Some(rewrite(function, &mut pass))
}

fn is_sequential_loop_with_shifts(function: &Function, body: Region) -> bool {
    let is_shift = |op: &Op| matches!(op, Op::Binary(BinaryOp::Shl | BinaryOp::Shr | BinaryOp::Rotl, ..));
    matches!(function.owning_op(body), Some(Op::Loop { .. }))
        && !function.in_parallel(body)
        && function.insts(body).len() <= MAX_INSTS
        && function.insts(body).iter().any(|&inst| is_shift(function.op(inst)))
}

/// The exclusive or of a constant and some bits of sources.
#[derive(Clone, Default)]
struct Bit {
    /// Each is a value and the number of one of its bits.
    sources: BTreeSet<(Value, u32)>,
    is_inverted: bool,
}

impl Bit {
    fn known(value: bool) -> Bit {
        Bit { sources: BTreeSet::new(), is_inverted: value }
    }

    fn value(&self) -> Option<bool> {
        self.sources.is_empty().then_some(self.is_inverted)
    }

    fn xor(&self, other: &Bit) -> Bit {
        Bit { sources: &self.sources ^ &other.sources, is_inverted: self.is_inverted != other.is_inverted }
    }

    fn not(&self) -> Bit {
        self.xor(&Bit::known(true))
    }

    /// The conjunction, which is linear only if either bit is known.
    fn and(&self, other: &Bit) -> Option<Bit> {
        match (self.value(), other.value()) {
            (Some(false), _) | (_, Some(false)) => Some(Bit::known(false)),
            (Some(true), _) => Some(other.clone()),
            (_, Some(true)) => Some(self.clone()),
            (None, None) => None,
        }
    }
}

#[derive(Clone)]
struct Linear {
    /// The bits of the value, the lowest first.
    bits: Vec<Bit>,
    /// The operations on the longest path from a source.
    latency: usize,
}

impl Linear {
    /// For each byte of a source that matters: the bits of the value that each of its own bits flips.
    fn contributions(&self) -> BTreeMap<(Value, u32), [u64; 8]> {
        let mut bytes: BTreeMap<(Value, u32), [u64; 8]> = BTreeMap::new();
        for (place, bit) in self.bits.iter().enumerate() {
            for &(source, number) in &bit.sources {
                bytes.entry((source, number / 8)).or_default()[number as usize % 8] |= 1 << place;
            }
        }
        bytes
    }
}

/// The ends of the chains in `region` that take longer than their tables would.
fn worthwhile_values(function: &Function, region: Region) -> Vec<(Value, Linear)> {
    let mut found: FxHashMap<Value, Linear> = FxHashMap::default();
    let mut ends: FxHashSet<Value> = function.yields(region).iter().copied().collect();
    for &inst in function.insts(region) {
        match linear_result(function, inst, &found) {
            Some(linear) => {
                found.insert(function.results(inst)[0], linear);
            }
            None => ends.extend(function.free_values(inst)),
        }
    }
    let pays = |(value, linear): &(Value, Linear)| {
        if !ends.contains(value) || !function.scalar(*value).is_integer() {
            return false;
        }
        let tables = linear.contributions().len();
        tables <= MAX_TABLES && TABLE_LATENCY + LATENCY_PER_TABLE * tables < linear.latency
    };
    found.into_iter().filter(pays).collect()
}

fn linear_result(function: &Function, inst: Inst, found: &FxHashMap<Value, Linear>) -> Option<Linear> {
    let op = function.op(inst);
    let is_float = |value: &Value| function.scalar(*value).is_float();
    if !op.is_arithmetic() || op.operands().iter().chain(function.results(inst)).any(is_float) {
        return None;
    }
    let mut operands = Vec::new();
    let mut latency = 0;
    for operand in op.operands() {
        let places = 0..function.scalar(operand).bits();
        let bits = if let Some(linear) = found.get(&operand) {
            latency = latency.max(linear.latency);
            linear.bits.clone()
        } else if let Some(constant) = function.constant(operand) {
            places.map(|place| Bit::known((constant.bits() >> place) & 1 == 1)).collect()
        } else {
            // Any other operand is a source.
            places.map(|place| Bit { sources: [(operand, place)].into(), is_inverted: false }).collect()
        };
        operands.push(bits);
    }
    Some(Linear { bits: apply(function, op, &operands)?, latency: latency + 1 })
}

/// The bits of the result of `op`, if they are linear in those of its operands.
fn apply(function: &Function, op: &Op, operands: &[Vec<Bit>]) -> Option<Vec<Bit>> {
    let left = &operands[0];
    let right = &operands[operands.len() - 1];
    let pairs = left.iter().zip(right);
    let width = left.len();
    let is_signed = function.scalar(op.operands()[0]).is_signed();
    let extension = if is_signed { left[width - 1].clone() } else { Bit::known(false) };
    let extended = |place: usize| left.get(place).unwrap_or(&extension).clone();
    let count = |value: Value| function.integer(value).map(|count| count as usize % width);
    match *op {
        Op::Unary(UnaryOp::Not, _) => Some(left.iter().map(Bit::not).collect()),
        Op::Unary(UnaryOp::Neg, _) => Some(vec![lowest_bit_alone(left)?.clone(); width]),
        Op::Binary(BinaryOp::Xor, ..) => Some(pairs.map(|(a, b)| a.xor(b)).collect()),
        Op::Binary(BinaryOp::And, ..) => pairs.map(|(a, b)| a.and(b)).collect(),
        // By De Morgan's law.
        Op::Binary(BinaryOp::Or, ..) => pairs.map(|(a, b)| Some(a.not().and(&b.not())?.not())).collect(),
        Op::Binary(BinaryOp::Mul, ..) => {
            let flag = lowest_bit_alone(left)?;
            right.iter().map(|bit| flag.and(bit)).collect()
        }
        Op::Binary(BinaryOp::Shr, _, by) => count(by).map(|by| (by..by + width).map(extended).collect()),
        Op::Binary(BinaryOp::Shl, _, by) => {
            count(by).map(|by| [&vec![Bit::known(false); by], &left[..width - by]].concat())
        }
        Op::Binary(BinaryOp::Rotl, _, by) => count(by).map(|by| [&left[width - by..], &left[..width - by]].concat()),
        Op::Convert(Scalar::Bool, _) => Some(vec![any_bit(left.iter().cloned())?]),
        Op::Convert(to, _) => Some((0..to.bits() as usize).map(extended).collect()),
        Op::Compare(CompareOp::Ne, ..) => Some(vec![any_bit(pairs.map(|(a, b)| a.xor(b)))?]),
        Op::Compare(CompareOp::Eq, ..) => Some(vec![any_bit(pairs.map(|(a, b)| a.xor(b)))?.not()]),
        Op::Compare(CompareOp::Lt, _, limit) if function.integer(limit) == Some(0) => Some(vec![extension]),
        Op::Select(..) => {
            // `otherwise ^ (condition & (then ^ otherwise))`
            let condition = &left[0];
            let choose = |(then, otherwise): (&Bit, &Bit)| Some(condition.and(&then.xor(otherwise))?.xor(otherwise));
            operands[1].iter().zip(&operands[2]).map(choose).collect()
        }
        _ => None,
    }
}

/// The lowest bit, if the number is 0 or 1.
fn lowest_bit_alone(bits: &[Bit]) -> Option<&Bit> {
    bits[1..].iter().all(|bit| bit.value() == Some(false)).then_some(&bits[0])
}

/// The bit that says whether any of `bits` is set. It is linear only if all but one are known to be clear.
fn any_bit(bits: impl Iterator<Item = Bit>) -> Option<Bit> {
    let mut may_be_set = bits.filter(|bit| bit.value() != Some(false));
    let first = may_be_set.next().unwrap_or_default();
    may_be_set.next().is_none().then_some(first)
}

/// For each value of a byte, the exclusive or of the `flips` of its set bits.
fn table_of_byte(b: &mut Builder, scalar: Scalar, flips: [u64; 8]) -> Value {
    let mut entries = Vec::new();
    for byte in 0..=u8::MAX {
        let mut word = 0;
        for (bit, flip) in flips.into_iter().enumerate() {
            if byte & (1 << bit) != 0 {
                word ^= flip;
            }
        }
        entries.push(b.literal(Constant::from_bits(scalar, word)));
    }
    b.pure(Op::Vector(entries))
}

/// Emits that `byte` of `source`, as an index into a table.
fn extract_byte(b: &mut Builder, source: Value, byte: u32) -> Value {
    let wide = b.convert(Scalar::I64, source);
    let shift = b.i64(8 * i64::from(byte));
    let shifted = b.binary(BinaryOp::Shr, wide, shift);
    let narrow = b.convert(Scalar::U8, shifted);
    b.convert(Scalar::I64, narrow)
}

#[derive(Default)]
struct Tabulate {
    chosen: FxHashMap<Value, Linear>,
}

impl Pass for Tabulate {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let Some(&result) = old.results(inst).first() else { return r.copy(self, inst) };
        let Some(linear) = self.chosen.get(&result) else { return r.copy(self, inst) };
        let scalar = old.scalar(result);
        let inverted = linear.bits.iter().rev().fold(0, |word, bit| (word << 1) | u64::from(bit.is_inverted));
        let mut total = r.b.literal(Constant::from_bits(scalar, inverted));
        // The oldest sources are those that the loop carries, so they come last and wait least.
        for ((source, byte), flips) in linear.contributions().into_iter().rev() {
            let table = table_of_byte(&mut r.b, scalar, flips);
            let source = r.get(source);
            let index = extract_byte(&mut r.b, source, byte);
            let entry = r.b.index(table, &[index]);
            total = r.b.binary(BinaryOp::Xor, total, entry);
        }
        r.set(result, total);
    }
}
