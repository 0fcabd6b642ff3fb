//! Makes a module check the sizes and places that only a call tells. Compiled code checks nothing.

use std::collections::HashMap;

use knok_run_ir::{Dim, Signature, Source};
use knok_run_linalg::operations::{Found, everywhere};
use knok_run_linalg::{at, line_and_column};
use knok_run_runtime::Requirement;
use melior::Context;
use melior::ir::attribute::StringAttribute;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{Module, ShapedTypeLike, ValueLike};

/// How MLIR's own checks print the start and the end of their reasons.
const REASON: [&str; 2] = ["\\0A^ ", "\\0ALocation"];

fn kernels<'c, 'a>(module: &'a Module<'c>) -> impl Iterator<Item = Found<'c, 'a>> {
    let has_a_scalar_body =
        |found: &Found| found.is("linalg.generic") || found.is("tensor.generate");
    everywhere(module.body()).into_iter().filter(has_a_scalar_body)
}

/// Asserts that the axes which one loop runs over have one size. MLIR's own checks skip an operation
/// as soon as one of them is empty.
///
/// Returns the rounds of each reduction. An open size counts as any one of the inputs'.
pub(super) fn compare_sizes<'c>(
    context: &'c Context,
    module: &Module<'c>,
    signature: &Signature,
) -> Vec<(Dim, Source)> {
    let open = signature
        .symbols()
        .into_iter()
        .fold(Dim::from(1), |most, name| most.maximum(Dim::symbol(name)));
    let mut rounds = Vec::new();
    for found in kernels(module) {
        let (w, mut loops) = (found.before(context), HashMap::new());
        for (place, (value, map)) in
            found.op.operands().zip(found.items("indexing_maps")).enumerate()
        {
            let Ok(ty) = RankedTensorType::try_from(value.r#type()) else { continue };
            let indices =
                map.rsplit_once("-> (").map_or("", |(_, rest)| rest.trim_end_matches(")>"));
            for (axis, index) in indices.split(", ").enumerate() {
                let number =
                    index.strip_prefix('d').and_then(|digits| digits.parse::<usize>().ok());
                let (Some(number), Ok(size)) = (number, ty.dim_size(axis)) else { continue };
                let position = w.value(
                    "arith.constant",
                    &[],
                    &[("value", &format!("{axis} : index"))],
                    "index",
                );
                let read = w.value("tensor.dim", &[value, position], &[], "index");
                let name = format!("axis {axis} of operand {place}");
                let (first_name, first, _) =
                    loops.entry(number).or_insert((name.clone(), read, size));
                let equal =
                    w.value("arith.cmpi", &[*first, read], &[("predicate", "0 : i64")], "i1");
                let rule = StringAttribute::new(
                    context,
                    &format!("{first_name} and {name} must have one size"),
                );
                w.insert(w.describe("cf.assert", &[("msg", rule.into())]).add_operands(&[equal]));
            }
        }
        let kinds = found.items("iterator_types").into_iter().enumerate();
        let reduced = kinds.filter(|(_, kind)| kind.contains("reduction"));
        let terms = reduced.fold(Dim::from(1), |terms, (number, _)| match loops.get(&number) {
            Some((_, _, DimSize::Static(size))) => terms * *size as usize,
            _ => terms * &open,
        });
        let line = line_and_column(found.op.location()).map(|[line, _]| format!("line {line}"));
        let source = line.map(|line| Source::new(&line, None)).unwrap_or_default();
        rounds.extend((!terms.is(1) && !terms.overflowed()).then_some((terms, source)));
    }
    rounds
}

/// A kernel cannot stop a call, so the assertions in one are made to hold.
pub(super) fn spare_kernels<'c>(context: &'c Context, module: &Module<'c>) {
    for mut found in kernels(module).flat_map(Found::inside).filter(|found| found.is("cf.assert")) {
        let holds = found.before(context).value("arith.constant", &[], &[("value", "true")], "i1");
        found.changeable.set_operand(0, holds);
    }
}

/// Gives each assertion the marker by which the runtime knows it.
pub(super) fn number<'c>(context: &'c Context, module: &Module<'c>) -> Vec<Requirement> {
    let assertions = everywhere(module.body()).into_iter().filter(|found| found.is("cf.assert"));
    let numbered = assertions.enumerate().map(|(position, found)| {
        let message = found.text("msg").unwrap_or_default();
        let reason = message.rsplit(REASON[0]).next().and_then(|rest| rest.split(REASON[1]).next());
        found.set_text(context, "msg", &Requirement::marker(position));
        let rule = at(line_and_column(found.op.location()), reason.unwrap_or_default());
        Requirement { source: Source::default(), rule, sides: Vec::new() }
    });
    numbered.collect()
}
