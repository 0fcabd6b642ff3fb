//! What follows `hf:`.

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use crate::documents;

const EXTENSIONS: [&str; 5] = ["onnx", "mlir", "mlirbc", "kir", "knok"];

pub struct Address {
    /// `OWNER/REPO`.
    pub repository: String,
    pub revision: String,
    pub file: Option<String>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let (place, revision) = split_revision(text);
        let revision = percent_decode_str(revision).decode_utf8()?.into_owned();
        let parts = Vec::from_iter(place.splitn(3, '/'));
        ensure!(
            parts.len() >= 2 && is_inside(&place) && is_inside(&revision),
            "expected hf:OWNER/REPO[@REVISION][/FILE]"
        );
        let file = parts.get(2).map(|&file| file.to_owned());
        // A bundle would run whatever code its publisher put there.
        ensure!(
            file.as_ref().is_none_or(|file| documents::extension(file.as_ref()) != "knok"),
            "a bundle is native code: download it yourself, if you trust it like a program"
        );
        Ok(Self { repository: parts[..2].join("/"), revision, file })
    }
}

/// The address without its revision, and the revision. That follows the repository or the file.
fn split_revision(text: &str) -> (String, &str) {
    let is_model = |path: &str| EXTENSIONS.contains(&&*documents::extension(path.as_ref()));
    match text.split_once('@') {
        Some((repository, rest)) if repository.matches('/').count() == 1 => {
            let slashes = if rest.starts_with("refs/") { 2 } else { 0 };
            match rest.match_indices('/').nth(slashes).filter(|_| is_model(rest)) {
                Some((end, _)) => (format!("{repository}{}", &rest[end..]), &rest[..end]),
                None => (repository.to_owned(), rest),
            }
        }
        _ => match text.rsplit_once('@').filter(|(file, _)| is_model(file)) {
            Some((file, revision)) => (file.to_owned(), revision),
            None => (text.to_owned(), "main"),
        },
    }
}

/// Whether `path` stays inside any folder that it is joined to.
pub fn is_inside(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains(['\\', '\0']))
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() == 40
        && revision.bytes().all(|letter| matches!(letter, b'0'..=b'9' | b'a'..=b'f'))
}
