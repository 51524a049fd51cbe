//! The standard library: the functions of `std/*.acc`, which both front ends reach by name.
//!
//! Each function starts a line with `fn` or `pub fn`, and is parsed by itself when something names it, so a program
//! pays only for what it uses. Programs see the `pub` ones. Library code sees all of them and the intrinsics, and never
//! a program's names. Its instructions and errors are charged to the program's call.

use super::{eval, parser};
use crate::error::{Error, Result};
use crate::ops::{Context, Function, LibraryCall, Term, builtin, intrinsic};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::LazyLock;

const FILES: [&str; 11] = [
    include_str!("../../std/algebra.acc"),
    include_str!("../../std/coefficients.acc"),
    include_str!("../../std/common.acc"),
    include_str!("../../std/factorisations.acc"),
    include_str!("../../std/scalars.acc"),
    include_str!("../../std/searching.acc"),
    include_str!("../../std/segments.acc"),
    include_str!("../../std/shapes.acc"),
    include_str!("../../std/signals.acc"),
    include_str!("../../std/statistics.acc"),
    include_str!("../../std/systems.acc"),
];

#[derive(Clone, Copy)]
struct Definition {
    name: &'static str,
    source: &'static str,
    is_public: bool,
}

static DEFINITIONS: LazyLock<FxHashMap<&str, Definition>> = LazyLock::new(|| {
    let mut definitions = FxHashMap::default();
    for file in FILES {
        // A function's source runs up to the next one's, so the lines are taken from the last.
        let (mut start, mut end) = (file.len(), file.len());
        for line in file.split_inclusive('\n').rev() {
            start -= line.len();
            if let Some(signature) = line.strip_prefix("pub fn ").or(line.strip_prefix("fn "))
                && let Some((name, _)) = signature.split_once('(')
            {
                let definition = Definition { name, source: &file[start..end], is_public: line.starts_with("pub") };
                definitions.insert(name, definition);
                end = start;
            }
        }
    }
    definitions
});

/// The operation, boundary or library function that has this name in a program.
pub fn predefined(name: &str) -> Option<Term> {
    if let Some(operation) = builtin(name) {
        return Some(operation);
    }
    let definition = *DEFINITIONS.get(name)?;
    definition.is_public.then(|| Term::Function(Rc::new(definition)))
}

pub fn is_in_library(name: &str) -> bool {
    DEFINITIONS.get(name).is_some_and(|definition| definition.is_public)
}

pub fn library_names() -> impl Iterator<Item = &'static str> {
    DEFINITIONS.values().filter(|definition| definition.is_public).map(|definition| definition.name)
}

/// The meaning of `name` in library code, which also sees the intrinsics and the private functions.
pub(super) fn predefined_for_library(name: &str) -> Option<Term> {
    builtin(name).or_else(|| intrinsic(name)).or_else(|| DEFINITIONS.get(name).map(Definition::parse))
}

impl Definition {
    fn parse(&self) -> Term {
        match parser::parse(self.source) {
            Ok(module) => eval::library_function(module, self.name),
            Err(fault) => panic!("`{}` does not parse at {}: {}", self.name, fault.position, fault.error),
        }
    }
}

impl Function for Definition {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        let call = LibraryCall { name: self.name, site: cx.ir.position };
        let mut given = Vec::new();
        for argument in arguments {
            given.push(match argument {
                Term::Function(function) => Term::function(Callback { function: function.clone(), call })?,
                _ => argument.clone(),
            });
        }
        cx.attribute_to(Some(call));
        let result = cx.apply(&self.parse(), &given);
        // A callback that fails leaves the attribution off, and its error is passed on unchanged.
        let ended_in_library = cx.attribute_to(None).is_some();
        if !ended_in_library {
            return result;
        }
        cx.ir.position = call.site;
        result.map_err(|error| {
            let names_function = error.message.starts_with(&format!("`{}`", self.name));
            if names_function { error } else { Error::new(error.kind, format!("in `{}`: {error}", self.name)) }
        })
    }
}

/// A program's function that the library calls. Its instructions and errors are attributed to its own source.
struct Callback {
    function: Rc<dyn Function>,
    call: LibraryCall,
}

impl Function for Callback {
    fn call(&self, cx: &mut Context, arguments: &[Term]) -> Result<Term> {
        cx.attribute_to(None);
        cx.ir.position = self.call.site;
        let result = self.function.call(cx, arguments)?;
        cx.attribute_to(Some(self.call));
        Ok(result)
    }

    fn depth(&self) -> usize {
        1 + self.function.depth()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_parses_and_has_a_name_of_its_own() {
        let headers = FILES
            .iter()
            .flat_map(|file| file.lines())
            .filter(|line| line.trim_start_matches("pub ").starts_with("fn "));
        assert_eq!(headers.count(), DEFINITIONS.len());
        for (name, definition) in DEFINITIONS.iter() {
            definition.parse();
            assert!(builtin(name).is_none() && intrinsic(name).is_none(), "{name}");
        }
    }

    #[test]
    fn the_manual_lists_each_public_function() {
        let manual = include_str!("../../docs/operations.md");
        let words: Vec<&str> = manual.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        for name in library_names() {
            assert!(words.contains(&name), "{name}");
        }
    }
}
