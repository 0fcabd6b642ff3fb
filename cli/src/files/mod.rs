//! Tensors and text in files.

pub mod json;
pub mod named;
pub mod npy;
pub mod pb;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use knok_run::{Outputs, Sources, Value};
use knok_run_runtime::write_atomically;

use crate::arguments::OutputFormat;
use crate::picture;

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub fn read_text(path: &Path) -> Result<String> {
    decode_text(&std::fs::read(path)?)
}

/// UTF-8, or whatever a byte-order mark says.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "the file is not UTF-8 text; save it as that");
    Ok(text.into_owned())
}

/// Writes the outputs under their positions, since a name from a model must not become a path.
/// With each path comes what there is to say about the file.
pub fn write_outputs(
    folder: &Path,
    format: OutputFormat,
    outputs: &Outputs,
    sources: &Sources,
) -> Result<Vec<(PathBuf, String)>> {
    let encode = |(position, (name, value)): (usize, (&str, &Value))| {
        let tensor = || value.to_tensor().context("it needs --output-format pb");
        let plain = |bytes: Vec<u8>| (bytes, String::new());
        let (extension, file) = match format {
            OutputFormat::Npy => ("npy", tensor().and_then(|own| npy::encode(&own)).map(plain)),
            OutputFormat::Pb => ("pb", pb::encode(name, value).map(plain)),
            OutputFormat::Json => ("json", json::encode(value).map(|text| plain(text.into()))),
            OutputFormat::Png => ("png", tensor().and_then(|own| picture::encode(&own))),
        };
        let file = file.with_context(|| format!("output {name:?}"))?;
        Ok((folder.join(format!("output_{position}.{extension}")), file))
    };
    let files = outputs.iter().enumerate().map(encode).collect::<Result<Vec<_>>>()?;
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {folder:?}"))?;
    // Only now does a path such as `new/../output_0.npy` lead anywhere.
    files.iter().try_for_each(|(path, _)| sources.spare(path))?;
    let write = |(path, (bytes, remark)): (PathBuf, (Vec<u8>, String))| {
        write_atomically(&path, |out| out.write_all(&bytes))
            .with_context(|| format!("cannot write {path:?}"))?;
        Ok((path, remark))
    };
    files.into_iter().map(write).collect()
}
