//! Batch normalisation.

use knok_run_ir::expr::{Expr, v};
use knok_run_ir::{Reduction, ValueId, element_count};

use crate::stablehlo::Result;
use crate::stablehlo::node::{Node, Outputs, give, other_axes};

/// The axis of the features, and the rank of the data.
#[derive(Clone, Copy)]
struct Features(usize, usize);

impl Features {
    fn spread(self, vector: impl Into<Expr>) -> Expr {
        v(vector).along(self.0, self.1)
    }

    fn reduce(self, reduction: Reduction, x: impl Into<Expr>) -> Expr {
        v(x).reduce(reduction, other_axes(self.1, &[&[self.0]]), false)
    }
}

/// The data comes first.
fn operands<const N: usize>(n: &mut Node) -> Result<([ValueId; N], Features, f64)> {
    let mut values = n.reals::<N>()?;
    for value in &mut values {
        *value = n.widened((*value).into())?.real;
    }
    let rank = n.shape(values[0]).len();
    Ok((values, Features(n.axis("feature_index", rank)?, rank), n.float("epsilon")?))
}

fn normalised(
    [x, scale, offset, mean, variance]: [ValueId; 5],
    features: Features,
    epsilon: f64,
) -> Expr {
    let factor = v(scale) / (v(variance) + epsilon).sqrt();
    (v(x) - features.spread(mean)) * features.spread(factor) + features.spread(offset)
}

pub fn inference(n: &mut Node) -> Outputs {
    let (values, features, epsilon) = operands(n)?;
    n.give(normalised(values, features, epsilon))
}

pub fn training(n: &mut Node) -> Outputs {
    let ([x, scale, offset], features, epsilon) = operands(n)?;
    let mean = n.make(features.reduce(Reduction::Mean, x))?;
    let variance =
        n.make(features.reduce(Reduction::Mean, (v(x) - features.spread(mean)).squared()))?;
    let shape = n.shape(x);
    // torch-mlir writes a layer norm so, with a feature for each row.
    let y = if element_count(&shape[..features.0]).is(1) {
        let rows =
            v(x).reshape([shape[features.0].clone(), element_count(&shape[features.0 + 1..])]);
        rows.layer_norm(epsilon).reshape(&shape) * features.spread(scale) + features.spread(offset)
    } else {
        normalised([x, scale, offset, mean, variance], features, epsilon)
    };
    let y = n.make(y)?;
    give([y, mean, variance].map(Into::into))
}

pub fn gradient(n: &mut Node) -> Outputs {
    let ([x, scale, mean, variance, slopes], features, epsilon) = operands(n)?;
    let deviation = n.make((v(variance) + epsilon).sqrt())?;
    let unit = n.make((v(x) - features.spread(mean)) / features.spread(deviation))?;
    let weighted = n.make(v(slopes) * unit)?;
    let average = |x| features.spread(features.reduce(Reduction::Mean, x));
    let of_data = (v(slopes) - average(slopes) - average(weighted) * unit)
        * features.spread(v(scale) / deviation);
    let results = [
        of_data,
        features.reduce(Reduction::Sum, weighted),
        features.reduce(Reduction::Sum, slopes),
    ];
    results
        .into_iter()
        .map(|result| n.give(result))
        .collect::<Result<Vec<_>>>()
        .map(|items| items.concat())
}
