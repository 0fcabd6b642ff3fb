//! The text form of a graph, described in `docs/formats.md`.

mod cursor;
mod operations;
mod parse;
mod print;

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Dim, GraphError, TensorType};
pub use parse::parse;
pub(crate) use print::{constant, print};
pub use print::{mnemonic, named_constants};

const VERSION: i128 = 1;

/// `[a,b,c]`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(","))
}

/// Whether `text` can be written without quotes.
pub(crate) fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

macro_rules! serialise_as_text {
    ($type:ty, $read:ident) => {
        /// Reads what `Display` prints.
        impl FromStr for $type {
            type Err = GraphError;

            fn from_str(text: &str) -> Result<Self, GraphError> {
                let mut cursor = cursor::Cursor::new(text);
                cursor.$read().and_then(|value| cursor.end().map(|()| value))
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
serialise_as_text!(Dim, size);
serialise_as_text!(TensorType, tensor_type);
