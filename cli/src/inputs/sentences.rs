//! `--text`: sentences as the inputs that Hugging Face's exports take.

use anyhow::{Context, Result, anyhow, ensure};
use knok_run::{ElementType, Port, Tensor};
use knok_run_ir::Bindings;
use tokenizers::{EncodeInput, Encoding, PaddingStrategy, Tokenizer};

use super::seeded::is_length_of_cache;
use super::{Gathered, describe, tokenizer};
use crate::arguments::Inputs;
use crate::beside::Beside;

pub fn add(
    inputs: &Inputs,
    ports: &[Port],
    beside: &Beside,
    gathered: &mut Gathered,
) -> Result<()> {
    let is_rows = |port: &&Port| port.ty.element.is_integer() && port.ty.rank() == 2;
    let ids = ports.iter().find(|port| port.name == "input_ids");
    let ids = ids.or_else(|| ports.iter().find(|port| is_rows(port) && !gathered.has(port)));
    let ids = ids.filter(is_rows).with_context(|| {
        format!(
            "--text needs an input of integers with a batch and a length, but {}",
            describe(ports)
        )
    })?;
    let (tokenizer, origin) = tokenizer::load(inputs, beside)?;
    let rows = encode(tokenizer, inputs, ids.ty.shape[1].as_usize())?;
    let shape = [rows.len(), rows[0].len()];
    gathered.note(ids, &format!("{}x{} tokens, by {origin}", shape[0], shape[1]));

    let mut sizes = Bindings::new();
    for (axis, name) in ids.ty.symbolic_axes() {
        sizes.insert(name.to_owned(), shape[axis] as i64);
    }
    let caches = Port::symbols(ports).into_iter().filter(|name| is_length_of_cache(name));
    sizes.extend(caches.map(|name| (name.to_owned(), 0)));
    for port in ports {
        let element = port.ty.element;
        let each = |row: fn(&Encoding) -> Vec<u32>| {
            Tensor::from_integers(
                ElementType::I64,
                &shape,
                rows.iter().flat_map(row).map(i128::from),
            )
        };
        let tensor = match (&*port.name, port.ty.substitute(&sizes).static_shape()) {
            _ if gathered.has(port) => continue,
            _ if port == ids => each(|row| row.get_ids().into())?,
            ("attention_mask" | "input_mask", _) => {
                let mask = each(|row| row.get_attention_mask().into())?;
                Tensor::from_integers(element, &shape, mask.to_integers())?
            }
            ("token_type_ids" | "segment_ids", _) => each(|row| row.get_type_ids().into())?,
            ("position_ids", _) => each(positions)?,
            ("use_cache_branch", Some(own)) => Tensor::from_integers(element, &own, [0])?,
            (_, Some(own)) if own.contains(&0) => Tensor::from_bytes(element, own, Vec::new())?,
            _ => continue,
        };
        gathered.add(port, tensor.into())?;
    }
    Ok(())
}

/// Nothing is cut off, and rows are padded only to the longest, or to the `length` of the input.
fn encode(
    mut tokenizer: Tokenizer,
    inputs: &Inputs,
    length: Option<usize>,
) -> Result<Vec<Encoding>> {
    let (texts, pairs) = (&inputs.texts, &inputs.pairs);
    ensure!([0, texts.len()].contains(&pairs.len()), "give one --text-pair for each --text");
    let mut padding = tokenizer.get_padding().cloned().unwrap_or_default();
    let limit = knok_run::Limit::FoldedElements;
    ensure!(length <= Some(limit.get() / 64), "padding to the input's length is past {limit}");
    padding.strategy = length.map_or(PaddingStrategy::BatchLongest, PaddingStrategy::Fixed);
    padding.pad_to_multiple_of = None;
    tokenizer
        .with_padding(Some(padding))
        .with_truncation(None)
        .map_err(|error| anyhow!("{error}"))?;
    let input = |(position, text): (usize, &String)| match pairs.get(position) {
        Some(pair) => EncodeInput::from((text.clone(), pair.clone())),
        None => text.clone().into(),
    };
    let rows = tokenizer.encode_batch(texts.iter().enumerate().map(input).collect(), true);
    let rows = rows.map_err(|error| anyhow!("the tokenizer failed: {error}"))?;
    let longest = rows.iter().map(Encoding::len).max().unwrap_or_default();
    ensure!(longest > 0, "the text has no tokens");
    let length = length.unwrap_or(longest);
    ensure!(longest <= length, "the text has {longest} tokens, but the model takes {length}");
    Ok(rows)
}

/// Padding takes no position, on whichever side it is.
fn positions(row: &Encoding) -> Vec<u32> {
    let count = |seen: &mut u32, &is_token: &u32| {
        Some(std::mem::replace(seen, *seen + is_token) * is_token)
    };
    row.get_attention_mask().iter().scan(0, count).collect()
}
