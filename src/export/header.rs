//! Writes the header of a library. It suits C99 and C++, alone or beside `accel.h` and other exported headers.

use super::interface::Interface;
use super::names::{RELEASE, USE_TARGET, foreign_symbol};
use super::{Exported, Library};
use crate::ir::Port;
use accel_runtime::capi::error::{ACC_ERR_INTERNAL, ACC_OK, status_name};
use accel_runtime::exported::description::{Extent, Passing};

pub fn write(library: &Library) -> String {
    let (name, foreign) = (library.name, library.foreign());
    let statuses: String = (ACC_OK..=ACC_ERR_INTERNAL)
        .map(|status| format!("#define {} {status}\n", status_name(status).to_string_lossy()))
        .collect();
    let functions: String = library.functions.iter().map(|function| declare(function, name)).collect();
    let (main_header, foreign_functions) = if foreign.is_empty() {
        ("", String::new())
    } else {
        let parameters = "void *user_data, const acc_foreign_call *call, acc_error **err";
        let declare = |foreign: &&str| format!("acc_status {}({parameters});\n", foreign_symbol(name, foreign));
        let comment = "// You define these, as `acc_foreign_function` in accel.h says. `user_data` is NULL.";
        ("#include \"accel.h\"\n", format!("{comment}\n{}\n", foreign.iter().map(declare).collect::<String>()))
    };
    let targets = if library.has_ptx() { r#""ptx" or "native:threads=4""# } else { r#""native:threads=4""# };
    format!(
        r#"// The library `{name}`, exported by Accel {version}. Do not edit.
//
// - A function returns ACC_OK or the status of its failure. If `err` is not NULL, it gets an error to release, or NULL.
// - Arrays are dense and row-major. A complex element is its two parts, and an f16 or a bf16 is its bits.
// - An output may overlap an input, but not another output. Many threads may call at once.

#ifndef ACC_EXPORTED_{name}_H
#define ACC_EXPORTED_{name}_H

#include <stdbool.h>
#include <stdint.h>
{main_header}
#ifdef __cplusplus
extern "C" {{
#endif

#ifndef ACC_OK
{statuses}
typedef int32_t acc_status;
typedef struct acc_error acc_error;

const char *acc_status_name(acc_status status);
const char *acc_error_message(const acc_error *error);
const char *acc_error_file(const acc_error *error);
uint32_t acc_error_line(const acc_error *error);
uint32_t acc_error_column(const acc_error *error);
void acc_error_release(acc_error *error);
#endif

{functions}{foreign_functions}// Makes later calls run on that target, such as {targets}. At first it is "native".
acc_status {name}_{USE_TARGET}(const char *spec, acc_error **err);

// Frees a result that the library has allocated. NULL is ignored.
void {name}_{RELEASE}(const void *result);

#ifdef __cplusplus
}}
#endif

#endif
"#,
        version = env!("CARGO_PKG_VERSION"),
    )
}

/// The prototype, below a comment with the type of each input and output.
fn declare(function: &Exported, library: &str) -> String {
    let (interface, signature) = (&function.interface, &function.program.signature);
    let mut text = String::new();
    for (port, passing) in signature.inputs.iter().zip(&interface.convention.inputs) {
        text += &format!("// in:  {}\n", describe(interface, port, passing));
    }
    for (port, passing) in signature.outputs.iter().zip(&interface.convention.outputs) {
        let is_allocated = matches!(passing, Passing::Allocated { .. });
        let note = if is_allocated { format!(", to be freed with {library}_{RELEASE}") } else { String::new() };
        text += &format!("// out: {}{note}\n", describe(interface, port, passing));
    }
    for parameter in &interface.parameters {
        if let Some(formula) = &parameter.formula {
            text += &format!("// where {} is {formula}\n", parameter.name);
        }
    }
    let parameters: String = interface.parameters.iter().map(|p| format!("{}{}, ", p.c_type, p.name)).collect();
    text + &format!("acc_status {}({parameters}acc_error **err);\n\n", function.symbol)
}

/// The name and type of an input or output, such as `a: f32[m, 3]`.
fn describe(interface: &Interface, port: &Port, passing: &Passing) -> String {
    let name = |parameter: usize| &interface.parameters[parameter].name;
    let (data, extents) = match passing {
        Passing::Value(data) => (data, &[][..]),
        Passing::Pointer { data, extents } | Passing::Allocated { data, extents } => (data, &extents[..]),
    };
    let spell = |extent: &Extent| match *extent {
        Extent::Fixed(extent) => extent.to_string(),
        Extent::Given(parameter) | Extent::Count(parameter) => name(parameter).clone(),
        Extent::Returned(parameter) => format!("*{}", name(parameter)),
    };
    let extents: Vec<String> = extents.iter().map(spell).collect();
    let shape = if extents.is_empty() { String::new() } else { format!("[{}]", extents.join(", ")) };
    format!("{}: {}{shape}", name(*data), port.element)
}
