//! Control flow.

use knok_run_ir::{Op, Region};

use crate::onnx::known::Fact;
use crate::onnx::node::{Node, Outputs};
use crate::onnx::{Result, proto};

pub fn branch(n: &mut Node) -> Outputs {
    let condition = n.input(0)?;
    let condition = n.b.reshape(condition, [0; 0])?;
    let (then, otherwise) = (n.graph("then_branch")?, n.graph("else_branch")?);
    let fact = n.fact(condition);
    if let Some(Fact::Exact(flag)) = &fact {
        // The other branch need not make sense for these shapes.
        let taken = if flag.as_slice::<bool>()? == [true] { then } else { otherwise };
        return n.translation.subgraph(n.b, taken);
    }
    let regions = region(n, then).and_then(|then| Ok(vec![then, region(n, otherwise)?]));
    n.b.set_source(n.source.clone());
    let outputs = regions.and_then(|regions| Ok(n.b.node(Op::If, &[condition], regions)?));
    match outputs {
        // Branches that cannot stand side by side may still work once it is known which one runs.
        Err(_) if fact.is_some() => Err(n.unknown("which branch runs", fact)),
        outputs => outputs,
    }
}

fn region<'m>(n: &mut Node<'_, 'm>, graph: &'m proto::Graph) -> Result<Region> {
    n.b.open_region(&[])?;
    let results = n.translation.subgraph(n.b, graph)?;
    Ok(n.b.close_region(results)?)
}
