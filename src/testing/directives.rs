//! Reads the directives of a test program, which `docs/command.md` describes.

use super::Layout;

/// The directives that hold for several cases.
#[derive(Clone, Default)]
pub struct Settings {
    entry: Option<String>,
    options: Option<String>,
    pub tolerance: f64,
    pub layout: Layout,
}

impl Settings {
    pub fn build_options(&self) -> String {
        let entry = self.entry.iter().map(|entry| format!("entry={entry}"));
        entry.chain(self.options.clone()).collect::<Vec<_>>().join(",")
    }
}

pub enum Expectation {
    Builds,
    /// This many lines of the plan start with the prefix.
    Plan {
        prefix: &'static str,
        count: usize,
    },
    Output(String),
    Error {
        kind: String,
        texts: Vec<String>,
    },
}

pub struct Case {
    /// The line of the directive that ends the case, counted from 1.
    pub line: usize,
    pub settings: Settings,
    pub input: String,
    pub expectation: Expectation,
}

/// The cases of a test program. One without directives has a single case, which only expects it to build.
pub fn cases(source: &str) -> Result<Vec<Case>, String> {
    let mut cases = Vec::new();
    let mut settings = Settings::default();
    let mut input = None;
    let mut lines = (1..).zip(source.lines().map(|line| line.trim().strip_prefix("//").map(str::trim)));
    while let Some((line, comment)) = lines.next() {
        let Some((key, first)) = comment.and_then(|comment| comment.split_once(':')) else { continue };
        let mut text = if key == "error" { first.trim() } else { without_remark(first) }.to_string();
        while matches!(key, "input" | "output") && is_unfinished(&text) {
            let next = lines.next().and_then(|(_, comment)| comment);
            text += without_remark(next.ok_or(format!("line {line} is unfinished"))?);
        }
        let bad = || format!("line {line}: bad `{key}`: {text}");
        let mut add_case = |input: String, expectation: Expectation| {
            cases.push(Case { line, settings: settings.clone(), input, expectation });
        };
        match key {
            "entry" => settings = Settings { entry: Some(text), ..Settings::default() },
            "options" => settings.options = Some(text),
            "tolerance" => settings.tolerance = text.parse().map_err(|_| bad())?,
            "layout" => settings.layout = Layout::ALL.into_iter().find(|l| l.to_string() == text).ok_or_else(bad)?,
            "input" if input.is_some() => {
                return Err(format!("line {line}: the last input has no `output` or `error`"));
            }
            "input" => input = Some(text),
            "output" => add_case(input.take().unwrap_or_default(), Expectation::Output(text)),
            "error" => add_case(input.take().unwrap_or_default(), expected_error(&text)),
            "kernels" | "temporaries" => {
                let prefix = if key == "kernels" { "kernel " } else { "temporary " };
                add_case(String::new(), Expectation::Plan { prefix, count: text.parse().map_err(|_| bad())? });
            }
            _ => {
                let meant = key.trim_start_matches('/').trim().to_lowercase();
                if matches!(&meant[..], "input" | "output") && is_only_numbers(&text) {
                    return Err(format!("line {line} looks like a directive, which must start with `// {meant}:`"));
                }
            }
        }
    }
    if input.is_some() {
        return Err("the last input has no `output` or `error`".into());
    }
    if cases.is_empty() {
        cases.push(Case { line: 1, settings, input: String::new(), expectation: Expectation::Builds });
    }
    Ok(cases)
}

/// Reads `Kind "one text" "another"`.
fn expected_error(text: &str) -> Expectation {
    // After the kind, every second piece is between quotes.
    let mut pieces = text.split('"').map(String::from);
    let kind = pieces.next().unwrap_or_default().trim().into();
    Expectation::Error { kind, texts: pieces.step_by(2).collect() }
}

fn without_remark(text: &str) -> &str {
    text.split_once("//").map_or(text, |(text, _)| text).trim()
}

/// Whether `text` has nothing but numbers and punctuation, as no sentence does.
fn is_only_numbers(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_digit() || "[](),.+-e ".contains(c))
}

fn is_unfinished(text: &str) -> bool {
    text.ends_with(',') || text.matches(['[', '(']).count() > text.matches([']', ')']).count()
}
