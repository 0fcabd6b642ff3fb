//! Ends a child and its own children, however this process ends.

use std::io;
use std::path::Path;
use std::process::{Child, Command};

/// A shell that leads a process group and waits on a pipe from this process. The pipe closes when
/// the warden is dropped, or when this process dies, even by a signal that cannot be handled.
pub(crate) struct Warden(Option<Child>);

impl Warden {
    /// `scratch` is a folder that it removes at the end.
    #[cfg(unix)]
    pub fn start(scratch: &Path) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        const SCRIPT: &str =
            r#"trap '' TERM HUP; read _; kill -TERM 0; rm -rf -- "$1"; kill -KILL 0"#;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "knok-run-warden"]).arg(scratch).env("PATH", "/usr/bin:/bin");
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(Some(shell.spawn()?)))
    }

    #[cfg(not(unix))]
    pub fn start(_: &Path) -> io::Result<Self> {
        Ok(Self(None))
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        #[cfg(unix)]
        if let Some(shell) = &self.0 {
            std::os::unix::process::CommandExt::process_group(command, shell.id().cast_signed());
        }
        command.spawn()
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.0.iter_mut().for_each(|shell| drop(shell.wait()));
    }
}
