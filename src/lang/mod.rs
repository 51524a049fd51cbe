//! The text front end.
//!
//! `sources` reads the files, `lexer` and `parser` make one syntax tree of them all, and `eval` walks that tree from
//! one entry point, calling `ops` as it goes. There is no separate type checker, so code that the walk does not reach
//! need only parse.

mod ast;
mod check;
mod eval;
mod fault;
mod lexer;
mod library;
mod parser;
mod report;
mod sources;
mod spelling;

pub use check::{Diagnostic, Severity, check};
pub use sources::Sources;

pub use library::{is_in_library, library_names, predefined};

use crate::error::Result;
use crate::fail;
use crate::ir;
use crate::options::Options;
use std::rc::Rc;

pub const MAX_SOURCE_BYTES: usize = 16 << 20;

/// Bounds the memory that the syntax tree takes.
pub const MAX_TOKENS: usize = 8_000_000;

pub const MAX_NAME_BYTES: usize = 1024;

/// The fewest bytes of source that an operation takes, as in `+x`. Callers size the stack by it.
pub const BYTES_PER_OPERATION: usize = 2;

/// Each stage of [`check`] gives up after this many errors.
const MAX_ERRORS: usize = 200;

/// Builds the entry point that `options` chooses. This recurses as deep as the source nests, so it needs the stack of
/// [`on_large_stack`](crate::process::thread::on_large_stack).
pub fn compile_sources(sources: &Sources, options: &Options) -> Result<ir::Program> {
    let module = parser::parse_sources(sources).map_err(|fault| sources.render(fault, &[]))?;
    let entry = choose_entry(&module, options.entry.as_deref())?;
    eval::build(module, sources, &entry).map_err(|(fault, calls)| sources.render(fault, &calls))
}

/// [`compile_sources`] for source that is given as a string.
pub fn compile(source: &str, options: &Options) -> Result<ir::Program> {
    compile_sources(&Sources::from_text(source.as_bytes(), &options.search_path)?, options)
}

/// The names of the `pub fn`s that can be run, since all their parameters have types. There is at least one.
pub fn entry_points(sources: &Sources) -> Result<Vec<String>> {
    let module = parser::parse_sources(sources).map_err(|fault| sources.render(fault, &[]))?;
    let typed = module.entries.iter().filter(|entry| entry.parameters.iter().all(|given| given.declared.is_some()));
    let names: Vec<String> = typed.filter_map(|entry| entry.name.as_deref().map(String::from)).collect();
    if names.is_empty() {
        fail!(Argument, "the source has no entry point; mark a function with `pub fn`, and give its parameters types");
    }
    Ok(names)
}

fn choose_entry(module: &ast::Module, wanted: Option<&str>) -> Result<Rc<ast::Function>> {
    const MAX_LISTED: usize = 50;
    let names = || {
        let mut names: Vec<&str> = module.entries.iter().filter_map(|entry| entry.name.as_deref()).collect();
        if names.len() > MAX_LISTED {
            names.truncate(MAX_LISTED);
            names.push("...");
        }
        names.join(", ")
    };
    match (wanted, &module.entries[..]) {
        (_, []) => fail!(Argument, "the source has no entry point; mark a function with `pub fn`"),
        (None, [only]) => Ok(only.clone()),
        (None, _) => fail!(Argument, "choose an entry point with the option entry=NAME; the source has {}", names()),
        (Some(wanted), entries) => match entries.iter().find(|entry| entry.name.as_deref() == Some(wanted)) {
            Some(entry) => Ok(entry.clone()),
            None => fail!(Argument, "the source has no `pub fn {wanted}`; its entry points are {}", names()),
        },
    }
}
