//! Sequences whose length only the running graph knows.

use knok_run_ir::ElementType::{self, I64};
use knok_run_ir::expr::{Expr, concat, iota, v, vector, zeros};
use knok_run_ir::{BinaryOp, Dim, GraphBuilder, Reduction, ValueId, element_count};

use super::Result;
use super::item::Item;
use super::ops::gather::checked;

/// Tensors of one type and rank.
#[derive(Clone, PartialEq)]
pub(super) struct List {
    /// All elements as a vector, and for each tensor a row with its element count and its shape.
    pub parts: [ValueId; 2],
    /// The size along each axis, where all tensors are known to share it.
    pub sizes: Vec<Option<Dim>>,
}

/// What the tensors of some sequences have in common.
#[derive(Clone)]
pub(super) struct Member {
    pub element: ElementType,
    pub sizes: Vec<Option<Dim>>,
}

impl Member {
    /// Nothing if they have no tensors, or differ in type or rank. Sizes that are out of scope are left open.
    pub fn of(b: &GraphBuilder, sequences: [&Item; 2]) -> Option<Self> {
        let of_tensor = |&value: &ValueId| {
            let ty = b.graph().ty(value);
            Self { element: ty.element, sizes: ty.shape.iter().cloned().map(Some).collect() }
        };
        let mut members = sequences.into_iter().flat_map(|sequence| match sequence {
            Item::List(list) => vec![list.member(b)],
            other => other.tensors().iter().map(of_tensor).collect(),
        });
        let first = members.next().filter(|_| sequences.iter().all(|own| own.is_sequence()))?;
        let mut common = members.try_fold(first, Self::merged)?;
        common.sizes.iter_mut().for_each(|size| drop(size.take_if(|size| !b.knows(size))));
        Some(common)
    }

    fn merged(self, other: Self) -> Option<Self> {
        let fits = self.element == other.element && self.sizes.len() == other.sizes.len();
        let sizes = self
            .sizes
            .into_iter()
            .zip(other.sizes)
            .map(|(own, other)| own.filter(|own| Some(own) == other.as_ref()));
        fits.then(|| Self { element: self.element, sizes: sizes.collect() })
    }
}

/// A tensor's row in the second part of a list.
fn row(shape: &[Dim]) -> Expr {
    vector(&[&[element_count(shape)], shape].concat()).insert_axis(0)
}

impl List {
    /// `sequence`, whose tensors must be such members.
    pub fn new(b: &mut GraphBuilder, sequence: &Item, member: &Member) -> Result<Self> {
        let own = Member::of(b, [sequence; 2])
            .or_else(|| (*sequence == Item::Sequence(Vec::new())).then(|| member.clone()));
        if own
            .and_then(|own| own.merged(member.clone()))
            .is_none_or(|common| common.sizes != member.sizes)
        {
            return Err(b.error("the tensors of a sequence of data-dependent length must share their type and rank").into());
        }
        let sizes = member.sizes.clone();
        if let Item::List(list) = sequence {
            return Ok(Self { parts: list.parts, sizes });
        }
        let tensors = sequence.tensors();
        let elements =
            [zeros(member.element, [0])].into_iter().chain(tensors.iter().map(|&x| v(x).flat()));
        let rows = [zeros(I64, [0, sizes.len() + 1])]
            .into_iter()
            .chain(tensors.iter().map(|&x| row(&b.graph().ty(x).shape)));
        let [elements, rows] = [concat(elements, 0), concat(rows, 0)];
        Ok(Self { parts: [elements.build(b)?, rows.build(b)?], sizes })
    }

    /// The slices of `stacked` along its first axis.
    pub fn of_rows(b: &mut GraphBuilder, stacked: ValueId) -> Result<Self> {
        let mut shape = b.ty(stacked)?.shape.clone();
        let count = shape.remove(0);
        let rows = row(&shape).broadcast([count, (shape.len() + 1).into()]);
        Ok(Self {
            parts: [v(stacked).flat().build(b)?, rows.build(b)?],
            sizes: shape.into_iter().map(Some).collect(),
        })
    }

    fn member(&self, b: &GraphBuilder) -> Member {
        Member { element: b.graph().ty(self.parts[0]).element, sizes: self.sizes.clone() }
    }

    pub fn length(&self, b: &GraphBuilder) -> Dim {
        b.graph().ty(self.parts[1]).shape[0].clone()
    }

    /// States the length, which each call then checks.
    pub fn set_length(&mut self, b: &mut GraphBuilder, length: Dim) -> Result<()> {
        self.parts[1] = b.reshape(self.parts[1], [length, (self.sizes.len() + 1).into()])?;
        Ok(())
    }

    /// Each tensor's size along `axis`.
    fn along(&self, axis: usize) -> Expr {
        v(self.parts[1]).pick(1, axis + 1)
    }

    /// A position that is counted from the start and checked. `extra` more are allowed past the end.
    fn place(&self, b: &mut GraphBuilder, position: ValueId, extra: usize) -> Result<Dim> {
        let (length, position) = (self.length(b), v(position).scalar().convert(I64).build(b)?);
        let is_negative = v(position).less(0).convert(I64);
        measure(b, checked(v(position) - is_negative * extra, &(length + extra)))
    }

    /// Where the elements of tensor number `place` start.
    fn start(&self, b: &mut GraphBuilder, place: &Dim) -> Result<Dim> {
        let is_before = iota(self.length(b)).less(place);
        measure(b, is_before.select(v(self.parts[1]).pick(1, 0), 0).sum([0]))
    }

    /// The known sizes, and `otherwise` for the other axes.
    fn shape(&self, b: &mut GraphBuilder, otherwise: impl Fn(usize) -> Expr) -> Result<Vec<Dim>> {
        let size = |(axis, size): (usize, &Option<Dim>)| {
            size.clone().map_or_else(|| measure(b, otherwise(axis)), Ok)
        };
        self.sizes.iter().enumerate().map(size).collect()
    }

    pub fn at(&self, b: &mut GraphBuilder, position: ValueId) -> Result<ValueId> {
        let place = self.place(b, position, 0)?;
        let (start, shape) =
            (self.start(b, &place)?, self.shape(b, |axis| self.along(axis).pick(0, &place))?);
        Ok(v(self.parts[0]).slice(0, start, element_count(&shape)).reshape(shape).build(b)?)
    }

    /// Without a `position`, `value` comes last.
    pub fn inserted(
        &self,
        b: &mut GraphBuilder,
        value: ValueId,
        position: Option<ValueId>,
    ) -> Result<Self> {
        let sequences = [&Item::List(self.clone()), &Item::Sequence(vec![value])];
        let member = Member::of(b, sequences).unwrap_or_else(|| self.member(b));
        let new = Self::new(b, sequences[1], &member)?;
        let starts = match position.map(|position| self.place(b, position, 1)).transpose()? {
            Some(place) => [self.start(b, &place)?, place],
            None => self.parts.map(|part| b.graph().ty(part).shape[0].clone()),
        };
        let [elements, rows] =
            [0, 1].map(|i| spliced(b, self.parts[i], [&starts[i]; 2], Some(new.parts[i])));
        Ok(Self { parts: [elements?, rows?], sizes: member.sizes })
    }

    pub fn erased(&self, b: &mut GraphBuilder, position: ValueId) -> Result<Self> {
        let place = self.place(b, position, 0)?;
        let (start, end) = (self.start(b, &place)?, self.start(b, &(&place + 1))?);
        let elements = spliced(b, self.parts[0], [&start, &end], None)?;
        let rows = spliced(b, self.parts[1], [&place, &(&place + 1)], None)?;
        Ok(Self { parts: [elements, rows], sizes: self.sizes.clone() })
    }

    /// The greatest size along `axis`. If any tensor has a lesser one, a reshape by it fails the call.
    fn greatest(&self, axis: usize) -> Expr {
        self.along(axis).reduce(Reduction::Max, [0], false).maximum(0)
    }

    /// The tensors along a new first axis.
    pub fn stacked(&self, b: &mut GraphBuilder) -> Result<Expr> {
        let shape = self.shape(b, |axis| self.greatest(axis))?;
        Ok(v(self.parts[0]).reshape([self.length(b)].into_iter().chain(shape)))
    }

    pub fn concatenated(&self, b: &mut GraphBuilder, axis: isize) -> Result<Expr> {
        let rank = self.sizes.len() as isize;
        if !(-rank..rank).contains(&axis) {
            return Err(b.error(format!("there is no axis {axis} among {rank}")).into());
        }
        let axis = axis.rem_euclid(rank) as usize;
        let mut shape = self.shape(b, |own| {
            if own == axis { self.along(axis).sum([0]) } else { self.greatest(own) }
        })?;
        if let Some(size) = &self.sizes[axis] {
            shape[axis] = size * self.length(b);
        }
        let (outer, total, inner) =
            (element_count(&shape[..axis]), &shape[axis], element_count(&shape[axis + 1..]));
        if outer.is(1) {
            return Ok(v(self.parts[0]).reshape(shape));
        }
        let ends = self.along(axis).cumulate(BinaryOp::Add, 0).build(b)?;
        let owners =
            v(ends).less_or_equal(iota(total).insert_axis(1)).convert(I64).sum([1]).build(b)?;
        let lengths = self.along(axis).gather(owners, 0).build(b)?;
        let firsts = v(ends).gather(owners, 0) - lengths;
        let places = firsts * (&outer - 1) + iota(total) + iota(&outer).insert_axis(1) * lengths;
        Ok(v(self.parts[0]).reshape([outer * total, inner]).gather(places, 0).reshape(shape))
    }
}

fn measure(b: &mut GraphBuilder, size: Expr) -> Result<Dim> {
    Ok(size.build(b).and_then(|size| b.measure(size))?)
}

/// `x` with `new` in place of the rows from `start` up to `end`.
fn spliced(
    b: &mut GraphBuilder,
    x: ValueId,
    [start, end]: [&Dim; 2],
    new: Option<ValueId>,
) -> Result<ValueId> {
    let rest = &b.ty(x)?.shape[0] - end;
    let parts = [
        Some(v(x).slice(0, 0, start)),
        new.map(v),
        (!rest.is(0)).then(|| v(x).slice(0, end, rest)),
    ];
    Ok(concat(parts.into_iter().flatten(), 0).build(b)?)
}
