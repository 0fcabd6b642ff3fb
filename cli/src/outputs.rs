//! `--output-dir`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use knok_run::{Outputs, Sources, Value, arrays, audio, picture};
use knok_run_runtime::write_atomically;

use crate::arguments::OutputFormat;

/// Writes the outputs under their positions, since a name from a model must not become a path.
/// With each path comes what there is to say about the file.
pub fn write(
    folder: &Path,
    format: OutputFormat,
    sample_rate: u32,
    outputs: &Outputs,
    sources: &Sources,
) -> Result<Vec<(PathBuf, String)>> {
    let encode = |(position, (name, value)): (usize, (&str, &Value))| {
        let (extension, file) = encoded(format, sample_rate, name, value)
            .with_context(|| format!("output {name:?}"))?;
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

/// The extension, the bytes, and a remark on them.
fn encoded(
    format: OutputFormat,
    sample_rate: u32,
    name: &str,
    value: &Value,
) -> Result<(&'static str, (Vec<u8>, String))> {
    let tensor = || value.to_tensor().context("it needs --output-format pb or json");
    let plain = |bytes: Vec<u8>| (bytes, String::new());
    Ok(match format {
        OutputFormat::Npy => ("npy", plain(arrays::to_npy(&tensor()?)?)),
        OutputFormat::Pb => ("pb", plain(arrays::to_pb(name, value)?)),
        OutputFormat::Json => ("json", plain(arrays::to_json(value)?.into())),
        OutputFormat::Wav => {
            let audio::Wav { bytes, seconds, clipped, .. } =
                audio::to_wav(&tensor()?, sample_rate)?;
            let loud = if clipped > 0 {
                format!(", with {clipped} samples clipped")
            } else {
                String::new()
            };
            ("wav", (bytes, format!(", {seconds:.2} s at {sample_rate} Hz{loud}")))
        }
        OutputFormat::Png => {
            let picture::Png { bytes, black, white, .. } = picture::to_png(&tensor()?)?;
            ("png", (bytes, format!(", with {black} as black and {white} as white")))
        }
    })
}
