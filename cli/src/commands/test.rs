//! `knok-run test`: case folders in ONNX's test layout.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use knok_run::Value;
use knok_run::arrays::{self, PbMessage};
use knok_run::documents::read_json;
use serde_json::json;

use crate::arguments::Test;
use crate::compare::{Tolerance, value_difference};
use crate::console::{Console, Report};
use crate::{DIFFERENCE, exit_code, timeout};

const MODELS: [&str; 5] = ["model.onnx", "model.mlir", "model.mlirbc", "model.kir", "model.knok"];

pub fn test(test: &Test, console: &Console) -> Result<Report> {
    let cases =
        test.folders.iter().map(|folder| cases(folder)).collect::<Result<Vec<_>>>()?.concat();
    let (mut text, mut rows, mut codes) = (String::new(), Vec::new(), Vec::new());
    for case in console.bar("testing", cases.len() as u64).wrap_iter(cases.iter()) {
        let (status, code, detail) = match run_case(case, test, console) {
            Ok(None) => ("pass", 0, None),
            Ok(difference) => ("fail", DIFFERENCE, difference),
            Err(error) => ("error", exit_code(&error), Some(format!("{error:#}"))),
        };
        text += &format!(
            "{status:5} {case:?}{}\n",
            detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
        );
        rows.push(json!({ "case": case.to_string_lossy(), "status": status, "exit_code": code, "detail": detail }));
        codes.push(code);
    }
    let passed = codes.iter().filter(|&&code| code == 0).count();
    let failed = codes.len() - passed;
    text += &format!("{passed} passed, {failed} failed\n");
    // A wrong result is the worst outcome, so no refusal may hide it.
    let exit_code =
        codes.into_iter().max_by_key(|&code| (code == DIFFERENCE, code)).unwrap_or_default();
    Ok(Report {
        text,
        json: json!({ "passed": passed, "failed": failed, "cases": rows }),
        exit_code,
    })
}

fn subfolders(folder: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read the folder {folder:?}"))?;
    paths.retain(|path| path.is_dir() && wanted(path));
    paths.sort();
    Ok(paths)
}

fn model_in(folder: &Path) -> Option<PathBuf> {
    MODELS.iter().map(|name| folder.join(name)).find(|path| path.exists())
}

fn cases(folder: &Path) -> Result<Vec<PathBuf>> {
    if model_in(folder).is_some() {
        return Ok(vec![folder.to_owned()]);
    }
    // One with data and no model is a case that fails, and not one to pass over.
    let has_data = |path: &Path| data_sets(path).is_ok_and(|sets| !sets.is_empty());
    let cases = subfolders(folder, |path| model_in(path).is_some() || has_data(path))?;
    ensure!(
        !cases.is_empty(),
        "there is no {} in {folder:?}, or in a folder directly inside it",
        MODELS.join(" or ")
    );
    Ok(cases)
}

fn data_sets(case: &Path) -> Result<Vec<PathBuf>> {
    subfolders(case, |path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("test_data_set_"))
    })
}

/// The first difference, if there is one.
fn run_case(case: &Path, test: &Test, console: &Console) -> Result<Option<String>> {
    let sets = data_sets(case)?;
    ensure!(!sets.is_empty(), "it has no test_data_set_N folder");
    let model = model_in(case).with_context(|| format!("it has no {}", MODELS.join(" or ")))?;
    let tolerance = tolerance(case, test)?;
    let session = super::open_session(&model, &test.execution, &[], console)?;
    for set in sets {
        ensure!(set.join("output_0.pb").exists(), "{set:?} has no output_0.pb");
        let inputs = numbered(&set, "input", session.inputs().iter().map(PbMessage::of_input))?;
        let limit = test.execution.compilation.timeout;
        let outputs =
            timeout::within(limit, console, |bounds| session.run_in_order_with(inputs, bounds))?;
        let expected =
            numbered(&set, "output", outputs.iter().map(|(_, value)| PbMessage::of_output(value)))?;
        let set = set.file_name().unwrap_or_default();
        if outputs.len() != expected.len() {
            return Ok(Some(format!(
                "{set:?}: expected {} outputs, but got {}",
                expected.len(),
                outputs.len()
            )));
        }
        for ((name, value), expected) in outputs.iter().zip(&expected) {
            if let Some(difference) = value_difference(value, expected, tolerance) {
                return Ok(Some(format!("{set:?}, output {name:?}: {difference}")));
            }
        }
    }
    Ok(None)
}

/// The flags come first, then the case's own `data.json`, then the defaults.
fn tolerance(case: &Path, test: &Test) -> Result<Tolerance> {
    let path = case.join("data.json");
    let own = if path.exists() {
        read_json(&path).with_context(|| format!("cannot read {path:?}"))?
    } else {
        json!({})
    };
    let choose = |flag: Option<f64>, key: &str| match (flag, own.get(key)) {
        (None, Some(value)) => {
            let number = value.as_f64().map(Some);
            number.with_context(|| format!("{key} in {path:?} is {value}, not a number"))
        }
        _ => Ok(flag),
    };
    let flags = &test.tolerances;
    Ok(Tolerance::new(choose(flags.rtol, "rtol")?, choose(flags.atol, "atol")?))
}

fn numbered(
    set: &Path,
    kind: &str,
    messages: impl Iterator<Item = PbMessage>,
) -> Result<Vec<Value>> {
    let paths = (0_usize..)
        .map(|position| set.join(format!("{kind}_{position}.pb")))
        .take_while(|path| path.exists());
    paths
        .zip(messages.chain(std::iter::repeat(PbMessage::Tensor)))
        .map(|(path, message)| {
            arrays::read_pb(&path, message).with_context(|| format!("cannot read {path:?}"))
        })
        .collect()
}
