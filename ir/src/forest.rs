//! [`Op::Forest`]: the layout of its nodes, and its meaning in terms of primitives.

use crate::ElementType::{I32, I64, U32, U64};
use crate::expr::v;
use crate::{GraphBuilder, Result, ValueId};

/// The columns of a node. It leads to node `child + 1` if `key - low`, without sign, is below `span`,
/// and otherwise to node `child`. A leaf has a span of zero and is its own child.
pub const COLUMNS: usize = 4;
/// For a leaf, its row of the weights.
pub const LOW: usize = 0;
pub const SPAN: usize = 1;
/// The column of the keys that the node tests.
pub const FEATURE: usize = 2;
pub const CHILD: usize = 3;

pub(crate) fn expand(
    b: &mut GraphBuilder,
    [keys, nodes, roots, weights]: [ValueId; 4],
    depth: usize,
) -> Result<ValueId> {
    let (rows, groups) = (b.ty(keys)?.shape[0].clone(), b.ty(roots)?.shape.clone());
    let unsigned = if b.ty(keys)?.element == I32 { U32 } else { U64 };
    let of = |column: usize, at: ValueId| v(nodes).pick(1, column).gather(at, 0);
    let start = v(roots).flat().broadcast([rows.clone(), b.ty(roots)?.count()]).build(b)?;
    let first = v(0).convert(I64).build(b)?;
    let end = b.while_loop(
        &[first, start],
        |b, state| v(state[0]).less(depth).build(b),
        |b, state| {
            let at = state[1];
            let offset = v(keys).gather_in_rows(of(FEATURE, at).convert(I64)) - of(LOW, at);
            let is_inside = offset.bitcast(unsigned).less(of(SPAN, at).bitcast(unsigned));
            let next = of(CHILD, at) + is_inside.convert(b.ty(at)?.element);
            Ok(vec![(v(state[0]) + 1).build(b)?, next.build(b)?])
        },
    )?;
    v(weights)
        .gather(of(LOW, end[1]).reshape([rows].into_iter().chain(groups)), 0)
        .sum([2])
        .build(b)
}
