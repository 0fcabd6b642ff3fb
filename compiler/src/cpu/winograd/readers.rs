//! Finds the values whose readers would magnify Winograd's rounding error.
//!
//! That error is absolute: it follows the size of a result's neighbours, and equal windows do not
//! give equal results. Sums and products of many terms hide it. A comparison, a rounding or a pole
//! does not.

use std::collections::{HashMap, HashSet};

use knok_run_ir::{BinaryOp, Comparison, Graph, Node, Op, Reduction, UnaryOp, ValueId};

/// How far the branches of a select are searched for the value that its condition compares.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Hazard {
    /// The result jumps, as that of a comparison or a cast to an integer.
    Step,
    /// The result needs the relative accuracy of a small operand, as a logarithm does.
    Pole,
}

/// The values from which an error reaches such a reader.
pub(super) fn sensitive_values(graph: &Graph) -> HashSet<ValueId> {
    let nodes = graph.walk(graph.body());
    let mut waiting = Vec::from_iter(nodes.iter().flat_map(|node| hazards(graph, node)));
    waiting.extend(compared(graph, &graph.body().results));
    let carried = carried_values(&nodes);
    let mut found = HashSet::new();
    while let Some((value, hazard)) = waiting.pop() {
        if !graph.ty(value).in_parts().element.is_float() || !found.insert((value, hazard)) {
            continue;
        }
        let producer = graph.producer(value).filter(|node| passes_on(&node.op, hazard));
        let operands = producer.into_iter().flat_map(|node| &node.operands);
        let sources = operands.chain(carried.get(&value).into_iter().flatten());
        waiting.extend(sources.map(|&source| (source, hazard)));
    }
    found.into_iter().map(|(value, _)| value).collect()
}

/// The operands that `node` is sensitive to.
fn hazards(graph: &Graph, node: &Node) -> Vec<(ValueId, Hazard)> {
    use UnaryOp::{Ceil, Floor, Log, Log1p, Round, Sign, Sqrt};
    let operands = &node.operands[..];
    let each = |values: &[ValueId], hazard| values.iter().map(|&x| (x, hazard)).collect();
    let mut own: Vec<_> = match &node.op {
        Op::Unary(Floor | Ceil | Round | Sign) | Op::Binary(BinaryOp::Rem) => {
            each(operands, Hazard::Step)
        }
        Op::Bitcast(_) | Op::Sort { .. } => each(operands, Hazard::Step),
        Op::Convert(to) if !to.is_float() || to.is_narrow() => each(operands, Hazard::Step),
        Op::Unary(Sqrt | Log | Log1p) => each(operands, Hazard::Pole),
        Op::Binary(BinaryOp::Pow) => each(&operands[..1], Hazard::Pole),
        Op::Binary(BinaryOp::Div) => each(&operands[1..], Hazard::Pole),
        Op::Select if is_piecewise_activation(graph, operands) => return Vec::new(),
        _ => Vec::new(),
    };
    own.extend(compared(graph, operands));
    own.extend(node.regions.iter().flat_map(|region| compared(graph, &region.results)));
    own
}

/// Both sides of each comparison among `values`. A comparison counts where it is read, which tells
/// an activation from a threshold.
fn compared(graph: &Graph, values: &[ValueId]) -> Vec<(ValueId, Hazard)> {
    let producers = values.iter().filter_map(|&value| graph.producer(value));
    let comparisons = producers.filter(|node| matches!(node.op, Op::Compare(_)));
    comparisons.flat_map(|node| &node.operands).map(|&side| (side, Hazard::Step)).collect()
}

/// Whether a select picks a function of `x` by which side of a constant `x` is on, as LeakyRelu does.
fn is_piecewise_activation(graph: &Graph, select: &[ValueId]) -> bool {
    let Some((Op::Compare(comparison), &[x, bound])) = graph.definition(select[0]) else {
        return false;
    };
    let is_continuous = |&branch: &ValueId| {
        is_function_of(graph, branch, x, MAX_DEPTH) || graph.splat(branch) == graph.splat(bound)
    };
    !matches!(comparison, Comparison::Equal | Comparison::NotEqual)
        && graph.splat(bound).is_some()
        && select[1..].contains(&x)
        && select[1..].iter().all(is_continuous)
}

fn is_function_of(graph: &Graph, value: ValueId, x: ValueId, depth: usize) -> bool {
    let through = |node: &Node| {
        node.op.is_elementwise()
            && node.operands.iter().any(|&operand| is_function_of(graph, operand, x, depth - 1))
    };
    value == x || (depth > 0 && graph.producer(value).is_some_and(through))
}

/// Whether the error of an operand is still Winograd's own in the result, and as hazardous.
fn passes_on(op: &Op, hazard: Hazard) -> bool {
    match op {
        Op::MatMul | Op::QuantisedMatMul { .. } | Op::Conv { .. } | Op::Attention { .. } => false,
        Op::LayerNorm { .. } | Op::RmsNorm { .. } => false,
        Op::Reduce { reduction: Reduction::Sum | Reduction::Mean, .. } => false,
        // These turn an absolute error into a relative one.
        Op::Unary(UnaryOp::Exp | UnaryOp::Sigmoid) | Op::Softmax { .. } => hazard == Hazard::Step,
        _ => true,
    }
}

/// For the results and parameters of branches and loops, the values that they may stand for.
fn carried_values(nodes: &[&Node]) -> HashMap<ValueId, Vec<ValueId>> {
    let mut carried = HashMap::<_, Vec<_>>::new();
    for node in nodes {
        let (bodies, start) = match node.op {
            Op::If(_) => (&node.regions[..], None),
            Op::While(_) => (&node.regions[1..], Some(&node.operands)),
            _ => continue,
        };
        for places in node.regions.iter().map(|region| &region.parameters).chain([&node.results]) {
            for sources in bodies.iter().map(|body| &body.results).chain(start) {
                for (&place, &source) in places.iter().zip(sources) {
                    carried.entry(place).or_default().push(source);
                }
            }
        }
    }
    carried
}
