//! The settings that transformers keeps in `tokenizer_config.json`.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use tokenizers::{
    NormalizerWrapper, PaddingDirection, PaddingStrategy, PreTokenizerWrapper, Tokenizer,
};

/// Classes that take `tokenizer.json` as it is.
const PLAIN_CLASSES: [&str; 2] = ["PreTrainedTokenizerFast", "TokenizersBackend"];

/// Afterwards it truncates nothing, and pads a batch to its longest row.
pub(super) fn apply(tokenizer: &mut Tokenizer, settings: &Value) -> Result<()> {
    tokenizer.with_truncation(None).map_err(|error| anyhow!("{error}"))?;
    set_padding(tokenizer, settings).and_then(|()| set_splitting(tokenizer, settings))
}

pub(super) fn special<'a>(settings: &'a Value, key: &str) -> Option<&'a str> {
    settings[key].as_str().or(settings[key]["content"].as_str())
}

/// The only one, or of several the default.
pub(super) fn chat_template(settings: &Value) -> Option<String> {
    let all = &settings["chat_template"];
    let default =
        || all.as_array()?.iter().find(|own| own["name"] == "default")?["template"].as_str();
    all.as_str().or_else(default).map(str::to_owned)
}

/// A model without an attention mask, such as SigLIP's, reads its padding.
fn set_padding(tokenizer: &mut Tokenizer, settings: &Value) -> Result<()> {
    let mut padding = tokenizer.get_padding().cloned().unwrap_or_default();
    let stated = special(settings, "pad_token");
    let usual = ["[PAD]", "<pad>"].into_iter().filter(|_| tokenizer.get_padding().is_none());
    let id = stated.into_iter().chain(usual).find_map(|token| tokenizer.token_to_id(token));
    padding.pad_id = id.unwrap_or(padding.pad_id);
    padding.direction = match settings["padding_side"].as_str() {
        Some("left") => PaddingDirection::Left,
        Some("right") => PaddingDirection::Right,
        Some(other) => bail!("padding_side cannot be {other:?}"),
        None => padding.direction,
    };
    (padding.strategy, padding.pad_to_multiple_of) = (PaddingStrategy::BatchLongest, None);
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
    if let Some(&NormalizerWrapper::BertNormalizer(mut step)) = tokenizer.get_normalizer() {
        step.lowercase = stated("do_lower_case").unwrap_or(step.lowercase);
        step.strip_accents = stated("strip_accents").or(step.strip_accents);
        step.handle_chinese_chars =
            stated("tokenize_chinese_chars").unwrap_or(step.handle_chinese_chars);
        tokenizer.with_normalizer(Some(step)).map_err(|error| anyhow!("{error}"))?;
    }
    if let Some(&PreTokenizerWrapper::ByteLevel(mut step)) = tokenizer.get_pre_tokenizer() {
        step.add_prefix_space = stated("add_prefix_space").unwrap_or(step.add_prefix_space);
        tokenizer.with_pre_tokenizer(Some(step));
    }
    Ok(())
}
