//! The entry point, which gives the runtime's tensors to the function that is run.

use knok_run_ir::{Signature, TensorType};
use knok_run_runtime::{ENTRY_POINT, Program};
use melior::Context;
use melior::ir::attribute::{FlatSymbolRefAttribute, StringAttribute, TypeAttribute};
use melior::ir::operation::OperationLike;
use melior::ir::r#type::FunctionType;
use melior::ir::{Block, BlockLike, Module, Region, RegionLike, Value};

use crate::lower::values::shape_prefix;
use crate::mlir::{storage_name, types_of};
use knok_run_linalg::operations::{Writer, in_block};
use knok_run_linalg::{Result, Slot, at, functions, line_and_column, refusal, slots};

/// The entry point's name for as long as the module may have a `main` of its own.
const DRAFT: &str = "knok-run entry point";

fn tensor_of(ty: &TensorType, element: &str) -> String {
    format!("tensor<{}{element}>", shape_prefix(&ty.shape))
}

/// The operations that take a stored tensor to the element type of `slot`, and back.
fn conversions(slot: &Slot) -> Option<[&'static str; 2]> {
    match slot.name {
        name if name == storage_name(slot.element) => None,
        "i1" => Some(["arith.trunci", "arith.extui"]),
        "index" => Some(["arith.index_cast"; 2]),
        _ => Some(["tensor.bitcast"; 2]),
    }
}

/// Adds the entry point, and makes all else private.
pub(super) fn add<'c>(
    context: &'c Context,
    module: &Module<'c>,
    name: &str,
    signature: &Signature,
) -> Result<()> {
    let function = functions(module).into_iter().find(|(own, _)| own == name);
    let (_, function) =
        function.ok_or_else(|| refusal(format!("there is no function {name:?}")))?;
    let [inputs, outputs] = slots(function)?;
    for found in in_block(module.body()).into_iter().filter(|own| own.op.has_attribute("sym_name"))
    {
        found.set_text(context, "sym_visibility", "private");
    }

    let (region, location) = (Region::new(), function.op.location());
    let w = Writer { context, location, block: region.append_block(Block::new(&[])), anchor: None };
    let (mut passed, mut arguments) = (Vec::new(), Vec::new());
    for (port, (ty, slot)) in signature.inputs.iter().zip(&inputs) {
        let stored = tensor_of(&port.ty, &storage_name(slot.element));
        let mut value = match Program::takes(&port.ty) {
            true => *passed.push_mut(w.block.add_argument(w.ty(&stored), location)),
            false => w.value("tensor.empty", &[], &[], &stored),
        };
        if let Some([conversion, _]) = conversions(slot).filter(|_| !slot.is_a_size()) {
            value = w.value(conversion, &[value], &[], &tensor_of(&port.ty, slot.name));
        }
        let fitting = match slot.shape {
            Some(_) => "tensor.cast",
            None if slot.is_a_size() => {
                value = w.value("tensor.extract", &[value], &[], "i64");
                "arith.index_cast"
            }
            None => "tensor.extract",
        };
        arguments.push(w.value(fitting, &[value], &[], &ty.to_string()));
    }

    let callee = function.op.attribute("sym_name").and_then(StringAttribute::try_from);
    let callee = callee.ok().filter(|_| !name.contains('\\'));
    let callee = callee.ok_or_else(|| refusal("the function's name must be plain ASCII"))?;
    let call = w.describe(
        "func.call",
        &[("callee", FlatSymbolRefAttribute::new(context, callee.value()).into())],
    );
    let types = Vec::from_iter(outputs.iter().map(|(ty, _)| *ty));
    let results = w.insert(call.add_operands(&arguments).add_results(&types));

    let mut returned: Vec<Value> = Vec::new();
    for ((port, (_, slot)), mut value) in signature.outputs.iter().zip(&outputs).zip(results) {
        if slot.is_a_size() {
            value = w.value("arith.index_cast", &[value], &[], "i64");
            value = w.value("tensor.from_elements", &[value], &[], "tensor<i64>");
        } else if slot.shape.is_none() {
            value = w.value("tensor.from_elements", &[value], &[], &tensor_of(&port.ty, slot.name));
        }
        if let Some([_, conversion]) = conversions(slot).filter(|_| !slot.is_a_size()) {
            value = w.value(
                conversion,
                &[value],
                &[],
                &tensor_of(&port.ty, &storage_name(slot.element)),
            );
        }
        returned.extend(Program::returns(&port.ty, signature).then_some(value));
    }
    // IREE writes into an argument at its last use. After this one it has to copy first.
    for &argument in &passed {
        w.insert(
            w.describe("util.optimization_barrier", &[])
                .add_operands(&[argument])
                .add_results(&types_of(&[argument])),
        );
    }
    w.insert(w.describe("func.return", &[]).add_operands(&returned));

    let ty = FunctionType::new(context, &types_of(&passed), &types_of(&returned));
    let attributes = [
        ("sym_name", StringAttribute::new(context, DRAFT).into()),
        ("function_type", TypeAttribute::new(ty.into()).into()),
    ];
    let top = Writer { context, location, block: module.body(), anchor: None };
    top.insert(top.describe("func.func", &attributes).add_regions([region]));
    Ok(())
}

/// Gives the entry point its name, once all calls are inlined.
pub(super) fn publish<'c>(context: &'c Context, module: &Module<'c>) -> Result<()> {
    for (name, function) in functions(module) {
        if name != DRAFT {
            let message = format!("the function {name:?} is recursive, or cannot be inlined");
            return Err(refusal(at(line_and_column(function.op.location()), &message)));
        }
        function.set_text(context, "sym_name", ENTRY_POINT);
    }
    Ok(())
}
