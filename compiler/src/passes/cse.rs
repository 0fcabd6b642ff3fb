//! Common subexpression elimination. Exports repeat their masks in every layer.

use std::collections::HashMap;

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Result, ValueId};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    let mut made: HashMap<(String, Vec<ValueId>), ValueId> = HashMap::new();
    rewrite(graph, &mut |b, op, operands| {
        // The text of a large constant is its hash.
        let key = (format!("{op:?}"), operands.to_vec());
        // A value whose region has ended has no type any more.
        if let Some(&earlier) = made.get(&key).filter(|&&earlier| b.ty(earlier).is_ok()) {
            return Ok(Some(earlier));
        }
        let value = b.op(op.clone(), operands)?;
        made.insert(key, value);
        Ok(Some(value))
    })
}
