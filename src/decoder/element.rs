//! The value of one element of an integer tensor, as a formula of its position and the sizes.

use knok_run_ir::{
    BinaryOp, Comparison, Dim, ElementType, Graph, Op, Reduction, ValueId, row_major_strides,
};

/// Bounds the search.
const MOST_DEPTH: usize = 24;

pub(super) struct Elements<'a> {
    pub graph: &'a Graph,
    /// What each size is known to be, such as a sum that shows it to be above some position.
    pub size: &'a dyn Fn(&Dim) -> Dim,
}

impl Elements<'_> {
    /// A flag is one or zero. Nothing if the element depends on data, or on more than is known of the sizes.
    pub fn at(&self, value: ValueId, position: &[Dim]) -> Option<Dim> {
        self.within(value, position, MOST_DEPTH)
    }

    fn within(&self, value: ValueId, position: &[Dim], depth: usize) -> Option<Dim> {
        let (graph, ty) = (self.graph, self.graph.ty(value));
        let is_wide = ty.element.is_integer() && ty.element.bits() >= 32;
        let (op, operands) =
            graph.definition(value).filter(|_| is_wide || ty.element == ElementType::Bool)?;
        let shape = || &graph.ty(operands[0]).shape;
        let operand = |number: usize, position: &[Dim]| {
            self.within(operands[number], position, depth.checked_sub(1)?)
        };
        let pair = || operand(0, position).zip(operand(1, position));
        match op {
            Op::Constant(tensor) if tensor.len() == 1 => {
                i64::try_from(tensor.to_integers()[0]).ok().map(Dim::from)
            }
            Op::Size(size) => Some((self.size)(size)),
            Op::Iota { axis, .. } => Some(position[*axis].clone()),
            Op::Convert(_) if is_wide => operand(0, position),
            Op::Binary(BinaryOp::Add) if is_wide => pair().map(|(a, b)| a + b),
            Op::Binary(BinaryOp::Sub) if is_wide => pair().map(|(a, b)| a - b),
            Op::Binary(BinaryOp::Mul) if is_wide => pair().map(|(a, b)| a * b),
            Op::Binary(BinaryOp::Min) => pair().map(|(a, b)| a.minimum(b)),
            Op::Binary(BinaryOp::Max) => pair().map(|(a, b)| a.maximum(b)),
            Op::Compare(Comparison::Less) => {
                let (a, b) = pair()?;
                let is_less = (&a + 1).always_at_most(&b);
                (is_less || b.always_at_most(&a)).then(|| usize::from(is_less).into())
            }
            Op::Broadcast(_) => {
                let own = shape().iter().zip(&position[position.len() - shape().len()..]);
                operand(
                    0,
                    &Vec::from_iter(
                        own.map(|(size, at)| if size.is(1) { 0.into() } else { at.clone() }),
                    ),
                )
            }
            Op::Reshape(_) => operand(0, &self.before_reshape(position, &ty.shape, shape())?),
            // A sum of equal elements.
            Op::Reduce { reduction: Reduction::Sum, axes } => {
                let each = Dim::from(graph.splat(operands[0])? as i64);
                Some(axes.iter().fold(each, |sum, &axis| sum * (self.size)(&shape()[axis])))
            }
            _ => None,
        }
    }

    fn flat(&self, position: &[Dim], shape: &[Dim]) -> Dim {
        let strided = position.iter().zip(row_major_strides(shape));
        strided.fold(Dim::from(0), |flat, (at, stride)| flat + at * (self.size)(&stride))
    }

    /// If only axes of one come and go, or the operand is a vector.
    fn before_reshape(&self, position: &[Dim], new: &[Dim], old: &[Dim]) -> Option<Vec<Dim>> {
        let long = |shape: &[Dim]| Vec::from_iter(shape.iter().filter(|size| !size.is(1)).cloned());
        let mut own = match long(old).len() {
            _ if long(old) == long(new) => position
                .iter()
                .zip(new)
                .filter(|(_, size)| !size.is(1))
                .map(|(at, _)| at.clone())
                .collect(),
            1 => vec![self.flat(position, new)],
            _ => return None,
        }
        .into_iter();
        old.iter().map(|size| if size.is(1) { Some(0.into()) } else { own.next() }).collect()
    }
}
