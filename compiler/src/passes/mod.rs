//! Rewrites of the graph before it is lowered.

mod attention;
mod expand;
mod gelu;
mod integers;
mod layer_norm;
mod layout;
mod mean;
mod narrow;
mod pattern;
mod pin;
mod share;
mod simplify;
mod softmax;
mod stages;
mod trim;
mod widen;

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Result};

use crate::Target;

/// Runs every pass. What remains is what the lowering for `target` handles.
pub fn optimise(graph: &Graph, target: &Target) -> Result<Graph> {
    let graph = share::run(&simplify::run(&pin::run(graph))?)?;
    let graph = rewrite(&graph, &mut |b, op, operands| {
        // GELU comes last, since it takes every product.
        let rules = [
            mean::recognise,
            layer_norm::recognise,
            attention::recognise,
            softmax::recognise,
            trim::rule,
            gelu::recognise,
        ];
        rules.iter().find_map(|rule| rule(b, op, operands).transpose()).transpose()
    })?;
    let graph = rewrite(&graph, &mut widen::rule)?;
    let graph = expand::run(graph, target)?;
    let graph = layout::run(&graph)?;
    let mut graph = simplify::run(&graph)?;
    if let Some(cpu) = target.kernel_cpu().filter(|_| integers::applies(&graph)) {
        graph = simplify::run(&rewrite(&graph, &mut |b, op, x| integers::rule(b, op, x, cpu))?)?;
    }
    let graph = narrow::run(expand::quantised(share::run(&graph)?, target)?, target)?;
    if target.is_gpu() { rewrite(&graph, &mut stages::rule) } else { Ok(graph) }
}
