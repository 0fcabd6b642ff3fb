//! Operators that join a few elementwise steps, or append an activation to a layer.

use knok_run_ir::ElementType::F32;
use knok_run_ir::expr::v;

use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::activation::{Activation, softplus};
use crate::onnx::ops::{conv, linear};

pub fn conv(n: &mut Node) -> Outputs {
    let (sums, given) = (conv::conv(n)?[0], n.floats("activation_params")?.unwrap_or_default());
    let sums = v(sums).plus(n.optional_input(3));
    let name = n.optional_text("activation")?;
    let activation = name
        .map(|name| Activation::named(n, &name, |place| given.get(place).copied()))
        .transpose()?;
    n.give(activation.into_iter().fold(sums, |sums, activation| activation.of(sums)))
}

pub fn gemm(n: &mut Node) -> Outputs {
    let (sums, name) =
        (linear::gemm(n)?[0], n.optional_text("activation")?.filter(|name| !name.is_empty()));
    let (beta, gamma) = (n.float("activation_beta")?, n.float("activation_gamma")?);
    let given =
        [n.float("activation_alpha")?, if name.as_deref() == Some("Selu") { gamma } else { beta }];
    let activation =
        name.map(|name| Activation::named(n, &name, |place| given[place])).transpose()?;
    n.give(activation.into_iter().fold(v(sums), |sums, activation| activation.of(sums)))
}

pub fn gated_add(n: &mut Node) -> Outputs {
    let (x, y, gate) = (n.input(0)?, n.input(1)?, n.input(2)?);
    n.give(v(y) * gate + x)
}

pub fn scaled_silu(n: &mut Node) -> Outputs {
    let (x, alpha) = (n.wide_input(0)?, n.float_or("alpha", 1.0)?);
    let scale =
        n.optional_input(1).map_or(v(alpha), |scale| v(scale).scalar().convert(n.element(x)));
    let scaled = n.give_like_input([v(x) * scale])?[0];
    n.give(v(scaled).sigmoid() * scaled)
}

pub fn gated_rms_norm(n: &mut Node) -> Outputs {
    let (x, scale, gate) = (n.wide_input(0)?, n.wide_input(1)?, n.wide_input(2)?);
    let (epsilon, activation) =
        (n.float_or("epsilon", 1e-5)?, n.choice("activation", &["silu", "swish", "sigmoid"])?);
    let (mut groups, size) = (n.shape(x), n.ty(scale).count());
    let width = groups.pop().unwrap_or_default();
    groups.extend([width.floor_div(&size), size]);
    let normal = (v(x).reshape(groups).rms_norm(epsilon) * scale).reshape(n.shape(x));
    n.give_like_input([
        normal * if activation == "sigmoid" { v(gate).sigmoid() } else { v(gate).sigmoid() * gate }
    ])
}

pub fn linear_attention_gate(n: &mut Node) -> Outputs {
    let (a, bias, scale) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let decay = (v(a).convert(F32) + bias).with(softplus) * scale;
    let rate = n.optional_input(3).map(|b| v(b).convert(F32).sigmoid());
    n.give_like_input([decay].into_iter().chain(rate))
}
