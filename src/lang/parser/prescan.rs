//! A scan of a file's tokens, for what the parser must know of its items before it reaches them.

use crate::lang::lexer::{Kind, Lexer};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Prescan<'s> {
    /// Whether an item has the name `match`.
    pub has_match: bool,
    /// The names of the enums and aliases, which may start a path as a module does.
    pub types: FxHashSet<&'s str>,
}

impl<'s> Prescan<'s> {
    pub fn of(source: &'s str) -> Self {
        let mut found = Prescan::default();
        if !source.contains("match") && !source.contains("::") {
            return found;
        }
        let mut lexer = Lexer::new(source, 0);
        let mut previous = "";
        while let Some(token) = lexer.next().ok().filter(|token| token.kind != Kind::End) {
            found.has_match |= token.text == "match" && matches!(previous, "fn" | "const" | "struct");
            if token.kind == Kind::Name && matches!(previous, "enum" | "type") {
                found.types.insert(token.text);
            }
            previous = token.text;
        }
        found
    }
}
