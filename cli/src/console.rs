//! Results go to standard output. Notes and progress go to standard error.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a command has to show, in both forms.
pub struct Report {
    pub text: String,
    pub json: serde_json::Value,
    pub exit_code: u8,
}

impl Report {
    pub fn done(text: String, json: serde_json::Value) -> Self {
        Self { text, json, exit_code: 0 }
    }
}

#[derive(Clone)]
pub struct Console {
    json: bool,
}

impl Console {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    pub fn say(&self, line: &str) {
        // Other crates' messages may quote a file, which must not steer the terminal.
        let line = line.replace(|own: char| own.is_control() && own != '\n', "\u{fffd}");
        // With standard error closed there is nowhere left to complain.
        let _ = writeln!(io::stderr(), "{line}");
    }

    pub fn note(&self, message: &str) {
        self.say(&format!("note: {message}"));
    }

    /// Shows a spinner while `work` runs. Like the bar, it draws only on a terminal.
    pub fn during<T>(&self, message: &'static str, work: impl FnOnce() -> T) -> T {
        let spinner =
            styled(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})").with_message(message);
        spinner.enable_steady_tick(Duration::from_millis(100));
        let result = work();
        spinner.finish_and_clear();
        result
    }

    pub fn bar(&self, message: &'static str, length: u64) -> ProgressBar {
        styled(ProgressBar::new(length), "{msg} {wide_bar} {pos}/{len}").with_message(message)
    }

    #[cfg(feature = "hub")]
    pub fn downloads(&self) -> Downloads<'_> {
        Downloads { console: self, bar: Default::default() }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Shows how a command ended, and returns its exit code.
    pub fn conclude(&self, outcome: anyhow::Result<Report>) -> u8 {
        let report = outcome.unwrap_or_else(|error| {
            let (message, exit_code) = (format!("{error:#}"), crate::exit_code(&error));
            self.say(&format!("error: {message}"));
            let json = serde_json::json!({ "error": message, "exit_code": exit_code });
            Report { text: String::new(), json, exit_code }
        });
        match self.finish(&report) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.say(&format!("error: cannot write to standard output: {error}"));
                crate::WRONG_CALL
            }
            _ => report.exit_code,
        }
    }

    fn finish(&self, report: &Report) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.json { writeln!(out, "{}", report.json) } else { write!(out, "{}", report.text) }?;
        out.flush()
    }
}

/// Shows a bar for each file.
#[cfg(feature = "hub")]
pub struct Downloads<'a> {
    console: &'a Console,
    bar: std::cell::RefCell<Option<ProgressBar>>,
}

#[cfg(feature = "hub")]
impl knok_run::hub::Progress for Downloads<'_> {
    fn downloading(&self, file: &str, bytes: u64, total: Option<u64>) {
        let start = || {
            let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
            styled(bar, "{msg} {wide_bar} {bytes}/{total_bytes}")
                .with_message(format!("downloading {file:?}"))
        };
        self.bar.borrow_mut().get_or_insert_with(start).set_position(bytes);
    }

    fn finished(&self, _: &str) {
        self.bar.take();
    }

    fn note(&self, message: &str) {
        self.console.note(message);
    }
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
