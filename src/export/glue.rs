//! Writes the C file that defines a library's functions over the runtime's entry points.
//!
//! Its structs are `Library` and `Function` of `accel_runtime::exported`. All its own names start with `acc_`, which no
//! library's do.

use super::names::{RELEASE, USE_TARGET, foreign_symbol};
use super::runtime::{ENTRY_POINTS, Edition};
use super::{Exported, Library};
use accel_runtime::exported::description::{Convention, Description, Extent, Passing, Version};
use std::collections::BTreeSet;
use std::fmt::Write;

pub fn write(library: &Library) -> String {
    let name = library.name;
    let (edition, has_ptx) = (library.edition(), library.has_ptx());
    let mut runtimes = declare_runtime(edition, "");
    for larger in edition.larger_ones() {
        runtimes += &declare_runtime(larger, "__attribute__((weak)) ");
    }
    let [call, use_target, release] = ENTRY_POINTS.map(|function| of_largest_runtime(edition, function));
    let functions: String =
        library.functions.iter().enumerate().map(|(number, function)| define(function, number, name, &call)).collect();
    format!(
        r#"#include "{name}.h"

typedef void (*acc_symbol)(void);
static struct acc_library {{
    void *target;
    bool has_ptx;
}} acc_library = {{0, {has_ptx}}};
struct acc_function {{
    struct acc_library *library;
    const unsigned char *description;
    uintptr_t description_bytes;
    const acc_symbol *symbols;
    void *loaded;
}};

{runtimes}
acc_status {name}_{USE_TARGET}(const char *spec, acc_error **err) {{ return {use_target}(&acc_library, spec, err); }}
void {name}_{RELEASE}(const void *result) {{ {release}(result); }}
{functions}"#
    )
}

fn declare_runtime(edition: Edition, attribute: &str) -> String {
    let [call, use_target, release] = ENTRY_POINTS.map(|function| edition.symbol(function));
    format!(
        "{attribute}acc_status {call}(struct acc_function *, const void *const *, acc_error **);
{attribute}acc_status {use_target}(struct acc_library *, const char *, acc_error **);
{attribute}void {release}(const void *);
"
    )
}

/// An expression for that entry point of the largest edition that has been linked, which is at least `edition`.
fn of_largest_runtime(edition: Edition, function: &str) -> String {
    let mut expression = edition.symbol(function);
    for larger in edition.larger_ones() {
        expression = format!("({symbol} ? {symbol} : {expression})", symbol = larger.symbol(function));
    }
    expression
}

/// Escapes `bytes` for a C string literal, which a compiler reads many times faster than a list of numbers.
fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        // Two question marks may begin a trigraph.
        if (b' '..=b'~').contains(&byte) && !b"\"\\?".contains(&byte) {
            text.push(byte.into());
        } else {
            _ = write!(text, "\\{byte:03o}");
        }
    }
    text
}

fn define(function: &Exported, number: usize, library: &str, call: &str) -> String {
    let kernels: Vec<&String> = function.versions.iter().flat_map(|version| &version.symbols).collect();
    let declarations: String =
        BTreeSet::from_iter(&kernels).iter().map(|kernel| format!("void {kernel}(void);\n")).collect();
    let foreign = function.foreign.iter().map(|name| format!("(acc_symbol){}, ", foreign_symbol(library, name)));
    let symbols: String = foreign.chain(kernels.iter().map(|kernel| format!("{kernel}, "))).collect();
    let description = escape(&encode(function));
    let (mut parameters, mut addresses) = (String::new(), String::new());
    for (place, parameter) in function.interface.parameters.iter().enumerate() {
        parameters += &format!("{}acc_{place}, ", parameter.c_type);
        addresses += &format!("&acc_{place}, ");
    }
    let clearing = clear_allocated(&function.interface.convention);
    // Each list ends with a zero, since C has no empty ones.
    format!(
        r#"
{declarations}static const acc_symbol acc_symbols_{number}[] = {{{symbols}0}};
static const unsigned char acc_description_{number}[] = "{description}";
static struct acc_function acc_function_{number} =
    {{&acc_library, acc_description_{number}, sizeof acc_description_{number} - 1, acc_symbols_{number}, 0}};

acc_status {symbol}({parameters}acc_error **err) {{
    const void *arguments[] = {{{addresses}0}};
{clearing}    return {call}(&acc_function_{number}, arguments, err);
}}
"#,
        symbol = function.symbol,
    )
}

/// Statements that leave each output that the library allocates empty, however early the call fails.
fn clear_allocated(convention: &Convention) -> String {
    let mut places = BTreeSet::new();
    for passing in &convention.outputs {
        let Passing::Allocated { data, extents } = passing else { continue };
        places.insert(*data);
        for extent in extents {
            if let Extent::Returned(place) = extent {
                places.insert(*place);
            }
        }
    }
    let mut statements = String::new();
    for place in places {
        statements += &format!("    if (acc_{place}) *acc_{place} = 0;\n");
    }
    statements
}

fn encode(function: &Exported) -> Vec<u8> {
    let plans: Vec<Vec<u8>> = function.versions.iter().map(|version| to_bytes(&version.plan)).collect();
    let mut versions = Vec::new();
    // The function's table of symbols has its foreign functions, and then the kernels of each version.
    let mut first_kernel = function.foreign.len();
    for (version, plan) in function.versions.iter().zip(&plans) {
        versions.push(Version {
            isa: version.isa,
            plan,
            first_kernel,
            stack_bytes: version.stack_bytes,
            streaming_bytes: version.streaming_bytes,
        });
        first_kernel += version.symbols.len();
    }
    to_bytes(&Description {
        name: function.symbol.clone(),
        signature: function.program.signature.clone(),
        convention: function.interface.convention.clone(),
        foreign: function.foreign.clone(),
        versions,
        gpu_version: function.gpu_version.as_ref().map(to_bytes).as_deref(),
    })
}

fn to_bytes(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can be encoded")
}
