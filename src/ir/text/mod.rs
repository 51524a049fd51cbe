//! The IR as text, which prints and parses.
//!
//! ```text
//! |v0: f32[v1]| {
//!   v2: f32[v1] = generate([v1], |v3: i64| {
//!     v4: f32 = index(v0, [v3])
//!     v5: f32 = mul(v4, 2.0f32)
//!     yield v5
//!   })
//!   yield v2
//! }
//! ```
//!
//! An extent that has no earlier definition, as `v1` here, is defined together with its array. Parsing gives exactly
//! what is written, with nothing folded or shared, and keeps all that printing wrote. Only the callback of a foreign
//! function has no text. [`syntax`] describes each operation once, for both directions.

mod parser;
mod printer;
mod syntax;

pub use parser::parse;
pub use printer::Style;
#[cfg(test)]
pub(crate) use syntax::Keyword;
pub use syntax::mnemonic;

use crate::error::Result;
use parser::Parser;
use printer::Printer;

/// Something that an operation holds.
trait Field: Sized {
    fn print(&self, printer: &mut Printer);

    fn parse(parser: &mut Parser) -> Result<Self>;

    /// What a labelled field is where the text leaves it out, if it may be left out.
    fn absent() -> Option<Self> {
        None
    }
}
