//! `use`, and the names of items.
//!
//! All files of a program are parsed into one [`Module`](crate::lang::ast::Module). In the module `geometry`, each name
//! that is not a local becomes `geometry::name`, whether it is defined or used. So no file sees another's items by
//! accident, and a name that turns out to be no item is looked up among the built-in ones without its prefix.

use super::Parser;
use crate::ir::Position;
use crate::lang::ast::{Mention, Name};
use crate::lang::fault::{Parsed, fault};
use crate::lang::lexer::Kind;
use crate::lang::spelling::suggestion;

impl Parser<'_> {
    /// Parses `use name;`. [`Sources`](crate::lang::Sources) has loaded the module already.
    pub(super) fn import(&mut self) -> Parsed<()> {
        self.advance()?;
        let position = self.token.position;
        let module = self.name()?;
        if self.at("::") {
            return Err(fault!(
                Syntax,
                position,
                "`use` takes a whole module: write `use {module};`, and `{module}::name`"
            ));
        }
        self.expect(";").map(drop)
    }

    /// The name under which an item of this file is known.
    pub(super) fn qualified(&self, name: Name) -> Name {
        if self.prefix.is_empty() { name } else { format!("{}::{name}", self.prefix).into() }
    }

    /// Parses the rest of the path that begins with `first`, and returns the qualified name of its item, type or
    /// built-in. If the path goes on to a variant of an enum, that is left for the caller.
    pub(super) fn path(&mut self, first: Name, position: Position) -> Parsed<Name> {
        let is_imported = self.imports.iter().any(|imported| **imported == *first);
        let looks_like_type = !is_imported && first.starts_with(char::is_uppercase);
        let is_enum = looks_like_type || self.prescan.types.contains(&*first);
        let name =
            if self.at_path()? && !is_enum { self.imported_name(&first, position)? } else { self.qualified(first) };
        self.module.mentions.push(Mention { name: name.clone(), position, item: self.item.clone() });
        Ok(name)
    }

    /// Whether `::name` is next.
    pub(super) fn at_path(&self) -> Parsed<bool> {
        Ok(self.at("::") && self.peek()? == Kind::Name)
    }

    fn imported_name(&mut self, module: &str, position: Position) -> Parsed<Name> {
        if !self.imports.iter().any(|imported| imported == module) {
            return Err(fault!(Type, position, "unknown module `{module}`; `use {module};` loads {module}.acc"));
        }
        self.advance()?;
        let position = self.token.position;
        let item = self.name()?;
        let name = Name::from(format!("{module}::{item}"));
        if self.module.public.contains(&name) || self.module.malformed.contains(&name) {
            return Ok(name);
        }
        if self.module.items.contains_key(&name) {
            return Err(fault!(Type, position, "`{name}` is private; mark it `pub` in {module}.acc"));
        }
        let offered = self.module.public.iter().filter_map(|name| name.strip_prefix(module)?.strip_prefix("::"));
        Err(fault!(Type, position, "the module `{module}` has no `{item}`{}", suggestion(&item, offered)))
    }
}
