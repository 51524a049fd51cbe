//! Runs the programs under `tests/programs`, and the examples in the manual, on each target.

use crate::support::{Configuration, trace};
use accel::testing::{self, Case};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A test program, and where it starts.
struct Source {
    file: String,
    lines_before: usize,
    text: String,
}

impl Source {
    fn cases(&self) -> Vec<Case> {
        let cases = testing::cases(&self.text);
        cases.unwrap_or_else(|problem| panic!("{}:{}: {problem}", self.file, self.lines_before + 1))
    }

    /// What a failure calls `case`, and what `ACCEL_TEST_FILTER` is looked for in.
    fn label(&self, case: &Case) -> String {
        format!("{}:{} ({})", self.file, self.lines_before + case.line, case.settings.build_options())
    }
}

#[test]
fn files() {
    check_all(test_programs());
}

#[test]
fn examples_in_the_manual() {
    check_all(manual_examples());
}

/// Either of the tests above may have nothing to do under a filter, but not both.
#[test]
fn some_case_is_selected() {
    let filter = env::var("ACCEL_TEST_FILTER").unwrap_or_default();
    let has_case = |source: &Source| source.cases().iter().any(|case| source.label(case).contains(&filter));
    assert!(test_programs().iter().chain(&manual_examples()).any(has_case), "no case has `{filter}` in its label");
}

fn test_programs() -> Vec<Source> {
    let files = find(&root().join("tests/programs"), "acc");
    files.iter().map(|path| Source { file: name(path), lines_before: 0, text: read(path) }).collect()
}

fn manual_examples() -> Vec<Source> {
    let mut pages = find(&root().join("docs"), "md");
    pages.push(root().join("README.md"));
    pages.iter().flat_map(|page| code_blocks(page)).collect()
}

/// Read at run time, so that the test binary can move to another machine.
pub fn root() -> PathBuf {
    env::var_os("CARGO_MANIFEST_DIR").map_or(env!("CARGO_MANIFEST_DIR").into(), PathBuf::from)
}

pub fn name(path: &Path) -> String {
    path.strip_prefix(root()).unwrap().display().to_string()
}

pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

pub fn find(directory: &Path, extension: &str) -> Vec<PathBuf> {
    testing::find_files(directory, extension).unwrap()
}

fn code_blocks(page: &Path) -> Vec<Source> {
    let (text, mut blocks) = (read(page), Vec::new());
    let mut lines = (1..).zip(text.lines());
    while let Some((lines_before, _)) = lines.find(|(_, line)| line.trim() == "```acc") {
        let code = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
        let code: Vec<&str> = code.collect();
        // A block that starts with the name of its file is part of a session, which tests/docs/sessions.py runs.
        if !code[0].ends_with(".acc") {
            blocks.push(Source { file: name(page), lines_before, text: code.join("\n") });
        }
    }
    blocks
}

fn check_all(sources: Vec<Source>) {
    assert!(!sources.is_empty(), "found no programs");
    let (filter, configurations) = (env::var("ACCEL_TEST_FILTER").unwrap_or_default(), Configuration::selected());
    let mut failures = Vec::new();
    for source in &sources {
        let cases = source.cases();
        for configuration in &configurations {
            // A target shares a program for as long as it is held.
            let mut built = Vec::new();
            for case in &cases {
                let place = source.label(case);
                if place.contains(&filter) {
                    trace(format_args!("{place} on {configuration}"));
                    let program = configuration.build(&source.text, &case.settings.build_options());
                    let is_plan_as_written = configuration.backend() == "native"
                        && configuration.options.is_empty()
                        && configuration.schedules().is_none();
                    let problem = case.check(&program, is_plan_as_written).err();
                    failures.extend(problem.map(|problem| format!("{place} on {configuration}: {problem}")));
                    built.push(program);
                }
            }
        }
    }
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}
