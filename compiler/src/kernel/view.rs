//! Strided addressing of a flat buffer.

use knok_run_ir::{Dim, Graph, Op, SliceAxis, ValueId, row_major_strides};

use crate::mlir::Index;

/// Nested axes, outermost first, each a count and a stride in elements.
#[derive(Clone, Debug, Default)]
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

    pub fn sizes_mut(&mut self) -> impl Iterator<Item = &mut Dim> {
        self.0.iter_mut().flat_map(|(count, stride)| [count, stride])
    }

    /// The distance between neighbours, if it is the same for all.
    pub fn stride(&self) -> Option<Dim> {
        match &self.0[..] {
            [] => Some(0.into()),
            [(_, stride)] => Some(stride.clone()),
            _ => None,
        }
    }

    pub fn positions<'c>(&self, flat: Index<'c>) -> Vec<Index<'c>> {
        unflatten(flat, &Vec::from_iter(self.0.iter().map(|(count, _)| count.clone())))
    }

    /// Where the element with the row-major number `flat` is.
    pub fn offset<'c>(&self, flat: Index<'c>) -> Index<'c> {
        let terms = self.positions(flat).into_iter().zip(&self.0);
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
    /// An axis may be made of several, as when groups of heads share their keys.
    pub axes: Vec<Axes>,
}

impl View {
    pub fn dense(shape: &[Dim]) -> Self {
        let axes = shape.iter().cloned().zip(row_major_strides(shape));
        Self { start: 0.into(), axes: axes.map(|axis| Axes::merged([axis])).collect() }
    }

    /// The view of the operand of a transpose whose result this views.
    pub fn before_transpose(&self, permutation: &[usize]) -> Self {
        let mut axes = self.axes.clone();
        for (own, &axis) in self.axes.iter().zip(permutation) {
            axes[axis] = own.clone();
        }
        Self { start: self.start.clone(), axes }
    }

    /// The view of `value`, a move of the tensor that this views, if strides can describe it.
    pub fn after(&self, graph: &Graph, value: ValueId) -> Option<Self> {
        let (op, operands) = graph.definition(value)?;
        let (mut start, old) = (self.start.clone(), &graph.ty(operands[0]).shape);
        let axes = match op {
            Op::Transpose(order) => order.iter().map(|&axis| self.axes[axis].clone()).collect(),
            Op::Slice(parts) => {
                let cut = |((own, size), part): ((&Axes, &Dim), &SliceAxis)| {
                    if *part == SliceAxis::whole(size) {
                        return Some(own.clone());
                    }
                    let stride = own.stride()?;
                    start = &start + &part.start * &stride;
                    Some(Axes::merged([(part.size.clone(), stride * part.step)]))
                };
                self.axes.iter().zip(old).zip(parts).map(cut).collect::<Option<_>>()?
            }
            Op::Broadcast(shape) => {
                let added = std::iter::repeat_n(Axes::default(), shape.len() - old.len());
                let stretched = |(own, size): (Axes, &Dim)| match own.stride() {
                    Some(stride) => Axes::merged([(size.clone(), stride)]),
                    None => own,
                };
                added.chain(self.axes.iter().cloned()).zip(shape).map(stretched).collect()
            }
            Op::Reshape(shape) => self.regrouped(shape)?,
            _ => return None,
        };
        Some(Self { start, axes })
    }

    /// The same elements in the axes of `shape`, if each of those is made of whole strides.
    fn regrouped(&self, shape: &[Dim]) -> Option<Vec<Axes>> {
        let mut rest = Axes::merged(self.axes.iter().flat_map(|axes| axes.0.clone())).0;
        let mut take = |size: &Dim| {
            let (mut missing, mut taken) = (size.clone(), Vec::new());
            while !missing.is(1) {
                let (count, stride) = rest.pop()?;
                if let Some(quotient) = missing.exact_div(&count) {
                    taken.insert(0, (count, stride));
                    missing = quotient;
                } else {
                    rest.push((count.exact_div(&missing)?, &stride * &missing));
                    taken.insert(0, (std::mem::replace(&mut missing, 1.into()), stride));
                }
            }
            Some(Axes(taken))
        };
        let mut axes = shape.iter().rev().map(&mut take).collect::<Option<Vec<_>>>()?;
        axes.reverse();
        rest.is_empty().then_some(axes)
    }
}
