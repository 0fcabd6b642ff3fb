//! `chlo.scan`.

use knok_run_ir::ElementType::Bool;
use knok_run_ir::expr::{Expr, concat, v, zeros};
use knok_run_ir::{BinaryOp, Dim};

use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::syntax::Block;

/// The operation of a body that combines one input with one carry, and gives the result as both.
fn combiner(body: &Block) -> Option<BinaryOp> {
    let ([step, end], &[a, b]) = (&body.operations[..], &body.arguments[..]) else { return None };
    let is_plain = (step.operands == [a, b] || step.operands == [b, a])
        && end.operands == step.results.repeat(2);
    let names = [
        ("add", BinaryOp::Add),
        ("multiply", BinaryOp::Mul),
        ("minimum", BinaryOp::Min),
        ("maximum", BinaryOp::Max),
    ];
    names
        .iter()
        .find(|row| is_plain && step.name.strip_prefix("stablehlo.") == Some(row.0))
        .map(|row| row.1)
}

/// JAX's composite holds the same body. Its decomposition ignores `is_reverse`, so it is not used.
pub fn scan(n: &mut Node) -> Outputs {
    let wrapped = n.op.attribute("composite_attributes");
    let setting = |key: &str| wrapped.map_or(n.op.attribute(key), |own| own.entry(key))?.integer();
    let (axis, is_reverse) =
        (setting("dimension"), setting("is_reverse").is_some_and(|flag| flag != 0));
    let axis = axis.ok_or_else(|| n.error("its dimension is missing"))? as isize;
    n.ignore_attributes();
    let (body, mut inputs) = (n.region(0)?, n.arrays()?);
    let is_scanned = |(&x, &argument): (&Array, _)| {
        n.t.declared(argument).tensor().is_some_and(|ty| ty.shape.len() < n.shape(x).len())
    };
    let carries = inputs
        .split_off(inputs.iter().zip(&body.arguments).take_while(|&pair| is_scanned(pair)).count());
    let directed = |x: Expr| if is_reverse { x.reversed(0) } else { x };
    let inputs = n.all(&inputs, |part| directed(v(part).move_axis(axis, 0)))?;
    let outputs = n.op.results.len().saturating_sub(carries.len());
    let length = match inputs.first() {
        Some(&x) => n.shape(x).remove(0),
        None => setting("scan_dim_size")
            .map(Dim::from)
            .ok_or_else(|| n.error("nothing tells its length"))?,
    };
    let mut results = match (combiner(body), &inputs[..], &carries[..]) {
        (Some(op), &[x], &[start]) if x.imaginary.is_none() && n.element(x) != Bool => {
            let all =
                n.make(concat([v(start.real).insert_axis(0), v(x.real)], 0).cumulate(op, 0))?;
            vec![
                n.make(v(all).slice(0, 1, &length))?.into(),
                n.make(v(all).pick(0, &length))?.into(),
            ]
        }
        _ => {
            // A round on zeros tells the types of the outputs.
            let before = n.b().checkpoint();
            let blank = n.all(&inputs, |part| v(part).padded(0, 0, 1, 0).pick(0, 0))?;
            let sample =
                Item::flatten(&n.t.block(body, give(blank.into_iter().chain(carries.clone()))?)?);
            n.ensure(
                sample.len() == n.op.results.len(),
                "its body must give each output and carry",
            )?;
            let types = Vec::from_iter(
                sample[..outputs].iter().map(|&row| (n.element(row), n.shape(row), row)),
            );
            n.b().roll_back(before);
            let mut state = Vec::new();
            for (element, shape, row) in types {
                state.push(n.each(row, |_| zeros(element, [&length].into_iter().chain(&shape)))?);
            }
            state.extend(carries);
            n.count_up(&length, &state, |n, step, state| {
                let rows = n.all(&inputs, |part| v(part).gather(step, 0))?;
                let mut next = Item::flatten(
                    &n.t.block(body, give(rows.into_iter().chain(state[outputs..].to_vec()))?)?,
                );
                for (row, &all) in next.iter_mut().zip(&state[..outputs]) {
                    *row =
                        n.zip(&[all, *row], |parts| v(parts[0]).scatter(None, step, parts[1]))?;
                }
                Ok(next)
            })?
        }
    };
    for all in results.iter_mut().take(outputs) {
        *all = n.each(*all, |part| directed(v(part)).move_axis(0, axis))?;
    }
    give(results)
}
