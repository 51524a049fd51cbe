//! The messages of run-time checks, which are filled in with values when a check fails.

use crate::error::{Error, ErrorKind, Location};
use crate::scalar::{Constant, Scalar};
use serde::{Deserialize, Serialize};

/// What a failed check reports.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub kind: ErrorKind,
    /// The message, cut at each place where a detail goes.
    pub text: Vec<String>,
    /// The type whose bits each detail holds, unless all are `i64`.
    pub types: Option<Vec<Scalar>>,
    pub location: Option<Location>,
    /// The lines that follow the message, and name the calls that led here.
    pub calls: Option<String>,
    /// Whether `checks=off` drops the check.
    pub is_optional: bool,
}

impl Failure {
    /// The most details that a check may have: an index and a shape, and a little more.
    pub const MAX_DETAILS: usize = 20;

    /// Each `{}` in the message stands for a detail.
    pub fn new(kind: ErrorKind, message: &str) -> Self {
        let text = message.split("{}").map(String::from).collect();
        Failure { kind, text, types: None, location: None, calls: None, is_optional: false }
    }

    /// Whether the check must run even where nothing needs the value that it guards.
    pub fn is_essential(&self) -> bool {
        matches!(self.kind, ErrorKind::Shape | ErrorKind::Assert)
    }

    /// How many values the message holds.
    pub fn detail_count(&self) -> usize {
        self.text.len() - 1
    }

    pub fn report(&self, details: &[i64]) -> Error {
        let scalar = |k: usize| self.types.as_ref().map_or(Scalar::I64, |types| types[k]);
        let details = details.iter().enumerate().map(|(k, &bits)| Constant::from_bits(scalar(k), bits as u64));
        let message = interpolate(&self.text, details) + self.calls.as_deref().unwrap_or_default();
        Error::new(self.kind, message).at(self.location.clone())
    }
}

/// The pieces of `text`, with one of `values` between each two.
pub fn interpolate(text: &[String], values: impl Iterator<Item = Constant>) -> String {
    let mut message = text[0].clone();
    for (value, after) in values.zip(&text[1..]) {
        message += &value.without_suffix();
        message += after;
    }
    message
}
