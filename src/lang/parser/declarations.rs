//! Items, closures and parameters.

use super::Parser;
use super::types::NewNames;
use crate::ir::Position;
use crate::lang::ast::*;
use crate::lang::fault::{Parsed, fault};
use crate::ops::{Enumeration, Record};
use rustc_hash::FxHashSet;
use std::rc::Rc;

/// What the source says of a function, after its name.
struct Parts {
    parameters: Vec<Binding>,
    result: Option<Type>,
    body: Expr,
    linkage: Linkage,
}

impl Parser<'_> {
    pub(super) fn item(&mut self) -> Parsed<()> {
        if self.at_word("use") {
            return self.import();
        }
        let is_public = self.eat("pub")?;
        let is_foreign = !is_public && self.at_word("extern");
        if is_foreign {
            self.advance()?;
        }
        let at_other_item = self.at("const") || self.at("struct") || self.at_word("enum") || self.at_word("type");
        if is_foreign && !self.at("fn") {
            return Err(self.expected("`fn`"));
        }
        if !self.at("fn") && !at_other_item {
            return Err(self.expected(if is_public {
                "`fn`, `const`, `struct`, `enum` or `type`"
            } else {
                "`fn`, `pub fn`, `extern fn`, `const`, `struct`, `enum`, `type` or `use`"
            }));
        }
        let keyword = self.advance()?.text;
        let position = self.token.position;
        let name = self.name()?;
        let name = self.qualified(name);
        self.item = name.clone();
        let item = match keyword {
            "fn" if is_foreign => {
                Item::Function(self.function(Some(name.clone()), position, Self::foreign_function)?)
            }
            "fn" => Item::Function(self.function(Some(name.clone()), position, Self::named_function)?),
            "const" => Item::Const(self.function(Some(name.clone()), position, Self::constant)?),
            "enum" => Item::Enum(self.enumeration(name.clone())?),
            "type" => Item::Alias(self.alias()?),
            _ => Item::Struct(self.structure(name.clone())?),
        };
        if is_public {
            self.module.public.insert(name.clone());
            let in_main_file = self.prefix.is_empty();
            if in_main_file && let Item::Function(entry) = &item {
                self.module.entries.push(entry.clone());
            }
        }
        match self.module.items.insert(name.clone(), item) {
            Some(_) => Err(fault!(Type, position, "`{name}` is defined twice")),
            None => Ok(()),
        }
    }

    pub(super) fn closure(&mut self) -> Parsed<ExprKind> {
        let function = self.function(None, self.token.position, |parser| {
            let parameters = if parser.eat("||")? { Vec::new() } else { parser.parameters("|")? };
            let result = parser.type_after("->")?;
            let body = if result.is_some() { parser.block()? } else { parser.expression()? };
            Ok(Parts { parameters, result, body, linkage: Linkage::Source })
        })?;
        Ok(ExprKind::Closure(function))
    }

    fn function(
        &mut self,
        name: Option<Name>,
        position: Position,
        parts: impl FnOnce(&mut Self) -> Parsed<Parts>,
    ) -> Parsed<Rc<Function>> {
        let scope = self.scopes.open();
        let first_read = self.module.reads.len();
        let outer_function = std::mem::replace(&mut self.scopes.function, position);
        let outer_loops = std::mem::take(&mut self.scopes.loops);
        let outer_effects = self.scopes.effects;
        let Parts { parameters, result, body, linkage } = parts(self)?;
        self.scopes.function = outer_function;
        self.scopes.loops = outer_loops;
        self.scopes.effects = outer_effects;
        self.scopes.close(scope, self.token.position);
        let reads = first_read..self.module.reads.len();
        Ok(Rc::new(Function { name, position, parameters, result, body, reads, linkage }))
    }

    fn signature(&mut self) -> Parsed<(Vec<Binding>, Option<Type>)> {
        if !self.at("(") {
            return Err(self.expected("`(`"));
        }
        Ok((self.parameters(")")?, self.type_after("->")?))
    }

    fn named_function(&mut self) -> Parsed<Parts> {
        let (parameters, result) = self.signature()?;
        Ok(Parts { parameters, result, body: self.block()?, linkage: Linkage::Source })
    }

    fn foreign_function(&mut self) -> Parsed<Parts> {
        let (parameters, result) = self.signature()?;
        if self.at("{") {
            return Ok(Parts { parameters, result, body: self.block()?, linkage: Linkage::ForeignOrSource });
        }
        let nothing = Expr { position: self.expect(";")?.position, kind: ExprKind::Tuple(Box::default()) };
        Ok(Parts { parameters, result, body: nothing, linkage: Linkage::Foreign })
    }

    fn constant(&mut self) -> Parsed<Parts> {
        let declared = self.type_after(":")?;
        self.expect("=")?;
        let value = self.expression()?;
        self.expect(";")?;
        Ok(Parts { parameters: Vec::new(), result: declared, body: value, linkage: Linkage::Source })
    }

    fn structure(&mut self, name: Name) -> Parsed<Struct> {
        if !self.at("{") {
            return Err(self.expected("`{`"));
        }
        let mut seen = FxHashSet::default();
        let fields = self.list("}", |parser| {
            let field = parser.new_field(&mut seen)?;
            parser.expect(":")?;
            Ok((field, parser.declared_type()?))
        })?;
        let (fields, types) = fields.into_iter().unzip();
        Ok(Struct { record: Rc::new(Record { name, fields }), types })
    }

    fn enumeration(&mut self, name: Name) -> Parsed<Enum> {
        let start = self.token.position;
        let mut seen = FxHashSet::default();
        if !self.at("{") {
            return Err(self.expected("`{`"));
        }
        let variants = self.list("}", |parser| {
            let position = parser.token.position;
            let variant = parser.new_field(&mut seen)?;
            let kind = match parser.symbol() {
                "(" => TypeKind::Tuple(parser.list(")", Self::declared_type)?.into()),
                "{" => {
                    let path = Name::from(format!("{name}::{variant}"));
                    let fields = parser.structure(path.clone())?;
                    parser.module.items.insert(path.clone(), Item::Struct(fields));
                    TypeKind::Named(path)
                }
                _ => TypeKind::Tuple(Box::default()),
            };
            Ok((variant, Type { position, kind }))
        })?;
        if variants.is_empty() {
            return Err(fault!(Syntax, start, "an enum needs a variant"));
        } else if variants.len() > Enumeration::MAX_VARIANTS {
            return Err(fault!(Limit, start, "an enum has at most {} variants", Enumeration::MAX_VARIANTS));
        }
        let (variants, payloads) = variants.into_iter().unzip();
        Ok(Enum { enumeration: Rc::new(Enumeration { name, variants }), payloads })
    }

    fn alias(&mut self) -> Parsed<Type> {
        self.expect("=")?;
        let aliased = self.declared_type()?;
        self.expect(";")?;
        Ok(aliased)
    }

    /// Parses the name of a field or a variant, which must not be among those `seen` so far.
    pub(super) fn new_field(&mut self, seen: &mut FxHashSet<Name>) -> Parsed<Name> {
        let position = self.token.position;
        let field = self.name()?;
        if seen.insert(field.clone()) { Ok(field) } else { Err(fault!(Type, position, "`{field}` is given twice")) }
    }

    fn parameters(&mut self, close: &str) -> Parsed<Vec<Binding>> {
        let mut has_default = false;
        let mut parameters = self.list(close, |parser| {
            let mutability = if parser.eat("var")? { Mutability::Mutable } else { Mutability::Immutable };
            let mut parameter = parser.binding(mutability)?;
            if close == ")" && parser.eat("=")? {
                parameter.default = Some(parser.expression()?);
                has_default = true;
            } else if has_default {
                return Err(parser.expected("`=` and a default, since the parameter before this has one"));
            }
            Ok(parameter)
        })?;
        self.declare(&mut parameters)?;
        Ok(parameters)
    }

    pub(super) fn binding(&mut self, mutability: Mutability) -> Parsed<Binding> {
        Ok(Binding { pattern: self.pattern()?, mutability, declared: self.type_after(":")?, default: None })
    }

    /// Declares the names in the patterns of `bindings`, and then the names of extents that are not in scope yet.
    pub(super) fn declare(&mut self, bindings: &mut [Binding]) -> Parsed<()> {
        let Some(start) = bindings.first().map(|binding| binding.pattern.position) else { return Ok(()) };
        for binding in bindings.iter() {
            self.declare_pattern(&binding.pattern, binding.mutability, start)?;
        }
        let types = bindings.iter_mut().filter_map(|binding| binding.declared.as_mut()).collect();
        self.resolve_extents(types, NewNames::Declare)
    }
}
