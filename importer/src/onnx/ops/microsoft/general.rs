//! Small operators, most of which ONNX later adopted in another form.

use knok_run_ir::Dim;
use knok_run_ir::ElementType::I64;
use knok_run_ir::expr::{iota, v};

use crate::onnx::node::{Node, Outputs};
use crate::onnx::ops::ml::svm::squared_distances;
use crate::onnx::ops::{constant, parts, retired, search};

pub fn expand_dims(n: &mut Node) -> Outputs {
    let (x, axis) = (n.input(0)?, n.input(1)?);
    let axis = n.exact_int("its axis", axis)?;
    n.give(v(x).insert_axis(axis as isize))
}

pub fn range(n: &mut Node) -> Outputs {
    let (start, limit) = (n.input(0)?, n.input(1)?);
    let step = n.optional_input(2).map_or_else(|| n.make(v(1).convert(n.element(start))), Ok)?;
    let bounds = [start, limit, step].map(|bound| n.make(v(bound).scalar()).ok());
    n.as_if(&bounds, constant::range)
}

pub fn pad(n: &mut Node) -> Outputs {
    retired::as_in_opset(n, 11, parts::pad)
}

pub fn distances(n: &mut Node) -> Outputs {
    let (a, b) = (n.input(0)?, n.input(1)?);
    let squares = v(squared_distances(n, a, b)?);
    let is_squared = n.choice("metric", &["sqeuclidean", "euclidean"])? == "sqeuclidean";
    n.give(if is_squared { squares } else { squares.sqrt() })
}

pub fn unfold(n: &mut Node) -> Outputs {
    let (x, size, step) = (n.input(0)?, n.positive("size", None)?, n.positive("step", Some(1))?);
    let axis = n.int("dim")?.unwrap_or(-1);
    let axis = n.b.axis(x, axis as isize)?;
    let length = n.shape(x).swap_remove(axis);
    n.b.assume(&Dim::from(size), &length, false)?;
    let starts = iota((length - size).floor_div(step) + 1) * step;
    n.give(
        v(x).gather(starts.convert(I64).insert_axis(1) + iota(size), axis).move_axis(axis + 1, -1),
    )
}

/// The values in the order of their first appearance, the position of each element among them, and their counts.
pub fn unique(n: &mut Node) -> Outputs {
    let x = n.input(0)?;
    let all = search::distinct(n, x, 0, false)?;
    Ok(vec![all[0], all[2], all[3]])
}
