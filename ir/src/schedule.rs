//! Schedule hints for GEMMs and convolutions. They change the speed, and no more than the rounding of
//! the result.

use std::fmt;

use crate::op::worded;
use crate::{ElementType, Graph, Node, Op};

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
        /// Winograd's F(2, 3).
        Winograd2 = "winograd2",
        /// Winograd's F(4, 3).
        Winograd4 = "winograd4",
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
        let taps = if algorithm == Algorithm::Fused { 1 } else { 3 };
        let fits = matches!(&node.op, Op::Conv { window, groups: 1, .. } if window.len() == 2
        && window.iter().all(|axis| {
            axis.size.is(taps) && axis.stride == 1 && (axis.dilation == 1 || taps == 1)
        }));
        let word = algorithm.word();
        match processor {
            Processor::Gpu => Err(format!("a GPU has no algorithm `{word}`, only `direct`")),
            _ if fits && graph.ty(node.results[0]).element.accumulator() == ElementType::F32 => {
                Ok(())
            }
            _ => Err(format!(
                "`{word}` is for a {taps}x{taps} convolution of f32, f16 or bf16 with one group, no stride and no dilation"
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
