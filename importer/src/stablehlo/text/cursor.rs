//! The words and punctuation of MLIR's text.

use crate::ImportError;
use crate::stablehlo::Result;

#[derive(Clone)]
pub(super) struct Cursor<'t> {
    file: &'t str,
    rest: &'t str,
    pub line: usize,
    /// The name of the operation that is being read.
    pub operation: &'t str,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$.".contains(c)
}

impl<'t> Cursor<'t> {
    pub fn new(file: &'t str, text: &'t str) -> Self {
        let mut cursor = Self { file, rest: text, line: 1, operation: "" };
        cursor.advance(0);
        cursor
    }

    pub fn error(&self, message: impl std::fmt::Display) -> ImportError {
        let place = format!("{}:{}", self.file.escape_debug(), self.line);
        ImportError::Invalid(match self.operation {
            "" => format!("{place}: {message}"),
            name => format!("{place} ({:.80}): {message}", name.escape_debug().to_string()),
        })
    }

    pub fn expected(&self, what: &str) -> ImportError {
        let found: String = self.rest.chars().take_while(|c| !c.is_whitespace()).take(24).collect();
        match found.is_empty() {
            true => self.error(format!("expected {what}, but the file ends; it is truncated")),
            false => self.error(format!("expected {what}, but found {found:?}")),
        }
    }

    /// Takes `length` bytes, and the space and comments after them.
    fn advance(&mut self, length: usize) -> &'t str {
        let (start, mut rest) = (self.rest, self.rest[length..].trim_start());
        while rest.starts_with("//") {
            rest = rest.find('\n').map_or("", |end| rest[end..].trim_start());
        }
        self.line += start[..start.len() - rest.len()].matches('\n').count();
        self.rest = rest;
        &start[..length]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn at(&self, punctuation: &str) -> bool {
        self.rest.starts_with(punctuation)
    }

    /// Whether these stand next, with any space between them.
    pub fn at_all(&self, sequence: &[&str]) -> bool {
        let mut ahead = self.clone();
        sequence.iter().all(|punctuation| ahead.eat(punctuation))
    }

    pub fn eat(&mut self, punctuation: &str) -> bool {
        self.at(punctuation) && !self.advance(punctuation.len()).is_empty()
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.expected(&format!("`{punctuation}`"))) }
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'t str {
        self.advance(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    pub fn peek_word(&self) -> &'t str {
        &self.rest[..self.rest.find(|c| !is_in_word(c)).unwrap_or(self.rest.len())]
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn word(&mut self, what: &str) -> Result<&'t str> {
        match self.peek_word().len() {
            0 => Err(self.expected(what)),
            length => Ok(self.advance(length)),
        }
    }

    /// What follows `%`, `^`, `#` or `!`.
    pub fn name_after(&mut self, sigil: &str) -> Result<&'t str> {
        self.expect(sigil)?;
        Ok(self.take_while(|c| is_in_word(c) || c == '-'))
    }

    /// A word, or a string in its place.
    pub fn key(&mut self) -> Result<String> {
        if self.at("\"") { self.string() } else { self.word("a name").map(str::to_owned) }
    }

    pub fn number(&mut self) -> &'t str {
        self.take_while(|c| c.is_ascii_alphanumeric() || ".+-".contains(c))
    }

    pub fn parsed<T: std::str::FromStr>(&mut self) -> Result<T> {
        let start = self.clone();
        self.number().parse().map_err(|_| start.expected("a number"))
    }

    /// What stands between the quotes, as it is written.
    pub fn raw_string(&mut self) -> Result<&'t str> {
        let body = self.rest.strip_prefix('"').ok_or_else(|| self.expected("a string"))?;
        let is_escaped = |end: usize| (end - body[..end].trim_end_matches('\\').len()) % 2 == 1;
        let end = body.match_indices('"').map(|(end, _)| end).find(|&end| !is_escaped(end));
        let end = end.ok_or_else(|| self.error("a string has no end; the file is truncated"))?;
        self.advance(end + 2);
        Ok(&body[..end])
    }

    pub fn string(&mut self) -> Result<String> {
        let (mut rest, mut bytes) = (self.raw_string()?.as_bytes(), Vec::new());
        loop {
            let (byte, length) = match rest {
                [] => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', a, b, ..] if let Ok([byte]) = const_hex::decode_to_array([*a, *b]) => {
                    (byte, 3)
                }
                [b'\\', byte, ..] => (*byte, 2),
                [byte, ..] => (*byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }

    /// Everything up to `end`, which is left.
    pub fn until(&mut self, end: char) -> Result<&'t str> {
        let length = self.rest.find(end);
        let length = length
            .ok_or_else(|| self.error(format!("no `{end}` follows; the file is truncated")))?;
        Ok(self.advance(length))
    }

    /// Skips a bracket of any kind, and all up to its partner.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let mut depth = 0_usize;
        loop {
            let Some(next) = self.peek() else { return Err(self.expected("a closing bracket")) };
            match next {
                '"' => drop(self.raw_string()?),
                _ if self.eat("->") => {}
                _ => {
                    depth += usize::from("<([{".contains(next));
                    depth = depth.saturating_sub(usize::from(">)]}".contains(next)));
                    self.advance(next.len_utf8());
                }
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }
}
