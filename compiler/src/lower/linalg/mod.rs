//! A module of linalg goes to IREE as it is, behind an entry point and size checks.

mod checks;
mod entry;
mod faults;

use knok_run_ir::ElementType::F64;
use knok_run_linalg::operations::everywhere;
use knok_run_linalg::{Linalg, Result, Slot, at, explained, line_and_column, refusal, with_module};
use melior::ir::operation::OperationLike;
use melior::ir::{Module, ValueLike};
use melior::pass::{Pass, PassManager, linalg, transform};

use super::Lowered;
use crate::{CompileError, Target, mlir};

pub(crate) fn flags(target: &Target) -> Vec<String> {
    Vec::from_iter(target.cpu().map(|_| "--iree-dispatch-creation-data-tiling".to_owned()))
}

pub(crate) fn lower(
    file: &Linalg,
    target: &Target,
) -> std::result::Result<(String, Lowered<'static>), CompileError> {
    let (text, requirements, rounds) =
        with_module(file.stored().text.bytes(), |context, module, diagnostics| {
            let run = |module: &mut Module, passes: Vec<Pass>| {
                let manager = PassManager::new(context);
                passes.into_iter().for_each(|pass| manager.add_pass(pass));
                manager.run(module).map_err(|_| explained(diagnostics))
            };
            entry::add(context, module, &file.stored().function, file.signature())?;
            // Named operations come and go between releases of MLIR.
            let general = vec![
                transform::create_inliner(),
                transform::create_symbol_dce(),
                linalg::create_convert_elementwise_to_linalg_pass(),
                linalg::create_linalg_generalize_named_ops_pass(),
            ];
            run(module, general)?;
            entry::publish(context, module)?;
            check_held(module, target)?;
            let rounds = checks::compare_sizes(context, module, file.signature());
            run(module, vec![transform::create_generate_runtime_verification()])?;
            checks::spare_kernels(context, module);
            faults::replace_index(context, module);
            run(module, vec![transform::create_canonicalizer(), transform::create_cse()])?;
            if target.is_gpu() {
                faults::keep_reductions_apart(context, module);
            }
            let requirements = checks::number(context, module);
            Ok((mlir::print(module), requirements, rounds))
        })?;
    let rounds = if target.is_gpu() { rounds } else { Vec::new() };
    Ok((text?, Lowered { requirements, rounds, ..Lowered::default() }))
}

/// No pass emulates types in a module, and IREE's own way with such types is silent.
fn check_held(module: &Module, target: &Target) -> Result<()> {
    let emulation = target.machine.emulation();
    for found in everywhere(module.body()) {
        let values = found.op.operands().chain(found.op.results().map(Into::into));
        for slot in values.filter_map(|value| Slot::new(value.r#type())) {
            let is_stored = slot.shape.is_some() || slot.element == F64;
            if is_stored && emulation.held(slot.element) != slot.element {
                let (backend, name) = (target.backend(), slot.name);
                let message = format!(
                    "this {backend} target lacks {name}, and no type is emulated in linalg"
                );
                return Err(refusal(at(line_and_column(found.op.location()), &message)));
            }
        }
    }
    Ok(())
}
