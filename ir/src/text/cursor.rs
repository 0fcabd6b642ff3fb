//! Reads the words, numbers, strings, sizes and types of the text form.

use std::collections::HashMap;
use std::str::FromStr;

use crate::{Dim, ElementType, GraphError, Result, SizeOp, Source, TensorType};

const MAX_SIZE_DEPTH: usize = 512;

/// How much of a line an error shows on each side of its place.
const SHOWN_COLUMNS: usize = 80;

pub(super) struct Cursor<'a> {
    text: &'a str,
    rest: &'a str,
    /// The place where each symbol was first read.
    pub symbols: HashMap<String, usize>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, rest: text, symbols: HashMap::new() };
        cursor.advance(0);
        cursor
    }

    /// The current place, for [`Self::error_at`].
    pub fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    pub fn error_at(&self, position: usize, message: impl std::fmt::Display) -> GraphError {
        let (before, after) = self.text.split_at(position);
        let line = before.matches('\n').count() + 1;
        let before = Vec::from_iter(before.rsplit('\n').next().unwrap_or_default().chars());
        let (column, start) =
            (before.len() + 1, &before[before.len().saturating_sub(SHOWN_COLUMNS)..]);
        let end = after.lines().next().unwrap_or_default().chars().take(SHOWN_COLUMNS);
        let harmless = |letter: char| if letter.is_control() { ' ' } else { letter };
        let (shown, gap): (String, _) =
            (start.iter().copied().chain(end).map(harmless).collect(), " ".repeat(start.len()));
        let message = format!("line {line}, column {column}: {message}\n    {shown}\n    {gap}^");
        GraphError::new(&Source::default(), message)
    }

    pub fn error(&self, message: impl std::fmt::Display) -> GraphError {
        self.error_at(self.position(), message)
    }

    /// Moves on by `bytes`, and past the white space and comments that follow.
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
        }
        token
    }

    fn span(&self, accepts: impl Fn(char) -> bool) -> usize {
        self.rest.find(|c| !accepts(c)).unwrap_or(self.rest.len())
    }

    fn word_length(&self) -> usize {
        self.span(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    pub fn at(&self, token: &str) -> bool {
        self.rest.starts_with(token)
            && (!super::is_word(token) || self.word_length() == token.len())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.at(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(format!("expected `{token}`"))) }
    }

    pub fn at_end(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.error("expected the end")) }
    }

    /// A word that `meaning` knows. `what` describes it in the error.
    pub fn word<T>(&mut self, what: &str, meaning: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let length = self.word_length();
        let value = meaning(&self.rest[..length]).filter(|_| length > 0);
        let value = value.ok_or_else(|| self.error(format!("expected {what}")))?;
        self.advance(length);
        Ok(value)
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let length = self.span(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let value = self.rest[..length].parse().map_err(|_| self.error("expected a number"))?;
        self.advance(length);
        Ok(value)
    }

    /// A quoted string with Rust's escapes.
    pub fn string(&mut self) -> Result<String> {
        let malformed = || self.error("expected a quoted string");
        let mut chars = self.rest.strip_prefix('"').ok_or_else(malformed)?.chars();
        let mut string = String::new();
        loop {
            string.push(match chars.next().ok_or_else(malformed)? {
                '"' => break,
                '\\' => match chars.next().ok_or_else(malformed)? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    '0' => '\0',
                    'u' => {
                        let digits: String =
                            chars.by_ref().skip(1).take_while(|&c| c != '}').collect();
                        let code = u32::from_str_radix(&digits, 16).ok();
                        code.and_then(char::from_u32).ok_or_else(malformed)?
                    }
                    other => other,
                },
                other => other,
            });
        }
        self.advance(self.rest.len() - chars.as_str().len());
        Ok(string)
    }

    /// Items between two brackets, with commas between them.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.at(close) {
                return Err(self.error(format!("expected `,` or `{close}`")));
            }
        }
        Ok(items)
    }

    pub fn size(&mut self) -> Result<Dim> {
        self.sum(0)
    }

    fn sum(&mut self, depth: usize) -> Result<Dim> {
        if depth > MAX_SIZE_DEPTH {
            return Err(self.error("the size nests too deeply"));
        }
        let mut sum = Dim::from(0);
        let mut sign = if self.eat("-") { -1 } else { 1 };
        loop {
            let mut product = self.factor(sign, depth)?;
            while self.eat("*") {
                product = product * self.factor(1, depth)?;
            }
            sum = sum + product;
            sign = match () {
                () if self.eat("+") => 1,
                () if self.eat("-") => -1,
                () => return Ok(sum),
            };
        }
    }

    fn factor(&mut self, sign: i64, depth: usize) -> Result<Dim> {
        let start = self.position();
        if self.at("\"") {
            return self.string().map(|name| self.symbol(&name, start) * sign);
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            let signed =
                |word: &str| i64::try_from(word.parse::<i128>().ok()? * i128::from(sign)).ok();
            return self.word("a size", signed).map(Dim::from);
        }
        let name = self.word("a size", Some)?;
        let op = match name {
            _ if !self.at("(") => return Ok(self.symbol(name, start) * sign),
            "min" => SizeOp::Min,
            "max" => SizeOp::Max,
            "div" => SizeOp::FloorDiv,
            _ => return Err(self.error("the functions of sizes are `min`, `max` and `div`")),
        };
        match &self.list(["(", ")"], |cursor| cursor.sum(depth + 1))?[..] {
            [left, right] => Ok(Dim::apply(op, left.clone(), right.clone()) * sign),
            _ => Err(self.error(format!("`{name}` takes two sizes"))),
        }
    }

    fn symbol(&mut self, name: &str, position: usize) -> Dim {
        self.symbols.entry(name.to_owned()).or_insert(position);
        Dim::symbol(name)
    }

    pub fn tensor_type(&mut self) -> Result<TensorType> {
        let named = |word| {
            ElementType::ORDINARY
                .iter()
                .chain(ElementType::NARROW)
                .chain(ElementType::COMPLEX)
                .copied()
                .find(|element| element.name() == word)
        };
        let element = self.word("an element type", named)?;
        Ok(TensorType::new(element, self.list(["[", "]"], Self::size)?))
    }
}
