//! The vectoriser gets what the front end emits, so simple control flow must give simple IR.

use super::compile;
use accel::ir::{Function, Op, Scalar};

fn function(body: &str) -> Function {
    compile(&format!("pub fn main(x: f32, a: f32[n]) {{ var (s, t) = (x, x); {body} }}")).unwrap().function
}

/// The types that each loop carries, and the number of branches.
fn control(body: &str) -> (Vec<Vec<Scalar>>, usize) {
    let (f, mut loops, mut branches) = (function(body), Vec::new(), 0);
    f.walk_region(Function::ROOT, &mut |inst| match f.op(inst) {
        Op::Loop { init, .. } => loops.push(init.iter().map(|&value| f.scalar(value)).collect()),
        Op::If { .. } => branches += 1,
        _ => {}
    });
    (loops, branches)
}

#[test]
fn loops_carry_what_they_assign_and_flags_only_for_jumps_out() {
    use Scalar::{Bool, F32};
    assert_eq!(control("for i in 0..n { var u = t; u *= a[i]; s += u; } s"), (vec![vec![F32]], 0));
    assert_eq!(control("while s < 9 && t > 0 { s *= t; } s"), (vec![vec![F32]], 0));
    assert_eq!(control("for i in 0..n { if s < 0 { continue; } s += a[i]; } s"), (vec![vec![F32]], 1));
    assert_eq!(control("for i in 0..n { let u = s * s; if u > 4 { break; } s = u + x; } s"), (vec![vec![F32]], 0));
    assert_eq!(control("for i in 0..n { s += a[i]; if s > 4 { break; } } s"), (vec![vec![F32, Bool]], 0));
    assert_eq!(control("for i in 0..n { if a[i] > 4 { return a[i]; } } s").0, [[Bool, F32]]);
}

#[test]
fn a_return_is_one_branch_and_a_constant_condition_none() {
    assert_eq!(control("if x > 0 { return a[0]; } a[1]"), (vec![], 1));
    assert_eq!(control("if x > 0 { s = a[0]; } else { return a[1]; } s * a[2]"), (vec![], 1));
    assert_eq!(control("if 1 > 0 { a[0] } else { a[1] }"), (vec![], 0));
    assert_eq!(control("if x > 0 { s + 1 } else { t * 2 }"), (vec![], 0));
}

#[test]
fn an_array_that_keeps_its_extents_is_known_to() {
    let f = function("var (p, q) = (a, a); for _ in 0..9 { (p, q) = (q, p + q); } p");
    assert_eq!(f.shape(f.yields(Function::ROOT)[0]), f.shape(f.parameters(Function::ROOT)[1]));
    assert!(!f.region_contains(Function::ROOT, &|op| matches!(op, Op::Check { .. })), "{f}");
}
