//! Schedule hints for GEMMs and convolutions. They change the speed, and no more than the rounding of
//! the result.

use std::fmt;

use crate::op::worded;
use crate::{ElementType, Graph, Node, Op, WindowAxis};

/// Each row of a tile holds an address, and there are few general registers.
pub const MAX_TILE_ROWS: usize = 8;
pub const MAX_TILE_VECTORS: usize = 4;

worded! {
    /// The kind of backend that a schedule is for.
    Processor {
        Cpu = "cpu",
        Gpu = "gpu",
    }
}

worded! {
    /// How a convolution is computed.
    Algorithm {
        Direct = "direct",
        /// A 1x1 convolution in the kernel of the depthwise one that reads it.
        Fused = "fused",
        /// Winograd's method, with so many results along each axis of a patch.
        Winograd2 = "winograd2",
        Winograd3 = "winograd3",
        Winograd4 = "winograd4",
    }
}

/// The most taps that Winograd takes on each of so many `axes`. More would round too much, and the errors of
/// two axes multiply.
fn most_taps(patch_side: usize, stride: usize, axes: usize) -> usize {
    if axes > 1 { stride + 2 } else { stride * (7 - patch_side) }
}

impl Algorithm {
    pub const WINOGRAD: [Self; 3] = [Self::Winograd2, Self::Winograd3, Self::Winograd4];

    pub fn patch_side(self) -> Option<usize> {
        Self::WINOGRAD.iter().position(|&own| own == self).map(|position| position + 2)
    }

    /// Whether it can compute a convolution of one group with this window.
    pub fn suits(self, window: &[WindowAxis]) -> bool {
        let Some(side) = self.patch_side() else {
            let is_pointwise = window.iter().all(|axis| axis.size.is(1) && axis.stride == 1);
            return self == Self::Direct || (window.len() == 2 && is_pointwise);
        };
        let wide = Vec::from_iter(window.iter().filter(|axis| !axis.size.is(1)));
        let has_transform = |axis: &&WindowAxis| {
            let taps = axis.stride + 1..=most_taps(side, axis.stride, wide.len());
            axis.dilation == 1 && axis.size.as_usize().is_some_and(|size| taps.contains(&size))
        };
        window.len() <= 2
            && !wide.is_empty()
            && wide.iter().all(|axis| axis.stride <= 2 && has_transform(axis))
    }
}

/// What is left open is the compiler's choice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    pub algorithm: Option<Algorithm>,
    /// The rows of accumulators that stay in registers, and the vectors in each.
    pub tile: Option<[usize; 2]>,
}

/// One node's, by [`Processor`].
pub type Schedules = [Schedule; 2];

impl Schedule {
    /// Fails for what no machine could do with `node`.
    pub fn verify(self, graph: &Graph, node: &Node, processor: Processor) -> Result<(), String> {
        if let Some([rows, vectors]) = self.tile
            && !((1..=MAX_TILE_ROWS).contains(&rows) && (1..=MAX_TILE_VECTORS).contains(&vectors))
        {
            return Err(format!(
                "a tile has 1 to {MAX_TILE_ROWS} rows and 1 to {MAX_TILE_VECTORS} vectors"
            ));
        }
        if let Op::Conv { groups, layout, .. } = node.op {
            let (outputs, _, inputs) = layout.split_weights(&graph.ty(node.operands[1]).shape);
            if groups > 1 && inputs.is(1) && outputs.is(groups as i64) {
                return Err("a depthwise convolution has no schedule".to_owned());
            }
        }
        let Some(algorithm) = self.algorithm.filter(|&own| own != Algorithm::Direct) else {
            return Ok(());
        };
        let fits =
            matches!(&node.op, Op::Conv { window, groups: 1, .. } if algorithm.suits(window));
        let window = match algorithm.patch_side() {
            Some(side) => {
                let [alone, paired] = [1, 2].map(|axes| {
                    let [plain, strided] = [1, 2].map(|stride| most_taps(side, stride, axes));
                    format!("2 to {plain} taps (3 to {strided} with stride 2)")
                });
                format!("no dilation, and {alone} on one axis or {paired} on two")
            }
            None => "a 1x1 window and no stride".to_owned(),
        };
        let word = algorithm.word();
        match processor {
            Processor::Gpu => Err(format!("a GPU has no algorithm `{word}`, only `direct`")),
            _ if fits && graph.ty(node.results[0]).element.accumulator() == ElementType::F32 => {
                Ok(())
            }
            _ => Err(format!(
                "`{word}` is for a convolution of f32, f16 or bf16 with one group, {window}"
            )),
        }
    }
}

/// As in the text form: `algorithm=direct tile=[6,4]`.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let algorithm = self.algorithm.map(|algorithm| format!("algorithm={}", algorithm.word()));
        let tile = self.tile.map(|tile| format!("tile={}", crate::text::list(tile)));
        f.write_str(&Vec::from_iter(algorithm.into_iter().chain(tile)).join(" "))
    }
}
