//! Makes a constant of each symbol that the conditions allow only one size, such as the channels
//! that a convolution reads. Exporters leave many of those symbolic, and kernels want them known.

use knok_run_ir::{Bindings, Condition, Graph, rewrite};

pub(super) fn run(graph: &Graph) -> Graph {
    let sizes: Bindings = graph.signature().conditions.iter().filter_map(solution).collect();
    // Conditions that contradict each other fail each call, with their node's name.
    rewrite::pin(graph, &sizes).unwrap_or_else(|_| graph.clone())
}

/// Never zero, since an input that is known to be empty is not passed.
fn solution(condition: &Condition) -> Option<(String, i64)> {
    let Condition { left, right, equal: true, .. } = condition else { return None };
    let (symbol, size) = if left.as_symbol().is_some() { (left, right) } else { (right, left) };
    Some((symbol.as_symbol()?.to_owned(), size.as_constant().filter(|&size| size > 0)?))
}
