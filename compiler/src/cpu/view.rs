//! Strided addressing of a flat buffer.

use knok_run_ir::{Dim, Graph, Op, ValueId, row_major_strides};

use crate::mlir::Index;

/// Nested axes, outermost first, each a count and a stride in elements.
#[derive(Clone, Debug)]
pub(crate) struct Axes(pub Vec<(Dim, Dim)>);

impl Axes {
    /// Drops axes of one element, and merges neighbours that one stride covers.
    pub fn merged(axes: impl IntoIterator<Item = (Dim, Dim)>) -> Self {
        let mut merged: Vec<(Dim, Dim)> = Vec::new();
        for (count, stride) in axes.into_iter().filter(|(count, _)| !count.is(1)) {
            match merged.last_mut() {
                Some(outer) if outer.1 == &count * &stride => *outer = (&outer.0 * count, stride),
                _ => merged.push((count, stride)),
            }
        }
        Self(merged)
    }

    pub fn count(&self) -> Dim {
        self.0.iter().fold(Dim::from(1), |product, (count, _)| product * count)
    }

    /// Where the element with the row-major number `flat` is.
    pub fn offset<'c>(&self, flat: Index<'c>) -> Index<'c> {
        let counts: Vec<Dim> = self.0.iter().map(|(count, _)| count.clone()).collect();
        let terms = unflatten(flat, &counts).into_iter().zip(&self.0);
        terms.fold(flat.e.index(0), |sum, (position, (_, stride))| sum + position * stride)
    }
}

/// The position along each axis of the element with the row-major number `flat`.
pub(crate) fn unflatten<'c>(mut flat: Index<'c>, counts: &[Dim]) -> Vec<Index<'c>> {
    let mut positions = Vec::new();
    for count in counts.iter().skip(1).rev() {
        positions.push(flat % count);
        flat = flat / count;
    }
    positions.extend(counts.first().map(|_| flat));
    positions.reverse();
    positions
}

/// Where the elements of a tensor lie in the buffer of another.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub start: Dim,
    pub strides: Vec<Dim>,
}

impl View {
    pub fn dense(shape: &[Dim]) -> Self {
        Self { start: 0.into(), strides: row_major_strides(shape) }
    }

    /// The view of the operand of a transpose whose result this views.
    pub fn before_transpose(&self, permutation: &[usize]) -> Self {
        let mut strides = self.strides.clone();
        for (stride, &axis) in self.strides.iter().zip(permutation) {
            strides[axis] = stride.clone();
        }
        Self { start: self.start.clone(), strides }
    }

    /// The view of `value`, a transpose, slice or broadcast of the tensor that this views.
    pub fn after(&self, graph: &Graph, value: ValueId) -> Self {
        let Self { mut start, mut strides } = self.clone();
        match graph.definition(value) {
            Some((Op::Transpose(permutation), _)) => {
                strides = permutation.iter().map(|&axis| strides[axis].clone()).collect()
            }
            Some((Op::Slice(axes), _)) => {
                for (stride, axis) in strides.iter_mut().zip(axes) {
                    start = start + &axis.start * &*stride;
                    *stride = &*stride * axis.step;
                }
            }
            Some((Op::Broadcast(shape), &[small])) => {
                let own = strides.iter().zip(&graph.ty(small).shape);
                let own =
                    own.map(|(stride, size)| if size.is(1) { 0.into() } else { stride.clone() });
                strides = vec![Dim::from(0); shape.len() - strides.len()]
                    .into_iter()
                    .chain(own)
                    .collect();
            }
            _ => {}
        }
        Self { start, strides }
    }
}
