//! Errors as the user reads them: the place, the line with a caret, and the calls that led there.

use super::Sources;
use super::fault::Fault;
use crate::error::{Error, Location};
use crate::ir::Position;
use crate::ops::Call;
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::fmt::Write;

/// How much of a long line is shown on either side of the caret, in characters.
const CONTEXT: usize = 80;
/// Room for both sides and the margin, so that the renderer cuts no more.
const RENDERED_WIDTH: usize = 3 * CONTEXT;

/// A long chain of calls is shown as this many at each end, without the middle.
const CALLS_AT_EACH_END: usize = 3;

impl Sources {
    /// The name of each file, indexed by [`Position::file`].
    pub(super) fn names(&self) -> Vec<String> {
        self.files.iter().map(|file| file.name.clone()).collect()
    }

    /// Adds the excerpt and the chain of `calls`, which are given outermost first, to the message of a fault.
    pub(super) fn render(&self, Fault { mut error, position }: Fault, calls: &[Call]) -> Error {
        let names = self.names();
        let excerpt =
            |position: Position| excerpt(&self.files[position.file as usize].text, position.line, position.column);
        _ = write!(error.message, "\n{}", excerpt(position));
        for (k, Call { callee, site }) in calls.iter().rev().enumerate() {
            if k < CALLS_AT_EACH_END || k + CALLS_AT_EACH_END >= calls.len() {
                let callee = callee.as_ref().map_or("a closure".into(), |name| format!("`{name}`"));
                let place = site.locate(&names).map(|location| location.to_string()).unwrap_or_default();
                _ = write!(error.message, "\n{place}: in {callee}, called here\n{}", excerpt(*site));
            } else if k == CALLS_AT_EACH_END {
                _ = write!(error.message, "\n(and {} more calls)", calls.len() - 2 * CALLS_AT_EACH_END);
            }
        }
        error.at(position.locate(&names))
    }

    pub fn line_at(&self, location: &Location) -> Option<&str> {
        Some(line_of(self.text_of(location)?, location.line))
    }

    /// The line of `location` with its number, and a caret under the column.
    pub fn excerpt_at(&self, location: &Location) -> Option<String> {
        Some(excerpt(self.text_of(location)?, location.line, location.column))
    }

    fn text_of(&self, location: &Location) -> Option<&str> {
        self.files.iter().find(|file| file.name == location.file).map(|file| file.text.as_str())
    }
}

fn line_of(text: &str, number: u32) -> &str {
    let mut lines = text.split('\n').flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
    lines.nth((number as usize).saturating_sub(1)).unwrap_or("")
}

fn excerpt(text: &str, line: u32, column: u32) -> String {
    // A line may have millions of characters, so the renderer sees only those near the caret.
    let column = (column as usize).saturating_sub(1);
    let skipped = column.saturating_sub(CONTEXT);
    let mut rest = line_of(text, line).chars().skip(skipped);
    let mut shown = String::from(if skipped > 0 { "..." } else { "" });
    shown.extend(rest.by_ref().take(column - skipped));
    let start = shown.len();
    shown.push(rest.next().unwrap_or(' '));
    let caret = AnnotationKind::Primary.span(start..shown.len());
    shown.extend(rest.by_ref().take(CONTEXT));
    if rest.next().is_some() {
        shown.push_str("...");
    }
    let snippet = Snippet::source(&shown).line_start(line as usize).annotation(caret);
    Renderer::plain().term_width(RENDERED_WIDTH).render(&[Group::with_level(Level::ERROR).element(snippet)])
}
