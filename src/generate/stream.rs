//! Turns tokens into text as they come. It holds back part of a character, and what may begin a stop string.

use crate::Result;
use crate::text::Tokenizer;

/// So many earlier tokens decide how the first new one is spelled.
const LOOK_BACK: usize = 8;

pub(super) struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    stops: &'a [String],
    /// The tokens that last gave text, and then those that have not yet.
    window: Vec<u32>,
    decoded: usize,
    text: String,
    /// The bytes of `text` that have been passed on.
    sent: usize,
}

impl<'a> TextStream<'a> {
    pub fn new(tokenizer: &'a Tokenizer, earlier: &[u32], stops: &'a [String]) -> Self {
        let window = earlier[earlier.len().saturating_sub(LOOK_BACK)..].to_vec();
        Self { tokenizer, stops, decoded: window.len(), window, text: String::new(), sent: 0 }
    }

    /// Whether the text has reached a stop string.
    pub fn push(&mut self, token: u32, on_text: &mut dyn FnMut(&str)) -> Result<bool> {
        self.window.push(token);
        let new = self.pending()?;
        if new.is_empty() || new.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(false);
        }
        self.window.drain(..self.decoded);
        self.decoded = self.window.len();
        self.text += &new;

        let unsent = &self.text[self.sent..];
        let stop = self.stops.iter().filter_map(|stop| unsent.find(stop)).min();
        let may_begin = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&unsent[at..]));
        let held = stop.or_else(|| unsent.char_indices().map(|(at, _)| at).find(may_begin));
        let end = self.sent + held.unwrap_or(unsent.len());
        self.send(end, on_text);
        if stop.is_some() {
            self.text.truncate(end);
        }
        Ok(stop.is_some())
    }

    pub fn finish(mut self, on_text: &mut dyn FnMut(&str)) -> Result<String> {
        let rest = self.pending()?;
        self.text += &rest;
        self.send(self.text.len(), on_text);
        Ok(self.text)
    }

    /// What the tokens that have given no text yet add.
    fn pending(&self) -> Result<String> {
        let (before, after) = (
            self.tokenizer.decode(&self.window[..self.decoded])?,
            self.tokenizer.decode(&self.window)?,
        );
        let same = before.chars().zip(after.chars()).take_while(|(a, b)| a == b).count();
        Ok(after.chars().skip(same).collect())
    }

    fn send(&mut self, end: usize, on_text: &mut dyn FnMut(&str)) {
        if end > self.sent {
            on_text(&self.text[std::mem::replace(&mut self.sent, end)..end]);
        }
    }
}
