//! Updates of one element that other threads may be updating too.

use crate::ir::{BinaryOp, Scalar};
use crate::llvm::Reg;
use crate::ptx::code::{MemoryOrder, Space, Thread};
use inkwell::FloatPredicate;

/// Adding a number this large gives the same whether or not subnormals are flushed, as a global `f32` atomic does.
const FAR_FROM_SUBNORMAL: f64 = 1.0 / (1u128 << 100) as f64;
/// A thread that loses a race waits twice as long each time, so that the winners can get through. These are
/// nanoseconds.
const FIRST_WAIT: i64 = 32;
const LONGEST_WAIT: i64 = 1 << 16;
/// The size of the narrowest compare-and-swap that is used.
pub const BYTES_PER_SWAP: i64 = 4;

/// The atomic instruction for `op`, if there is one.
pub fn instruction(op: BinaryOp, scalar: Scalar) -> Option<String> {
    let sign = if scalar.is_signed() { "s" } else { "u" };
    let (name, kind) = match op {
        _ if scalar.bits() < 32 => return None,
        BinaryOp::Add if scalar.is_float() => ("add", "f"),
        _ if scalar.is_float() => return None,
        BinaryOp::Add => ("add", "u"),
        BinaryOp::Min => ("min", sign),
        BinaryOp::Max => ("max", sign),
        BinaryOp::And => ("and", "b"),
        BinaryOp::Or => ("or", "b"),
        BinaryOp::Xor => ("xor", "b"),
        _ => return None,
    };
    Some(format!("{name}.{kind}{}", scalar.bits()))
}

/// Combines `value` into the element at `address`.
pub fn apply(t: &Thread, space: Space, op: BinaryOp, scalar: Scalar, address: Reg, value: Reg) {
    let by_swapping = || swap(t, space, scalar, address, |old| t.binary_op(op, scalar, value, old, false));
    let Some(instruction) = instruction(op, scalar) else { return by_swapping() };
    let in_hardware = || _ = t.atomically(MemoryOrder::Relaxed, space, &instruction, address, &[value]);
    if scalar == Scalar::F32 && space == Space::Global {
        let magnitude = t.apply("fabs", &[value]);
        let is_large = t.compare_floats(FloatPredicate::UGE, magnitude, t.float(scalar, FAR_FROM_SUBNORMAL, value));
        t.usually(is_large, in_hardware, by_swapping);
    } else {
        in_hardware();
    }
}

/// Runs `attempt` until it succeeds.
fn with_back_off(t: &Thread, attempt: impl FnOnce() -> Reg) {
    let wait = t.var(t.i32(0));
    t.repeat(|| {
        t.when(t.non_zero(t.get(wait)), || t.sleep(t.get(wait)));
        t.set(wait, t.clamp(t.times(t.get(wait), 2), t.i32(FIRST_WAIT), t.i32(LONGEST_WAIT)));
        t.not(attempt())
    });
}

/// Replaces the element with what `update` makes of it, by compare-and-swap. An element of fewer than 32 bits is
/// swapped together with the rest of its aligned word.
pub fn swap(t: &Thread, space: Space, scalar: Scalar, address: Reg, update: impl FnOnce(Reg) -> Reg) {
    let stored = t.stored_type(scalar);
    let bits = stored.bits().max(32);
    let byte = if stored.bits() < 32 { t.and(t.to_word(address), t.i64(BYTES_PER_SWAP - 1)) } else { t.i64(0) };
    let word = t.address(t.int_type(8), address, t.sub(t.i64(0), byte));
    let shift = t.times(byte, 8);
    with_back_off(t, || {
        let old = t.load_relaxed(space, bits, word);
        let field = t.resize_unsigned(t.shift_right(old, shift), stored.bits());
        let element = if scalar == Scalar::Bool { t.non_zero(field) } else { t.bitcast(field, stored) };
        let change = t.xor(t.bits_of(t.to_stored(scalar, update(element))), field);
        // An update that changes no bit succeeds without a swap.
        t.attempt_one(t.non_zero(change), t.bool(true), || {
            let new = t.xor(old, t.shift_left(t.resize_unsigned(change, bits), shift));
            t.equal(t.atomically(MemoryOrder::Relaxed, space, &format!("cas.b{bits}"), word, &[old, new]), old)
        })
    });
}

/// Runs `section` while holding the 32-bit `lock`. It is released even if the section fails.
pub fn with_lock(t: &Thread, lock: Reg, section: impl FnOnce()) {
    with_back_off(t, || {
        let is_ours =
            t.is_zero(t.atomically(MemoryOrder::Acquire, Space::Global, "cas.b32", lock, &[t.i32(0), t.i32(1)]));
        t.when(is_ours, || {
            t.guarded(section);
            t.store_ordered(MemoryOrder::Release, lock, t.i32(0));
        });
        is_ours
    });
}
