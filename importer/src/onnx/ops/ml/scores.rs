//! What classifiers make of their raw scores: a label, and transformed scores.

use std::f64::consts::{PI, SQRT_2};

use knok_run_ir::ElementType::{F32, I64};
use knok_run_ir::expr::{Expr, concat, v};
use knok_run_ir::{Reduction, Tensor, ValueId};

use crate::onnx::Result;
use crate::onnx::item::Item;
use crate::onnx::node::{Items, Node};

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

/// In the order of `TreeEnsemble`'s numbers for them.
const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

/// Winitzki's approximation of the inverse error function, which ONNX's reference uses too.
fn probit(p: Expr) -> Expr {
    const A: f64 = 0.147;
    (p * 2 - 1).with(|x| {
        ((v(1) - x) * (v(x) + 1)).log().with(move |log| {
            let half = move || v(log) * 0.5 + 2.0 / (PI * A);
            ((half().squared() - v(log) / A).sqrt() - half()).maximum(0).sqrt()
                * v(x).sign()
                * SQRT_2
        })
    })
}

impl Transform {
    pub fn read(n: &mut Node) -> Result<Self> {
        let name = n.choice("post_transform", &TRANSFORMS.map(|row| row.0))?;
        Ok(TRANSFORMS.iter().find(|row| row.0 == name).map_or(Self::None, |row| row.1))
    }

    pub fn numbered(n: &mut Node) -> Result<Self> {
        let number = n.int("post_transform")?.unwrap_or(0);
        TRANSFORMS
            .get(number as usize)
            .map(|row| row.1)
            .ok_or_else(|| n.error(format!("there is no post_transform {number}")))
    }

    /// Of `[samples, columns]`.
    pub fn apply(self, scores: Expr) -> Expr {
        match self {
            Self::None => scores,
            Self::Softmax => scores.softmax(1),
            Self::Logistic => scores.sigmoid(),
            Self::Probit => probit(scores),
            Self::SoftmaxZero => scores.with(|x| {
                let power = (v(x) - v(x).reduce(Reduction::Max, [1], true)).exp();
                let kept = v(x).abs().greater(1e-7).select(power, 0);
                kept.with(|kept| v(kept) / v(kept).reduce(Reduction::Sum, [1], true))
            }),
        }
    }

    /// Of a regressor's targets. ONNX Runtime applies only a probit to a single one.
    pub fn of_targets(self, targets: Expr, count: usize) -> Expr {
        if count > 1 || self == Self::Probit { self.apply(targets) } else { targets }
    }

    /// The columns of two classes, from the second's one score. That is a probability, or else a margin.
    pub fn of_one_score(self, score: ValueId, is_probability: bool) -> Expr {
        let first = if is_probability { v(1) - score } else { -v(score) };
        let both = concat([first, v(score)], 1);
        match self {
            Self::Logistic => concat([-v(score), v(score)], 1).sigmoid(),
            Self::Probit => probit(both),
            _ => both,
        }
    }
}

/// The labels of a classifier's classes.
pub struct Labels {
    values: Tensor,
    are_strings: bool,
}

impl Labels {
    /// `integers` names the attribute for labels that are no strings.
    pub fn read(n: &mut Node, integers: &str) -> Result<Self> {
        let (texts, integers) =
            (n.texts("classlabels_strings")?, n.ints(integers)?.unwrap_or_default());
        n.ensure(texts.len() + integers.len() > 0, "it has no class labels")?;
        let values = if texts.is_empty() {
            Tensor::new([integers.len()], integers)?
        } else {
            n.ids(&[texts.len()], &texts)?
        };
        Ok(Self { values, are_strings: !texts.is_empty() })
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// For a yes or no: the labels if there are two, and otherwise 0 and 1.
    pub fn of_two(self, n: &Node) -> Result<Self> {
        let values = match self.are_strings {
            _ if self.count() == 2 => self.values,
            true => n.ids(&[2], &["0", "1"].map(str::to_owned))?,
            false => Tensor::new([2], [0_i64, 1])?,
        };
        Ok(Self { values, ..self })
    }

    /// A classifier's outputs. `winners` has a position or a flag for each sample.
    pub fn give(self, n: &mut Node, winners: Expr, scores: Expr) -> Items {
        // The clamp spares the gather a bounds check.
        let winners = winners.flat().convert(I64).minimum(self.count() - 1).maximum(0);
        let labels = n.make(v(self.values).gather(winners, 0))?;
        let labels = if self.are_strings { Item::Strings(labels) } else { Item::Tensor(labels) };
        Ok(vec![labels, Item::Tensor(n.make(scores.convert(F32))?)])
    }
}

/// The first column with the greatest score.
pub fn best(scores: impl Into<Expr>) -> Expr {
    v(scores).position_of(Reduction::Max, 1, false)
}
