//! Checks the arrays of a call against the program's signature.

use crate::array::{Array, overlap};
use crate::error::Result;
use crate::fail;
use crate::signature::{Dimension, Port};
use std::fmt;

#[inline]
pub fn inputs(ports: &[Port], arrays: &[&Array]) -> Result<()> {
    count("input", ports, arrays.len())?;
    for (index, (port, array)) in ports.iter().zip(arrays).enumerate() {
        let this = NamedPort { role: "input", index, port };
        this.check_type(array)?;
        for (axis, (dimension, &extent)) in port.dimensions.iter().zip(array.layout().shape()).enumerate() {
            let required = match *dimension {
                Dimension::Any => continue,
                Dimension::Fixed(extent) => extent,
                Dimension::Same { input, axis } => arrays[input].layout().shape()[axis],
            };
            if extent != required {
                return wrong_extent(this, axis, required, ports, arrays);
            }
        }
    }
    Ok(())
}

#[cold]
fn wrong_extent(this: NamedPort, axis: usize, required: i64, ports: &[Port], arrays: &[&Array]) -> Result<()> {
    let reason = match this.port.dimensions[axis] {
        Dimension::Same { input, axis: other_axis } => {
            let name = &this.port.extent_names[axis];
            let other = NamedPort { role: "input", index: input, port: &ports[input] };
            let name = name.as_ref().map_or(String::new(), |name| format!(": both are `{name}`"));
            format!(" like axis {other_axis} of {other}{name}")
        }
        _ => String::new(),
    };
    let shape = arrays[this.index].layout().shape();
    fail!(Shape, "{this} has shape {shape:?}, but axis {axis} must have extent {required}{reason}")
}

/// The extents of the outputs are checked later by the run, which computes those of the results.
#[inline]
pub fn outputs(ports: &[Port], arrays: &[&Array]) -> Result<()> {
    count("output", ports, arrays.len())?;
    let named = |index| NamedPort { role: "output", index, port: &ports[index] };
    for (index, array) in arrays.iter().enumerate() {
        named(index).check_type(array)?;
        if let Some(reason) = array.why_unwritable() {
            fail!(Argument, "{} {reason}", named(index));
        }
    }
    disjoint(arrays, named)
}

/// Fails if two of `arrays` overlap. `named` gives the port of each of `arrays`.
#[inline]
pub(crate) fn disjoint<'a>(arrays: &[&Array], named: impl Fn(usize) -> NamedPort<'a>) -> Result<()> {
    for (index, array) in arrays.iter().enumerate() {
        if let Some(earlier) = arrays[..index].iter().position(|earlier| overlap::between(earlier, array)) {
            fail!(Argument, "{} and {} overlap in memory", named(earlier), named(index));
        }
    }
    Ok(())
}

/// Fails unless the caller's array for that output has the shape of the result.
pub(crate) fn output_shape(output: usize, given: &[i64], made: &[i64]) -> Result<()> {
    if given != made {
        fail!(Shape, "output {output} has shape {given:?}, but the result has shape {made:?}");
    }
    Ok(())
}

#[inline]
pub fn count(role: &str, ports: &[Port], given: usize) -> Result<()> {
    if given == ports.len() { Ok(()) } else { wrong_count(role, ports, given) }
}

#[cold]
fn wrong_count(role: &str, ports: &[Port], given: usize) -> Result<()> {
    let label = |port: &Port| if port.name.is_empty() { String::new() } else { format!("{}: ", port.name) };
    let list: Vec<_> = ports.iter().map(|port| label(port) + &port.to_string()).collect();
    let plural = if ports.len() == 1 { "" } else { "s" };
    fail!(Argument, "the program has {} {role}{plural} ({}), but was given {given}", ports.len(), list.join(", "))
}

/// A port as messages refer to it.
#[derive(Clone, Copy)]
pub(crate) struct NamedPort<'a> {
    pub role: &'static str,
    pub index: usize,
    pub port: &'a Port,
}

impl NamedPort<'_> {
    #[inline]
    fn check_type(self, array: &Array) -> Result<()> {
        let layout = array.layout();
        if layout.element() == self.port.element && layout.rank() == self.port.dimensions.len() {
            Ok(())
        } else {
            self.wrong_type(array)
        }
    }

    #[cold]
    fn wrong_type(self, array: &Array) -> Result<()> {
        let (given, wanted) = (array.layout(), self.port);
        if given.element() != self.port.element {
            fail!(Type, "{self} must be {wanted}, but the array is {given}");
        }
        fail!(Shape, "{self} must be {wanted}, of rank {}, but the array is {given}", self.port.dimensions.len())
    }
}

impl fmt::Display for NamedPort<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.role, self.index)?;
        if self.port.name.is_empty() { Ok(()) } else { write!(f, " (`{}`)", self.port.name) }
    }
}
