//! What each instruction from registers to a register computes.

use super::types::{Kind, Type};
use super::{Function, Update};
use std::cmp::Ordering;

const HALF: Type = Type { kind: Kind::Float, bits: 16 };
const SINGLE: Type = Type { kind: Kind::Float, bits: 32 };

pub fn lanewise(f: impl Fn(u64, u64, u64, u64) -> u64 + Send + Sync + 'static) -> Function {
    Box::new(move |[a, b, c, d]| std::array::from_fn(|lane| f(a[lane], b[lane], c[lane], d[lane])))
}

pub fn unary(f: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Function {
    lanewise(move |a, _, _, _| f(a))
}

fn binary(f: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Function {
    lanewise(move |a, b, _, _| f(a, b))
}

pub fn ternary(f: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Function {
    lanewise(move |a, b, c, _| f(a, b, c))
}

/// `words` is the opcode without its types.
pub fn function(words: &[&str], types: &[Type]) -> Option<Function> {
    match (words, types) {
        (["cvt", modifiers @ ..], &[to, from]) => convert(modifiers, to, from),
        (["mov"] | ["cvta", "to", _] | ["cvta", _], [_]) => Some(unary(|a| a)),
        (["selp"], [_]) => Some(ternary(|a, b, c| if c & 1 == 1 { a } else { b })),
        (["setp", relation], &[t]) => compare(relation, t),
        (_, &[t]) if t.is_float() => float(words, t),
        (_, &[t]) => integer(words, t).or_else(|| bitwise(words, t)),
        (_, &[SINGLE, HALF]) => mixed_precision(words),
        _ => None,
    }
}

fn integer(words: &[&str], t: Type) -> Option<Function> {
    // The manual leaves a quotient by zero unspecified.
    const UNSPECIFIED: i128 = 0x5a5a_5a5a_5a5a_5a5a;
    let high = move |a, b| (t.integer(a).wrapping_mul(t.integer(b)) >> t.bits) as u64;
    let wide = move |a, b| t.extend(a).wrapping_mul(t.extend(b));
    Some(match words {
        ["add"] => binary(u64::wrapping_add),
        ["sub"] => binary(u64::wrapping_sub),
        ["mul", "lo"] => binary(u64::wrapping_mul),
        ["mul", "hi"] => binary(high),
        ["mul", "wide"] => binary(wide),
        ["mad", "lo"] => ternary(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        ["mad", "hi"] => ternary(move |a, b, c| high(a, b).wrapping_add(c)),
        ["mad", "wide"] => ternary(move |a, b, c| wide(a, b).wrapping_add(c)),
        ["div"] => binary(move |a, b| t.integer(a).checked_div(t.integer(b)).unwrap_or(UNSPECIFIED) as u64),
        ["rem"] => binary(move |a, b| t.integer(a).checked_rem(t.integer(b)).unwrap_or(UNSPECIFIED) as u64),
        ["neg"] => unary(u64::wrapping_neg),
        ["abs"] => unary(move |a| (t.extend(a) as i64).unsigned_abs()),
        ["min"] => binary(move |a, b| if t.rank(a) < t.rank(b) { a } else { b }),
        ["max"] => binary(move |a, b| if t.rank(a) > t.rank(b) { a } else { b }),
        _ => return None,
    })
}

fn bitwise(words: &[&str], t: Type) -> Option<Function> {
    let ones = |count: u64| u64::MAX.checked_shr(64 - count.min(64) as u32).unwrap_or(0);
    let pair = |low: u64, high: u64| high << 32 | low & 0xffff_ffff;
    Some(match words {
        ["and"] => binary(|a, b| a & b),
        ["or"] => binary(|a, b| a | b),
        ["xor"] => binary(|a, b| a ^ b),
        ["not"] => unary(|a| !a),
        ["shl"] => binary(|a, b| a.checked_shl(b as u32).unwrap_or(0)),
        ["shr"] if t.is_signed() => binary(move |a, b| (t.extend(a) as i64 >> (b as u32).min(63)) as u64),
        ["shr"] => binary(move |a, b| t.truncate(a).checked_shr(b as u32).unwrap_or(0)),
        ["shf", "l", "wrap"] => ternary(move |a, b, c| pair(a, b) << (c & 31) >> 32),
        ["shf", "r", "wrap"] => ternary(move |a, b, c| pair(a, b) >> (c & 31)),
        ["shf", "l", "clamp"] => ternary(move |a, b, c| pair(a, b) << (c as u32).min(32) >> 32),
        ["shf", "r", "clamp"] => ternary(move |a, b, c| pair(a, b) >> (c as u32).min(32)),
        ["popc"] => unary(move |a| t.truncate(a).count_ones().into()),
        ["clz"] => unary(move |a| (t.truncate(a).leading_zeros() - (64 - t.bits)).into()),
        ["brev"] => unary(move |a| a.reverse_bits() >> (64 - t.bits)),
        ["bfe"] => ternary(move |a, start, length| {
            let (shifted, length) = ((t.integer(a) >> (start & 0xff).min(64)) as u64, length & 0xff);
            let negative = t.is_signed() && length > 0 && shifted >> (length - 1).min(63) & 1 == 1;
            if negative { shifted | !ones(length) } else { shifted & ones(length) }
        }),
        ["bfi"] => lanewise(move |field, base, start, length| {
            let place = |bits: u64| bits.checked_shl(start as u32 & 0xff).unwrap_or(0);
            let mask = place(ones(length & 0xff));
            base & !mask | place(field) & mask
        }),
        ["prmt"] => ternary(move |a, b, selectors| {
            u32::from_le_bytes(std::array::from_fn(|k| {
                let selector = selectors >> (4 * k);
                let byte = (pair(a, b) >> (8 * (selector & 7))) as u8;
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            }))
            .into()
        }),
        _ => return None,
    })
}

/// Works in double precision, whose results round to the correct narrower ones for all but `fma`.
fn float(words: &[&str], t: Type) -> Option<Function> {
    fn rounded(t: Type, f: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Function {
        binary(move |a, b| t.round(f(t.float(a), t.float(b))))
    }
    let sign = 1 << (t.bits - 1);
    let single = |bits| f32::from_bits(bits as u32);
    Some(match words {
        // Without `.rn` the assembler could fuse these, so that form is refused.
        ["add", "rn"] => rounded(t, |a, b| a + b),
        ["sub", "rn"] => rounded(t, |a, b| a - b),
        ["mul", "rn"] => rounded(t, |a, b| a * b),
        ["div", "rn" | "full" | "approx"] => rounded(t, |a, b| a / b),
        ["rcp", "rn" | "approx"] => rounded(t, |a, _| 1.0 / a),
        ["sqrt", "rn" | "approx"] => rounded(t, |a, _| a.sqrt()),
        ["rsqrt", "approx"] => rounded(t, |a, _| 1.0 / a.sqrt()),
        ["ex2", "approx"] => rounded(t, |a, _| a.exp2()),
        ["lg2", "approx"] => rounded(t, |a, _| a.log2()),
        ["sin", "approx"] => rounded(t, |a, _| a.sin()),
        ["cos", "approx"] => rounded(t, |a, _| a.cos()),
        ["min"] => rounded(t, |a, b| if a == b && a.is_sign_negative() || a < b || b.is_nan() { a } else { b }),
        ["max"] => rounded(t, |a, b| if a == b && a.is_sign_positive() || a > b || b.is_nan() { a } else { b }),
        ["fma", "rn"] if t.bits == 32 => {
            ternary(move |a, b, c| t.round(single(a).mul_add(single(b), single(c)).into()))
        }
        ["fma", "rn"] => ternary(move |a, b, c| t.round(t.float(a).mul_add(t.float(b), t.float(c)))),
        ["neg"] => unary(move |a| a ^ sign),
        ["abs"] => unary(move |a| a & !sign),
        ["copysign"] => binary(move |a, b| a & sign | b & !sign),
        _ => return None,
    })
}

/// The last operand and the result have single precision, and the other operands half. These came with `sm_100`.
fn mixed_precision(words: &[&str]) -> Option<Function> {
    let (half, single) = (|bits| HALF.float(bits) as f32, |bits| SINGLE.float(bits) as f32);
    Some(match words {
        ["add", "rn"] => binary(move |a, c| SINGLE.round((half(a) + single(c)).into())),
        ["sub", "rn"] => binary(move |a, c| SINGLE.round((half(a) - single(c)).into())),
        ["fma", "rn"] => ternary(move |a, b, c| SINGLE.round(half(a).mul_add(half(b), single(c)).into())),
        _ => return None,
    })
}

fn compare(relation: &str, t: Type) -> Option<Function> {
    let (ordered, or_unordered) = relation.strip_suffix('u').map_or((relation, false), |ordered| (ordered, true));
    let [less, equal, greater] = match ordered {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" | "lo" => [true, false, false],
        "le" | "ls" => [true, true, false],
        "gt" | "hi" => [false, false, true],
        "ge" | "hs" => [false, true, true],
        "num" => [true; 3],
        "nan" => [false; 3],
        _ => return None,
    };
    let unordered = or_unordered || relation == "nan";
    let holds = move |order: Ordering| less & order.is_lt() | equal & order.is_eq() | greater & order.is_gt();
    Some(if t.is_float() {
        binary(move |a, b| t.float(a).partial_cmp(&t.float(b)).map_or(unordered, holds).into())
    } else {
        binary(move |a, b| holds(t.rank(a).cmp(&t.rank(b))).into())
    })
}

fn convert(modifiers: &[&str], to: Type, from: Type) -> Option<Function> {
    let whole: fn(f64) -> f64 = match modifiers {
        [] | ["rn"] => |x| x,
        ["rni"] => f64::round_ties_even,
        ["rzi"] => f64::trunc,
        ["rmi"] => f64::floor,
        ["rpi"] => f64::ceil,
        _ => return None,
    };
    Some(match (to.is_float(), from.is_float()) {
        (false, false) => unary(move |a| to.extend(from.extend(a))),
        (true, false) if to.bits == 32 => unary(move |a| (from.integer(a) as f32).to_bits().into()),
        (true, false) => unary(move |a| to.round(from.integer(a) as f64)),
        (true, true) => unary(move |a| to.round(whole(from.float(a)))),
        (false, true) => unary(move |a| match from.float(a) {
            x if x.is_nan() && (from.bits == 64 || to.bits == 64) => 1 << (to.bits - 1),
            x => to.saturate(whole(x) as i128),
        }),
    })
}

/// A global single-precision addition flushes subnormals.
pub fn atomic(words: &[&str], t: Type, is_shared: bool) -> Option<Update> {
    let flush = move |x: u64| if t.bits == 32 && !is_shared && x & 0x7f80_0000 == 0 { x & 0x8000_0000 } else { x };
    Some(match words {
        ["add"] | ["add", "noftz"] if t.is_float() => {
            Box::new(move |old, a, _| flush(t.round(t.float(flush(old)) + t.float(flush(a)))))
        }
        _ if t.is_float() => return None,
        ["add"] => Box::new(|old, a, _| old.wrapping_add(a)),
        ["and"] => Box::new(|old, a, _| old & a),
        ["or"] => Box::new(|old, a, _| old | a),
        ["xor"] => Box::new(|old, a, _| old ^ a),
        ["inc"] => Box::new(move |old, last, _| if old >= t.truncate(last) { 0 } else { old + 1 }),
        ["exch"] => Box::new(|_, a, _| a),
        ["min"] => Box::new(move |old, a, _| if t.rank(a) < t.rank(old) { a } else { old }),
        ["max"] => Box::new(move |old, a, _| if t.rank(a) > t.rank(old) { a } else { old }),
        ["cas"] => Box::new(move |old, expected, new| if old == t.truncate(expected) { new } else { old }),
        _ => return None,
    })
}
