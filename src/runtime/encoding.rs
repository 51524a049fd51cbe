//! Source text as bytes.

use crate::error::Result;
use crate::fail;

/// Accepts UTF-8, and otherwise says where the source stops being that.
pub fn decode_source(bytes: &[u8]) -> Result<&str> {
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        fail!(Syntax, "1:1: the source is UTF-16, but must be saved as UTF-8");
    }
    let Some(chunk) = bytes.utf8_chunks().next() else { return Ok("") };
    let (good, Some(bad)) = (chunk.valid(), chunk.invalid().first()) else { return Ok(chunk.valid()) };
    let before = good.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
    let (line, indent) = (1 + good.matches('\n').count(), before.chars().count());
    let margin: String = before.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
    fail!(
        Syntax,
        "{line}:{}: the byte {bad:#04x} is not valid UTF-8, which the source must be saved as\n{before}\u{fffd}\n{margin}^",
        indent + 1
    )
}
