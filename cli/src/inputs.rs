//! The inputs of a call: from the files on the command line, or made from a seed.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use knok_run::{ElementType, Port, Tensor, Value};
use knok_run_ir::Bindings;

use crate::arguments::{Compilation, Inputs};
use crate::console::Console;
use crate::files;

/// Seeded inputs are for trying a model out, and a damaged one may declare terabytes.
const MAX_SEEDED_ELEMENTS: usize = 1 << 28;

/// The inputs by name. What is missing or does not fit is left for the session to report.
pub fn gather(
    inputs: &Inputs,
    compilation: &Compilation,
    ports: &[Port],
    console: &Console,
) -> Result<Vec<(String, Value)>> {
    if inputs.files.is_empty() {
        return seeded(ports, &compilation.dims, inputs.seed, console);
    }
    let arguments =
        inputs.files.iter().map(|argument| split(argument, ports)).collect::<Result<Vec<_>>>()?;
    let mut unnamed =
        ports.iter().filter(|&port| arguments.iter().all(|(named, _)| *named != Some(port)));
    let read = |&(port, path): &(Option<&Port>, &Path)| {
        let port = port.or_else(|| unnamed.next());
        let port =
            port.with_context(|| format!("no input is left for {path:?}: {}", describe(ports)))?;
        let value = files::read(path, port, console).and_then(|value| match value.to_tensor() {
            Ok(tensor) => {
                let (from, tensor) = (tensor.element_type(), converted(tensor, port)?);
                if tensor.element_type() != from {
                    console.note(&format!(
                        "input {:?}: converted from {from} to {}",
                        port.name, port.ty.element
                    ));
                }
                aligned(&tensor).map(Value::from)
            }
            Err(_) => Ok(value),
        });
        Ok((
            port.name.clone(),
            value.with_context(|| format!("input {:?} from {path:?}", port.name))?,
        ))
    };
    arguments.iter().map(read).collect()
}

/// The tensor in host memory that the CPU's code can read in place.
fn aligned(tensor: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_blob(tensor.element_type(), tensor.shape().to_vec(), tensor.blob().aligned()?)?)
}

fn describe(ports: &[Port]) -> String {
    let inputs: Vec<String> =
        ports.iter().map(|port| format!("{:?} {}", port.name, port.ty)).collect();
    format!(
        "the model takes {}",
        if inputs.is_empty() { "no inputs".to_owned() } else { inputs.join(", ") }
    )
}

/// Splits `[NAME=]FILE`. Names and paths may both contain `=`.
fn split<'a>(argument: &'a OsStr, ports: &'a [Port]) -> Result<(Option<&'a Port>, &'a Path)> {
    let text = argument.to_str().unwrap_or_default();
    let named = ports
        .iter()
        .filter_map(|port| Some((port, text.strip_prefix(&port.name)?.strip_prefix('=')?)));
    match (named.max_by_key(|(port, _)| port.name.len()), text.split_once('=')) {
        (Some((port, path)), _) => Ok((Some(port), Path::new(path))),
        (None, Some((name, _))) if !Path::new(argument).exists() => {
            bail!("there is no input {name:?}: {}", describe(ports))
        }
        (None, _) => Ok((None, Path::new(argument))),
    }
}

/// NumPy saves `f64` and `i64` unless told otherwise, so those are converted where nothing is lost
/// but precision.
pub fn converted(tensor: Tensor, port: &Port) -> Result<Tensor> {
    let (from, to) = (tensor.element_type(), port.ty.element);
    use ElementType::{C64, C128, F32, F64};
    Ok(if matches!((from, to), (F64, F32) | (C128, C64)) {
        let values = tensor.to_floats();
        if let Some(value) =
            values.iter().find(|value| value.is_finite() && (**value as f32).is_infinite())
        {
            bail!("expected {to}, but got {from} with the value {value:e}, which does not fit");
        }
        Tensor::from_floats(to, tensor.shape(), values)?
    } else if from != to && from.is_integer() && to.is_integer() {
        let (values, (low, high)) = (tensor.to_integers(), to.integer_range());
        if let Some(value) = values.iter().find(|value| !(low..=high).contains(value)) {
            bail!("expected {to}, but got {from} with the value {value}, which does not fit");
        }
        Tensor::from_integers(to, tensor.shape(), values)?
    } else {
        tensor
    })
}

/// By Hugging Face's convention. With an empty cache, a decoder's other lengths of one agree.
fn is_length_of_cache(symbol: &str) -> bool {
    symbol.starts_with("past_") && !symbol.contains('+')
}

fn seeded(
    ports: &[Port],
    pinned: &[(String, usize)],
    seed: u64,
    console: &Console,
) -> Result<Vec<(String, Value)>> {
    let symbols = ports.iter().flat_map(|port| &port.ty.shape).flat_map(|size| size.symbols());
    let usual = |name: String| {
        let size = i64::from(!is_length_of_cache(&name));
        (name, size)
    };
    let mut sizes: Bindings = symbols.map(usual).collect();
    let open = [1, 0].map(|size| {
        let is_open =
            |name: &&String| sizes[*name] == size && pinned.iter().all(|pin| pin.0 != **name);
        (size, sizes.keys().filter(is_open).map(|name| format!("{name:?}")).collect::<Vec<_>>())
    });
    sizes.extend(pinned.iter().map(|(name, size)| (name.clone(), *size as i64)));

    let mut random = fastrand::Rng::with_seed(seed);
    let mut make = |port: &Port| {
        let ty = port.ty.substitute(&sizes);
        let shape = ty
            .static_shape()
            .with_context(|| format!("input {:?} has the type {ty}", port.name))?;
        let count = Tensor::checked_len(&shape)? * ty.element.part().map_or(1, |_| 2);
        ensure!(
            count <= MAX_SEEDED_ELEMENTS,
            "input {:?} is {ty}, past the limit of {MAX_SEEDED_ELEMENTS} elements for seeded inputs",
            port.name
        );
        // Zero and one are valid for nearly any index, mask or flag.
        let draw = |_| {
            if ty.in_parts().element.is_float() {
                2.0 * random.f64() - 1.0
            } else {
                f64::from(random.u8(0..2))
            }
        };
        let tensor = aligned(&Tensor::from_floats(ty.element, &shape, (0..count).map(draw))?)?;
        Ok((
            port.name.clone(),
            if port.is_sequence() { Value::sequence([tensor]) } else { tensor.into() },
        ))
    };
    let inputs = ports.iter().map(&mut make).collect::<Result<Vec<_>>>()?;
    if !ports.is_empty() {
        console.note(&format!(
            "no --input was given, so the inputs are seeded random values (seed {seed})"
        ));
    }
    for (size, names) in open.iter().filter(|(_, names)| !names.is_empty()) {
        let names = names.join(", ");
        console.note(&format!("using a size of {size} for {names}; --dim NAME=N sets another"));
    }
    Ok(inputs)
}
