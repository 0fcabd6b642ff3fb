//! Runs the cases in `tests/data/kir`, which hold their expected results.
//!
//! A case starts at a line `## TITLE`. One with `# passes: NAME.. [on TARGET]` is followed by what those
//! make of it, in lines that start with `#>`. One with `# plan on TARGET` is followed by its kernel
//! plan. `KNOK_UPDATE_DOCS=1` rewrites these lines. In any other case, one line ends in `# error: TEXT`.

use knok_run::{Backend, Graph, Tensor};
use knok_run_compiler::{Computation, Machine, PASSES, Target};
use knok_run_ir::text;

use crate::support::{Tolerance, assert_mentions, difference, repository};

fn parse(case: &str) -> crate::support::Built<Graph> {
    text::parse(&format!("kir 1 {case}"), &|_| Err("a case has no weights".to_owned()))
}

fn check_error(case: &str) {
    let marked = (1..)
        .zip(case.lines())
        .find_map(|(number, line)| Some((number, line.split_once("# error: ")?.1)));
    let (number, expected) = marked.unwrap_or_else(|| panic!("this case expects nothing: {case}"));
    let error =
        parse(case).err().unwrap_or_else(|| panic!("this case is accepted: {case}")).to_string();
    // The rest of the message quotes the line, with the text that is expected.
    assert_mentions(error.lines().next().unwrap(), &[&format!("line {number},"), expected]);
}

/// The case with the result that it has now.
fn with_result(case: &str, command: &str) -> String {
    let (names, target) = command.split_once(" on ").unwrap_or((command, "x86-64-v3"));
    let (target, before) =
        (named_target(target), parse(case).unwrap_or_else(|error| panic!("{error}")));
    let after = names.split(' ').fold(before.clone(), |graph, name| {
        (PASSES.iter().find(|pass| pass.name == name).unwrap().run)(graph, &target).unwrap()
    });

    let (mut random, sizes) = (fastrand::Rng::with_seed(0), after.signature().symbols());
    let sizes = sizes.into_iter().map(|name| (name.to_owned(), 3)).collect();
    let inputs = Vec::from_iter(after.inputs().iter().map(|port| {
        let (shape, scale) = (
            port.ty.substitute(&sizes).static_shape().unwrap(),
            if port.ty.element.is_float() { 1.0 } else { 9.0 },
        );
        let values = (0..shape.iter().product()).map(|_: usize| scale * (2.0 * random.f64() - 1.0));
        Tensor::from_floats(port.ty.element, &shape, values).unwrap()
    }));
    for (found, expected) in
        after.evaluate(&inputs).unwrap().iter().zip(before.evaluate(&inputs).unwrap())
    {
        assert_eq!(difference(found, &expected, Tolerance::OfLargest(1e-5)), None, "{case}");
    }

    let printed = after.to_string();
    followed_by(case, printed.lines().skip(1).filter(|line| !line.contains("<= 68719476736")))
}

fn with_plan(case: &str, target: &str) -> String {
    let graph = parse(case).unwrap_or_else(|error| panic!("{error}"));
    let plan = Computation::Graph(graph).plan(&named_target(target)).unwrap().unwrap();
    followed_by(case, plan.to_string().lines())
}

fn named_target(name: &str) -> Target {
    Target::new(Backend::ALL.iter().find_map(|&backend| Machine::named(backend, name)).unwrap())
}

fn followed_by<'a>(case: &str, result: impl Iterator<Item = &'a str>) -> String {
    let source = Vec::from_iter(case.lines().filter(|line| !line.starts_with("#>"))).join("\n");
    result.fold(source.trim_end().to_owned() + "\n", |text, line| text + "#> " + line + "\n")
}

#[test]
fn every_case_has_its_expected_result() {
    let mut untested = Vec::from_iter(PASSES.iter().map(|pass| pass.name));
    for entry in repository().join("tests/data/kir").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let (head, cases) = text.split_once("\n## ").unwrap();
        let cases = cases.split("\n## ").map(|case| {
            let case = format!("## {case}");
            if let Some(target) = case.lines().find_map(|line| line.strip_prefix("# plan on ")) {
                return with_plan(&case, target);
            }
            let Some(command) = case.lines().find_map(|line| line.strip_prefix("# passes: "))
            else {
                check_error(&case);
                return case;
            };
            untested.retain(|name| !command.split(' ').any(|word| word == *name));
            with_result(&case, command)
        });
        let current = Vec::from_iter([head.to_owned()].into_iter().chain(cases)).join("\n");
        if std::env::var_os("KNOK_UPDATE_DOCS").is_some() {
            std::fs::write(&path, &current).unwrap();
        } else {
            assert!(text == current, "{path:?} now gives:\n{current}");
        }
    }
    assert!(untested.is_empty(), "no case runs {untested:?}");
}
