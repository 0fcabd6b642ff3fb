//! Rewrites of the graph before it is lowered.

mod attention;
mod cse;
mod demote;
mod expand;
mod gelu;
mod integers;
mod layer_norm;
mod layout;
mod mean;
mod one_row;
mod pattern;
mod pin;
mod quantised;
mod requantise;
mod reshape_for_cpu;
mod simplify;
mod softmax;
mod split_pad;
mod stages;
mod trim;
mod widen;
mod zero_point;

use knok_run_ir::rewrite::rewrite;
use knok_run_ir::{Graph, Result};

use crate::Target;

/// One rewrite of a whole graph.
pub struct Pass {
    pub name: &'static str,
    /// Whether the lowering relies on it. The others only make the code faster.
    pub is_needed: bool,
    pub run: fn(Graph, &Target) -> Result<Graph>,
}

const fn needed(name: &'static str, run: fn(Graph, &Target) -> Result<Graph>) -> Pass {
    Pass { name, is_needed: true, run }
}

const fn optional(name: &'static str, run: fn(Graph, &Target) -> Result<Graph>) -> Pass {
    Pass { name, is_needed: false, run }
}

/// In the order in which they run.
pub const PASSES: &[Pass] = &[
    optional("pin", |graph, _| Ok(pin::run(graph))),
    optional("simplify", |graph, _| simplify::run(&graph)),
    optional("cse", |graph, _| cse::run(&graph)),
    optional("recognise", |graph, _| recognise(&graph)),
    optional("one_row", |graph, _| one_row::run(graph)),
    needed("widen", |graph, _| rewrite(&graph, &mut widen::rule)),
    needed("expand", expand::layers),
    needed("layout", |graph, _| layout::run(&graph)),
    optional("reshape_for_cpu", |graph, target| {
        let Some(cpu) = target.cpu().filter(|_| target.has_own_launches()) else {
            return Ok(graph);
        };
        rewrite(&graph, &mut |b, op, x| reshape_for_cpu::rule(b, op, x, cpu))
    }),
    // Nothing else removes the tensors that have no elements.
    needed("simplify", |graph, _| simplify::run(&graph)),
    optional("integers", integers::run),
    needed("expand_qdq", expand::qdq),
    optional("cse", |graph, _| cse::run(&graph)),
    needed("expand_packed", expand::packed_weights),
    needed("demote", demote::run),
    optional("stages", |graph, target| match target.is_gpu() {
        true => rewrite(&graph, &mut |b, op, x| stages::rule(b, op, x, target.kernels)),
        false => Ok(graph),
    }),
];

/// Runs the passes. What remains is what the lowering for `target` handles.
pub fn optimise(graph: &Graph, target: &Target) -> Result<Graph> {
    let mut passes = PASSES.iter().filter(|pass| pass.is_needed || target.optimises);
    passes.try_fold(graph.clone(), |graph, pass| (pass.run)(graph, target))
}

fn recognise(graph: &Graph) -> Result<Graph> {
    rewrite(graph, &mut |b, op, operands| {
        // GELU comes last, since it matches any multiplication.
        let rules = [
            mean::recognise,
            layer_norm::recognise,
            attention::recognise,
            softmax::recognise,
            zero_point::recognise,
            trim::rule,
            split_pad::rule,
            gelu::recognise,
        ];
        rules.iter().find_map(|rule| rule(b, op, operands).transpose()).transpose()
    })
}
