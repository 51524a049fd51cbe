//! Characters to tokens, one at a time. A lexer is cheap to clone, which is how the parser looks ahead.

use super::fault::{Fault, Parsed, fault};
use super::{MAX_NAME_BYTES, MAX_TOKENS};
use crate::error::ErrorKind;
use crate::ir::Position;

/// The first match wins, so each symbol comes before its own prefixes.
const SYMBOLS: [&str; 45] = [
    "(", ")", ",", ";", "[", "]", "{", "}", "::", ":", "=>", "<<=", ">>=", "..=", "..", "->", "==", "!=", "<=", ">=",
    "&&", "||", "<<", ">>", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "+", "-", "*", "/", "%", "&", "|", "^",
    "!", "<", ">", "=", ".",
];

const KEYWORDS: [&str; 17] = [
    "_", "break", "const", "continue", "else", "false", "fn", "for", "if", "in", "let", "pub", "return", "struct",
    "true", "var", "while",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Punctuation or a keyword.
    Symbol(&'static str),
    Name,
    Number,
    Text,
    Label,
    End,
}

#[derive(Clone, Copy)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub position: Position,
}

#[derive(Clone)]
pub struct Lexer<'s> {
    rest: &'s str,
    position: Position,
    /// Whether the last token was a `.`, after which `0.1` is two field numbers and not a float.
    after_dot: bool,
    /// The number of tokens so far.
    count: usize,
}

fn continues_name(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

impl<'s> Lexer<'s> {
    pub fn new(source: &'s str, file: u32) -> Self {
        Lexer { rest: source, position: Position { file, line: 1, column: 1 }, after_dot: false, count: 0 }
    }

    pub fn next(&mut self) -> Parsed<Token<'s>> {
        let end_of_last = self.position;
        self.skip_blanks()?;
        let position = self.position;
        let Some(first) = self.rest.chars().next() else {
            return Ok(Token { kind: Kind::End, text: "", position: end_of_last });
        };
        self.count += 1;
        if self.count > MAX_TOKENS {
            return Err(fault!(Limit, position, "the source has more than {MAX_TOKENS} tokens"));
        }
        let (kind, length) = match first {
            '0'..='9' => (Kind::Number, self.number_length()),
            '"' => (Kind::Text, self.text_length()?),
            '\'' if self.at_label() => (Kind::Label, self.name_end(1)),
            _ if continues_name(first) && !first.is_numeric() => {
                let name = &self.rest[..self.name_end(0)];
                let keyword = KEYWORDS.into_iter().find(|&keyword| keyword == name);
                (keyword.map_or(Kind::Name, Kind::Symbol), name.len())
            }
            _ => {
                let symbol = self.symbol().ok_or_else(|| stray(first, position))?;
                (Kind::Symbol(symbol), symbol.len())
            }
        };
        if matches!(kind, Kind::Name | Kind::Label | Kind::Number) && length > MAX_NAME_BYTES {
            return Err(fault!(Limit, position, "a name or a number can't be longer than {MAX_NAME_BYTES} bytes"));
        }
        self.after_dot = kind == Kind::Symbol(".");
        Ok(Token { kind, text: self.take(length), position })
    }

    /// The next token, skipping stray characters. Returns `None` after any other fault, since nothing more can be read.
    pub fn next_valid(&mut self) -> Option<Token<'s>> {
        loop {
            match self.next() {
                Ok(token) => return Some(token),
                Err(fault) if fault.error.kind == ErrorKind::Limit || self.rest.starts_with(['"', '/']) => return None,
                Err(_) => self.take(self.rest.chars().next()?.len_utf8()),
            };
        }
    }

    /// Whether the quote that is next begins `'name`, and not a mistaken `'text'`.
    fn at_label(&self) -> bool {
        let end = self.name_end(1);
        end > 1 && !self.rest[end..].starts_with('\'')
    }

    fn symbol(&self) -> Option<&'static str> {
        // Comparing the first byte rules most symbols out without a call.
        let first = self.rest.as_bytes()[0];
        SYMBOLS.into_iter().find(|symbol| symbol.as_bytes()[0] == first && self.rest.starts_with(symbol))
    }

    fn take(&mut self, length: usize) -> &'s str {
        let taken = &self.rest[..length];
        let bytes = self.rest.as_bytes();
        for (k, byte) in taken.bytes().enumerate() {
            match byte {
                b'\r' if bytes.get(k + 1) == Some(&b'\n') => {}
                b'\n' | b'\r' => self.position = Position { line: self.position.line + 1, column: 1, ..self.position },
                // Columns count characters, so the continuation bytes of UTF-8 don't count.
                0x80..0xc0 => {}
                _ => self.position.column += 1,
            }
        }
        self.rest = &self.rest[length..];
        taken
    }

    fn skip_blanks(&mut self) -> Parsed<()> {
        loop {
            let length = match self.rest.as_bytes() {
                [b' ' | b'\t'..=b'\r', ..] => {
                    self.rest.bytes().take_while(|b| matches!(b, b' ' | b'\t'..=b'\r')).count()
                }
                [b'/', b'/', ..] => self.rest.bytes().take_while(|byte| !matches!(byte, b'\n' | b'\r')).count(),
                [b'/', b'*', ..] => self.comment_length()?,
                _ => return Ok(()),
            };
            self.take(length);
        }
    }

    /// Comments nest, as in Rust.
    fn comment_length(&self) -> Parsed<usize> {
        let mut depth = 1;
        let mut length = "/*".len();
        while depth > 0 {
            (depth, length) = match self.rest.as_bytes()[length..] {
                [b'/', b'*', ..] => (depth + 1, length + 2),
                [b'*', b'/', ..] => (depth - 1, length + 2),
                [_, ..] => (depth, length + 1),
                [] => return Err(fault!(Syntax, self.position, "this comment is never closed with `*/`")),
            };
        }
        Ok(length)
    }

    fn text_length(&self) -> Parsed<usize> {
        let mut length = 1;
        loop {
            length += match self.rest.as_bytes()[length..] {
                [b'"', ..] => return Ok(length + 1),
                [b'\\', _, ..] => 2,
                [_, ..] => 1,
                [] => break,
            };
        }
        let smart = self.rest.lines().next().is_some_and(|line| line.contains(['“', '”']));
        let advice = if smart { "; a smart quote does not close it" } else { "" };
        Err(fault!(Syntax, self.position, "this text is never closed with `\"`{advice}"))
    }

    /// The end of the run of letters, digits and underscores that begins at byte `start`.
    fn name_end(&self, start: usize) -> usize {
        self.rest[start..].find(|c| !continues_name(c)).map_or(self.rest.len(), |length| start + length)
    }

    /// Takes in any letters that follow, so that a bad suffix is reported as such.
    fn number_length(&self) -> usize {
        let bytes = self.rest.as_bytes();
        let mut length = self.name_end(0);
        if self.after_dot || self.rest.starts_with("0x") {
            return length;
        }
        if let [b'.', b'0'..=b'9', ..] = bytes[length..] {
            length = self.name_end(length + 1);
        }
        if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] = bytes[length - 1..] {
            length = self.name_end(length + 1);
        }
        length
    }
}

/// The fault for a character that begins no token. Word processors and web pages put in some that look right.
fn stray(character: char, position: Position) -> Fault {
    let (what, advice) = match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a non-breaking space", "; replace it with a plain space"),
        '“' | '”' | '„' | '‘' | '’' | '«' | '»' => {
            ("a smart quote", "; write a text between plain \" quotes")
        }
        '\'' => ("a single quote", "; write a text between \" quotes"),
        '\u{2010}'..='\u{2015}' | '−' => ("a typographic dash", "; write a plain -"),
        '\u{feff}' => ("a byte-order mark", "; only the start of the source may have one"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' => {
            ("an invisible character", "; delete it")
        }
        '@' => ("an `@`", "; a matrix product is matmul(a, b)"),
        '#' => ("a `#`", "; a comment starts with //"),
        _ if character.is_whitespace() => ("a special space", "; replace it with a plain space"),
        _ => return fault!(Syntax, position, "unexpected character {character:?} (U+{:04X})", character as u32),
    };
    fault!(Syntax, position, "here is {what} (U+{:04X}){advice}", character as u32)
}
