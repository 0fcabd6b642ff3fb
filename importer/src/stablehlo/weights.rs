//! Tells which argument each saved weight is for.
//!
//! JAX names an argument by its path in a tree, as `params['dense']['kernel']`. Checkpoints spell
//! that path with dots or slashes, and often leave out its start.

use std::collections::HashMap;

use knok_run_ir::Port;

use super::Result;
use crate::ImportError;

fn path(name: &str) -> Vec<&str> {
    name.split(|c: char| "[]'\"./".contains(c)).filter(|step| !step.is_empty()).collect()
}

/// The position that `arg3`, `%arg3`, `3` or NumPy's `arr_3` stands for.
fn position(name: &str) -> Option<usize> {
    ["arg", "%arg", "arr_", ""].iter().find_map(|start| name.strip_prefix(start)?.parse().ok())
}

/// For each name, the input that it is for.
///
/// JAX drops the leaves of a tree that the function does not use. So a name may be for no input,
/// if the others bind whole trees.
pub fn match_weights(inputs: &[Port], names: &[&str]) -> Result<Vec<Option<usize>>> {
    let paths: Vec<_> = inputs.iter().map(|port| path(&port.name)).collect();
    let mut endings: HashMap<&[&str], Vec<usize>> = HashMap::new();
    for (place, own) in paths.iter().enumerate() {
        (0..own.len()).for_each(|start| endings.entry(&own[start..]).or_default().push(place));
    }
    let refuse = |reason: String| Err(ImportError::Invalid(reason));
    let (mut found, mut taken) = (Vec::new(), HashMap::new());
    for &name in names {
        let own = path(name);
        let mut fitting = endings.get(&own[..]).cloned().unwrap_or_default();
        let shortest = fitting.iter().map(|&place| paths[place].len()).min();
        fitting.retain(|&place| Some(paths[place].len()) == shortest);
        let place = match fitting[..] {
            [] => position(name).filter(|&place| place < inputs.len()),
            [place] => Some(place),
            [a, b, ..] => {
                return refuse(format!(
                    "the weight {name:?} fits both {:?} and {:?}",
                    inputs[a].name, inputs[b].name
                ));
            }
        };
        if let Some(place) = place
            && let Some(other) = taken.insert(place, name)
        {
            return refuse(format!(
                "the weights {other:?} and {name:?} are both for {:?}",
                inputs[place].name
            ));
        }
        found.push(place);
    }
    let Some(stray) =
        names.iter().zip(&found).find(|(_, place)| place.is_none()).map(|(name, _)| name)
    else {
        return Ok(found);
    };
    let open: Vec<usize> = (0..inputs.len()).filter(|place| !taken.contains_key(place)).collect();
    let is_in_whole_tree = |&place: &usize| {
        paths[place].len() > 1
            && open.iter().all(|&other| paths[other].first() != paths[place].first())
    };
    if !taken.is_empty() && taken.keys().all(is_in_whole_tree) {
        return Ok(found);
    }
    let open: Vec<&str> = open.iter().take(8).map(|&place| inputs[place].name.as_str()).collect();
    refuse(format!(
        "the weight {stray:?} is for no argument. Those without a weight start with {open:?}"
    ))
}
