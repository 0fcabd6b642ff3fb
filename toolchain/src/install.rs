//! Installs the pinned compiler for the current user, from IREE's own Python package.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::process::Workplace;
use crate::{ANSWER_LIMIT, IREE_VERSION, IreeCompiler, ToolchainError, io_error};

/// This is the native program. It needs no Python once it is unpacked.
const PROGRAM: &str = "iree/compiler/_mlir_libs/iree-compile";

const DOWNLOAD_LIMIT: Duration = Duration::from_secs(30 * 60);

fn home() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("knok-run"))
}

fn folder_name() -> String {
    format!("iree-{IREE_VERSION}")
}

pub(crate) fn installed() -> Option<PathBuf> {
    Some(home()?.join(folder_name()).join(PROGRAM)).filter(|path| path.is_file())
}

/// Installs the compiler with `pip`, unless it is there already.
pub fn install() -> Result<IreeCompiler, ToolchainError> {
    if let Some(compiler) = installed().and_then(|path| IreeCompiler::at(path, ANSWER_LIMIT).ok()) {
        return Ok(compiler);
    }
    let no_home = || io_error("find the user's data folder")(std::io::ErrorKind::NotFound.into());
    let home = home().ok_or_else(no_home)?;
    std::fs::create_dir_all(&home).map_err(io_error(format!("write to {home:?}")))?;
    let place = Workplace::inside(&home)?;
    let draft = place.path().join("draft");

    let mut pip = Command::new("python3");
    pip.args([
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--only-binary=:all:",
    ]);
    pip.arg("--target").arg(&draft).arg(format!("iree-base-compiler=={IREE_VERSION}"));
    place.run(&mut pip, DOWNLOAD_LIMIT)?;

    // Renamed at the end, so that an interrupted download is never taken for an installation.
    let folder = home.join(folder_name());
    let replace = if folder.exists() { std::fs::remove_dir_all(&folder) } else { Ok(()) };
    replace
        .and_then(|()| std::fs::rename(&draft, &folder))
        .map_err(io_error(format!("install into {folder:?}")))?;
    IreeCompiler::at(folder.join(PROGRAM), ANSWER_LIMIT)
}
