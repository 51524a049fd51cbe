//! Blocks, the names in them, and the expressions that need no operands.

use super::types::Kind;
use super::{Generator, list};
use accel::ir::Scalar;
use std::collections::HashSet;

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub kind: Kind,
    /// For an index: it lies in `0..bound`.
    pub bound: Option<usize>,
}

#[derive(Default)]
pub struct Block {
    pub variables: Vec<Variable>,
    pub statements: Vec<String>,
    /// How often it runs each time that the block around it does.
    repeats: usize,
    is_element_function: bool,
}

impl Block {
    pub fn branch() -> Block {
        Block::default()
    }

    pub fn loop_body(repeats: usize, variables: Vec<Variable>) -> Block {
        Block { variables, repeats, ..Block::default() }
    }

    pub fn element_function(repeats: usize, variables: Vec<Variable>) -> Block {
        Block { is_element_function: true, ..Block::loop_body(repeats, variables) }
    }

    /// The text of a block whose statements are all `let`, without those that `result` does not depend on.
    pub fn without_unused(&self, result: &str) -> String {
        let mut used: HashSet<&str> = words(result).collect();
        let mut lines = vec![result];
        for statement in self.statements.iter().rev() {
            // An assertion counts even where its value is unused.
            if words(statement).nth(1).is_some_and(|name| used.contains(name)) || statement.contains("assert") {
                used.extend(words(statement));
                lines.insert(0, statement);
            }
        }
        braces(&lines)
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

fn braces(lines: &[&str]) -> String {
    match lines {
        [line] if !line.contains('\n') => format!("{{ {line} }}"),
        _ => format!("{{\n    {}\n}}", lines.join("\n").replace('\n', "\n    ")),
    }
}

impl Generator {
    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub fn variable(&mut self, kind: &Kind) -> Variable {
        Variable { name: self.name("x"), kind: kind.clone(), bound: None }
    }

    pub fn index_variable(&mut self, bound: usize) -> Variable {
        Variable { name: self.name("j_"), kind: Kind::new(Scalar::I64, &[]), bound: Some(bound) }
    }

    pub fn statement(&mut self, statement: String) {
        self.blocks.last_mut().unwrap().statements.push(statement);
    }

    /// Removes it from the innermost block.
    pub fn take_last_statement(&mut self) -> String {
        self.blocks.last_mut().unwrap().statements.pop().expect("the block has a statement")
    }

    pub fn declare(&mut self, variable: Variable) {
        self.blocks.last_mut().unwrap().variables.push(variable);
    }

    pub fn bind(&mut self, kind: &Kind, expression: String) -> String {
        let name = self.name("v");
        self.statement(format!("let {name} = {expression};"));
        self.declare(Variable { name: name.clone(), kind: kind.clone(), bound: None });
        name
    }

    /// The text of `block`. `fill` adds its statements and returns its last line.
    pub fn block(&mut self, block: Block, fill: impl FnOnce(&mut Self) -> String) -> String {
        self.blocks.push(block);
        let last = fill(self);
        let block = self.blocks.pop().unwrap();
        braces(&block.statements.iter().chain([&last]).map(String::as_str).collect::<Vec<_>>())
    }

    /// A closure that runs `repeats` times.
    pub fn closure(
        &mut self,
        repeats: usize,
        parameters: Vec<Variable>,
        body: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let names = list(parameters.iter().map(|parameter| &parameter.name));
        format!("|{names}| {}", self.block(Block::element_function(repeats, parameters), body))
    }

    /// A closure from an index of `shape`.
    pub fn index_closure(&mut self, shape: &[usize], body: impl FnOnce(&mut Self) -> String) -> String {
        let index = shape.iter().map(|&extent| self.index_variable(extent)).collect();
        self.closure(shape.iter().map(|&extent| extent.max(1)).product(), index, body)
    }

    /// Generates outside every block, where code runs once.
    pub fn hoisted<T>(&mut self, generate: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.blocks.split_off(1);
        let result = generate(self);
        self.blocks.extend(inner);
        result
    }

    pub fn repeats(&self) -> usize {
        self.blocks.iter().map(|block| block.repeats.max(1)).product()
    }

    pub fn in_element_function(&self) -> bool {
        self.blocks.iter().any(|block| block.is_element_function)
    }

    /// An extent that depends on the element is then 0, whatever length an element would have had.
    pub fn may_be_in_empty_generate(&self) -> bool {
        self.in_element_function() && self.extents.contains(&0)
    }

    /// One of the visible variables that pass `test`. Recent ones are likelier.
    pub fn visible(&mut self, test: impl Fn(&Variable) -> bool) -> Option<Variable> {
        let local = self.blocks.iter().rev().flat_map(|block| block.variables.iter().rev());
        let all = local.chain(self.inputs.iter().map(|input| &input.variable));
        let found: Vec<_> = all.filter(|variable| test(variable)).take(4).cloned().collect();
        (!found.is_empty()).then(|| self.choose.pick(&found))
    }

    pub fn leaf(&mut self, kind: &Kind) -> String {
        let (way, nested) = (self.choose.below(8), self.blocks.len() > 1);
        let shared = match way {
            0 => None,
            1..=3 => self.visible(|variable| variable.kind == *kind),
            _ if nested || way == 4 => self.visible(|variable| variable.kind.shape == kind.shape),
            _ => None,
        };
        match shared {
            Some(variable) if variable.kind == *kind => variable.name,
            Some(variable) => self.bind(kind, kind.convert(&variable.name, variable.kind.ty)),
            None if way < 4 && !kind.is_array() => self.literal(kind),
            None => self.fresh(kind),
        }
    }

    /// A new input, or the part of one that belongs to the current index.
    fn fresh(&mut self, kind: &Kind) -> String {
        let index = self.visible(|variable| variable.bound.is_some());
        let (Some(Variable { name, bound: Some(bound), .. }), true) = (index, self.choose.below(4) > 0) else {
            return self.input(kind);
        };
        let whole = self.input(&kind.with_new_axis(0, bound));
        self.bind(kind, format!("{whole}[{name}]"))
    }

    /// An `i64` that may have any value.
    pub fn integer(&mut self) -> String {
        let ty = self.any_type();
        let value = self.value_of(ty, &[]);
        Kind::new(Scalar::I64, &[]).convert(&value, ty)
    }

    /// An index in `0..extent`, which is not empty.
    pub fn index(&mut self, extent: usize) -> String {
        let n = self.extent(extent);
        let known = self.visible(|variable| variable.bound.is_some_and(|bound| bound <= extent));
        match (self.choose.below(10), known) {
            (0, _) => "0".into(),
            (1..=4, Some(i)) => i.name,
            (5, Some(i)) => format!("{n} - 1 - {}", i.name),
            (6, Some(i)) => format!("({} * 2 + 1) % {n}", i.name),
            (1, None) => format!("{n} - 1"),
            (2 | 7, _) => format!("clamp({}, 0, {n} - 1)", self.integer()),
            (3 | 8, _) => format!("u32({}) % u32({n})", self.integer()),
            _ => format!("mod_floor({}, {n})", self.integer()),
        }
    }

    pub fn indices(&mut self, shape: &[usize]) -> Vec<String> {
        shape.iter().map(|&extent| self.index(extent)).collect()
    }
}
