//! The tokens that the model has read, and its states after them.

use knok_run_ir::{Dim, ElementType, Port};

use crate::decoder::{CAPACITY, FIRST_STATE, WHOLE_PROMPT};
use crate::{Error, Result, RunOptions, Session, Tensor, Value};

/// The tokens of a prompt that one call reads. More would spend longer on masked-out scores, and leave
/// the activations out of the CPU's cache.
const CHUNK: usize = 128;

/// What a cache's capacity is a multiple of.
const CAPACITY_UNIT: usize = 256;

pub(super) struct Context {
    session: Session,
    limit: Option<usize>,
    chunk: usize,
    tokens: Vec<u32>,
    states: Vec<Value>,
    capacity: usize,
}

fn capacity_axis(port: &Port) -> Option<usize> {
    port.ty.shape.iter().position(|size| size.as_symbol() == Some(CAPACITY))
}

impl Context {
    pub fn new(session: Session, limit: Option<usize>) -> Result<Self> {
        let length = &session.inputs()[0].ty.shape[1];
        let is_whole =
            length.as_symbol() == Some(WHOLE_PROMPT) || session.inputs().len() == FIRST_STATE;
        let chunk = length.as_usize().unwrap_or(if is_whole { usize::MAX } else { CHUNK });
        let mut context =
            Self { session, limit, chunk, tokens: Vec::new(), states: Vec::new(), capacity: 0 };
        if chunk > 1 && !context.is_causal()? {
            context.chunk = 1;
        }
        context.clear()?;
        Ok(context)
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    fn ports(&self) -> &[Port] {
        &self.session.inputs()[FIRST_STATE..]
    }

    /// Whether a token's cache entries are free of the tokens after it in the same call. Older exports were
    /// traced with one new token, and so have no causal mask.
    fn is_causal(&mut self) -> Result<bool> {
        let length_axis = |port: &Port| port.ty.symbolic_axes().next().map(|(axis, _)| axis);
        let last = self
            .ports()
            .iter()
            .enumerate()
            .rev()
            .find_map(|(at, port)| Some((at, length_axis(port)?)));
        let Some((state, axis)) = last else { return Ok(true) };
        let mut first_entry = |second: u32| {
            self.clear()?;
            self.reserve(2)?;
            self.read(&[0, second], &RunOptions::new())?;
            let cache = self.states[state].to_tensor()?;
            let [width, plane] = [axis + 1, axis]
                .map(|first| cache.shape()[first..].iter().product::<usize>().max(1));
            Ok(Vec::from_iter(
                cache.to_floats().chunks(plane).flat_map(|plane| plane.iter().take(width).copied()),
            ))
        };
        match (first_entry(1), first_entry(2)) {
            (Ok(one), Ok(other)) => {
                let largest = one.iter().fold(0.0, |largest, x| x.abs().max(largest));
                Ok(one.iter().zip(other).all(|(a, b)| (a - b).abs() <= 1e-5 * largest))
            }
            // The model takes only one token at a time.
            (Err(Error::Input(_) | Error::Graph(_)), _) => Ok(false),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    fn clear(&mut self) -> Result<()> {
        let empty = |port: &Port| {
            let shape =
                Vec::from_iter(port.ty.shape.iter().map(|size| Dim::as_usize(size).unwrap_or(0)));
            let bytes = vec![0; Tensor::checked_len(&shape)? * port.ty.element.bytes()];
            Ok(Tensor::from_bytes(port.ty.element, shape, bytes)?.into())
        };
        self.states = self.ports().iter().map(empty).collect::<Result<_>>()?;
        (self.tokens, self.capacity) = (Vec::new(), 0);
        Ok(())
    }

    /// Forgets what does not lead up to the last token of `prompt`, and returns how many tokens remain.
    pub fn rewind(&mut self, prompt: &[u32]) -> Result<usize> {
        let same =
            self.tokens.iter().zip(&prompt[..prompt.len() - 1]).take_while(|(a, b)| a == b).count();
        // Any other state has the later tokens mixed in.
        let can_cut = self.ports().iter().all(|port| capacity_axis(port).is_some());
        match same == self.tokens.len() || can_cut {
            true => self.tokens.truncate(same),
            false => self.clear()?,
        }
        Ok(self.tokens.len())
    }

    /// The logits of the token after `all`, which must extend the tokens so far.
    pub fn logits_after(&mut self, all: &[u32], bounds: &RunOptions) -> Result<Vec<f32>> {
        if let Some(limit) = self.limit.filter(|&limit| all.len() > limit) {
            return Err(Error::ContextFull { needed: all.len(), limit });
        }
        self.reserve(all.len())?;
        let mut logits = Value::none();
        for chunk in all[self.tokens.len()..].chunks(self.chunk) {
            logits = self.read(chunk, bounds).map_err(|error| match error {
                Error::Input(_) | Error::Graph(_) if self.limit.is_none() => Error::Text(format!(
                    "the model fails at {} tokens, so its context may be full: {error}",
                    all.len()
                )),
                error => error,
            })?;
        }
        // A model with no cache reads everything in each call.
        if self.states.is_empty() {
            self.tokens.clear();
        }
        match logits.as_slice::<f32>() {
            Ok(floats) => Ok(floats.to_vec()),
            Err(_) => {
                Ok(logits.to_tensor()?.to_floats().into_iter().map(|logit| logit as f32).collect())
            }
        }
    }

    fn read(&mut self, tokens: &[u32], bounds: &RunOptions) -> Result<Value> {
        let element = self.session.inputs()[0].ty.element;
        let ids =
            Tensor::from_integers(element, &[1, tokens.len()], tokens.iter().map(|&id| id.into()))?;
        let earlier = Tensor::from_bytes(ElementType::U8, [0, self.tokens.len()], Vec::new())?;
        let inputs = [ids, earlier].map(Value::from).into_iter().chain(self.states.iter().cloned());
        // A call that fails has written only past the tokens so far.
        let outputs = self.session.run_in_order_with(inputs, bounds)?;
        self.states = outputs.iter().skip(1).map(|(_, state)| state.clone()).collect();
        self.tokens.extend(tokens);
        Ok(outputs[0].clone())
    }

    /// Makes room for `needed` tokens. A cache grows by half, so each entry is copied about twice in all.
    fn reserve(&mut self, needed: usize) -> Result<()> {
        if needed <= self.capacity {
            return Ok(());
        }
        let roomy = (needed + needed / 2).next_multiple_of(CAPACITY_UNIT);
        let capacity = roomy.min(self.limit.unwrap_or(roomy)).max(needed);
        for state in 0..self.states.len() {
            match self.resized(state, capacity) {
                Ok(cache) => self.states[state] = cache,
                // The caches must all have one capacity.
                Err(error) => return self.clear().and(Err(error)),
            }
        }
        self.capacity = capacity;
        Ok(())
    }

    fn resized(&self, state: usize, capacity: usize) -> Result<Value> {
        let (port, old) = (&self.ports()[state], &self.states[state]);
        let Some(axis) = capacity_axis(port) else { return Ok(old.clone()) };
        let mut shape = old.shape().to_vec();
        shape[axis] = capacity;
        let entry = shape[axis + 1..].iter().product::<usize>() * port.ty.element.bytes();
        let mut bytes = vec![0; Tensor::checked_len(&shape)? * port.ty.element.bytes()];
        let [from, to] = [self.capacity, capacity].map(|length| (length * entry).max(1));
        let used = self.tokens.len() * entry;
        for (old, new) in old.as_bytes()?.chunks(from).zip(bytes.chunks_mut(to)) {
            new[..used].copy_from_slice(&old[..used]);
        }
        self.session.donated(&Tensor::from_bytes(port.ty.element, shape, bytes)?)
    }
}
