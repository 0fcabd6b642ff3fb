//! How many tokens a model takes.

use knok_run_ir::Bindings;
use serde_json::Value;

use super::{SETTINGS, ids_port};
use crate::side_files::CONFIG;
use crate::{Error, Session, SideFiles};

/// Tokenizers with no limit state a far greater one.
const MOST_TOKENS: usize = 1 << 24;

/// The positions that a `config.json` gives its model.
pub(crate) fn position_limit(config: &Value) -> Option<usize> {
    let keys = ["max_position_embeddings", "n_positions", "max_seq_len"];
    let own = |config: &Value| keys.iter().find_map(|&key| config[key].as_u64()?.try_into().ok());
    own(config).or_else(|| own(&config["text_config"]))
}

/// The least of the limits that the model's code, its configuration and its tokenizer's `settings` have.
pub(crate) fn token_limit(
    session: &Session,
    side_files: &SideFiles,
    settings: &Value,
) -> Option<usize> {
    let config = side_files.json(CONFIG).ok().flatten().unwrap_or_default();
    let stated = settings["model_max_length"].as_u64().and_then(|limit| limit.try_into().ok());
    let limits = [longest_accepted(session), position_limit(&config), stated];
    limits.into_iter().flatten().filter(|limit| (1..MOST_TOKENS).contains(limit)).min()
}

fn longest_accepted(session: &Session) -> Option<usize> {
    let length = &ids_port(session.inputs()).ok()?.ty.shape[1];
    let Some(symbol) = length.as_symbol() else { return length.as_usize() };
    let is_refused = |length: usize| {
        let sizes = Bindings::from_iter([(symbol.to_owned(), length as i64)]);
        session.general_signature().conditions.iter().any(|own| own.substitute(&sizes).is_err())
    };
    let (mut accepted, mut refused) = (0, Some(MOST_TOKENS).filter(|&most| is_refused(most))?);
    while refused - accepted > 1 {
        let middle = accepted.midpoint(refused);
        *if is_refused(middle) { &mut refused } else { &mut accepted } = middle;
    }
    Some(accepted)
}

/// `error` in terms of tokens, if a call with a text of so many `tokens` failed because the model takes fewer.
/// Otherwise it is `error` itself.
pub fn length_error(
    error: Error,
    tokens: usize,
    session: &Session,
    side_files: &SideFiles,
) -> Error {
    let settings = side_files.json(SETTINGS).ok().flatten().unwrap_or_default();
    match (error, token_limit(session, side_files, &settings)) {
        (
            Error::Input(knok_run_ir::InputError::Condition(_))
            | Error::Graph(_)
            | Error::Import(_),
            Some(limit),
        ) if tokens > limit => Error::Text(format!(
            "the text has {tokens} tokens, but the model takes at most {limit}: shorten or split it"
        )),
        (error, _) => error,
    }
}
