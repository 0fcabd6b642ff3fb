//! Tensors in files.

#[cfg(feature = "compile")]
pub mod named;
mod npy;
pub mod pb;
mod picture;

use std::path::Path;

use anyhow::{Context, Result, bail};
use knok_run::{Outputs, Port, Value};
use knok_run_runtime::write_atomically;

use crate::arguments::OutputFormat;
use crate::console::Console;

/// Reads a file for the input `port`, whose type says what a `.pb` file holds, and how a picture is
/// to be laid out.
pub fn read(path: &Path, port: &Port, console: &Console) -> Result<Value> {
    path.metadata()?;
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("npy") => npy::decode(&std::fs::read(path)?).map(Value::from),
        Some("pb") => pb::read(path, pb::Message::of_input(port)),
        Some("png" | "jpg" | "jpeg" | "webp") => {
            picture::read(path, port, console).map(Value::from)
        }
        _ => bail!("the file must end in .npy, .pb, .png, .jpg or .webp"),
    }
}

/// Writes the outputs under their positions, since a name from a model must not become a path.
pub fn write_outputs(
    folder: &Path,
    format: OutputFormat,
    outputs: &Outputs,
) -> Result<Vec<String>> {
    let encode = |(position, (name, value)): (usize, (&str, &Value))| match format {
        OutputFormat::Npy => {
            let tensor = value
                .to_tensor()
                .with_context(|| format!("output {name:?} needs --output-format pb"))?;
            Ok((format!("output_{position}.npy"), npy::encode(&tensor)?))
        }
        OutputFormat::Pb => Ok((format!("output_{position}.pb"), pb::encode(name, value)?)),
    };
    let files = outputs.iter().enumerate().map(encode).collect::<Result<Vec<_>>>()?;
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {folder:?}"))?;
    let write = |(name, bytes): (String, Vec<u8>)| {
        let path = folder.join(name);
        write_atomically(&path, |out| out.write_all(&bytes))
            .with_context(|| format!("cannot write {path:?}"))?;
        Ok(path.to_string_lossy().into_owned())
    };
    files.into_iter().map(write).collect()
}
