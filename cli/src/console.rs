//! Results go to standard output. Notes and progress go to standard error.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Where there is no terminal to draw on, long work gets a note after the first of these, and then after each.
const FIRST_NOTE: Duration = Duration::from_secs(2);
const LATER_NOTES: Duration = Duration::from_secs(30);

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

    /// Shows a spinner while `work` runs, or else notes.
    pub fn during<T>(&self, message: &'static str, work: impl FnOnce() -> T) -> T {
        let spinner =
            styled(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})").with_message(message);
        spinner.enable_steady_tick(Duration::from_millis(100));
        let (start, is_hidden) = (Instant::now(), spinner.is_hidden());
        let result = std::thread::scope(|scope| {
            let (_working, end) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut pause = FIRST_NOTE;
                while is_hidden && end.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    self.note(&format!("{message} ({} s so far)", start.elapsed().as_secs()));
                    pause = LATER_NOTES;
                }
            });
            work()
        });
        spinner.finish_and_clear();
        result
    }

    /// For work on so many `bytes`, if that is known.
    #[cfg(feature = "text")]
    pub fn meter(&self, bytes: Option<u64>) -> Meter<'_> {
        let bar = match bytes {
            Some(bytes) => {
                styled(ProgressBar::new(bytes), "{msg} {wide_bar} {percent}%, {eta} left")
            }
            None => styled(ProgressBar::no_length(), "{msg} ({elapsed})"),
        };
        Meter { console: self, bar, next_note: Instant::now() + FIRST_NOTE }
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

/// Shows progress as a bar, or else in notes.
#[cfg(feature = "text")]
pub struct Meter<'a> {
    console: &'a Console,
    bar: ProgressBar,
    next_note: Instant,
}

#[cfg(feature = "text")]
impl Meter<'_> {
    pub fn show(&mut self, bytes: u64, done: &str) {
        self.bar.set_position(bytes);
        self.bar.set_message(done.to_owned());
        if self.bar.is_hidden() && Instant::now() >= self.next_note {
            let share =
                self.bar.length().map(|all| format!(" ({}%)", (100 * bytes / all.max(1)).min(100)));
            self.console.note(&format!("{done} so far{}", share.unwrap_or_default()));
            self.next_note = Instant::now() + LATER_NOTES;
        }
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
