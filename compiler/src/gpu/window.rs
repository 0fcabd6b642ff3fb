//! Small pools and depthwise convolutions, with the window unrolled.
//!
//! With no loop and no padded copy, IREE fuses one with the elementwise nodes that follow.

use knok_run_ir::{Dim, ElementType, Op, Reduction, WindowAxis};

use super::{Gpu, tap_place};
use crate::cpu::is_depthwise;
use crate::kernel::{Code, MapKernel};
use crate::mlir::{self, Emitter, Index, Indexable, Number};
use crate::plan::{Candidate, Miss, Selection};

const MAX_TAPS: usize = 49;

#[derive(Debug)]
struct Unrolled {
    /// Nothing for a convolution, whose second input holds the weights.
    pool: Option<Reduction>,
    element: ElementType,
    spatial: Vec<Dim>,
    window: Vec<WindowAxis>,
    /// The place of each in the window.
    taps: Vec<Vec<usize>>,
}

pub(super) fn select<'g>(_: &Gpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (pool, window) = match &c.node.op {
        Op::Pool { reduction, window, .. } => (Some(*reduction), window),
        Op::Conv { window, groups, .. } if is_depthwise(c.shape(1), *groups) => (None, window),
        _ => return Err(Miss::NotApplicable),
    };
    let too_large = || Miss::Because(format!("the window is symbolic or has over {MAX_TAPS} taps"));
    let kernel = Unrolled {
        pool,
        element: c.element(),
        spatial: c.shape(0)[1..=window.len()].to_vec(),
        window: window.clone(),
        taps: taps(window).ok_or_else(too_large)?,
    };
    Ok(c.choose_alone(Code::map(kernel), &c.node.operands))
}

fn taps(window: &[WindowAxis]) -> Option<Vec<Vec<usize>>> {
    window.iter().try_fold(vec![Vec::new()], |taps, axis| {
        let size =
            axis.size.as_usize().filter(|size| size.saturating_mul(taps.len()) <= MAX_TAPS)?;
        let longer = taps.iter().flat_map(|tap| (0..size).map(|last| [&tap[..], &[last]].concat()));
        Some(longer.collect())
    })
}

impl MapKernel for Unrolled {
    fn name(&self) -> &'static str {
        if self.pool.is_some() { "pool" } else { "depthwise" }
    }

    fn element<'c>(
        &self,
        e: &'c Emitter<'c>,
        inputs: &[Indexable<'c>],
        position: &[Index<'c>],
    ) -> Number<'c> {
        let reduction = self.pool.unwrap_or(Reduction::Sum);
        let identity = e.splat(reduction.identity(self.element), self.element, 1);
        let channel = position[position.len() - 1];
        let add = |accumulator: Number<'c>, tap: &Vec<usize>| {
            let (mut place, mut is_inside) = (position.to_vec(), None);
            for (i, axis) in self.window.iter().enumerate() {
                let at = [place[1 + i], e.index(tap[i])];
                place[1 + i] = tap_place(axis, at, &self.spatial[i], &mut is_inside);
            }
            let x = inputs[0].at(e, &place);
            let x = is_inside.map_or(x, |is_inside| identity.unless(is_inside, x));
            let Some(weights) = inputs.get(1) else {
                return mlir::apply(&Op::Binary(reduction.combiner()), &[x, accumulator]);
            };
            let place = tap.iter().chain([&0]).map(|&at| e.index(at)).chain([channel]);
            x.mul_add(weights.at(e, &Vec::from_iter(place)), accumulator)
        };
        self.taps.iter().fold(identity, add)
    }
}
