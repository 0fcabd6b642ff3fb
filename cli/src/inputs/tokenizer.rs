//! A tokenizer, with the settings that transformers keeps in a second file.

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use tokenizers::{NormalizerWrapper, PaddingDirection, PreTokenizerWrapper, Tokenizer};

use crate::arguments::Inputs;
use crate::beside::Beside;
use crate::files;

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";

/// Classes that take `tokenizer.json` as it is.
const PLAIN_CLASSES: [&str; 2] = ["PreTrainedTokenizerFast", "TokenizersBackend"];

/// The tokenizer, which has its padding set, and the words for where it came from.
pub fn load(inputs: &Inputs, beside: &Beside) -> Result<(Tokenizer, String)> {
    let (text, origin, settings) = match &inputs.tokenizer {
        Some(path) => {
            // The settings in its folder belong to the tokenizer of the usual name.
            let settings =
                if path.ends_with(TOKENIZER) { Beside::new(path)?.json(SETTINGS)? } else { None };
            (files::read_text(path), format!("{path:?}"), settings)
        }
        None => {
            let origin = beside.describe(TOKENIZER);
            let missing = || format!("there is no {origin}: name one with --tokenizer");
            (Ok(beside.text(TOKENIZER)?.with_context(missing)?), origin, beside.json(SETTINGS)?)
        }
    };
    let tokenizer = text.and_then(|text| text.parse().map_err(|error| anyhow!("{error}")));
    let mut tokenizer = tokenizer.with_context(|| format!("cannot read the tokenizer {origin}"))?;
    let settings = settings.unwrap_or_default();
    set_padding(&mut tokenizer, &settings)
        .and_then(|()| set_splitting(&mut tokenizer, &settings))
        .with_context(|| format!("cannot use the {SETTINGS} of {origin}"))?;
    Ok((tokenizer, origin))
}

/// A model without an attention mask, such as SigLIP's, reads its padding.
fn set_padding(tokenizer: &mut Tokenizer, settings: &Value) -> Result<()> {
    let mut padding = tokenizer.get_padding().cloned().unwrap_or_default();
    let stated = settings["pad_token"].as_str().or(settings["pad_token"]["content"].as_str());
    let usual = ["[PAD]", "<pad>"].into_iter().filter(|_| tokenizer.get_padding().is_none());
    let id = stated.into_iter().chain(usual).find_map(|token| tokenizer.token_to_id(token));
    padding.pad_id = id.unwrap_or(padding.pad_id);
    padding.direction = match settings["padding_side"].as_str() {
        Some("left") => PaddingDirection::Left,
        Some("right") => PaddingDirection::Right,
        Some(other) => bail!("padding_side cannot be {other:?}"),
        None => padding.direction,
    };
    tokenizer.with_padding(Some(padding));
    Ok(())
}

/// Where the two files disagree, transformers follows the settings.
fn set_splitting(tokenizer: &mut Tokenizer, settings: &Value) -> Result<()> {
    let stated = |key: &str| settings[key].as_bool();
    tokenizer.set_encode_special_tokens(stated("split_special_tokens").unwrap_or_default());
    if PLAIN_CLASSES.iter().any(|class| settings["tokenizer_class"] == *class) {
        return Ok(());
    }
    if let Some(&NormalizerWrapper::BertNormalizer(mut own)) = tokenizer.get_normalizer() {
        own.lowercase = stated("do_lower_case").unwrap_or(own.lowercase);
        own.strip_accents = stated("strip_accents").or(own.strip_accents);
        own.handle_chinese_chars =
            stated("tokenize_chinese_chars").unwrap_or(own.handle_chinese_chars);
        tokenizer.with_normalizer(Some(own)).map_err(|error| anyhow!("{error}"))?;
    }
    if let Some(&PreTokenizerWrapper::ByteLevel(mut own)) = tokenizer.get_pre_tokenizer() {
        own.add_prefix_space = stated("add_prefix_space").unwrap_or(own.add_prefix_space);
        tokenizer.with_pre_tokenizer(Some(own));
    }
    Ok(())
}
