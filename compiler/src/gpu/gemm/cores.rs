//! A tile of `f16` operands on NVIDIA's tensor cores, accumulated in `f32`. Each warp has a quarter of it.

use knok_run_ir::ElementType::{F16, F32};

use super::tiled::{Block, DEPTH};
use crate::gpu::family::Tile;
use crate::mlir::{Index, Number, QUAD, Value};

pub(super) const TILE: Tile = Tile { threads: [8, 16], accumulators: [8, 1] };

const SIDE: usize = 64;
const WARP: usize = 32;
const FRAGMENT: usize = 16;

/// A fragment must start at a multiple of 32 bytes, and its rows be a multiple of 16 bytes apart.
const ROW: usize = DEPTH + 8;

pub(super) fn multiply<'c>(block: &Block<'_, 'c>) {
    let (e, gemm) = (block.operands.frame.e, block.operands.gemm);
    let (operands, results) =
        ([(); 2].map(|()| e.shared(F16, [SIDE, ROW], 1)), e.shared(F32, [SIDE, SIDE], 1));
    let warp = e.thread() / WARP;
    let starts =
        [warp / 2, warp % 2].map(|half| [0, FRAGMENT].map(|start| half * (SIDE / 2) + start));
    let fragment = |element: &str, role: &str| {
        e.ty(&format!("!gpu.mma_matrix<16x16x{element}, \"{role}Op\">"))
    };
    let place = |memory: Value<'c>, row: Index<'c>, column: Index<'c>| {
        vec![memory, row.value(), column.value()]
    };

    let zero = e.op("gpu.subgroup_mma_constant_matrix", &[e.splat(0.0, F32, 1).value]);
    let zeros = vec![e.number(zero.result(fragment("f32", "C")), F32, 1); 4];
    let sums = e.fold((0, &gemm.depth()), DEPTH, zeros, |k, sums| {
        block.stage(k, |operand, line, quad, values| {
            for (step, value) in values.iter().enumerate() {
                let at = place(operands[operand], line, quad * QUAD + step);
                e.op("memref.store", &[vec![value.value], at].concat()).done();
            }
        });
        e.barrier();
        let [data, weights] = [(0, "A"), (1, "B")].map(|(operand, role)| {
            starts[operand].map(|line| {
                let load = e.op(
                    "gpu.subgroup_mma_load_matrix",
                    &place(operands[operand], line, e.index(0)),
                );
                // A line of the weights is a column.
                let load = if operand == 1 { load.attribute("transpose", "unit") } else { load };
                load.attribute("leadDimension", &format!("{ROW} : index"))
                    .result(fragment("f16", role))
            })
        });
        let add = |(number, sum): (usize, Number<'c>)| {
            let product = e.op(
                "gpu.subgroup_mma_compute",
                &[data[number / 2], weights[number % 2], sum.value],
            );
            let product = product.attribute("b_transpose", "unit");
            Number { value: product.result(fragment("f32", "C")), ..sum }
        };
        let sums = sums.into_iter().enumerate().map(add).collect();
        e.barrier();
        sums
    });
    for (number, sum) in sums.into_iter().enumerate() {
        let at = place(results, starts[0][number / 2], starts[1][number % 2]);
        let store = e.op("gpu.subgroup_mma_store_matrix", &[vec![sum.value], at].concat());
        store.attribute("leadDimension", &format!("{SIDE} : index")).done();
    }
    e.barrier();
    e.each((e.thread(), SIDE * SIDE), TILE.thread_count(), |slot| {
        let (row, column) = (slot / SIDE, slot % SIDE);
        let sum = e.op("memref.load", &place(results, row, column)).result(e.ty("f32"));
        block.store(row, column, e.number(sum, F32, 1));
    });
}
