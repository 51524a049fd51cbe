//! Errors as the user reads them: the place, the line with a caret, the calls that led there, and a likely name.

use super::ast::Name;
use crate::error::Error;
use crate::ir::Position;
use std::fmt::Write;

/// How much of a long line is shown on either side of the caret, in characters.
const CONTEXT: usize = 80;

/// Of more calls than twice this, the middle ones are left out.
const CALLS_AT_EACH_END: usize = 3;

/// An error at its place in the source.
pub struct Fault {
    pub error: Error,
    pub position: Position,
}

pub type Parsed<T> = Result<T, Fault>;

macro_rules! fault {
    ($kind:ident, $position:expr, $($message:tt)+) => {
        $crate::lang::report::Fault {
            error: $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+)),
            position: $position,
        }
    };
}
pub(super) use fault;

/// A function that is being inlined.
pub struct Call {
    /// A closure has none.
    pub callee: Option<Name>,
    pub site: Position,
}

/// `calls` is outermost first.
pub fn render(source: &str, Fault { error, position }: Fault, calls: &[Call]) -> Error {
    let mut message = format!("{position}: {error}\n{}", excerpt(source, position));
    for (k, Call { callee, site }) in calls.iter().rev().enumerate() {
        if k < CALLS_AT_EACH_END || k + CALLS_AT_EACH_END >= calls.len() {
            let callee = callee.as_ref().map_or("a closure".into(), |name| format!("`{name}`"));
            _ = write!(message, "\n{site}: in {callee}, called here\n{}", excerpt(source, *site));
        } else if k == CALLS_AT_EACH_END {
            _ = write!(message, "\n(and {} more calls)", calls.len() - 2 * CALLS_AT_EACH_END);
        }
    }
    Error::new(error.kind, message)
}

fn excerpt(source: &str, position: Position) -> String {
    let mut lines = source.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
    let line = lines.nth((position.line as usize).saturating_sub(1)).unwrap_or("");
    let column = (position.column as usize).saturating_sub(1);
    let skipped = column.saturating_sub(CONTEXT);
    let mut rest = line.chars().skip(skipped).map(|c| if c.is_control() && c != '\t' { ' ' } else { c });
    let before: String = rest.by_ref().take(column - skipped).collect();
    let before = if skipped > 0 { format!("...{before}") } else { before };
    let after: String = rest.by_ref().take(CONTEXT).collect();
    let ellipsis = if rest.next().is_some() { "..." } else { "" };
    // Tabs stay, so that the caret lines up at any tab width.
    let indent: String = before.chars().map(|c| if c == '\t' { c } else { ' ' }).collect();
    format!("{before}{after}{ellipsis}\n{indent}^")
}

/// "; did you mean ..?" with the candidate that is nearest to `name`, or nothing if none is near.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const LONGEST: usize = 40;
    const MOST_CANDIDATES: usize = 20_000;
    let tolerance = name.len().div_ceil(3);
    let similar = |candidate: &&str| name.len() <= LONGEST && candidate.len().abs_diff(name.len()) <= tolerance;
    let scored = candidates.into_iter().filter(similar).take(MOST_CANDIDATES).map(|c| (distance(name, c), c));
    match scored.min_by_key(|&(distance, _)| distance) {
        Some((distance, nearest)) if distance <= tolerance && distance < name.len() => {
            format!("; did you mean `{nearest}`?")
        }
        _ => String::new(),
    }
}

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`, ignoring case.
fn distance(a: &str, b: &str) -> usize {
    let [a, b] = [a, b].map(|name| name.to_ascii_lowercase().into_bytes());
    let mut rows = vec![(0..=b.len()).collect::<Vec<_>>()];
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let edited = (rows[i][j] + usize::from(a[i] != b[j])).min(rows[i][j + 1] + 1).min(row[j] + 1);
            let swapped = i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j];
            row.push(if swapped { edited.min(rows[i - 1][j - 1] + 1) } else { edited });
        }
        rows.push(row);
    }
    rows[a.len()][b.len()]
}
