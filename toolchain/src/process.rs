//! Child processes with a time limit.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use wait_timeout::ChildExt;

use crate::warden::Warden;
use crate::{ToolchainError, io_error};

/// IREE follows its first errors with the whole module.
const SHOWN_LINES: usize = 12;
const SHOWN_COLUMNS: usize = 400;
const READ_BYTES: u64 = 1 << 20;

/// A folder to work in. It and all that ran in it end when this is dropped, or when the process dies.
pub(crate) struct Workplace {
    warden: Warden,
    folder: TempDir,
}

impl Workplace {
    pub fn new() -> Result<Self, ToolchainError> {
        Self::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> Result<Self, ToolchainError> {
        let folder = tempfile::Builder::new().prefix("knok-run-").tempdir_in(parent);
        let folder = folder.map_err(io_error(format!("make a temporary folder in {parent:?}")))?;
        Ok(Self {
            warden: Warden::start(folder.path()).map_err(io_error("start a shell"))?,
            folder,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs `command`, and returns the start of what it printed.
    pub fn run(&self, command: &mut Command, limit: Duration) -> Result<String, ToolchainError> {
        command.env("TMPDIR", self.path());
        let program = std::path::PathBuf::from(command.get_program());
        let attempt = |command: &mut Command| {
            // A file, since a pipe that nobody drains would block the child.
            let mut log = tempfile::tempfile_in(self.path())?;
            let streams =
                command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            let mut child = self.warden.spawn(streams)?;
            let status = child.wait_timeout(limit)?;
            if status.is_none() {
                child.kill()?;
                child.wait()?;
            }
            let mut bytes = Vec::new();
            log.rewind()?;
            log.take(READ_BYTES).read_to_end(&mut bytes)?;
            Ok((status, excerpt(&String::from_utf8_lossy(&bytes))))
        };
        match attempt(command).map_err(io_error(format!("run {program:?}")))? {
            (Some(status), log) if status.success() => Ok(log),
            (Some(status), log) => Err(ToolchainError::Failed { program, status, log }),
            (None, _) => Err(ToolchainError::TimedOut { program, limit }),
        }
    }
}

/// The log quotes names from the model, which must not steer a terminal.
fn excerpt(log: &str) -> String {
    let printable =
        |line: &str| line.chars().filter(|c| !c.is_control()).take(SHOWN_COLUMNS).collect();
    log.lines().take(SHOWN_LINES).map(printable).collect::<Vec<String>>().join("\n")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_hangs_is_stopped() {
        let result = Workplace::new()
            .unwrap()
            .run(Command::new("sleep").arg("600"), Duration::from_millis(50));
        assert!(matches!(result, Err(ToolchainError::TimedOut { .. })), "{result:?}");
    }

    #[test]
    fn a_failure_shows_the_log_without_control_characters() {
        let script = r"printf 'bad \033[2Jnode' >&2; exit 4";
        let error = Workplace::new()
            .unwrap()
            .run(Command::new("sh").args(["-c", script]), Duration::from_secs(60));
        assert!(error.unwrap_err().to_string().ends_with("(exit status: 4):\nbad [2Jnode"));
    }
}
