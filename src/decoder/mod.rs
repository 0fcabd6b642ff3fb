//! The decoding step of a language model: its graph for one sequence, with a KV cache that grows in place
//! and logits for the last position only.
//!
//! The step takes the new tokens, an empty tensor whose length is the number of earlier ones, and the model's
//! states. It gives the logits, and then the states in the same order.

#[cfg(feature = "compile")]
mod append;
#[cfg(feature = "compile")]
mod element;
#[cfg(feature = "compile")]
mod last_row;
#[cfg(feature = "compile")]
mod step;

#[cfg(feature = "compile")]
pub(crate) use step::step_programs;
#[cfg(all(feature = "compile", feature = "text"))]
pub(crate) use step::step_session;

/// The symbol of a cache's allocated length. A state that has it is donated to each call.
pub(crate) const CAPACITY: &str = "cache_capacity";

/// The symbol of the number of new tokens, if reading a prompt in chunks could change the result.
pub(crate) const WHOLE_PROMPT: &str = "whole_prompt_length";

/// The position of the first state among the step's inputs.
pub(crate) const FIRST_STATE: usize = 2;
