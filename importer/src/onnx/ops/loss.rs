//! Classification losses.

use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::v;
use knok_run_ir::{Dim, ValueId};

use super::gather::take_along;
use super::norm::log_softmax;
use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

pub fn negative_log_likelihood(n: &mut Node) -> Outputs {
    let logarithms = n.wide_input(0)?;
    let loss = loss(n, logarithms)?;
    n.give_like_input([loss])
}

pub fn softmax_cross_entropy(n: &mut Node) -> Outputs {
    let scores = n.wide_input(0)?;
    let logarithms = log_softmax(n, scores, 1)?;
    let loss = loss(n, logarithms)?;
    n.give_like_input([loss, logarithms])
}

fn loss(n: &mut Node, logarithms: ValueId) -> Result<ValueId> {
    let (labels, element) = (n.input(1)?, n.element(logarithms));
    let (classes, axes) = (n.image(logarithms)?.1, 0..n.ty(labels).rank());
    let ignored = n
        .int("ignore_index")?
        .map_or(v(false), |index| v(labels).convert(I64).equal(Dim::from(index)));
    let ignored = n.make(ignored)?;
    let labels = n.make(v(ignored).select(0, labels))?;
    let weights = n.optional_input(2).map_or(v(1).broadcast([classes]), v).convert(element);
    let weights = n.make(v(ignored).select(0, weights.gather(labels, 0)))?;
    let columns = n.make(v(labels).insert_axis(1))?;
    let picked = take_along(n, logarithms, columns, 1)?;
    let losses = v(ignored).select(0, -v(picked).pick(1, 0) * weights);
    let loss = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(axes.clone()) / v(weights).sum(axes),
        "sum" => losses.sum(axes),
        _ => losses,
    };
    n.make(loss)
}
