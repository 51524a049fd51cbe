//! The choices that a user makes when building a program.

use crate::error::Result;
use accel_runtime::settings::{SWITCH, Setter, apply};
use std::path::PathBuf;

/// How far floating-point code may stray from what is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MathMode {
    /// Every operation rounds by itself.
    Strict,
    /// A multiply may fuse only with the add of a fold, as in a dot product or a matrix product.
    Sums,
    /// A multiply may fuse with an add.
    #[default]
    Default,
    /// Division and roots may also be approximate.
    Fast,
}

/// How much machine code a build compiles. The rest is compiled by the first run that needs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precompile {
    All,
    /// All but the versions for unusual sizes.
    #[default]
    Usual,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// The `pub fn` to build, where the source has several.
    pub entry: Option<String>,
    pub math: MathMode,
    /// Whether indices are checked.
    pub checks: bool,
    pub fusion: bool,
    pub precompile: Precompile,
    /// Where modules are looked for, after the folder of the file that uses them.
    pub search_path: Vec<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            entry: None,
            math: MathMode::Default,
            checks: true,
            fusion: true,
            precompile: Precompile::Usual,
            search_path: Vec::new(),
        }
    }
}

/// Reads `entry=main,math=strict`.
pub fn parse_options(text: &str) -> Result<Options> {
    const MATH: [(&str, MathMode); 4] = [
        ("strict", MathMode::Strict),
        ("sums", MathMode::Sums),
        ("default", MathMode::Default),
        ("fast", MathMode::Fast),
    ];
    const PRECOMPILE: [(&str, Precompile); 3] =
        [("all", Precompile::All), ("usual", Precompile::Usual), ("none", Precompile::None)];
    let keys: &[(&str, Setter<Options>)] = &[
        ("entry", |options, setting| setting.name().map(|name| options.entry = Some(name))),
        ("math", |options, setting| setting.one_of(&MATH).map(|mode| options.math = mode)),
        ("checks", |options, setting| setting.one_of(&SWITCH).map(|on| options.checks = on)),
        ("fusion", |options, setting| setting.one_of(&SWITCH).map(|on| options.fusion = on)),
        ("precompile", |options, setting| setting.one_of(&PRECOMPILE).map(|how| options.precompile = how)),
        ("path", |options, setting| setting.folders().map(|folders| options.search_path = folders)),
    ];
    let mut options = Options::default();
    apply(&mut options, "option", text, keys)?;
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter_except_in_names() {
        let options = parse_options("ENTRY = Main, math=Fast, checks=on, checks=OFF").unwrap();
        assert_eq!(
            options,
            Options { entry: Some("Main".into()), math: MathMode::Fast, checks: false, ..Options::default() }
        );
    }

    #[test]
    fn a_mistake_is_told_what_is_valid() {
        for (options, hint) in [("fuse=off", "`fusion`"), ("math=quick", "`strict`"), ("entry=", "`pub fn`")] {
            assert!(parse_options(options).unwrap_err().message.contains(hint), "{options}");
        }
    }
}
