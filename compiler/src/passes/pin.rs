//! Makes a constant of each symbol that the conditions allow only one size, such as the channels
//! that a convolution reads. Exporters leave many of those symbolic, and kernels want them known.

use knok_run_ir::{Graph, rewrite};

pub(super) fn run(graph: Graph) -> Graph {
    let mut sizes = graph.signature().settled_sizes();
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
