//! Chooses the next token, with the filters in the order of transformers.

use std::collections::HashSet;

use super::GenerateOptions;
use crate::{Error, Result};

pub(super) struct Sampler<'a> {
    options: &'a GenerateOptions,
    random: fastrand::Rng,
}

impl<'a> Sampler<'a> {
    pub fn new(options: &'a GenerateOptions) -> Self {
        Self {
            options,
            random: options.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
        }
    }

    pub fn pick(&mut self, mut logits: Vec<f32>, so_far: &[u32]) -> Result<u32> {
        if let Some(penalty) = self.options.repetition_penalty.filter(|&penalty| penalty != 1.0) {
            for token in HashSet::<_>::from_iter(so_far) {
                if let Some(logit) = logits.get_mut(*token as usize) {
                    *logit *= if *logit < 0.0 { penalty } else { penalty.recip() } as f32;
                }
            }
        }
        let greatest = greatest(&logits);
        let best =
            logits.iter().position(|&logit| logit == greatest).filter(|_| greatest.is_finite());
        let best =
            best.ok_or_else(|| Error::Text("the model's logits are not finite".to_owned()))?;
        Ok(match self.options.temperature.filter(|&temperature| temperature > 0.0) {
            Some(temperature) => self.sample(&logits, greatest, temperature),
            None => best as u32,
        })
    }

    fn sample(&mut self, logits: &[f32], greatest: f32, temperature: f64) -> u32 {
        let GenerateOptions { top_k, top_p, min_p, .. } = *self.options;
        let mut candidates =
            Vec::from_iter((0..).zip(logits.iter().map(|&logit| f64::from(logit - greatest))));
        let likelier = |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if let Some(k) = top_k.filter(|k| (1..candidates.len()).contains(k)) {
            candidates.select_nth_unstable_by(k, likelier);
            candidates.truncate(k);
        }
        candidates.iter_mut().for_each(|(_, logit)| *logit = (*logit / temperature).exp());
        let total =
            |candidates: &[(u32, f64)]| candidates.iter().map(|(_, weight)| weight).sum::<f64>();
        // The position at which the weights so far reach `bound`.
        let reach = |candidates: &[(u32, f64)], mut bound: f64| {
            let position = candidates.iter().position(|(_, weight)| {
                bound -= weight;
                bound <= 0.0
            });
            position.unwrap_or(candidates.len() - 1)
        };
        if let Some(p) = top_p.filter(|&p| p < 1.0) {
            // The tokens below this weigh less than `1 - p` together, so they need no sorting.
            let (all, count) = (total(&candidates), candidates.len() as f64);
            candidates.retain(|&(_, weight)| weight >= ((1.0 - p) * all / count).min(1.0));
            candidates.sort_unstable_by(likelier);
            candidates.truncate(reach(&candidates, p * all) + 1);
        }
        candidates.retain(|&(_, weight)| weight > 0.0 && weight >= min_p.unwrap_or(0.0));
        candidates[reach(&candidates, self.random.f64() * total(&candidates))].0
    }
}

/// NaN if any is. The lanes let the loop vectorise.
fn greatest(logits: &[f32]) -> f32 {
    let larger = |a: f32, b: f32| if b > a || b.is_nan() { b } else { a };
    let mut lanes = [f32::NEG_INFINITY; 16];
    let (runs, rest) = logits.as_chunks::<16>();
    for run in runs {
        lanes = std::array::from_fn(|lane| larger(lanes[lane], run[lane]));
    }
    lanes.into_iter().chain(rest.iter().copied()).fold(f32::NEG_INFINITY, larger)
}
