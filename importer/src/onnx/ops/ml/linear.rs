//! Linear models.

use knok_run_ir::ElementType::{F32, F64};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Tensor, ValueId};

use super::scores::{Labels, Transform, best};
use super::{floats, samples};
use crate::onnx::node::{Items, Node, Outputs};

/// The product of each sample with each of the `rows` that make up `coefficients`.
pub fn products(n: &Node, x: ValueId, coefficients: Tensor, rows: usize) -> Expr {
    let columns = coefficients.len() / rows.max(1);
    v(x).matmul(v(coefficients).convert(n.element(x)).reshape([rows, columns]).t())
}

pub fn classifier(n: &mut Node) -> Items {
    // The post_transform alone tells how the scores are combined.
    n.ignore("multi_class");
    let (x, coefficients, intercepts) =
        (samples(n, 0, F32)?, floats(n, "coefficients")?, floats(n, "intercepts")?);
    let (labels, transform) = (Labels::read(n, "classlabels_ints")?, Transform::read(n)?);
    let (classes, intercepts) = if intercepts.is_empty() {
        (labels.count(), None)
    } else {
        (intercepts.len(), Some(intercepts))
    };
    let scores = n.make(products(n, x, coefficients, classes).plus(intercepts))?;
    if classes > 1 {
        n.ensure(labels.count() >= classes, "it has fewer labels than classes")?;
        return labels.give(n, best(scores), transform.apply(v(scores)));
    }
    let columns = if labels.count() == 2 {
        transform.of_one_score(scores, true)
    } else {
        transform.of_targets(v(scores), 1)
    };
    labels.of_two(n)?.give(n, v(scores).greater(0), columns)
}

pub fn regressor(n: &mut Node) -> Outputs {
    let element = if n.input(0).map(|x| n.element(x))? == F64 { F64 } else { F32 };
    let (x, coefficients, targets) =
        (samples(n, 0, element)?, floats(n, "coefficients")?, n.positive("targets", Some(1))?);
    let intercepts = Some(floats(n, "intercepts")?)
        .filter(|own| own.len() == targets)
        .map(|own| v(own).convert(element));
    let values = products(n, x, coefficients, targets).plus(intercepts);
    let values = Transform::read(n)?.of_targets(values, targets);
    n.give(values.convert(F32))
}
