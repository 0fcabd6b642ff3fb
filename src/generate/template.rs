//! Chat templates, in the Jinja environment that transformers gives them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use super::Message;
use crate::text::Tokenizer;

/// The instructions that a template may run for each message, so that an endless one fails.
const FUEL_PER_MESSAGE: u64 = 1 << 20;

const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub(super) fn render(tokenizer: &Tokenizer, messages: &[Message]) -> Result<String> {
    let origin = tokenizer.origin();
    let source = tokenizer
        .chat_template
        .as_ref()
        .with_context(|| format!("there is no chat template with {origin}"))?;
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL_PER_MESSAGE * (messages.len() as u64 + 1)));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let failure = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    environment
        .add_function("raise_exception", move |message: String| Err::<Value, _>(failure(message)));
    environment.add_function("strftime_now", move |format: String| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
            .map_err(|error| failure(error.to_string()))
    });

    let specials =
        SPECIAL_TOKENS.iter().filter_map(|&key| Some((key, tokenizer.special(key)?.to_owned())));
    let messages = messages.iter().map(|own| context! { role => own.role, content => own.content });
    let variables = context! {
        messages => Vec::from_iter(messages),
        add_generation_prompt => true,
        tools => (),
        documents => (),
        ..Value::from(BTreeMap::from_iter(specials))
    };
    let text = environment.render_str(&without_generation_tags(source), variables);
    text.with_context(|| format!("the chat template with {origin} failed"))
}

/// Those blocks only mark the assistant's text for training.
fn without_generation_tags(source: &str) -> String {
    let tags = source.split_inclusive("%}").map(|part| {
        let Some((before, tag)) = part.rsplit_once("{%") else { return part.to_owned() };
        match tag.trim_matches(|own: char| !own.is_alphanumeric()) {
            word @ "generation" => format!("{before}{{%{}", tag.replace(word, "if true")),
            word @ "endgeneration" => format!("{before}{{%{}", tag.replace(word, "endif")),
            _ => part.to_owned(),
        }
    });
    tags.collect()
}
