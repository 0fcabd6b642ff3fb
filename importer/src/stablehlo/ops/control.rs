//! Calls, branches and tuples.

use knok_run_ir::ElementType::{Bool, I64};
use knok_run_ir::expr::v;
use knok_run_ir::{Dim, Op, ValueId};

use super::sort::extremes;
use crate::stablehlo::item::{Array, Item};
use crate::stablehlo::node::{Node, Outputs, give};
use crate::stablehlo::syntax::{Attribute, Block};
use crate::stablehlo::table;

/// For an annotation, which changes nothing on one device.
pub fn pass_on(n: &mut Node) -> Outputs {
    n.ignore_attributes();
    Ok(n.operands.clone())
}

/// A region that is only there to carry shardings. If they split its operands, the types disagree.
pub fn inline(n: &mut Node) -> Outputs {
    n.ignore_attributes();
    n.t.block(n.region(0)?, n.operands.clone())
}

pub fn token(_: &mut Node) -> Outputs {
    Ok(vec![Item::Token])
}

pub fn device_number(n: &mut Node) -> Outputs {
    n.give(v(0).convert(n.result_type(0)?.element))
}

pub fn tuple(n: &mut Node) -> Outputs {
    Ok(vec![Item::Tuple(n.operands.clone())])
}

pub fn get_tuple_element(n: &mut Node) -> Outputs {
    match (n.count("index", None)?, &n.operands[..]) {
        (index, [Item::Tuple(items)]) if index < items.len() => Ok(vec![items[index].clone()]),
        (index, _) => Err(n.error(format!("its operand has no element {index}"))),
    }
}

pub fn call(n: &mut Node) -> Outputs {
    let name = n.text("callee", None)?;
    n.ignore_attributes();
    let attributes =
        n.t.program.function(name).map_or(&[][..], |(function, _)| &function.argument_attributes);
    // JAX passes each symbolic size as an argument that has its name.
    for (attributes, item) in attributes.iter().zip(n.operands.clone()) {
        if let (Some(name), Item::Array(x)) =
            (attributes.entry("jax.global_constant").and_then(Attribute::text), item)
            && let Some(symbol) = n.known_size(x.real).as_ref().and_then(Dim::as_symbol)
        {
            n.t.symbol_names.entry(symbol.to_owned()).or_insert_with(|| name.to_owned());
        }
    }
    n.t.block(n.function(name)?, n.operands.clone())
}

/// JAX wraps CHLO in composites. For these few, the operation itself is faster than its decomposition.
pub fn composite(n: &mut Node) -> Outputs {
    let (name, decomposition) = (n.text("name", None)?, n.text("decomposition", None)?);
    let count = n.attribute("composite_attributes").and_then(|own| own.entry("k")?.integer());
    n.ignore_attributes();
    match (name, count, table::find(name)) {
        ("chlo.top_k", Some(count), _) => {
            n.inputs().and_then(|[x]| extremes(n, x, count.into(), true))
        }
        ("chlo.erf" | "chlo.erfc" | "chlo.scan", _, Some(rule)) => (rule.translate)(n),
        _ => n.t.block(n.function(decomposition)?, n.operands.clone()),
    }
}

pub fn map(n: &mut Node) -> Outputs {
    let arrays = n.arrays()?;
    super::elementwise::check_shapes(n, &arrays, &vec![false; arrays.len()])?;
    n.attribute("dimensions");
    give(n.apply(n.region(0)?, &arrays)?)
}

pub fn branch(n: &mut Node) -> Outputs {
    let [condition] = n.reals()?;
    n.ensure(
        n.op.regions.len() == 2 && n.element(condition) == Bool,
        "it takes a boolean and two regions",
    )?;
    let index = n.make((!v(condition)).convert(I64))?;
    choose_among(n, index, 0, &n.op.regions)
}

/// An index that is out of range takes the last branch.
pub fn case(n: &mut Node) -> Outputs {
    let ([index], count) = (n.reals()?, n.op.regions.len());
    n.ensure(count > 0 && n.element(index).is_integer(), "it takes an integer and some regions")?;
    let index =
        n.make(v(index).convert(I64).with(move |index| v(index).less(0).select(count, index)))?;
    choose_among(n, index, 0, &n.op.regions)
}

/// Halves the `branches`, of which the first has the number `first`, until one is left.
fn choose_among<'p>(
    n: &mut Node<'_, 'p>,
    index: ValueId,
    first: usize,
    branches: &'p [Block],
) -> Outputs {
    let (lower, upper) = branches.split_at(branches.len() / 2);
    if lower.is_empty() {
        return n.t.block(&upper[0], Vec::new());
    }
    let is_lower = n.make(v(index).less(first + lower.len()))?;
    let halves = [(first, lower), (first + lower.len(), upper)];
    if let Some(flag) = n.constant(is_lower) {
        let (first, half) = halves[usize::from(flag.as_bytes() == [0])];
        return choose_among(n, index, first, half);
    }
    n.b().open_region(&[])?;
    let items = choose_among(n, index, halves[0].0, lower)?;
    let arrays = Item::flatten(&items);
    let then = n.b().close_region(Array::flatten(&arrays))?;
    n.b().open_region(&[])?;
    let others = choose_among(n, index, halves[1].0, upper)?;
    let others = n.fitted_like(&Item::flatten(&others), &arrays)?;
    let otherwise = n.b().close_region(Array::flatten(&others))?;
    let types = n.t.b.graph().types(&then.results);
    let results = n.b().node(Op::If(types), &[is_lower], vec![then, otherwise])?;
    Ok(Item::regroup(&items, &mut Array::regroup(&arrays, &results).into_iter()))
}
