//! The modules in `tests/data/stablehlo`, for what JAX does not emit. `scripts/conformance exports` has the rest.
//!
//! A case starts at `// case NAME`. It is the body of a function: `// given %x = LITERAL : TYPE` makes
//! an argument, and `// gives %y = LITERAL : TYPE` a result. `// fails` lists words of the error.
//! Functions that it calls come after `// with`.

use std::collections::BTreeMap;

use knok_run::{Model, Tensor, import_stablehlo_bytes};

use crate::support::{
    Tolerance, assert_mentions, assert_table_is_current, difference, options, repository,
};

/// The name, the value and the type in each line of this kind. A `?` in a type is a size of the value.
fn values<'c>(case: &'c str, kind: &str) -> Vec<(&'c str, Tensor, String)> {
    let value = |line: &'c str| {
        let ((name, constant), ty) =
            (line.split_once(" = ").unwrap(), line.rsplit_once(" : ").unwrap().1);
        let (literal, whole) =
            (constant.rsplit_once(" : ").unwrap().0, format!("tensor<{}>", ty.replace('?', "")));
        let module = format!(
            "func.func @main() {{ %0 = stablehlo.constant dense<{literal}> : {whole} return %0 }}"
        );
        let tensor = import_stablehlo_bytes(module)
            .unwrap()
            .graph()
            .unwrap()
            .evaluate(&[])
            .unwrap()
            .remove(0);
        let sizes = ty.split('x').map(|size| if size.starts_with('?') { "?" } else { size });
        (name, tensor, format!("tensor<{}>", sizes.collect::<Vec<_>>().join("x")))
    };
    case.lines().filter_map(|line| line.strip_prefix(kind)).map(value).collect()
}

/// The case as a module, and its inputs.
pub fn module(case: &str) -> (String, Vec<Tensor>) {
    let (given, due) = (values(case, "// given "), values(case, "// gives "));
    let arguments: Vec<_> = given.iter().map(|(name, _, ty)| format!("{name}: {ty}")).collect();
    let results: Vec<_> = due.iter().map(|(name, ..)| *name).collect();
    let (body, rest) = case.split_once("// with\n").unwrap_or((case, ""));
    let module = format!(
        "func.func @main({}) {{ // {body} return {} }}\n{rest}",
        arguments.join(", "),
        results.join(", ")
    );
    (module, given.into_iter().map(|(_, tensor, _)| tensor).collect())
}

fn check(case: &str) -> Result<(), String> {
    let ((module, inputs), due) = (module(case), values(case, "// gives "));
    let run = |model: Model| -> knok_run::Result<[Vec<Tensor>; 2]> {
        let outputs = model.compile_with(&options())?.run_in_order(&inputs)?;
        let compiled: Vec<_> =
            outputs.iter().map(|(_, value)| value.to_tensor().unwrap()).collect();
        // Some sizes get a graph of their own, which only the session has.
        let types: Vec<_> = inputs.iter().map(Tensor::ty).collect();
        let general = model.graph().ok().filter(|graph| graph.signature().bind(&types).is_ok());
        Ok([general.map_or(Ok(compiled.clone()), |graph| graph.evaluate(&inputs))?, compiled])
    };
    let outcome = import_stablehlo_bytes(module).and_then(run);
    if let Some(words) = case.lines().find_map(|line| line.strip_prefix("// fails ")) {
        assert_mentions(
            outcome.err().ok_or("it does not fail")?,
            &Vec::from_iter(words.split(" | ")),
        );
        return Ok(());
    }
    assert!(!due.is_empty(), "a case expects nothing");
    for outputs in outcome.map_err(|error| error.to_string())? {
        assert_eq!(outputs.len(), due.len());
        for (found, (name, expected, _)) in outputs.iter().zip(&due) {
            let is_double = expected.ty().in_parts().element == knok_run::ElementType::F64;
            let tolerance = if is_double {
                Tolerance::OfEach(1e-12, 0.0)
            } else {
                Tolerance::OfEach(2e-5, 2e-6)
            };
            difference(found, expected, tolerance)
                .map_or(Ok(()), |what| Err(format!("{name}: {what}")))?;
        }
    }
    Ok(())
}

fn check_file(name: &str) {
    let text =
        std::fs::read_to_string(repository().join("tests/data/stablehlo").join(name)).unwrap();
    let cases: Vec<&str> = text.split("// case ").skip(1).collect();
    let fault = |case: &&str| {
        check(case).err().map(|why| format!("{}: {why}", case.lines().next().unwrap()))
    };
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn elements() {
    check_file("elements.mlir");
}

#[test]
fn regions() {
    check_file("regions.mlir");
}

#[test]
fn shapes() {
    check_file("shapes.mlir");
}

#[test]
fn additions_of_exporters() {
    check_file("additions.mlir");
}

#[test]
fn refusals() {
    check_file("refusals.mlir");
}

#[test]
fn rng_draws_from_its_distribution_and_anew_in_each_round() {
    let module = r#"func.func @main(%low: tensor<i32>, %high: tensor<i32>, %mean: tensor<f32>) {
      %shape = stablehlo.constant dense<4000> : tensor<1xi64>
      %whole = stablehlo.rng %low, %high, %shape, distribution = UNIFORM : (tensor<i32>, tensor<i32>, tensor<1xi64>) -> tensor<4000xi32>
      %zeros = stablehlo.constant dense<0.0> : tensor<4000xf32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %sums:2 = stablehlo.while(%i = %low, %sum = %zeros) : tensor<i32>, tensor<4000xf32>
      cond {
        %again = stablehlo.compare LT, %i, %high : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %again : tensor<i1>
      } do {
        %new = stablehlo.rng %mean, %mean, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<4000xf32>
        %next = stablehlo.add %i, %one : tensor<i32>
        %more = stablehlo.add %sum, %new : tensor<4000xf32>
        stablehlo.return %next, %more : tensor<i32>, tensor<4000xf32>
      }
      return %whole, %sums#1
    }"#;
    let session = import_stablehlo_bytes(module).unwrap().compile_with(&options()).unwrap();
    let outputs = session
        .run_in_order([Tensor::scalar(-1), Tensor::scalar(3), Tensor::scalar(2.0_f32)])
        .unwrap();
    let whole = outputs[0].as_slice::<i32>().unwrap();
    let counts = [-1, 0, 1, 2].map(|value| whole.iter().filter(|&&own| own == value).count());
    assert!(
        counts.iter().sum::<usize>() == 4000
            && counts.iter().all(|count| count.abs_diff(1000) < 120),
        "{counts:?}"
    );
    // Four equal draws would have a variance of 64.
    let sums = outputs[1].as_slice::<f32>().unwrap();
    let variance = sums.iter().map(|sum| (sum - 8.0).powi(2)).sum::<f32>() / 4000.0;
    assert!((variance - 16.0).abs() < 1.5, "{variance}");
}

#[test]
fn the_table_of_operations_in_the_docs_is_current() {
    let (operations, targets) = knok_run_importer::stablehlo::supported_operations();
    let mut rows = BTreeMap::<String, Vec<String>>::new();
    for (dialect, name) in operations.iter().filter_map(|name| name.split_once('.')) {
        rows.entry(format!("`{dialect}`")).or_default().push(format!("`{name}`"));
    }
    rows.insert(
        "custom calls".to_owned(),
        targets.iter().map(|target| format!("`{target}`")).collect(),
    );
    let rows =
        rows.iter().map(|(dialect, names)| format!("| {dialect} | {} |\n", names.join(", ")));
    assert_table_is_current(
        "stablehlo.md",
        "| Dialect | Operations |\n| --- | --- |\n",
        &rows.collect::<String>(),
    );
}
