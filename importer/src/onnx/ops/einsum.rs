//! `Einsum`, as transposes, sums and matmuls.

use knok_run_ir::expr::{Expr, iota, v};
use knok_run_ir::{Dim, ValueId, element_count};

use crate::onnx::Result;
use crate::onnx::node::{Node, Outputs};

/// The name of an axis. Those under an ellipsis count from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

struct Term {
    value: ValueId,
    labels: Vec<Label>,
}

pub fn einsum(n: &mut Node) -> Outputs {
    let (equation, inputs) = (n.text("equation")?.replace(char::is_whitespace, ""), n.inputs()?);
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let malformed =
        |n: &Node| n.error(format!("the equation {equation:?} does not fit the inputs"));
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(&inputs) {
        let rank = n.ty(value).rank();
        let labels = labels(text, rank.saturating_sub(text.replace("...", "").len()));
        let labels = labels.filter(|labels| labels.len() == rank).ok_or_else(|| malformed(n))?;
        terms.push(Term { value: n.widened(value)?, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort();
    let occurs =
        |labels: &[Label], label: &Label| labels.iter().filter(|&other| other == label).count();
    let mut implicit = all.clone();
    implicit.retain(|label| matches!(label, Label::Ellipsis(_)) || occurs(&all, label) == 1);
    implicit.dedup();
    let spread = implicit.iter().filter(|label| matches!(label, Label::Ellipsis(_))).count();
    let fits = |output: &Vec<Label>| {
        left.split(',').count() == inputs.len()
            && output.iter().all(|label| all.contains(label) && occurs(output, label) == 1)
    };
    let output = right.map_or(Some(implicit), |text| labels(text, spread));
    let output = output.filter(fits).ok_or_else(|| malformed(n))?;

    let mut result = terms.remove(0).without_repeats(n)?;
    while !terms.is_empty() {
        let next = terms.remove(0).without_repeats(n)?;
        let later: Vec<Label> =
            terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        result = result.contract(n, next, &later)?;
    }
    let result = result.summed(n, &|label| output.contains(label))?;
    n.give_like_input([result.ordered(&output)])
}

/// The labels of one term, whose ellipsis stands for `spread` axes.
fn labels(text: &str, spread: usize) -> Option<Vec<Label>> {
    let (before, after, spread) =
        text.split_once("...").map_or((text, "", 0), |(a, b)| (a, b, spread));
    let letters = |text: &str| {
        text.chars()
            .map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c)))
            .collect::<Option<Vec<_>>>()
    };
    let hidden = (0..spread).rev().map(|place| Label::Ellipsis(std::cmp::Reverse(place)));
    Some([letters(before)?, hidden.collect(), letters(after)?].concat())
}

impl Term {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn sizes(&self, n: &Node, labels: &[Label]) -> Vec<Dim> {
        let shape = n.shape(self.value);
        labels.iter().filter_map(|label| Some(shape[self.axis(label)?].clone())).collect()
    }

    fn ordered(&self, labels: &[Label]) -> Expr {
        v(self.value).transpose(labels.iter().filter_map(|label| self.axis(label)))
    }

    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    /// A label that stands twice takes a diagonal.
    fn without_repeats(mut self, n: &mut Node) -> Result<Self> {
        let repeat = |term: &Self| {
            (0..term.labels.len())
                .find_map(|i| Some((term.axis(&term.labels[i]).filter(|&first| first < i)?, i)))
        };
        while let Some((first, second)) = repeat(&self) {
            let pairs = n.make(v(self.value).move_axis(second, -1).move_axis(first, -1))?;
            let mut shape = n.shape(pairs);
            let square = shape.split_off(shape.len() - 2);
            n.b.assume(&square[0], &square[1], true)?;
            shape.push(element_count(&square));
            self.value =
                n.make(v(pairs).reshape(shape).gather(iota(&square[0]) * (&square[0] + 1), -1))?;
            self.labels.remove(second);
            self.labels[first..].rotate_left(1);
        }
        Ok(self)
    }

    fn summed(self, n: &mut Node, keeps: &dyn Fn(&Label) -> bool) -> Result<Self> {
        let axes = (0..self.labels.len()).filter(|&axis| !keeps(&self.labels[axis]));
        Ok(Self { value: n.make(v(self.value).sum(axes))?, labels: self.those(keeps) })
    }

    /// Without the axes that `other` lacks and nothing `later` needs, or that broadcast to `other`'s.
    fn facing(self, n: &mut Node, other: &Self, later: &[Label]) -> Result<Self> {
        let kept = self.those(|label| match &other.sizes(n, &[*label])[..] {
            [size] => size.is(1) || !self.sizes(n, &[*label])[0].is(1),
            _ => later.contains(label),
        });
        self.summed(n, &|label| kept.contains(label))
    }

    fn contract(self, n: &mut Node, other: Self, later: &[Label]) -> Result<Self> {
        let a = self.facing(n, &other, later)?;
        let b = other.facing(n, &a, later)?;
        let a = a.facing(n, &b, later)?;
        let batch = a.those(|label| b.labels.contains(label) && later.contains(label));
        let inner = a.those(|label| b.labels.contains(label) && !later.contains(label));
        let (rows, columns) = (
            a.those(|label| !b.labels.contains(label)),
            b.those(|label| !a.labels.contains(label)),
        );
        for labels in [&batch, &inner] {
            for (size, other) in a.sizes(n, labels).iter().zip(b.sizes(n, labels)) {
                n.b.assume(size, &other, true)?;
            }
        }
        let matrices = |term: &Self, [first, second]: [&[Label]; 2]| {
            let matrix = [first, second].map(|labels| element_count(&term.sizes(n, labels)));
            term.ordered(&[&batch, first, second].concat())
                .reshape([&a.sizes(n, &batch)[..], &matrix].concat())
        };
        let shape = [a.sizes(n, &batch), a.sizes(n, &rows), b.sizes(n, &columns)].concat();
        let product =
            matrices(&a, [&rows, &inner]).matmul(matrices(&b, [&inner, &columns])).reshape(shape);
        Ok(Self { value: n.make(product)?, labels: [batch, rows, columns].concat() })
    }
}
