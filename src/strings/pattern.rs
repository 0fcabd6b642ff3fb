//! Regular expressions as ONNX defines them, which is as RE2 reads them.

use std::ops::Range;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input, MatchKind};

use crate::{Error, ImportError, Result};

pub(super) struct Pattern {
    leftmost: Regex,
    longest: Regex,
}

/// RE2's Perl classes and word boundaries know only ASCII, and its brackets neither nest nor intersect.
fn from_re2(pattern: &str) -> String {
    let (mut own, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(first) = rest.chars().next() {
        let escaped = rest.strip_prefix('\\').and_then(|rest| rest.chars().next());
        let length = match first {
            '[' if in_class && rest.starts_with("[:") => rest.find(":]").map_or(1, |end| end + 2),
            '[' if !in_class => ["[^]", "[]"]
                .iter()
                .find(|start| rest.starts_with(**start))
                .map_or(1, |start| start.len()),
            _ => first.len_utf8() + escaped.map_or(0, char::len_utf8),
        };
        let piece = &rest[..length];
        own += match piece {
            r"\d" => "[0-9]",
            r"\D" => "[^0-9]",
            r"\s" => r"[\t\n\f\r ]",
            r"\S" => r"[^\t\n\f\r ]",
            r"\w" => "[0-9A-Za-z_]",
            r"\W" => "[^0-9A-Za-z_]",
            r"\b" => r"(?-u:\b)",
            r"\B" => r"(?-u:\B)",
            r"\<" => "<",
            r"\>" => ">",
            "[" if in_class => r"\[",
            "&" => r"\&",
            "~" => r"\~",
            other => other,
        };
        in_class = first == '[' || (in_class && first != ']');
        rest = &rest[length..];
    }
    own
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let build = |kind| {
            let regex = Regex::builder()
                .configure(Regex::config().match_kind(kind))
                .build(&from_re2(pattern));
            regex.map_err(|error| {
                let cause = error.syntax_error().map_or(error.to_string(), ToString::to_string);
                let cause = cause.lines().last().unwrap_or_default();
                Error::from(ImportError::Invalid(format!(
                    "the pattern {pattern:?} is not usable: {cause}"
                )))
            })
        };
        Ok(Self { leftmost: build(MatchKind::LeftmostFirst)?, longest: build(MatchKind::All)? })
    }

    /// The longest of the leftmost matches at or after `from`.
    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        let start = self.leftmost.find(Input::new(text).range(from..))?.start();
        let end =
            self.longest.search_half(&Input::new(text).range(start..).anchored(Anchored::Yes))?;
        Some(start..end.offset())
    }

    pub fn matches_all_of(&self, text: &str) -> bool {
        let end = self.longest.search_half(&Input::new(text).anchored(Anchored::Yes));
        end.is_some_and(|end| end.offset() == text.len())
    }
}
