//! Computes the logits of the last position only, by moving a slice up to the data of their matmul.

use std::collections::HashMap;

use knok_run_ir::expr::v;
use knok_run_ir::{Dim, GraphBuilder, Op, Result, ValueId, element_count};

/// Bounds the elementwise nodes after the matmul.
const MOST_DEPTH: usize = 32;

/// The last row of `value`, as a matrix.
pub(super) fn of(b: &mut GraphBuilder, value: ValueId) -> Result<ValueId> {
    Search { b, found: HashMap::new() }.last_row(value, MOST_DEPTH)
}

struct Search<'b> {
    b: &'b mut GraphBuilder,
    found: HashMap<ValueId, ValueId>,
}

impl Search<'_> {
    fn last_row(&mut self, value: ValueId, depth: usize) -> Result<ValueId> {
        if let Some(&row) = self.found.get(&value) {
            return Ok(row);
        }
        let shape = self.b.ty(value)?.shape.clone();
        let (outer, columns) = shape.split_at(shape.len() - 1);
        let (rows, columns) = (element_count(outer), &columns[0]);
        // With a constant of one, the matmul would pack its weights differently from the model's own, and a
        // bundle would hold both.
        let last = rows.minimum(1);
        let row = match self.before(value, [&last, columns], depth)? {
            Some(row) => row,
            None => {
                v(value).reshape([&rows, columns]).slice(0, &rows - &last, last).build(self.b)?
            }
        };
        Ok(*self.found.entry(value).or_insert(row))
    }

    /// The row from those of the operands, if `value` has the same rows as they.
    fn before(
        &mut self,
        value: ValueId,
        shape: [&Dim; 2],
        depth: usize,
    ) -> Result<Option<ValueId>> {
        let graph = self.b.graph();
        let Some(node) = graph.producer(value).filter(|_| depth > 0).cloned() else {
            return Ok(None);
        };
        let (op, mut operands) = (node.op, node.operands);
        let Some(first) = operands.first().map(|&x| graph.ty(x).clone()) else { return Ok(None) };
        let is_one_matrix = operands.get(1).is_some_and(|&weights| graph.ty(weights).rank() == 2);
        match op {
            Op::Reshape(_) if first.shape.last() == Some(shape[1]) => {
                return self.last_row(operands[0], depth - 1).map(Some);
            }
            Op::Broadcast(_) if first.shape.iter().rev().skip(1).all(|size| size.is(1)) => {
                return v(operands[0]).flat().broadcast(shape).build(self.b).map(Some);
            }
            Op::MatMul | Op::QuantisedMatMul { .. } if is_one_matrix => {
                // The integer kernels need to see the codes of quantised data.
                let is_quantised =
                    matches!(graph.definition(operands[0]), Some((Op::Dequantize, _)));
                operands[0] = self.last_row(operands[0], is_quantised.into())?;
            }
            _ if op.is_elementwise() => {
                for operand in &mut operands {
                    let is_spread = self.b.graph().before_broadcast(*operand) != *operand;
                    *operand = self.last_row(*operand, (depth - 1).max(is_spread.into()))?;
                }
            }
            _ => return Ok(None),
        }
        self.b.set_source(node.source);
        self.b.op(op, &operands).map(Some)
    }
}
