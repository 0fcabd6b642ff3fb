//! Rewrites that keep a module away from faults of IREE's compiler.

use knok_run_linalg::operations::{Found, Writer, replace_results};
use melior::Context;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::r#type::{DimSize, RankedTensorType};
use melior::ir::{Module, ShapedTypeLike, Value, ValueLike};

const COUNTERPARTS: [(&str, &str); 22] = [
    ("index.add", "arith.addi"),
    ("index.sub", "arith.subi"),
    ("index.mul", "arith.muli"),
    ("index.divs", "arith.divsi"),
    ("index.divu", "arith.divui"),
    ("index.ceildivs", "arith.ceildivsi"),
    ("index.ceildivu", "arith.ceildivui"),
    ("index.floordivs", "arith.floordivsi"),
    ("index.rems", "arith.remsi"),
    ("index.remu", "arith.remui"),
    ("index.maxs", "arith.maxsi"),
    ("index.maxu", "arith.maxui"),
    ("index.mins", "arith.minsi"),
    ("index.minu", "arith.minui"),
    ("index.shl", "arith.shli"),
    ("index.shrs", "arith.shrsi"),
    ("index.shru", "arith.shrui"),
    ("index.and", "arith.andi"),
    ("index.or", "arith.ori"),
    ("index.xor", "arith.xori"),
    ("index.casts", "arith.index_cast"),
    ("index.castu", "arith.index_castui"),
];

/// In the order of `arith`'s numbers for them.
const PREDICATES: [&str; 10] = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];

/// For SPIR-V, IREE would fuse a reduction with what follows, and leave out the barrier between them.
pub(super) fn keep_reductions_apart<'c>(context: &'c Context, module: &Module<'c>) {
    replace_results(module.body(), |mut found| {
        if !found.items("iterator_types").iter().any(|kind| kind.contains("reduction")) {
            return Vec::new();
        }
        // Unless that is hidden, it would also add what a product starts from at its end.
        let operands = Vec::from_iter(found.op.operands().enumerate());
        for &(place, start) in operands.iter().rev().take(found.op.result_count()) {
            found.changeable.set_operand(place, copy(found.before(context), start));
        }
        let w = found.after(context);
        found.op.results().map(|result| copy(w, result.into())).collect()
    });
}

fn copy<'c: 'a, 'a>(w: Writer<'c, 'a>, tensor: Value<'c, 'a>) -> Value<'c, 'a> {
    let Ok(ty) = RankedTensorType::try_from(tensor.r#type()) else { return tensor };
    let size = |axis: usize| {
        let axis =
            w.value("arith.constant", &[], &[("value", &format!("{axis} : index"))], "index");
        w.value("tensor.dim", &[tensor, axis], &[], "index")
    };
    let open = (0..ty.rank()).filter(|&axis| matches!(ty.dim_size(axis), Ok(DimSize::Dynamic)));
    let operands = Vec::from_iter([tensor].into_iter().chain(open.map(size)));
    w.insert(w.describe("flow.tensor.clone", &[]).add_operands(&operands).add_results(&[ty.into()]))
        [0]
}

/// Uses `arith` in place of the dialect `index`, some of whose operations IREE takes for others.
pub(super) fn replace_index<'c>(context: &'c Context, module: &Module<'c>) {
    replace_results(module.body(), |found| Vec::from_iter(counterpart(context, found)));
}

fn counterpart<'c: 'a, 'a>(context: &'c Context, found: Found<'c, 'a>) -> Option<Value<'c, 'a>> {
    let text = |name: &str| found.op.attribute(name).ok().map(|attribute| attribute.to_string());
    let (name, attribute) = if found.is("index.constant") || found.is("index.bool.constant") {
        ("arith.constant", Some(("value", text("value")?)))
    } else if found.is("index.cmp") {
        let word = text("pred")?;
        let number = PREDICATES.iter().position(|own| word.ends_with(&format!(" {own}>")))?;
        ("arith.cmpi", Some(("predicate", format!("{number} : i64"))))
    } else {
        (COUNTERPARTS.iter().find(|(old, _)| found.is(old))?.1, None)
    };
    let attributes = Vec::from_iter(attribute.iter().map(|(name, text)| (*name, text.as_str())));
    let (operands, ty) = (Vec::from_iter(found.op.operands()), found.op.result(0).ok()?.r#type());
    Some(found.before(context).value(name, &operands, &attributes, &ty.to_string()))
}
