//! Runs each file under `tests/passes` through one pass, and checks that the IR's text form loses nothing.

use crate::programs::{find, name, read, root};
use accel::error::{Error, ErrorKind, Result};
use accel::ir::{self, Function, Style};
use accel::jit::parse_options;
use accel::lang;
use accel::options::Options;
use accel::passes::{Abilities, Context, FftLibrary, PIPELINE};
use accel::process::thread::on_large_stack;
use accel::schedule::{Processor, Registers};
use std::{env, fs};

const EXPECTED: &str = "// expected:\n";
const PLAIN: Style = Style { renumbers: true, shows_positions: false };
const COMPLETE: Style = Style { renumbers: true, shows_positions: true };

/// The same on every machine, so that the expectations are.
fn abilities(has_cores: bool) -> Abilities {
    let features = accel::math::Features { fma: true, f16_conversions: true };
    let core = Processor::core(Registers { bits: 256, count: 16, has_masks: false }, 4);
    let processor = if has_cores { core } else { Processor::GPU };
    Abilities {
        features,
        has_cores,
        processor,
        fft: if has_cores { FftLibrary::Complete } else { FftLibrary::Unscaled },
    }
}

#[test]
fn files() {
    let filter = env::var("ACCEL_TEST_FILTER").unwrap_or_default();
    let mut paths = find(&root().join("tests/passes"), "ir");
    paths.retain(|path| name(path).contains(&filter));
    assert!(!paths.is_empty(), "no pass test has `{filter}` in its name");
    let mut failures = Vec::new();
    for path in &paths {
        let text = read(path).trim_start_matches('\u{feff}').replace("\r\n", "\n");
        match on_large_stack(text.len(), || with_actual_result(&text)) {
            Ok(actual) if actual == text => {}
            Ok(actual) if env::var_os("ACCEL_TEST_REWRITE").is_some() => fs::write(path, actual).unwrap(),
            Ok(actual) => failures.push(format!("{} should be:\n{actual}", name(path))),
            Err(error) => failures.push(format!("{}: {error}", name(path))),
        }
    }
    assert!(failures.is_empty(), "{}\nACCEL_TEST_REWRITE=1 rewrites the expectations", failures.join("\n"));
}

/// The text of a test, with what its pass really gives as the expectation.
fn with_actual_result(text: &str) -> Result<String> {
    let directive = |key: &str| text.lines().find_map(|line| line.strip_prefix(&format!("// {key}: ")));
    let options = parse_options(directive("options").unwrap_or_default())?;
    let context = Context { options: &options, abilities: abilities(directive("device") != Some("gpu")) };
    let Some(place) = PIPELINE.iter().position(|pass| Some(pass.name) == directive("pass")) else {
        return Err(Error::new(ErrorKind::Argument, "no line `// pass: NAME` names a pass of the pipeline"));
    };

    let mut input = text.split_once(EXPECTED).map_or(text, |(input, _)| input).trim_end().to_string() + "\n";
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with("//");
    if input.lines().find(is_code).is_some_and(|line| !line.starts_with('|')) {
        let mut function = lang::compile(&input, &options)?.function;
        for pass in &PIPELINE[..place] {
            function = pass.run(function, context)?;
        }
        let comment = |line| if is_code(&line) { format!("//   {line}\n") } else { format!("{line}\n") };
        input = input.lines().map(comment).collect::<String>() + &function.to_text(PLAIN);
    }
    let result = PIPELINE[place].run(ir::parse(&input)?, context)?;
    Ok(format!("{input}\n{EXPECTED}{}", result.to_text(PLAIN)))
}

#[test]
fn the_ir_of_every_test_program_prints_and_parses_back() {
    let mut checked = 0;
    for path in find(&root().join("tests/programs"), "acc") {
        let source = read(&path);
        for entry in source.split("pub fn ").skip(1).filter_map(|rest| rest.split(['(', '<']).next()) {
            let options = Options { entry: Some(entry.into()), ..Options::default() };
            // Optimising is what takes the time, and one program in eight shows all that it adds.
            let is_optimised = checked % 8 == 0;
            let context = Context { options: &options, abilities: abilities(checked % 16 == 0) };
            let outcome = on_large_stack(source.len(), || {
                let Ok(program) = lang::compile(&source, &options) else { return Ok(()) };
                check_round_trip(&program.function)?;
                if is_optimised {
                    check_round_trip(&accel::passes::optimise(&program.function, &options, context.abilities)?)?;
                }
                Ok(())
            });
            outcome.unwrap_or_else(|error| panic!("{entry} in {}: {error}", name(&path)));
            checked += 1;
        }
    }
    assert!(checked > 100, "found only {checked} programs");
}

/// Compares the instructions too, since equal text would hide what the printer leaves out.
fn check_round_trip(function: &Function) -> Result<()> {
    let text = function.to_text(COMPLETE);
    let parsed = ir::parse(&text)?;
    assert_eq!(parsed.to_text(COMPLETE), text);
    let outline = |f: &Function| {
        let mut outline = Vec::new();
        f.walk_region(Function::ROOT, &mut |inst| {
            let constants: Vec<_> = f.op(inst).operands().iter().map(|&operand| f.constant(operand)).collect();
            let own_extents: Vec<_> = f.results(inst).iter().map(|&result| f.own_extents(result).count()).collect();
            outline.push((ir::mnemonic(f.op(inst)), f.position(inst), constants, own_extents));
        });
        outline
    };
    assert_eq!(outline(&parsed), outline(function), "{text}");
    Ok(())
}

#[test]
fn a_suffix_does_not_round_an_f64() {
    let text = |constant: &str| ir::parse(&format!("|a: i64| {{ yield {constant} }}")).unwrap().to_text(PLAIN);
    assert_eq!(text("0.1f64"), text("0.1"));
}

#[test]
fn bad_ir_is_refused_with_its_line() {
    for (text, message) in [
        ("|a: i64| {\n b: i64 = add(a, c)\n yield b }", "line 2: expected a constant or a value that is defined"),
        ("|a: i64| {\n b: i64 = plus(a, a)\n yield b }", "line 2: expected an operation other than `plus`"),
        ("|a: i64| {\n a: i64 = neg(a) yield a }", "line 2: expected no second definition of `a`"),
        ("|a: i64| {\n b: i64 = add(a, 1.0)\n yield b }", "malformed add"),
        ("|a: i64| { yield a", "line 1: expected a constant"),
    ] {
        let error = ir::parse(text).expect_err(text);
        assert!(error.message.contains(message), "{error}");
    }
}
