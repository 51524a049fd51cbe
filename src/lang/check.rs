//! Finds as many mistakes in a source as it can, without compiling it.
//!
//! The parser resumes at the next item after an error. Names are then checked everywhere, and types in each entry point
//! that reaches only items which parsed.

use super::ast::{Module, Name};
use super::{Sources, eval, parser};
use crate::error::{Error, ErrorKind};
use crate::lang::fault::Fault;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub error: Error,
}

/// Returns the diagnostics in source order, at most one for each location. This needs a large stack, as
/// [`super::compile`] does.
pub fn check(sources: &Sources) -> Vec<Diagnostic> {
    let (module, syntax_faults) = parser::parse_all(sources);
    let module = Rc::new(module);
    let mut found = Vec::new();
    let mut report = |severity, error| found.push(Diagnostic { severity, error });
    for fault in syntax_faults {
        report(Severity::Error, sources.render(fault, &[]));
    }

    let mut mentioned: FxHashMap<&Name, Vec<&Name>> = FxHashMap::default();
    for mention in &module.mentions {
        mentioned.entry(&mention.item).or_default().push(&mention.name);
    }
    let mut used = FxHashSet::default();
    for entry in &module.entries {
        let name = entry.name.as_ref().expect("an entry point has a name");
        let reached = reachable(&mentioned, name);
        let has_parsed = reached.iter().all(|&item| !module.malformed.contains(item));
        used.extend(reached);
        if let Some(untyped) = entry.parameters.iter().find(|parameter| parameter.declared.is_none()) {
            let message = format!("`{name}` can be imported but not run, since this parameter has no type");
            let fault = Fault { error: Error::new(ErrorKind::Type, message), position: untyped.pattern.position };
            report(Severity::Warning, sources.render(fault, &[]));
        } else if has_parsed {
            let findings = eval::check(&module, sources, entry);
            for (fault, calls) in findings.errors {
                report(Severity::Error, sources.render(fault, &calls));
            }
            for fault in findings.warnings {
                report(Severity::Warning, sources.render(fault, &[]));
            }
        }
    }
    for (item, fault) in unknown_names(&module) {
        let severity = if used.contains(item) { Severity::Error } else { Severity::Warning };
        report(severity, sources.render(fault, &[]));
    }

    found.sort_by(|a, b| (&a.error.location, a.severity).cmp(&(&b.error.location, b.severity)));
    found.dedup_by(|a, b| a.error.location == b.error.location);
    found
}

/// `start`, and all that it mentions directly or through others.
fn reachable<'m>(mentioned: &FxHashMap<&'m Name, Vec<&'m Name>>, start: &'m Name) -> FxHashSet<&'m Name> {
    let mut reached = FxHashSet::default();
    let mut pending = vec![start];
    while let Some(item) = pending.pop() {
        if reached.insert(item) {
            pending.extend(mentioned.get(item).into_iter().flatten());
        }
    }
    reached
}

/// An error for each use of an unknown name, with the item that contains the use.
fn unknown_names(module: &Module) -> Vec<(&Name, Fault)> {
    let mut unknown = Vec::new();
    for mention in &module.mentions {
        let involves_syntax_error =
            module.malformed.contains(&mention.name) || module.malformed.contains(&mention.item);
        if !involves_syntax_error && !eval::is_known(module, &mention.name) && unknown.len() < super::MAX_ERRORS {
            let error = eval::unknown_name(module, &mention.name, mention.position);
            unknown.push((&mention.item, Fault { error, position: mention.position }));
        }
    }
    unknown
}
