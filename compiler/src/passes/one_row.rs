//! Slice pushdown: where only one position of an axis is read, the nodes before compute only that one.
//!
//! A transformer's classifier reads one token, so its last layer needs the others only as keys and values.

use std::collections::HashMap;

use knok_run_ir::rewrite::rewrite_nodes;
use knok_run_ir::{
    BinaryOp, Dim, Graph, GraphBuilder, Node, Op, Region, Result, SliceAxis, ValueId, element_count,
};

use super::quantised::dequantisation;

#[derive(Clone, PartialEq)]
struct Row {
    axis: usize,
    position: Dim,
}

pub(super) fn run(graph: Graph) -> Result<Graph> {
    let needed = needed_rows(&graph);
    let mut gemms =
        graph.body().nodes.iter().map(|&id| graph.node(id)).filter(|node| is_costly(&node.op));
    if !gemms.any(|node| needed.get(&node.results[0]).is_some_and(Option::is_some)) {
        return Ok(graph);
    }
    // The rows that have been computed alone, by the original values. The whole ones lose their readers.
    let mut rows = HashMap::new();
    rewrite_nodes(&graph, &mut |b, node, op, operands| {
        let known = |position: usize| rows.get(&node.operands[position]).copied();
        if picked_row(&graph, node).is_some() {
            return Ok(known(0));
        }
        let row = node.results.first().and_then(|result| needed.get(result)?.as_ref());
        let follows =
            is_costly(op) || (0..operands.len()).any(|position| known(position).is_some());
        let axes = row.filter(|_| follows).and_then(|row| operand_axes(&graph, node, row.axis));
        let Some((row, axes)) = row.zip(axes) else { return Ok(None) };
        let operand = |(position, axis): (usize, Option<usize>)| match (known(position), axis) {
            (Some(row), _) => Ok(row),
            (None, Some(axis)) => slice(b, operands[position], axis, &row.position),
            (None, None) => Ok(operands[position]),
        };
        let operands = axes.into_iter().enumerate().map(operand).collect::<Result<Vec<_>>>()?;
        let mut op = op.clone();
        if let Op::Reshape(shape) = &mut op {
            shape[row.axis] = 1.into();
        }
        rows.insert(node.results[0], b.op(op, &operands)?);
        Ok(None)
    })
}

fn is_costly(op: &Op) -> bool {
    matches!(op, Op::MatMul | Op::QuantisedMatMul { .. } | Op::Attention { .. })
}

/// For each value that the graph's body reads, the only row that it needs, if there is one.
fn needed_rows(graph: &Graph) -> HashMap<ValueId, Option<Row>> {
    let mut needed = HashMap::from_iter(graph.body().results.iter().map(|&value| (value, None)));
    for node in graph.body().nodes.iter().rev().map(|&id| graph.node(id)) {
        let own: Option<&Row> =
            node.results.first().and_then(|result| needed.get(result).and_then(Option::as_ref));
        let passed_on = own.and_then(|Row { axis, position }| {
            let row = |axis: Option<usize>| Some(Row { axis: axis?, position: position.clone() });
            Some(operand_axes(graph, node, *axis)?.into_iter().map(row).collect())
        });
        let rows: Vec<_> =
            picked_row(graph, node).map(|row| vec![Some(row)]).or(passed_on).unwrap_or_default();
        let inner = node.regions.iter().flat_map(|region| read_in(graph, region));
        for (position, value) in node.operands.iter().copied().chain(inner).enumerate() {
            let row = rows.get(position).cloned().flatten();
            let all = needed.entry(value).or_insert_with(|| row.clone());
            *all = row.filter(|row| all.as_ref() == Some(row));
        }
    }
    needed
}

fn read_in(graph: &Graph, region: &Region) -> Vec<ValueId> {
    let nodes = graph.walk(region);
    let regions = nodes.iter().flat_map(|node| &node.regions).chain([region]);
    let results = regions.flat_map(|region| &region.results);
    nodes.iter().flat_map(|node| &node.operands).chain(results).copied().collect()
}

/// The one row of its first operand that `node` takes.
fn picked_row(graph: &Graph, node: &Node) -> Option<Row> {
    let shape = &graph.ty(*node.operands.first()?).shape;
    let (axis, position) = match &node.op {
        Op::Gather { axis } if graph.ty(node.operands[1]).count().is(1) => {
            let index = Dim::from(i32::try_from(graph.splat(node.operands[1])? as i64).ok()?);
            (*axis, if index.always_at_most(&(-1).into()) { index + &shape[*axis] } else { index })
        }
        Op::Slice(cuts) => {
            let mut cut =
                (0..cuts.len()).filter(|&axis| cuts[axis] != SliceAxis::whole(&shape[axis]));
            let axis = cut.next().filter(|&axis| cuts[axis].size.is(1) && cut.next().is_none())?;
            (axis, cuts[axis].start.clone())
        }
        _ => return None,
    };
    // An index that is out of range stays a fault of its own node.
    let is_outside = position.always_at_most(&(-1).into()) || shape[axis].always_at_most(&position);
    // A size that data decides may not be known yet where the row is computed.
    let is_known = position.symbols().is_subset(&shape[axis].symbols());
    (is_known && !is_outside && !shape[axis].is(1)).then_some(Row { axis, position })
}

/// If each position along `axis` of the result depends only on the same one of the operands: the axis of each
/// operand that has those positions.
fn operand_axes(graph: &Graph, node: &Node, axis: usize) -> Option<Vec<Option<usize>>> {
    let (ty, first) = (graph.ty(node.results[0]), *node.operands.first()?);
    let (last, mut axes) = (ty.rank() - 1, vec![None; node.operands.len()]);
    axes[0] = Some(match &node.op {
        // The first would miss a zero divisor, and the integer kernels must see the second whole.
        Op::Binary(BinaryOp::Div | BinaryOp::Rem) if ty.element.is_integer() => return None,
        _ if is_costly(&node.op) && dequantisation(graph, first).is_some() => return None,
        Op::Bitcast(_) => return None,
        op if op.is_elementwise() => return Some(vec![Some(axis); axes.len()]),
        Op::LayerNorm { .. } | Op::RmsNorm { .. } if axis < last => axis,
        Op::MatMul | Op::QuantisedMatMul { .. }
            if axis + 1 == last || (axis < last && graph.ty(node.operands[1]).rank() == 2) =>
        {
            axis
        }
        Op::Attention { .. } if axis + 1 == last => {
            axes[3..].fill(Some(axis));
            axis
        }
        Op::Transpose(order) => order[axis],
        Op::Reshape(new) => {
            let old = &graph.ty(first).shape;
            let is_same = |&own: &usize| {
                old[own] == new[axis]
                    && element_count(&old[..own]) == element_count(&new[..axis])
                    && element_count(&old[own + 1..]) == element_count(&new[axis + 1..])
            };
            (0..old.len()).find(is_same)?
        }
        _ => return None,
    });
    Some(axes)
}

/// A broadcast stays one, so that a bias still fuses.
fn slice(b: &mut GraphBuilder, value: ValueId, axis: usize, position: &Dim) -> Result<ValueId> {
    let (mut shape, mut source) = (b.ty(value)?.shape.clone(), b.graph().before_broadcast(value));
    let small = b.ty(source)?.shape.clone();
    if let Some(own) =
        (axis + small.len()).checked_sub(shape.len()).filter(|&own| !small[own].is(1))
    {
        let mut cuts = Vec::from_iter(small.iter().map(SliceAxis::whole));
        cuts[own] = SliceAxis { start: position.clone(), size: 1.into(), step: 1 };
        source = b.op(Op::Slice(cuts), &[source])?;
    }
    shape[axis] = 1.into();
    b.broadcast(source, &shape)
}
