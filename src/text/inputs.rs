//! From tokens to the inputs that Hugging Face's exports take.

use anyhow::{Context, Result, anyhow, ensure};
use knok_run_ir::Bindings;
use tokenizers::{EncodeInput, Encoding, PaddingStrategy, Tokenizer, pad_encodings};

use crate::{Limit, Port, Tensor};

/// The input that takes the token ids.
pub(crate) fn ids_port(ports: &[Port]) -> Result<&Port> {
    let is_rows = |port: &&Port| port.ty.element.is_integer() && port.ty.rank() == 2;
    let ids =
        ports.iter().find(|port| port.name == "input_ids").or_else(|| ports.iter().find(is_rows));
    ids.filter(is_rows).with_context(|| {
        format!(
            "text needs an input of integers with a batch and a length, but {}",
            Port::describe(ports)
        )
    })
}

pub(super) fn encode(
    tokenizer: &Tokenizer,
    texts: &[&str],
    pairs: &[&str],
    ports: &[Port],
) -> Result<Vec<(String, Tensor)>> {
    let length = ids_port(ports)?.ty.shape[1].as_usize();
    tensors(&padded_rows(tokenizer, texts, pairs, length)?, ports)
}

/// There must be at least one row, and all must have one length.
pub(crate) fn tensors(rows: &[Encoding], ports: &[Port]) -> Result<Vec<(String, Tensor)>> {
    let ids = ids_port(ports)?;
    let shape = [rows.len(), rows[0].len()];

    let mut sizes = Bindings::new();
    sizes.extend(ids.ty.symbolic_axes().map(|(axis, name)| (name.to_owned(), shape[axis] as i64)));
    let caches = Port::symbols(ports).into_iter().filter(|name| Port::is_cache_length(name));
    sizes.extend(caches.map(|name| (name.to_owned(), 0)));
    let mut inputs = Vec::new();
    for port in [ids].into_iter().chain(ports.iter().filter(|&port| port != ids)) {
        let element = port.ty.element;
        let each = |row: fn(&Encoding) -> Vec<u32>| {
            let values = Vec::from_iter(rows.iter().flat_map(row).map(i128::from));
            let largest = values.iter().copied().max().unwrap_or_default();
            let fits =
                largest <= 1 || (element.is_integer() && largest <= element.integer_range().1);
            ensure!(fits, "input {:?} is {element}, which cannot hold {largest}", port.name);
            Ok(Tensor::from_integers(element, &shape, values)?)
        };
        let tensor = match (&*port.name, port.ty.substitute(&sizes).static_shape()) {
            _ if port == ids => each(|row| row.get_ids().into())?,
            ("attention_mask" | "input_mask", _) => each(|row| row.get_attention_mask().into())?,
            ("token_type_ids" | "segment_ids", _) => each(|row| row.get_type_ids().into())?,
            ("position_ids", _) => each(positions)?,
            ("use_cache_branch", Some(shape)) => Tensor::from_integers(element, &shape, [0])?,
            (_, Some(shape)) if shape.contains(&0) => {
                Tensor::from_bytes(element, shape, Vec::new())?
            }
            _ => continue,
        };
        inputs.push((port.name.clone(), tensor));
    }
    Ok(inputs)
}

/// At least one row, of at least one token.
fn padded_rows(
    tokenizer: &Tokenizer,
    texts: &[&str],
    pairs: &[&str],
    length: Option<usize>,
) -> Result<Vec<Encoding>> {
    ensure!([0, texts.len()].contains(&pairs.len()), "give one --text-pair for each --text");
    let limit = Limit::FoldedElements;
    ensure!(length <= Some(limit.get() / 64), "padding to the input's length is past {limit}");
    let input = |(position, &text): (usize, &&str)| match pairs.get(position) {
        Some(&pair) => EncodeInput::from((text.to_owned(), pair.to_owned())),
        None => text.to_owned().into(),
    };
    let rows = tokenizer.encode_batch(texts.iter().enumerate().map(input).collect(), true);
    let mut rows = rows.map_err(|error| anyhow!("the tokenizer failed: {error}"))?;
    let longest = rows.iter().map(Encoding::len).max().unwrap_or_default();
    ensure!(longest > 0, "the text has no tokens");
    let length = length.unwrap_or(longest);
    ensure!(longest <= length, "the text has {longest} tokens, but the model takes {length}");
    let mut padding = tokenizer.get_padding().cloned().unwrap_or_default();
    padding.strategy = PaddingStrategy::Fixed(length);
    pad_encodings(&mut rows, &padding).map_err(|error| anyhow!("the tokenizer failed: {error}"))?;
    Ok(rows)
}

/// Padding takes no position, on whichever side it is.
fn positions(row: &Encoding) -> Vec<u32> {
    let count = |seen: &mut u32, &is_token: &u32| {
        Some(std::mem::replace(seen, *seen + is_token) * is_token)
    };
    row.get_attention_mask().iter().scan(0, count).collect()
}
