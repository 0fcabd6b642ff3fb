//! One pass over memory for elementwise operations and the data movement among them.
//!
//! A rotary embedding, and its concatenation with the cache, become one such kernel. Each backend has its
//! own loops around it.

mod inline;
mod piece;
mod row;
mod search;

pub(crate) use inline::{Row, Term};
pub(crate) use piece::{MAX_PIECES, MOST_LANES, Mode, Piece};
pub(crate) use search::{Search, without_buffer};

#[derive(Clone, Debug)]
pub(crate) struct Pointwise {
    pub pieces: Vec<Piece>,
}
