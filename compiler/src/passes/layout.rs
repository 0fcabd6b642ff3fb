//! Puts channels last in convolutions and pools, and in whatever lies between them.
//!
//! Each such node is wrapped in a transpose and its inverse. `simplify` then cancels the pairs that
//! meet, which leaves transposes only at the edges.

use std::collections::HashSet;

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, GraphBuilder, Layout, Op, Result, ValueId};

pub(super) fn run(graph: &Graph) -> Result<Graph> {
    // The results that are transposes of a value with channels last.
    let mut wrapped = HashSet::new();
    rewrite(graph, &mut |b, op, operands| {
        let follows = operands.iter().any(|operand| wrapped.contains(operand));
        let starts = matches!(
            op,
            Op::Conv { layout: Layout::ChannelsFirst, .. }
                | Op::Pool { layout: Layout::ChannelsFirst, .. }
        );
        match op {
            // The model itself has channels last here.
            Op::Transpose(order)
                if order.len() > 2
                    && *order == new_places(order.len())
                    && (order.len() > 3 || is_unwrapped(b.graph(), operands[0], &wrapped)) =>
            {
                b.op(op.clone(), operands).inspect(|&value| wrapped.extend([value])).map(Some)
            }
            Op::Reduce { .. } if follows => reduce(b, op, operands[0]),
            _ if starts || follows => {
                Ok(wrap(b, op, operands)?.inspect(|&value| wrapped.extend([value])))
            }
            _ => Ok(None),
        }
    })
}

/// Whether `value` is a wrapped one with its channels put last again, and then moved within the other
/// axes. With three axes, nothing else tells which side of a transpose has them last.
fn is_unwrapped(graph: &Graph, mut value: ValueId, wrapped: &HashSet<ValueId>) -> bool {
    loop {
        value = match graph.definition(value) {
            Some((Op::Transpose(order), &[x]))
                if order.last() != Some(&(order.len().max(1) - 1)) =>
            {
                return wrapped.contains(&x) && *order == channels_last(order.len());
            }
            Some((op, &[x, ..]))
                if op.is_view() || matches!(op, Op::Pad(_) | Op::Concat { .. }) =>
            {
                x
            }
            _ => return false,
        }
    }
}

fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Where each axis of the channels-first order ends up.
fn new_places(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

fn reordered<T: Clone>(items: &[T]) -> Vec<T> {
    channels_last(items.len()).into_iter().map(|axis| items[axis].clone()).collect()
}

fn wrap(b: &mut GraphBuilder, op: &Op, operands: &[ValueId]) -> Result<Option<ValueId>> {
    let rank = b.ty(operands[0])?.rank();
    let layout = Layout::ChannelsLast;
    let op = match op.clone() {
        Op::Conv { window, groups, layout: Layout::ChannelsFirst } => {
            Op::Conv { window, groups, layout }
        }
        Op::Pool { reduction, window, layout: Layout::ChannelsFirst } => {
            Op::Pool { reduction, window, layout }
        }
        Op::Concat { axis } => Op::Concat { axis: new_places(rank)[axis] },
        Op::Slice(axes) => Op::Slice(reordered(&axes)),
        Op::Pad(padding) => Op::Pad(reordered(&padding)),
        Op::Gather { axis } if rank > 2 && b.ty(operands[1])?.rank() == 1 => {
            Op::Gather { axis: new_places(rank)[axis] }
        }
        op if op.is_elementwise() => op,
        _ => return Ok(None),
    };
    let mut moved = Vec::new();
    for (position, &operand) in operands.iter().enumerate() {
        moved.push(match (&op, position) {
            (Op::Pad(_) | Op::Gather { .. }, 1) => operand,
            (Op::Conv { .. }, 1) => {
                b.transpose(operand, &(2..rank).chain([1, 0]).collect::<Vec<_>>())?
            }
            _ => b.transpose(operand, &channels_last(rank))?,
        });
    }
    let result = b.op(op, &moved)?;
    b.transpose(result, &new_places(rank)).map(Some)
}

/// A reduction needs no transpose after it if the axes that remain keep their order.
fn reduce(b: &mut GraphBuilder, op: &Op, x: ValueId) -> Result<Option<ValueId>> {
    let Op::Reduce { reduction, axes } = op else { return Ok(None) };
    let rank = b.ty(x)?.rank();
    if !channels_last(rank).iter().filter(|axis| !axes.contains(axis)).is_sorted() {
        return Ok(None);
    }
    let moved = b.transpose(x, &channels_last(rank))?;
    let axes: Vec<isize> = axes.iter().map(|&axis| new_places(rank)[axis] as isize).collect();
    b.reduce(*reduction, moved, &axes, false).map(Some)
}
