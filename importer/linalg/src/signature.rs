//! Finds the function that is run, and its signature.

use knok_run_ir::{Port, Signature};
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;
use melior::ir::r#type::FunctionType;
use melior::ir::{Module, RegionLike, Type};

use crate::operations::{Found, in_block};
use crate::{Result, Slot, at, line_and_column, refusal};

/// Those that have a body.
pub fn functions<'c, 'a>(module: &'a Module<'c>) -> Vec<(String, Found<'c, 'a>)> {
    let has_body = |found: &Found| found.op.regions().any(|region| region.first_block().is_some());
    let defined =
        in_block(module.body()).into_iter().filter(|own| own.is("func.func") && has_body(own));
    defined.filter_map(|found| Some((found.text("sym_name")?, found))).collect()
}

/// The name and the signature of the function that is run.
pub(super) fn find(module: &Module, wanted: Option<&str>) -> Result<(String, Signature)> {
    let (all, wanted) = (functions(module), wanted.map(|name| name.trim_start_matches('@')));
    let is_public = |own: &Found| own.text("sym_visibility").is_none_or(|word| word == "public");
    let public = Vec::from_iter(all.iter().filter(|(_, own)| is_public(own)));
    let (name, function) =
        match (all.iter().find(|(name, _)| name == wanted.unwrap_or("main")), &public[..]) {
            (Some(chosen), _) => chosen,
            (None, &[only]) if wanted.is_none() => only,
            _ if all.is_empty() => {
                return Err(refusal("the module has no `func.func` with a body"));
            }
            _ => {
                let names = Vec::from_iter(all.iter().map(|(name, _)| name).take(20));
                let wanted = wanted.unwrap_or("main");
                return Err(refusal(format!(
                    "the module has no function {wanted:?}: choose one of {names:?} with --function"
                )));
            }
        };
    let ports = |slots: Vec<(Type, Slot)>, kind: &str| {
        let names = (0..).map(|place| format!("{kind}{place}"));
        names.zip(slots).map(|(name, (_, slot))| Port::new(&name, slot.ty(&name))).collect()
    };
    let [inputs, outputs] = slots(*function)?;
    let (inputs, outputs) = (ports(inputs, "arg"), ports(outputs, "result"));
    Ok((name.clone(), Signature { inputs, outputs, ..Signature::default() }))
}

/// The arguments and the results.
pub fn slots<'c>(function: Found<'c, '_>) -> Result<[Vec<(Type<'c>, Slot)>; 2]> {
    let refuse = |message: &str| refusal(at(line_and_column(function.op.location()), message));
    let ty = function.op.attribute("function_type").and_then(TypeAttribute::try_from);
    let ty = ty.and_then(|ty| FunctionType::try_from(ty.value()));
    let ty = ty.map_err(|error| refuse(&error.to_string()))?;
    let slot = |ty: Type<'c>| match Slot::new(ty) {
        Some(slot) if slot.is_within_limits() => Ok((ty, slot)),
        Some(_) => Err(refuse(&format!("{ty} is past the limit of axes or elements"))),
        None => Err(refuse(&format!(
            "the function can take and give only ranked tensors and scalars of bools, integers and floats, not {ty}"
        ))),
    };
    Ok([
        (0..ty.input_count()).flat_map(|place| ty.input(place)).map(slot).collect::<Result<_>>()?,
        (0..ty.result_count())
            .flat_map(|place| ty.result(place))
            .map(slot)
            .collect::<Result<_>>()?,
    ])
}
