//! The functions of one string that the host applies before a call.

use std::collections::HashSet;

use knok_run_ir::{StringFunction, StringRule};

use super::pattern::Pattern;
use crate::Result;

pub(super) struct Function {
    pub stored: StringFunction,
    patterns: Vec<Pattern>,
    stopwords: HashSet<String>,
}

fn lower(text: &str) -> String {
    text.chars().filter_map(|own| own.to_lowercase().next()).collect()
}

/// A letter whose capital is several, as that of `ß`, stays.
fn upper(text: &str) -> String {
    let capital = |own: char| own.to_uppercase().next().filter(|_| own.to_uppercase().len() == 1);
    text.chars().map(|own| capital(own).unwrap_or(own)).collect()
}

/// Where the character after that at `position` starts, unless the text has ended.
fn after(text: &str, position: usize) -> Option<usize> {
    text[position..].chars().next().map(|own| position + own.len_utf8())
}

/// Splits at runs of spaces, into at most `most` parts.
fn words(text: &str, most: usize) -> Vec<&str> {
    let (mut parts, mut rest) = (Vec::new(), text.trim_matches(' '));
    while !rest.is_empty() {
        let (word, more) =
            rest.split_once(' ').filter(|_| parts.len() + 1 < most).unwrap_or((rest, ""));
        parts.push(word);
        rest = more.trim_start_matches(' ');
    }
    parts
}

impl Function {
    pub fn new(stored: &StringFunction) -> Result<Self> {
        use StringRule::{Find, Keep, Lower, Match, Separate, Upper};
        let mut this =
            Self { stored: stored.clone(), patterns: Vec::new(), stopwords: HashSet::new() };
        match stored.rule {
            Match | Find | Separate => {
                this.patterns =
                    stored.texts.iter().map(|text| Pattern::new(text)).collect::<Result<_>>()?;
            }
            Keep | Lower | Upper => {
                this.stopwords = stored.texts.iter().map(|word| this.compared(word)).collect()
            }
            _ => {}
        }
        Ok(this)
    }

    fn compared(&self, word: &str) -> String {
        if self.stored.number == 0 { lower(word) } else { word.to_owned() }
    }

    pub fn apply(&self, text: &str) -> Vec<String> {
        let StringFunction { rule, texts, number, .. } = &self.stored;
        let most = if *number == 0 { usize::MAX } else { *number };
        let parts = match rule {
            _ if !self.stopwords.is_empty() && self.stopwords.contains(&self.compared(text)) => {
                Vec::new()
            }
            StringRule::Lower => return vec![lower(text)],
            StringRule::Upper => return vec![upper(text)],
            StringRule::Characters => return text.chars().map(String::from).collect(),
            StringRule::Keep => vec![text],
            StringRule::Match => Vec::from_iter(
                self.patterns.iter().any(|own| own.matches_all_of(text)).then_some(text),
            ),
            StringRule::Split => match texts.first() {
                _ if text.is_empty() => Vec::new(),
                Some(delimiter) => text.splitn(most, delimiter.as_str()).collect(),
                None => words(text, most),
            },
            StringRule::Find => {
                self.patterns.iter().flat_map(|own| self.found(own, text)).collect()
            }
            StringRule::Separate => self.patterns.iter().fold(vec![text], |parts, separator| {
                parts.into_iter().flat_map(|part| self.separated(separator, part)).collect()
            }),
        };
        parts.into_iter().map(str::to_owned).collect()
    }

    fn is_long_enough(&self, token: &str) -> bool {
        token.chars().nth(self.stored.number.saturating_sub(1)).is_some()
    }

    fn found<'a>(&self, pattern: &Pattern, text: &'a str) -> Vec<&'a str> {
        let (mut tokens, mut from) = (Vec::new(), Some(0));
        while let Some(place) = from.and_then(|from| pattern.find(text, from)) {
            let token = Some(&text[place.clone()]).filter(|token| self.is_long_enough(token));
            from = token.map_or(after(text, place.start), |_| Some(place.end));
            tokens.extend(token);
        }
        tokens
    }

    fn separated<'a>(&self, separator: &Pattern, text: &'a str) -> Vec<&'a str> {
        let (mut tokens, mut from) = (Vec::new(), Some(0));
        while let Some(start) = from {
            let place = separator.find(text, start);
            tokens.push(&text[start..place.as_ref().map_or(text.len(), |place| place.start)]);
            from =
                place.and_then(|at| if at.is_empty() { after(text, at.end) } else { Some(at.end) });
        }
        tokens.retain(|token| self.is_long_enough(token));
        tokens
    }
}
