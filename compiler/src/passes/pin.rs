//! Makes a constant of each symbol that the conditions allow only one size, such as the channels
//! that a convolution reads. Exporters leave many of those symbolic, and kernels want them known.

use knok_run_ir::{Bindings, Condition, Graph, rewrite};

pub(super) fn run(graph: Graph) -> Graph {
    let mut sizes: Bindings = graph.signature().conditions.iter().filter_map(solution).collect();
    // An input that is empty and has no symbol is not passed, and the call must stay the same.
    for port in graph.inputs().iter().filter(|port| port.ty.is_empty()) {
        sizes.retain(|name, _| port.ty.shape.iter().all(|size| !size.symbols().contains(name)));
    }
    if sizes.is_empty() {
        return graph;
    }
    // Conditions that contradict each other fail each call, with their node's name.
    rewrite::pin(&graph, &sizes).unwrap_or(graph)
}

/// Never zero, which would make an input empty.
fn solution(condition: &Condition) -> Option<(String, i64)> {
    let Condition { left, right, equal: true, .. } = condition else { return None };
    let (symbol, size) = if left.as_symbol().is_some() { (left, right) } else { (right, left) };
    Some((symbol.as_symbol()?.to_owned(), size.as_constant().filter(|&size| size > 0)?))
}
