//! Operators that ONNX has dropped or reshaped, and that ONNX Runtime still runs.

use knok_run_ir::expr::v;
use knok_run_ir::{Dim, Reduction, Tensor};

use super::elementwise::of_floats;
use super::{parts, shape};
use crate::onnx::node::{Node, Outputs};

pub fn scale(n: &mut Node) -> Outputs {
    let factor = n.float_or("scale", 1.0)?;
    of_floats(n, |x| v(x) * factor)
}

pub fn image_scaler(n: &mut Node) -> Outputs {
    let (factor, bias) =
        (n.float_or("scale", 1.0)?, n.floats("bias")?.filter(|bias| !bias.is_empty()));
    let (x, bias) =
        (n.wide_input(0)?, bias.map(|bias| Tensor::new([bias.len()], bias)).transpose()?);
    let bias = bias.map(|bias| v(bias).convert(n.element(x)).along(1, n.ty(x).rank()));
    n.give_like_input([(v(x) * factor).plus(bias)])
}

pub fn crop(n: &mut Node) -> Outputs {
    let (x, border, sizes) = (
        n.input(0)?,
        n.counts("border")?.unwrap_or_default(),
        n.counts("scale")?.unwrap_or_default(),
    );
    let ([_, _, height, width], &[left, top, right, bottom]) = (n.dims(x)?, &border[..]) else {
        return Err(n.error("its border needs four entries"));
    };
    let [height, width] = match sizes[..] {
        [] => [height - top - bottom, width - left - right],
        [height, width] => [height, width].map(Dim::from),
        _ => return Err(n.error("its scale needs two entries")),
    };
    n.give(v(x).slice(2, top, height).slice(3, left, width))
}

/// An operator that a later opset has under another name or with inputs in place of attributes.
pub fn as_in_opset(n: &mut Node, opset: i64, operator: fn(&mut Node) -> Outputs) -> Outputs {
    n.opset = opset;
    operator(n)
}

pub fn dynamic_slice(n: &mut Node) -> Outputs {
    as_in_opset(n, 10, parts::slice)
}

pub fn reshape(n: &mut Node) -> Outputs {
    n.ignore("consumed_inputs");
    let (x, sizes) = (n.input(0)?, n.ints("shape")?.unwrap_or_default());
    let sizes = n.make(Tensor::new([sizes.len()], sizes)?)?;
    n.as_if(&[Some(x), Some(sizes)], shape::reshape)
}

pub fn mean_variance_normalization(n: &mut Node) -> Outputs {
    let x = n.wide_input(0)?;
    let channels = n.flag("across_channels", false)?.then_some(1);
    let axes = Vec::from_iter([0].into_iter().chain(channels).chain(2..n.ty(x).rank()));
    let centred = n.make(v(x) - v(x).reduce(Reduction::Mean, axes.clone(), true))?;
    let deviation = v(centred).squared().reduce(Reduction::Mean, axes, true).sqrt();
    let scales = n.flag("normalize_variance", true)?;
    n.give_like_input([if scales { v(centred) / deviation } else { v(centred) }])
}
