//! Operators that select, scale and fill in features.

use knok_run_ir::ElementType::{F32, F64};
use knok_run_ir::expr::{concat, v};
use knok_run_ir::{Reduction, Tensor};

use super::{floats, samples};
use crate::onnx::node::{Node, Outputs};

pub fn array_feature_extractor(n: &mut Node) -> Outputs {
    let (x, columns) = (n.input(0)?, n.input(1)?);
    let rows = if n.ty(x).rank() == 1 { v(x).insert_axis(0) } else { v(x) };
    n.give(rows.gather(v(columns).flat(), -1))
}

pub fn feature_vectorizer(n: &mut Node) -> Outputs {
    let (widths, mut parts) = (n.counts("inputdimensions")?.unwrap_or_default(), Vec::new());
    for (position, width) in widths.into_iter().enumerate() {
        let x = samples(n, position, F32)?;
        parts.push(v(x).padded(1, 0, -(&n.shape(x)[1] - width), 0));
    }
    n.give(concat(parts, 1))
}

pub fn binarizer(n: &mut Node) -> Outputs {
    let (x, threshold) = (n.input(0)?, n.float_or("threshold", 0.0)?);
    let wide = if n.element(x) == F64 { F64 } else { F32 };
    n.give_like_input([v(x).convert(wide).greater(threshold)])
}

pub fn scaler(n: &mut Node) -> Outputs {
    let (x, offset, scale) = (n.input(0)?, floats(n, "offset")?, floats(n, "scale")?);
    let wide = if n.element(x) == F64 { F64 } else { F32 };
    let [offset, scale] = [(offset, 0), (scale, 1)]
        .map(|(own, default)| if own.is_empty() { v(default) } else { v(own) }.convert(wide));
    n.give(((v(x).convert(wide) - offset) * scale).convert(F32).reshape(n.shape(x)))
}

pub fn normalizer(n: &mut Node) -> Outputs {
    let x = n.input(0).and_then(|x| n.make(v(x).convert(F32)))?;
    let norm = match n.choice("norm", &["MAX", "L1", "L2"])? {
        "MAX" => v(x).reduce(Reduction::Max, [-1], true),
        "L1" => v(x).abs().reduce(Reduction::Sum, [-1], true),
        _ => v(x).squared().reduce(Reduction::Sum, [-1], true).sqrt(),
    };
    n.give(norm.with(move |norm| v(norm).equal(0).select(x, v(x) / norm)))
}

pub fn imputer(n: &mut Node) -> Outputs {
    let (x, float, integer) =
        (n.input(0)?, n.float_or("replaced_value_float", 0.0)?, n.int("replaced_value_int64")?);
    let (of_floats, of_integers) =
        (floats(n, "imputed_value_floats")?, n.ints("imputed_value_int64s")?.unwrap_or_default());
    let (is_missing, fill) = match n.element(x).is_float() {
        true => (if float.is_nan() { v(x).is_nan() } else { v(x).equal(float) }, of_floats),
        false => (
            v(x).equal(knok_run_ir::Dim::from(integer.unwrap_or(0))),
            Tensor::new([of_integers.len()], of_integers)?,
        ),
    };
    n.ensure(!fill.is_empty(), "it has no imputed values of the input's type")?;
    n.give(is_missing.select(v(fill).convert(n.element(x)), x).reshape(n.shape(x)))
}
