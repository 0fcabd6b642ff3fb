//! Bytes to text, for every text file that is read.

use std::borrow::Cow;

/// A file is not text.
#[derive(Debug, thiserror::Error)]
#[error("the file is not UTF-8 text; save it as that")]
pub struct NotText;

/// UTF-8, or the encoding that a byte-order mark names.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') { Err(NotText) } else { Ok(text) }
}
