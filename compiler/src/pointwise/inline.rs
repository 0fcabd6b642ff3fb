//! Turns a value, and the elementwise nodes and moves before it, into one expression over loops.
//!
//! There is a loop for each axis of the result. A move changes only where its operand is read.

use knok_run_ir::{
    Dim, ElementType, Graph, NodeId, Op, Tensor, ValueId, element_count, row_major_strides,
};

use crate::kernel::is_vectorisable;
use crate::plan::is_in_range;

/// Bounds the code of a kernel, and the depth of the search.
const MAX_VISITS: usize = 160;

/// `start` plus the position of each loop times its step.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Affine {
    pub start: Dim,
    pub steps: Vec<Dim>,
}

/// Operands are positions in the list of terms, and come before their user.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Term {
    Literal(Tensor),
    Position(Affine, ElementType),
    Load {
        input: usize,
        at: Affine,
        row: Option<Row>,
    },
    Apply(Op, Vec<usize>),
    /// The element of a vector of `count` at the term `index`. With no input, that vector is `0..count`.
    Lookup {
        input: Option<usize>,
        /// Nothing if the index is known to be in range.
        count: Option<Dim>,
        index: usize,
    },
    /// Along one loop, each term holds from the end of the one before up to its own.
    Parts {
        along: usize,
        parts: Vec<(usize, Dim)>,
    },
}

/// A position that data chooses, which moves a load by `stride` for each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub input: usize,
    pub at: Affine,
    pub count: Dim,
    pub stride: Dim,
}

/// Which element of a value the loops are at.
#[derive(Clone, PartialEq)]
struct Place {
    flat: Affine,
    /// Some reshapes leave only the row-major position.
    axes: Option<Vec<Affine>>,
    /// Whether the loops come by each element several times, so that computing it would be waste.
    repeats: bool,
}

pub(crate) struct Expression {
    /// The last one is the result.
    pub terms: Vec<Term>,
    pub inputs: Vec<ValueId>,
    pub output: Affine,
    pub is_vectorisable: bool,
}

/// Whether the kernel may compute a node itself, given whether it would compute each element several times.
type MayCompute<'a> = &'a dyn Fn(NodeId, bool) -> bool;

struct Inliner<'a> {
    graph: &'a Graph,
    /// Whether no other kernel has taken a node.
    is_open: &'a dyn Fn(NodeId) -> bool,
    may_compute: MayCompute<'a>,
    loops: usize,
    terms: Vec<Term>,
    inputs: Vec<ValueId>,
    visited: Vec<(ValueId, Place, usize)>,
    visits: usize,
}

impl Term {
    pub fn operands_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Lookup { index, .. } => std::slice::from_mut(index),
            _ => &mut [],
        }
    }
}

impl Affine {
    fn plus(&self, other: &Self, factor: &Dim) -> Self {
        let steps = self.steps.iter().zip(&other.steps).map(|(own, more)| own + more * factor);
        Self { start: &self.start + &other.start * factor, steps: steps.collect() }
    }

    fn shifted(&self, distance: &Dim) -> Self {
        Self { start: &self.start + distance, steps: self.steps.clone() }
    }

    /// The step of the last loop, if it is a constant.
    pub fn lane_step(&self) -> Option<i64> {
        self.steps.last()?.as_constant()
    }

    /// The loop that this follows step by step, if it follows no other.
    fn only_loop(&self) -> Option<usize> {
        let along = self.steps.iter().position(|step| step.is(1))?;
        (self.steps.iter().filter(|step| !step.is(0)).count() == 1).then_some(along)
    }
}

pub(crate) fn expression(
    graph: &Graph,
    root: ValueId,
    is_open: &dyn Fn(NodeId) -> bool,
    may_compute: MayCompute,
) -> Option<Expression> {
    let loops = graph.ty(root).rank();
    let (terms, inputs, visited) = Default::default();
    let mut inliner =
        Inliner { graph, is_open, may_compute, loops, terms, inputs, visited, visits: 0 };
    let along = |axis| Affine {
        start: 0.into(),
        steps: (0..loops).map(|other| usize::from(other == axis).into()).collect(),
    };
    let place = inliner.place_in(root, (0..loops).map(along).collect(), false);
    let result = inliner.inlined(root, &place)?;
    inliner.terms.truncate(result + 1);
    let values = inliner.visited.iter().map(|(value, ..)| value).chain(&inliner.inputs);
    let is_vectorisable =
        values.chain([&root]).all(|&value| is_vectorisable(graph.ty(value).element));
    Some(Expression {
        terms: inliner.terms,
        inputs: inliner.inputs,
        output: place.flat,
        is_vectorisable,
    })
}

impl Inliner<'_> {
    fn constant(&self, start: Dim) -> Affine {
        Affine { start, steps: vec![0.into(); self.loops] }
    }

    fn flattened(&self, axes: &[Affine], shape: &[Dim]) -> Affine {
        let strided = axes.iter().zip(row_major_strides(shape));
        strided.fold(self.constant(0.into()), |flat, (axis, stride)| flat.plus(axis, &stride))
    }

    fn place_in(&self, value: ValueId, axes: Vec<Affine>, repeats: bool) -> Place {
        Place {
            flat: self.flattened(&axes, &self.graph.ty(value).shape),
            axes: Some(axes),
            repeats,
        }
    }

    fn add(&mut self, term: Term) -> usize {
        position_or_push(&mut self.terms, term)
    }

    fn term(&mut self, value: ValueId, place: Place) -> usize {
        let same = self.visited.iter().find(|(known, at, _)| (*known, at) == (value, &place));
        if let Some((_, _, term)) = same {
            return *term;
        }
        let term = self.inlined(value, &place).unwrap_or_else(|| {
            let input = position_or_push(&mut self.inputs, value);
            self.add(Term::Load { input, at: place.flat.clone(), row: None })
        });
        self.visited.push((value, place, term));
        term
    }

    /// The term for `value`, unless it has to be read from a buffer. If so, nothing is added.
    fn inlined(&mut self, value: ValueId, place: &Place) -> Option<usize> {
        let (graph, ty) = (self.graph, self.graph.ty(value));
        if let Some(tensor) = graph.constant(graph.before_broadcast(value)).filter(|t| t.len() == 1)
        {
            return Some(self.add(Term::Literal(tensor.clone())));
        }
        let id = graph.producer_id(value).filter(|&id| (self.is_open)(id))?;
        let (op, operands) = (&graph.node(id).op, &graph.node(id).operands[..]);
        self.visits += 1;
        let types = || operands.iter().chain([&value]).map(|&value| graph.ty(value));
        if self.visits > MAX_VISITS || types().any(|ty| ty.is_empty()) {
            return None;
        }
        let term = match op {
            Op::Size(size) => Term::Position(self.constant(size.clone()), ty.element),
            Op::Iota { axis, .. } => {
                Term::Position(place.axes.as_ref()?[*axis].clone(), ty.element)
            }
            _ if op.is_view() => {
                let place = self.before_view(op, value, operands[0], place)?;
                return Some(self.term(operands[0], place));
            }
            _ if !(self.may_compute)(id, place.repeats) => return None,
            _ if op.is_elementwise() => {
                let terms = operands.iter().map(|&operand| self.term(operand, place.clone()));
                Term::Apply(op.clone(), terms.collect())
            }
            Op::Concat { axis } => self.concat(operands, *axis, place.axes.as_ref()?)?,
            Op::Pad(padding) => return self.pad(operands, padding, place.axes.as_ref()?),
            Op::Gather { .. } if let [count] = &graph.ty(operands[0]).shape[..] => {
                let index = self.term(operands[1], place.clone());
                let is_iota = matches!(graph.definition(operands[0]), Some((Op::Iota { .. }, _)));
                let is_read = !is_iota || ty.element != ElementType::I64;
                let input = is_read.then(|| position_or_push(&mut self.inputs, operands[0]));
                let count = (!is_in_range(graph, operands[1], count)).then(|| count.clone());
                Term::Lookup { input, count, index }
            }
            Op::Gather { axis } => self.gather(operands, *axis, place.axes.as_ref()?),
            _ => return None,
        };
        Some(self.add(term))
    }

    fn before_view(&self, op: &Op, value: ValueId, x: ValueId, place: &Place) -> Option<Place> {
        let (old, new) = (&self.graph.ty(x).shape, &self.graph.ty(value).shape);
        let zero = self.constant(0.into());
        let (axes, repeats) = match (op, place.axes.as_ref()) {
            (Op::Reshape(_), axes) => {
                let axes = axes.and_then(|axes| self.before_reshape(old, new, axes));
                return Some(Place { axes, ..place.clone() });
            }
            (Op::Broadcast(_), _) if element_count(old).is(1) => (vec![zero; old.len()], true),
            (Op::Broadcast(_), Some(axes)) => {
                let own = old.iter().zip(&axes[new.len() - old.len()..]);
                (
                    own.map(|(size, axis)| if size.is(1) { &zero } else { axis }.clone()).collect(),
                    true,
                )
            }
            (Op::Transpose(permutation), Some(axes)) => {
                let mut moved = axes.clone();
                permutation
                    .iter()
                    .zip(axes)
                    .for_each(|(&source, axis)| moved[source] = axis.clone());
                (moved, place.repeats)
            }
            (Op::Slice(parts), Some(axes)) => {
                let moved = parts.iter().zip(axes).map(|(part, axis)| {
                    self.constant(part.start.clone()).plus(axis, &part.step.into())
                });
                (moved.collect(), place.repeats)
            }
            _ => return None,
        };
        Some(self.place_in(x, axes, repeats))
    }

    /// The position along each `old` axis, if the reshape only splits them.
    fn before_reshape(&self, old: &[Dim], new: &[Dim], axes: &[Affine]) -> Option<Vec<Affine>> {
        let mut next = 0;
        let joined = |size: &Dim| {
            let first = next;
            next = (first..=new.len()).find(|&end| element_count(&new[first..end]) == *size)?;
            Some(self.flattened(&axes[first..next], &new[first..next]))
        };
        old.iter().map(joined).collect()
    }

    fn concat(&mut self, operands: &[ValueId], axis: usize, axes: &[Affine]) -> Option<Term> {
        let (along, mut own, mut parts) = (axes[axis].only_loop()?, axes.to_vec(), Vec::new());
        for &operand in operands {
            let term = self.term(operand, self.place_in(operand, own.clone(), false));
            own[axis] = own[axis].shifted(&-self.graph.ty(operand).shape[axis].clone());
            parts.push((term, -own[axis].start.clone()));
        }
        Some(Term::Parts { along, parts })
    }

    fn pad(
        &mut self,
        operands: &[ValueId],
        padding: &[(Dim, Dim)],
        axes: &[Affine],
    ) -> Option<usize> {
        let (x, shape) = (operands[0], &self.graph.ty(operands[0]).shape);
        let padded =
            (0..axes.len()).filter(|&axis| !(padding[axis].0.is(0) && padding[axis].1.is(0)));
        let padded =
            padded.map(|axis| Some((axis, axes[axis].only_loop()?))).collect::<Option<Vec<_>>>()?;
        let own: Vec<_> = axes
            .iter()
            .zip(padding)
            .map(|(axis, (before, _))| axis.shifted(&-before.clone()))
            .collect();
        let filler = self.term(operands[1], self.place_in(operands[1], Vec::new(), true));
        let mut term = self.term(x, self.place_in(x, own.clone(), false));
        for (axis, along) in padded {
            let first = -own[axis].start.clone();
            let end = &first + &shape[axis];
            let parts =
                vec![(filler, first), (term, end.clone()), (filler, end + &padding[axis].1)];
            term = self.add(Term::Parts { along, parts });
        }
        Some(term)
    }

    fn gather(&mut self, operands: &[ValueId], axis: usize, axes: &[Affine]) -> Term {
        let [shape, picks] = [0, 1].map(|i| &self.graph.ty(operands[i]).shape);
        let (chosen, after) = axes[axis..].split_at(picks.len());
        let row = Row {
            input: position_or_push(&mut self.inputs, operands[1]),
            at: self.flattened(chosen, picks),
            count: shape[axis].clone(),
            stride: element_count(&shape[axis + 1..]),
        };
        let own = [&axes[..axis], &[self.constant(0.into())], after].concat();
        let input = position_or_push(&mut self.inputs, operands[0]);
        Term::Load { input, at: self.flattened(&own, shape), row: Some(row) }
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
