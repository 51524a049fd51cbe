//! A program's inputs and outputs, its *ports*. The host sees an array for each real or complex field.

use super::declared::{Axis, TypeWalk};
use super::{Context, Kind, NamedExtents, Term, Type};
use crate::error::Result;
use crate::ir::{self, Definition, Dimension, Element, Port, Signature, Value};

/// The name of the port, or ports, of the `k`-th field of the tuple that has the name `whole`.
fn field_name(whole: &str, kind: &Kind, k: usize) -> String {
    let own = match kind {
        Kind::Record(record) => record.fields[k].to_string(),
        Kind::Enum(_) if k == 0 => "tag".into(),
        Kind::Enum(enumeration) => enumeration.variants[k - 1].to_string(),
        _ if whole.is_empty() => String::new(),
        _ => k.to_string(),
    };
    if whole.is_empty() { own } else { format!("{whole}.{own}") }
}

impl Context {
    /// Adds an input for each scalar field of `declared`. The name may be empty.
    pub fn input(&mut self, name: &str, declared: &Type, names: &mut NamedExtents) -> Result<Term> {
        self.at_top_level(|cx| {
            let given = cx.inputs_of(name, declared, &mut TypeWalk::new(names))?;
            cx.validate_enums(&given)
        })
    }

    fn inputs_of(&mut self, name: &str, declared: &Type, walk: &mut TypeWalk) -> Result<Term> {
        self.spend(1)?;
        self.spend_on_text(name)?;
        match declared {
            Type::Element(element) => self.port(name, *element, walk),
            Type::Tuple(kind, fields) => walk.in_fields(kind, |walk| {
                let field = |(k, field)| self.inputs_of(&field_name(name, kind, k), field, walk);
                Term::tuple(kind.clone(), fields.iter().enumerate().map(field).collect::<Result<_>>()?)
            }),
            Type::Array(element, extents) => {
                walk.enter(self, extents)?;
                let inputs = self.inputs_of(name, element, walk)?;
                walk.leave(extents);
                Ok(inputs)
            }
            Type::Alias(aliased) => walk.with_own_names(|walk| self.inputs_of(name, aliased, walk)),
        }
    }

    /// Adds one input, whose axes are those that `walk` is inside.
    fn port(&mut self, name: &str, element: Element, walk: &mut TypeWalk) -> Result<Term> {
        let dimension = |(k, axis): (usize, &Axis)| {
            let definition = axis.value.map(|value| self.ir.definition(value));
            match (definition, walk.same_named_axis(k)) {
                (Some(Definition::Constant(fixed)), _) => Dimension::Fixed(fixed.as_i64()),
                (Some(Definition::Extent(array, axis)), _) => match self.ir.definition(array) {
                    Definition::Parameter(_, input) => Dimension::Same { input, axis },
                    _ => unreachable!("only inputs bind the names of inputs"),
                },
                (_, Some(axis)) => Dimension::Same { input: self.inputs.len(), axis },
                _ => Dimension::Any,
            }
        };
        let dimensions: Vec<Dimension> = walk.axes.iter().enumerate().map(dimension).collect();
        let input = match element {
            Element::Real(scalar) => self.ir.input(scalar, &dimensions),
            Element::Complex(part) => self.ir.input(part, &[&dimensions[..], &[Dimension::Fixed(2)]].concat()),
        };
        let shape = self.ir.shape(input)[..dimensions.len()].to_vec();
        walk.bind(&shape);
        let extent_names = walk.axes.iter().map(|axis| axis.name.as_deref().map(String::from)).collect();
        self.inputs.push(Port { name: name.into(), element, dimensions, extent_names });
        if let Element::Real(_) = element {
            return Ok(input.into());
        }
        self.deinterleaved(input)
    }

    /// Ends the program, with an output for each scalar field of `result`. Every region must be closed.
    pub fn finish(&mut self, name: &str, result: &Term) -> Result<ir::Program> {
        let result = self.typed_data(result)?;
        let mut outputs = Vec::new();
        self.outputs_of("", &result, &mut outputs)?;
        let (outputs, values) = outputs.into_iter().unzip();
        let signature = Signature { inputs: std::mem::take(&mut self.inputs), outputs };
        let function = std::mem::take(&mut self.ir).finish(values);
        let function = crate::derivatives::expand(function).map_err(|refusal| {
            self.ir.position = refusal.position;
            refusal.error
        })?;
        Ok(ir::Program { name: name.into(), signature, function })
    }

    fn outputs_of(&mut self, name: &str, term: &Term, outputs: &mut Vec<(Port, Value)>) -> Result<()> {
        self.spend(1)?;
        self.spend_on_text(name)?;
        if let Some(tuple) = term.as_stored_tuple() {
            for (k, field) in tuple.fields.iter().enumerate() {
                self.outputs_of(&field_name(name, &tuple.kind, k), field, outputs)?;
            }
            return Ok(());
        }
        let (element, value) = match *term {
            Term::Typed(value) => (Element::Real(self.ir.scalar(value)), value),
            _ => (Element::Complex(self.ir.scalar(term.first_leaf())), self.interleaved(term)),
        };
        outputs.push((Port::of_rank(name, element, self.rank(term)), value));
        Ok(())
    }
}
