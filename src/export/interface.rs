//! The parameters of the C function for an entry point.
//!
//! ```text
//! pub fn positive_rows(a: f32[m, n], scale: f32) -> (f32[_], f32[m])
//! (const float *a, float scale, int64_t m, int64_t n, float **result_0, int64_t *result_0_length, float *result_1)
//! ```
//!
//! The inputs come first, then each of their extents once, then the outputs. All this is read from the program before the
//! passes, so that no option or optimisation changes a header.

use super::names::{ParameterNames, is_formula};
use crate::ir::{BinaryOp, CompareOp, Definition, Dimension, Element, Function, Op, Port, Program, Scalar, Value};
use accel_runtime::exported::description::{Convention, Extent, Passing};
use rustc_hash::{FxHashMap, FxHashSet};

/// A formula with more levels of operators than this would not help a reader.
const MAX_FORMULA_DEPTH: usize = 4;

pub struct Interface {
    pub parameters: Vec<Parameter>,
    pub convention: Convention,
}

pub struct Parameter {
    pub name: String,
    /// The type as it is written before the name, such as `const float *`.
    pub c_type: String,
    /// What an extent must equal, if the other parameters decide that. It is fit for a comment in C.
    pub formula: Option<String>,
}

impl Interface {
    pub fn of(program: &Program) -> Interface {
        let mut builder = InterfaceBuilder {
            f: &program.function,
            names: ParameterNames::new(),
            parameters: Vec::new(),
            known: FxHashMap::default(),
            returned: FxHashMap::default(),
            equals: checked_equalities(&program.function),
            computable: computable_from_inputs(&program.function),
        };
        let inputs = builder.inputs(&program.signature.inputs);
        let ports = &program.signature.outputs;
        let mut outputs = Vec::new();
        for (index, (port, &value)) in ports.iter().zip(builder.f.yields(Function::ROOT)).enumerate() {
            let fallback = if ports.len() == 1 { "result".into() } else { format!("result_{index}") };
            outputs.push(builder.output(port, value, &fallback));
        }
        Interface { parameters: builder.parameters, convention: Convention { inputs, outputs } }
    }
}

struct InterfaceBuilder<'a> {
    f: &'a Function,
    names: ParameterNames,
    parameters: Vec<Parameter>,
    /// The extents that the parameters so far give.
    known: FxHashMap<Value, Extent>,
    /// The extents that the parameters so far return.
    returned: FxHashMap<Value, Extent>,
    /// See [`checked_equalities`].
    equals: FxHashMap<Value, Vec<Value>>,
    /// See [`computable_from_inputs`].
    computable: FxHashSet<Value>,
}

impl InterfaceBuilder<'_> {
    /// Adds a parameter, and returns its index.
    fn add(&mut self, c_type: String, name: &str, fallback: &str) -> usize {
        self.parameters.push(Parameter { name: self.names.fresh(name, fallback), c_type, formula: None });
        self.parameters.len() - 1
    }

    /// Adds a parameter for an extent. Without a `name`, it is called after its array: `xs_length`, or `a_extent_1`.
    fn add_extent(&mut self, c_type: &str, name: Option<&str>, array: usize, port: &Port, axis: usize) -> usize {
        let array = self.parameters[array].name.trim_end_matches('_');
        let fallback =
            if port.dimensions.len() == 1 { format!("{array}_length") } else { format!("{array}_extent_{axis}") };
        self.add(c_type.into(), name.unwrap_or_default(), &fallback)
    }

    fn inputs(&mut self, ports: &[Port]) -> Vec<Passing> {
        let values = self.f.parameters(Function::ROOT);
        for (index, (port, &value)) in ports.iter().zip(values).enumerate() {
            let scalar = c_type(port.element);
            let c_type = if self.f.is_array(value) { format!("const {scalar} *") } else { format!("{scalar} ") };
            self.add(c_type, &port.name, &format!("input_{index}"));
        }
        let mut passings = Vec::new();
        for (index, (port, &value)) in ports.iter().zip(values).enumerate() {
            if !self.f.is_array(value) {
                self.known.insert(value, Extent::Count(index));
                passings.push(Passing::Value(index));
                continue;
            }
            let mut extents = Vec::new();
            for (axis, (dimension, &extent)) in port.dimensions.iter().zip(self.f.shape(value)).enumerate() {
                if *dimension == Dimension::Any {
                    let text = port.extent_names[axis].as_deref();
                    let source = match self.count_called(text, extent, ports) {
                        Some(count) => count,
                        None => Extent::Given(self.add_input_extent(text, index, port, axis)),
                    };
                    self.known.insert(extent, source);
                }
                extents.push(self.known_extent(extent).expect("an input's extent is fixed, new, or an earlier one"));
            }
            passings.push(Passing::Pointer { data: index, extents });
        }
        passings
    }

    /// The earlier input that has that name and is this extent, as in `(n: i64, xs: f32[n])`.
    fn count_called(&self, name: Option<&str>, extent: Value, ports: &[Port]) -> Option<Extent> {
        for value in self.spellings(extent) {
            if let Some(&Extent::Count(input)) = self.known.get(&value)
                && name == Some(ports[input].name.as_str())
            {
                return Some(Extent::Count(input));
            }
        }
        None
    }

    /// `text` is what the input's type has for the extent: a name, or a formula such as `m + 1`.
    fn add_input_extent(&mut self, text: Option<&str>, array: usize, port: &Port, axis: usize) -> usize {
        let formula = text.filter(|text| is_formula(text));
        let name = if formula.is_some() { None } else { text };
        let place = self.add_extent("int64_t ", name, array, port, axis);
        self.parameters[place].formula = formula.map(String::from);
        place
    }

    /// `value` in terms of the parameters so far, if plain arithmetic of at most that depth gives it.
    fn formula(&self, value: Value, depth: usize) -> Option<String> {
        match self.known_extent(value) {
            Some(Extent::Fixed(number)) => return Some(number.to_string()),
            Some(Extent::Given(place) | Extent::Count(place)) => return Some(self.parameters[place].name.clone()),
            _ => {}
        }
        let depth = depth.checked_sub(1)?;
        let operand = |operand: Value| {
            let text = self.formula(operand, depth)?;
            Some(if text.contains(' ') { format!("({text})") } else { text })
        };
        let (op, left, right) = match *self.f.producing_op(value)? {
            Op::Convert(scalar, from) => return Some(format!("{scalar}({})", self.formula(from, depth)?)),
            Op::Binary(op, left, right) => (op, left, right),
            _ => return None,
        };
        let infix = |sign: &str| Some(format!("{} {sign} {}", operand(left)?, operand(right)?));
        let call =
            |name: &str| Some(format!("{name}({}, {})", self.formula(left, depth)?, self.formula(right, depth)?));
        match (op, self.f.integer(right)) {
            (BinaryOp::Add, Some(number)) if number < 0 => {
                Some(format!("{} - {}", operand(left)?, number.unsigned_abs()))
            }
            (BinaryOp::Add, _) => infix("+"),
            (BinaryOp::Sub, _) => infix("-"),
            (BinaryOp::Mul, _) => infix("*"),
            (BinaryOp::Div, _) => infix("/"),
            (BinaryOp::Rem, _) => infix("%"),
            (BinaryOp::Min, _) => call("min"),
            (BinaryOp::Max, _) => call("max"),
            _ => None,
        }
    }

    /// `extent` and the values that a check compares it with.
    fn spellings(&self, extent: Value) -> impl Iterator<Item = Value> {
        [extent].into_iter().chain(self.equals.get(&extent).into_iter().flatten().copied())
    }

    fn known_extent(&self, extent: Value) -> Option<Extent> {
        self.spellings(extent)
            .find_map(|value| self.f.integer(value).map(Extent::Fixed).or(self.known.get(&value).copied()))
    }

    /// The caller provides the array if it can work out the shape, and otherwise the library does.
    fn output(&mut self, port: &Port, value: Value, fallback: &str) -> Passing {
        let shape = &self.f.shape(value)[..port.dimensions.len()];
        let is_provided = shape.iter().all(|&extent| {
            self.known_extent(extent).is_some() || self.spellings(extent).any(|value| self.computable.contains(&value))
        });
        let stars = if is_provided { "*" } else { "**" };
        let data = self.add(format!("{} {stars}", c_type(port.element)), &port.name, fallback);
        let mut extents = Vec::new();
        for (axis, &extent) in shape.iter().enumerate() {
            let mut found = self.known_extent(extent);
            if found.is_none() && !is_provided {
                found = self.returned.get(&extent).copied();
            }
            extents.push(match found {
                Some(found) => found,
                None if is_provided => {
                    let formula = self.spellings(extent).find_map(|value| self.formula(value, MAX_FORMULA_DEPTH));
                    let place = self.add_extent("int64_t ", None, data, port, axis);
                    self.parameters[place].formula = formula;
                    *self.known.entry(extent).or_insert(Extent::Given(place))
                }
                None => {
                    let returned = Extent::Returned(self.add_extent("int64_t *", None, data, port, axis));
                    *self.returned.entry(extent).or_insert(returned)
                }
            });
        }
        if is_provided { Passing::Pointer { data, extents } } else { Passing::Allocated { data, extents } }
    }
}

/// The values that every successful run has found to be equal. A declared result type makes such checks.
fn checked_equalities(f: &Function) -> FxHashMap<Value, Vec<Value>> {
    let mut equals: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for &inst in f.insts(Function::ROOT) {
        if let Op::Check { holds, ref failure, .. } = *f.op(inst)
            && failure.is_essential()
            && let Some(&Op::Compare(CompareOp::Eq, a, b)) = f.producing_op(holds)
        {
            equals.entry(a).or_default().push(b);
            equals.entry(b).or_default().push(a);
        }
    }
    equals
}

/// The scalars that plain arithmetic makes of the scalar inputs and of the inputs' extents.
fn computable_from_inputs(f: &Function) -> FxHashSet<Value> {
    let mut computable = FxHashSet::default();
    for &input in f.parameters(Function::ROOT) {
        if f.is_array(input) {
            computable.extend(f.shape(input));
        } else {
            computable.insert(input);
        }
    }
    for &inst in f.insts(Function::ROOT) {
        let is_computable =
            |value: &Value| matches!(f.definition(*value), Definition::Constant(_)) || computable.contains(value);
        if f.op(inst).is_arithmetic() && f.op(inst).operands().iter().all(is_computable) {
            computable.extend(f.results(inst));
        }
    }
    computable
}

/// C has no portable floats of 16 bits, so those are their bits. A complex number is its two parts.
fn c_type(element: Element) -> &'static str {
    match element.part() {
        Scalar::Bool => "bool",
        Scalar::I8 => "int8_t",
        Scalar::I16 => "int16_t",
        Scalar::I32 => "int32_t",
        Scalar::I64 => "int64_t",
        Scalar::U8 => "uint8_t",
        Scalar::U16 | Scalar::F16 | Scalar::BF16 => "uint16_t",
        Scalar::U32 => "uint32_t",
        Scalar::U64 => "uint64_t",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    }
}
