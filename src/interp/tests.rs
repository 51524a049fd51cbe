//! What source programs cannot show. `tests/programs` covers the rest.

use super::*;
use crate::error::ErrorKind;
use crate::ir::{Builder, Op, Value};

/// Runs a function without inputs, and returns its one `i64` result.
fn evaluate(control: &Control, build: impl FnOnce(&mut Builder) -> Value) -> Result<i64> {
    let mut b = Builder::default();
    let result = build(&mut b);
    let function = b.finish(vec![result]);
    verify(&function)?;
    let program = Interpreted { liveness: Liveness::new(&function), function, pool: Pool::host() };
    Ok(program.evaluate(vec![], control)?[0].scalar().as_i64())
}

fn iota(b: &mut Builder, length: i64) -> Value {
    let length = b.i64(length);
    b.generate(&[length], |_, index| index.to_vec())[0]
}

#[test]
fn an_unchecked_write_out_of_range_is_an_internal_error() {
    let outcome = evaluate(&Control::default(), |b| {
        let (array, three) = (iota(b, 3), b.i64(3));
        b.push(Op::Update { array, index: vec![three], value: three });
        three
    });
    assert_eq!(outcome.unwrap_err().kind, ErrorKind::Internal);
}

#[test]
fn a_loop_that_stops_returns_the_array_that_its_last_trip_began_with() {
    let outcome = evaluate(&Control::default(), |b| {
        let (first, zero, three) = (iota(b, 2), b.i64(0), b.i64(3));
        let last = b.repeat(None, &[first], |b, trip, carried| {
            let next = b.push(Op::Update { array: carried[0], index: vec![zero], value: trip });
            let goes_on = b.less(trip, three);
            b.push(Op::While(goes_on));
            next
        });
        b.index(last[0], &[zero])
    });
    assert_eq!(outcome, Ok(2));
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    let control = Control::default();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| control.cancelled.store(1, std::sync::atomic::Ordering::Relaxed));
        evaluate(&control, |b| {
            let zero = b.i64(0);
            b.repeat(None, &[zero], |_, trip, _| vec![trip])[0]
        })
    });
    assert_eq!(outcome.unwrap_err().kind, ErrorKind::Cancelled);
}
