//! Tokens to a syntax tree, by recursive descent.
//!
//! Each method starts at the first token of its construct and stops after the last. Every cycle of calls goes through
//! [`Parser::nested`], which bounds the depth of the tree. Local names are resolved on the way, by [`scopes`].

mod declarations;
mod expressions;
mod literals;
mod matches;
mod modules;
mod patterns;
mod prescan;
mod scopes;
mod statements;
mod types;

use super::ast::{Module, Name};
use super::fault::{Fault, Parsed, fault};
use super::lexer::{Kind, Lexer, Token};
use super::{MAX_ERRORS, Sources};
use crate::ir::Position;
use crate::ops::limits::MAX_DEPTH;
use prescan::Prescan;
use rustc_hash::FxHashSet;
use scopes::Scopes;

/// The items between a pair of brackets.
struct List<T> {
    items: Vec<T>,
    /// This tells the tuple `(x,)` from `(x)`.
    has_comma: bool,
}

/// Parses a text that uses no modules.
pub fn parse(text: &str) -> Parsed<Module> {
    let mut faults = Vec::new();
    let module = Parser::new(text, 0).items(&mut faults, 1);
    faults.pop().map_or(Ok(module), Err)
}

pub fn parse_sources(sources: &Sources) -> Parsed<Module> {
    let (module, mut faults) = parse_until(sources, 1);
    faults.pop().map_or(Ok(module), Err)
}

/// Parses as much as it can: after a fault, it goes on at the next item.
pub fn parse_all(sources: &Sources) -> (Module, Vec<Fault>) {
    parse_until(sources, MAX_ERRORS)
}

fn parse_until(sources: &Sources, most_faults: usize) -> (Module, Vec<Fault>) {
    let (mut module, mut faults) = (Module::default(), Vec::new());
    for &number in &sources.order {
        let file = &sources.files[number as usize];
        let parser = Parser { module, prefix: &file.module, imports: &file.imports, ..Parser::new(&file.text, number) };
        module = parser.items(&mut faults, most_faults);
    }
    (module, faults)
}

struct Parser<'s> {
    lexer: Lexer<'s>,
    /// The next token, which has not been consumed yet.
    token: Token<'s>,
    module: Module,
    /// The name of this file's module, unless it is the first file.
    prefix: &'s str,
    imports: &'s [String],
    /// The name of the item that is being parsed.
    item: Name,
    scopes: Scopes,
    /// The interned names.
    names: FxHashSet<Name>,
    depth: usize,
    /// Whether this is the header of an `if`, a `match` or a loop, where a `{` begins the block and not a struct
    /// literal.
    in_header: bool,
    /// Whether this is the pattern of a case, which may fail to match.
    in_case: bool,
    /// Whether this is the formula of an extent, whose names are resolved only once the whole signature is read.
    in_extent: bool,
    prescan: Prescan<'s>,
}

impl<'s> Parser<'s> {
    fn new(text: &'s str, file: u32) -> Self {
        Parser {
            lexer: Lexer::new(text, file),
            token: Token { kind: Kind::Symbol(";"), text: "", position: Position::default() },
            module: Module::default(),
            prefix: "",
            imports: &[],
            item: Name::default(),
            scopes: Scopes::default(),
            names: FxHashSet::default(),
            depth: 0,
            in_header: false,
            in_case: false,
            in_extent: false,
            prescan: Prescan::of(text),
        }
    }

    /// Adds the file's items to the module, until `faults` has `most_faults`.
    fn items(mut self, faults: &mut Vec<Fault>, most_faults: usize) -> Module {
        while self.token.kind != Kind::End && faults.len() < most_faults {
            let start = self.token.position;
            // A new parser has a dummy token on line 0, since reading the first real one may fail.
            let parsed = if start.line == 0 { self.advance().map(drop) } else { self.item() };
            let item = std::mem::take(&mut self.item);
            if let Err(fault) = parsed {
                faults.push(fault);
                self.module.malformed.insert(item);
                self.module.scopes.append(&mut self.scopes.closed);
                self.scopes = Scopes::default();
                self.in_header = false;
                self.in_case = false;
                self.in_extent = false;
                self.skip_to_item_after(start);
            }
        }
        self.module.scopes.append(&mut self.scopes.closed);
        self.module
    }

    fn skip_to_item_after(&mut self, start: Position) {
        while self.token.kind != Kind::End {
            if self.token.position > start && self.at_item() {
                return;
            }
            self.token = self.lexer.next_valid().unwrap_or(Token { kind: Kind::End, ..self.token });
        }
    }

    fn at_item(&self) -> bool {
        // These words may also be names, so they count only at the start of a line.
        let at_soft_keyword = ["use", "extern", "enum", "type"].iter().any(|word| self.at_word(word));
        if at_soft_keyword {
            return self.token.position.column == 1;
        }
        matches!(self.symbol(), "pub" | "fn" | "const" | "struct")
    }

    fn advance(&mut self) -> Parsed<Token<'s>> {
        Ok(std::mem::replace(&mut self.token, self.lexer.next()?))
    }

    /// The kind of the token after the next.
    fn peek(&self) -> Parsed<Kind> {
        Ok(self.lexer.clone().next()?.kind)
    }

    /// The next token if it is a symbol, and otherwise the empty string.
    fn symbol(&self) -> &'static str {
        if let Kind::Symbol(symbol) = self.token.kind { symbol } else { "" }
    }

    fn at(&self, symbol: &str) -> bool {
        self.symbol() == symbol
    }

    /// Whether the next token is the name `word`. This is for soft keywords, which the lexer takes for names.
    fn at_word(&self, word: &str) -> bool {
        self.token.kind == Kind::Name && self.token.text == word
    }

    fn eat(&mut self, symbol: &str) -> Parsed<bool> {
        let found = self.at(symbol);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    /// If `symbol` is next, consumes it and parses what follows.
    fn after<T>(&mut self, symbol: &str, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        if self.eat(symbol)? { parse(self).map(Some) } else { Ok(None) }
    }

    fn expect(&mut self, symbol: &str) -> Parsed<Token<'s>> {
        if self.at(symbol) { self.advance() } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, wanted: &str) -> Fault {
        let found = match self.token.kind {
            Kind::End => "the end of the source".into(),
            Kind::Text => "a text".into(),
            _ => format!("`{}`", self.token.text),
        };
        let advice = match self.token.text {
            "as" => "; a conversion is written f32(x)",
            "and" => "; write &&",
            "or" => "; write ||",
            "def" => "; a function starts with `fn`",
            "import" => "; a module is loaded with `use name;`",
            _ => "",
        };
        fault!(Syntax, self.token.position, "expected {wanted}, found {found}{advice}")
    }

    fn name(&mut self) -> Parsed<Name> {
        if self.token.kind == Kind::Name { self.any_name() } else { Err(self.expected("a name")) }
    }

    /// Consumes the next token, whatever its kind, and returns its text interned.
    fn any_name(&mut self) -> Parsed<Name> {
        let text = self.advance()?.text;
        if let Some(name) = self.names.get(text) {
            return Ok(name.clone());
        }
        let name = Name::from(text);
        self.names.insert(name.clone());
        Ok(name)
    }

    /// Items with commas between them, from the opening bracket that is next up to and including `close`.
    fn list<T>(&mut self, close: &str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        Ok(self.list_and_comma(close, item)?.items)
    }

    /// Like [`Self::list`], but also tells whether there was a comma.
    fn list_and_comma<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<List<T>> {
        let open = self.advance()?;
        let in_header = std::mem::replace(&mut self.in_header, false);
        let mut items = Vec::with_capacity(1);
        let mut has_comma = false;
        while !self.at(close) {
            items.push(item(self)?);
            if self.eat(",")? {
                has_comma = true;
            } else if close == "|" && self.at("||") {
                // In `|a||b| a + b`, the `||` is the end of one list and the start of the next.
                self.token.kind = Kind::Symbol("|");
                self.token.position.column += 1;
                self.in_header = in_header;
                return Ok(List { items, has_comma });
            } else if !self.at(close) {
                return Err(
                    self.expected(&format!("`,` or the `{close}` for the `{}` at {}", open.text, open.position))
                );
            }
        }
        self.advance()?;
        self.in_header = in_header;
        Ok(List { items, has_comma })
    }

    /// `(x)` is `x`; anything else between parentheses is a tuple.
    fn parenthesised<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Parsed<T>,
        tuple: impl FnOnce(Box<[T]>) -> T,
    ) -> Parsed<T> {
        let List { mut items, has_comma } = self.list_and_comma(")", item)?;
        Ok(if items.len() == 1 && !has_comma { items.remove(0) } else { tuple(items.into()) })
    }

    /// Runs `work` one level deeper, and then restores the depth, even if `work` has called [`Self::deeper`].
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        let depth = self.depth;
        self.deeper()?;
        let result = work(self);
        self.depth = depth;
        result
    }

    fn deeper(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(fault!(Limit, self.token.position, "the source nests more than {MAX_DEPTH} deep"));
        }
        Ok(())
    }
}
