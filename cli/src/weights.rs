//! `--weights`: saved tensors as the constant arguments of a function.

use std::path::PathBuf;

use anyhow::{Context, Result};
use knok_run::{Model, arrays};
use knok_run_importer::stablehlo::match_weights;

use crate::console::Console;

pub fn bind(model: &Model, paths: &[PathBuf], console: &Console) -> Result<Model> {
    let read = |path: &PathBuf| {
        arrays::read_named(path)
            .and_then(|all| {
                all.into_iter()
                    .map(|(name, tensor)| Ok((name, tensor?)))
                    .collect::<knok_run::Result<Vec<_>>>()
            })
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
        *tensor = arrays::convert_for(tensor.clone(), port)
            .with_context(|| format!("the weight {name:?}"))?;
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
