//! Finds IREE's source and CUDA's headers. Nothing is downloaded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{path_variable, run};

/// A package with this crate's dependency on `eerie-sys`, and no other.
const PROBE: &str = r#"
package = { name = "probe", edition = "2024" }
lib.path = "lib.rs"
dependencies.eerie-sys = { version = "=0.5.0", default-features = false }
[workspace]
"#;

/// The root of IREE's source. `eerie-sys` carries it, and does not tell its dependents where.
pub fn iree(out: &Path) -> Result<PathBuf> {
    if let Some(root) = path_variable("KNOK_IREE_SOURCE_DIR") {
        return Ok(root);
    }
    let manifest = out.join("Cargo.toml");
    fs::write(&manifest, PROBE)?;
    // Cargo reads a project's mirror or vendor folder from the settings above its working directory.
    let package = eerie_sys(&manifest, out).or_else(|_| eerie_sys(&manifest, Path::new(".")));
    let advice = "cannot find the package eerie-sys. Set KNOK_IREE_SOURCE_DIR to its folder `iree`";
    Ok(package.context(advice)?.with_file_name("iree"))
}

/// The path of its manifest.
fn eerie_sys(probe: &Path, working_directory: &Path) -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var("CARGO")?);
    cargo.args(["metadata", "--offline", "--format-version=1", "--manifest-path"]).arg(probe);
    let metadata: serde_json::Value =
        serde_json::from_slice(&run(cargo.current_dir(working_directory))?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "eerie-sys");
    let path = package.and_then(|package| package["manifest_path"].as_str());
    path.map(PathBuf::from).context("cargo does not list it")
}

pub fn cuda_headers() -> Result<PathBuf> {
    let named = ["IREE_CUDA_DEPS_DIR", "CUDA_PATH", "CUDA_HOME"].map(path_variable);
    let prefixes = named.into_iter().flatten().chain(["/usr/local/cuda".into(), "/usr".into()]);
    prefixes
        .map(|prefix| prefix.join("include"))
        .find(|path| path.join("cuda.h").is_file())
        .context(
            "the feature `cuda` needs the headers of CUDA 12 or later. \
         Set IREE_CUDA_DEPS_DIR to a folder that has include/cuda.h",
        )
}
