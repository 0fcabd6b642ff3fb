//! `--weights`: saved tensors as the constant arguments of a function.

use std::path::PathBuf;

use anyhow::{Context, Result};
use knok_run::Model;
use knok_run_importer::stablehlo::match_weights;

use crate::console::Console;
use crate::files::named;
use crate::inputs::converted;

pub fn bind(model: &Model, paths: &[PathBuf], console: &Console) -> Result<Model> {
    let read = |path: &PathBuf| {
        let whole = |own: named::Named| -> Result<Vec<_>> {
            own.into_iter().map(|(name, tensor)| Ok((name, tensor?))).collect()
        };
        named::read(path)
            .and_then(whole)
            .with_context(|| format!("cannot read the weights in {path:?}"))
    };
    let mut weights = paths.iter().map(read).collect::<Result<Vec<_>>>()?.concat();
    anyhow::ensure!(!weights.is_empty(), "there are no tensors in {paths:?}");
    let names: Vec<&str> = weights.iter().map(|(name, _)| name.as_str()).collect();
    let (places, mut unused, mut changed) = (match_weights(model.inputs(), &names)?, Vec::new(), 0);
    for ((name, tensor), place) in weights.iter_mut().zip(places) {
        let Some(port) = place.map(|place| &model.inputs()[place]) else {
            unused.push(name.clone());
            continue;
        };
        let own = tensor.element_type();
        *tensor =
            converted(tensor.clone(), port).with_context(|| format!("the weight {name:?}"))?;
        changed += usize::from(tensor.element_type() != own);
    }
    let model = model.with_weights(weights)?;
    if changed > 0 {
        console
            .note(&format!("converted {changed} of the weights to the types of their arguments"));
    }
    if let [first, ..] = &unused[..] {
        console.note(&format!(
            "the function does not use {} of the weights, such as {first:?}",
            unused.len()
        ));
    }
    Ok(model)
}
