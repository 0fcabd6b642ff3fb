//! Tells trained filters from those whose results Winograd's rounding error would spoil.

use knok_run_ir::Tensor;

use crate::cpu::gemm::floats;

/// A filter that is this much smaller than its peers does not see its input channel.
const NEGLIGIBLE: f32 = 1.0 / 1024.0;

/// An output channel that is this much smaller than the largest is dead.
const DEAD: f32 = NEGLIGIBLE * NEGLIGIBLE;

/// Weights that are whole multiples of a power of two, up to this many, give exact direct sums.
const MOST_STEPS: f32 = 1024.0;

/// What the weights of one output channel have in common.
#[derive(Clone)]
struct Channel {
    least: f32,
    greatest: f32,
    /// The largest power of two that divides them all.
    step: f32,
}

/// Whether `[.., inputs, outputs]` weights look trained: every output channel adds terms of both signs
/// that are rounded anyway, and from most input channels and most taps.
pub(super) fn are_generic(weights: &Tensor) -> bool {
    let &[.., inputs, outputs] = weights.shape() else { return false };
    let mut channels = vec![Channel { least: 0.0, greatest: 0.0, step: f32::INFINITY }; outputs];
    let mut by_input = vec![0.0_f32; inputs * outputs];
    let (mut by_tap, mut values) = (vec![0.0_f32; weights.len() / inputs], floats(weights));
    for of_tap in by_tap.chunks_mut(outputs) {
        for of_input in by_input.chunks_mut(outputs) {
            let sizes = of_input.iter_mut().zip(&mut *of_tap);
            for ((channel, sizes), weight) in channels.iter_mut().zip(sizes).zip(&mut values) {
                channel.add(weight);
                (*sizes.0, *sizes.1) = (sizes.0.max(weight.abs()), sizes.1.max(weight.abs()));
            }
        }
    }
    let largest = channels.iter().map(Channel::size).fold(0.0, f32::max);
    let live = Vec::from_iter((0..outputs).filter(|&o| channels[o].size() > largest * DEAD));
    let shares = |sizes: &[f32]| {
        Vec::from_iter(live.iter().map(|&output| sizes[output] / channels[output].size()))
    };
    live.iter().all(|&output| channels[output].is_generic())
        && [by_input, by_tap]
            .iter()
            .all(|own| is_dense(own.chunks(outputs).map(shares), live.len()))
}

impl Channel {
    fn add(&mut self, weight: f32) {
        (self.least, self.greatest) = (self.least.min(weight), self.greatest.max(weight));
        let bits = weight.abs().to_bits();
        let without_last_bit = if bits << 9 == 0 { 0 } else { bits & (bits - 1) };
        if bits != 0 {
            self.step = self.step.min(weight.abs() - f32::from_bits(without_last_bit));
        }
    }

    fn size(&self) -> f32 {
        self.greatest.max(-self.least)
    }

    /// A filter of one sign counts or averages, and never cancels on data of one sign.
    fn is_generic(&self) -> bool {
        let has_exact_sums = self.step >= 1.0 || self.size() <= self.step * MOST_STEPS;
        self.least < 0.0 && self.greatest > 0.0 && !has_exact_sums
    }
}

/// The kernel finds a tile whose range is too wide by a vote of the output channels, so most of them
/// must see the same inputs. `shares` has, for each input channel or tap, its weight within each output.
fn is_dense(shares: impl Iterator<Item = Vec<f32>>, outputs: usize) -> bool {
    let (mut live_inputs, mut unseen_inputs) = (0, vec![0; outputs]);
    for shares in shares {
        let largest = shares.iter().copied().fold(0.0, f32::max);
        if largest <= NEGLIGIBLE {
            continue;
        }
        let is_unseen = || shares.iter().map(|&share| share < largest * NEGLIGIBLE);
        if 3 * is_unseen().filter(|&unseen| unseen).count() > outputs {
            return false;
        }
        live_inputs += 1;
        for (count, unseen) in unseen_inputs.iter_mut().zip(is_unseen()) {
            *count += usize::from(unseen);
        }
    }
    unseen_inputs.iter().all(|&count| 2 * count <= live_inputs)
}
