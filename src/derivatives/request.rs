//! What either mode is asked to compute.

use super::activity::Activity;
use super::rules::Zeros;
use crate::ir::{Inst, Value};

/// A ready derivative. Only its seeds are values of the new function.
pub struct Request<'a> {
    pub activity: &'a Activity,
    pub variables: &'a [Value],
    pub outputs: &'a [Value],
    pub seeds: Vec<Value>,
    /// The `Derivative` itself.
    pub site: Inst,
    /// How to treat a derivative of zero in the operations whose results may be discarded.
    pub zeros: Zeros,
}
