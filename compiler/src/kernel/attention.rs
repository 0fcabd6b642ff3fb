//! The operands of an attention kernel, which reads and writes through the views around it.

use std::ops::Range;

use knok_run_ir::ElementType::{F16, F32};
use knok_run_ir::{AttentionGuard, Dim, Op, ValueId, element_count};

use super::view::{Axes, View, unflatten};
use super::{Frame, Mask, Memory};
use crate::mlir::{Index, Number};
use crate::plan::{Candidate, Fusion, Miss};
use crate::pointwise::{Piece, without_buffer};

/// How many views an operand is read through.
const MAX_VIEWS: usize = 16;

/// A mask of up to so many queries times keys is cheap to store.
const SMALL_MASK: usize = 1 << 16;

/// Bounds the buffers of the kernel.
const MOST_MASK_INPUTS: usize = 5;

/// A batch of matrices inside some buffer.
#[derive(Clone, Debug)]
struct Matrices {
    start: Dim,
    heads: Axes,
    row_stride: Dim,
    column_stride: Dim,
}

/// Where the mask or the flags come from.
#[derive(Clone, Debug)]
enum MaskSource {
    Stored(Matrices, usize),
    /// From these inputs, as a causal mask is from positions. Storing it would take quadratic memory.
    Computed(Piece, Range<usize>),
}

#[derive(Clone, Debug)]
pub(crate) struct AttentionProblem {
    pub heads: Dim,
    pub queries: Dim,
    pub keys: Dim,
    pub key_size: usize,
    pub value_size: usize,
    pub scale: f64,
    pub guard: AttentionGuard,
    /// Queries, keys, values and the result.
    operands: [Matrices; 4],
    /// Any mask, and then any flags.
    masks: Vec<MaskSource>,
}

impl AttentionProblem {
    /// The candidate's, with its nodes and its inputs.
    pub fn of(c: &Candidate) -> Result<(Self, Fusion, Vec<ValueId>), Miss> {
        let (graph, &Op::Attention { scale, guard }) = (c.graph, &c.node.op) else {
            return Err(Miss::NotApplicable);
        };
        c.require_f32("attention")?;
        let (q, row) = (c.shape(0), c.shape(0).len() - 2);
        let [key, value] = [0, 2].map(|operand| c.shape(operand)[row + 1].as_usize());
        let (key_size, value_size) = key.zip(value).ok_or("the head sizes are symbolic")?;

        let viewed_operands = [0, 1, 2].map(|at| viewed(c, c.node.operands[at], at > 0));
        let mut sources = Vec::from_iter(viewed_operands.iter().map(|(source, _)| *source));
        let mut fusion = c.alone();
        let mut result = View::dense(&graph.ty(fusion.result).shape);
        if let Some(id) = c.uses.only_reader(fusion.result).filter(|&id| c.is_free(id))
            && let Op::Transpose(permutation) = &graph.node(id).op
            && permutation.last() == Some(&(permutation.len() - 1))
        {
            fusion.result = graph.node(id).results[0];
            fusion.members.push(id);
            result = View::dense(&graph.ty(fusion.result).shape).before_transpose(permutation);
        }
        let matrices = |view: &View| Matrices {
            start: view.start.clone(),
            heads: Axes::merged(view.axes[..row].iter().flat_map(|axes| axes.0.clone())),
            row_stride: view.axes[row].stride().unwrap_or_default(),
            column_stride: view.axes[row + 1].stride().unwrap_or_default(),
        };
        let scores = &q[row] * &c.shape(1)[row];
        let may_be_large =
            !q[row].is(1) && scores.as_usize().is_none_or(|count| count > SMALL_MASK);
        let is_large = |value: ValueId| graph.ty(value).count().exact_div(&scores).is_some();
        let mask_source = |&mask: &ValueId| {
            let (first, computed) =
                (sources.len(), may_be_large.then(|| without_buffer(c, mask, &is_large)).flatten());
            if let Some((piece, inputs)) = computed.filter(|(_, own)| own.len() <= MOST_MASK_INPUTS)
            {
                sources.extend(inputs);
                return MaskSource::Computed(piece, first..sources.len());
            }
            let (source, view) = viewed(c, mask, false);
            sources.push(source);
            MaskSource::Stored(matrices(&view), first)
        };
        let [(_, q_view), (_, k_view), (_, v_view)] = &viewed_operands;
        let problem = Self {
            masks: c.node.operands[3..].iter().map(mask_source).collect(),
            heads: element_count(&q[..row]),
            queries: q[row].clone(),
            keys: c.shape(1)[row].clone(),
            key_size,
            value_size,
            scale,
            guard,
            operands: [q_view, k_view, v_view, &result].map(matrices),
        };
        Ok((problem, fusion, sources))
    }

    /// How many neighbouring heads share their keys and values.
    pub fn group(&self) -> usize {
        let repeats = |matrices: &Matrices| {
            let innermost = matrices.heads.0.last().filter(|(_, stride)| stride.is(0));
            innermost.and_then(|(count, _)| count.as_usize())
        };
        let [keys, values] = [1, 2].map(|position| repeats(&self.operands[position]));
        keys.filter(|_| keys == values).unwrap_or(1).max(1)
    }

    pub fn operands<'c>(&self, frame: &Frame<'c>, head: Index<'c>) -> Operands<'c> {
        let matrix = |matrices: &Matrices, memory: Memory<'c>| Matrix {
            memory,
            start: matrices.heads.offset(head) + &matrices.start,
            row_stride: frame.e.index(&matrices.row_stride),
            column_stride: frame.e.index(&matrices.column_stride),
        };
        let [q, k, v] = [0, 1, 2].map(|i| matrix(&self.operands[i], frame.inputs[i]));
        let [mask, flags] = [0, 1].map(|position| {
            Some(match self.masks.get(position)? {
                MaskSource::Stored(matrices, input) => {
                    HeadMask::Stored(matrix(matrices, frame.inputs[*input]))
                }
                MaskSource::Computed(piece, inputs) => HeadMask::Computed {
                    piece: piece.clone(),
                    frame: Box::new(Frame {
                        inputs: frame.inputs[inputs.clone()].to_vec(),
                        ..*frame
                    }),
                    head: unflatten(head, &piece.counts[..piece.counts.len() - 2]),
                },
            })
        });
        Operands { q, k, v, mask, flags, result: matrix(&self.operands[3], frame.output) }
    }
}

/// The earliest tensor in which the matrices of `operand` have plain strides, and their view. If it
/// `may_widen`, that tensor may be `f16`, as a KV cache often is.
fn viewed(c: &Candidate, operand: ValueId, may_widen: bool) -> (ValueId, View) {
    let graph = c.graph;
    let is_widened = |value: ValueId| matches!(graph.definition(value), Some((Op::Convert(F32), &[x])) if graph.ty(x).element == F16);
    // A node that another kernel has fused has no operand in memory.
    let before = |&value: &ValueId| {
        let node = graph.node(graph.producer_id(value).filter(|&id| c.plan.step(id).is_none())?);
        (node.op.is_view() || (may_widen && is_widened(value))).then(|| node.operands[0])
    };
    let chain: Vec<_> = std::iter::successors(Some(operand), before).take(MAX_VIEWS).collect();
    let dense = |value: ValueId| View::dense(&graph.ty(value).shape);
    let from = |source: usize| {
        let mut moves = chain[..source].iter().rev();
        let view = moves.try_fold(dense(chain[source]), |view, &value| {
            if is_widened(value) { Some(view) } else { view.after(graph, value) }
        })?;
        let is_plain = view.axes.iter().rev().take(2).all(|axis| axis.stride().is_some());
        is_plain.then_some((chain[source], view))
    };
    (1..chain.len()).rev().find_map(from).unwrap_or_else(|| (operand, dense(operand)))
}

pub(crate) struct Operands<'c> {
    pub q: Matrix<'c>,
    pub k: Matrix<'c>,
    pub v: Matrix<'c>,
    pub mask: Option<HeadMask<'c>>,
    pub flags: Option<HeadMask<'c>>,
    pub result: Matrix<'c>,
}

/// One head's part of the mask or of the flags.
pub(crate) enum HeadMask<'c> {
    Stored(Matrix<'c>),
    Computed { piece: Piece, frame: Box<Frame<'c>>, head: Vec<Index<'c>> },
}

impl<'c> HeadMask<'c> {
    /// A vector of one row. Its lanes outside `lanes` may hold anything.
    pub fn run(&self, query: Index<'c>, key: Index<'c>, lanes: Mask<'c>) -> Number<'c> {
        match self {
            Self::Stored(matrix) => matrix.stored_run(query, key, lanes),
            Self::Computed { piece, frame, head } => {
                piece.value(frame, &[head, &[query, key][..]].concat(), lanes)
            }
        }
    }

    /// [`Self::run`] in a kernel of scalars.
    pub fn element(&self, query: Index<'c>, key: Index<'c>) -> Number<'c> {
        match self {
            Self::Stored(matrix) => matrix.memory.load(matrix.at(query, key)),
            Self::Computed { .. } => self.run(query, key, None),
        }
    }
}

/// One head's part of an operand.
pub(crate) struct Matrix<'c> {
    pub memory: Memory<'c>,
    pub start: Index<'c>,
    pub row_stride: Index<'c>,
    pub column_stride: Index<'c>,
}

impl<'c> Matrix<'c> {
    pub fn at(&self, row: Index<'c>, column: Index<'c>) -> Index<'c> {
        self.start + row * self.row_stride + column * self.column_stride
    }

    /// A vector of one row, with zeros outside the mask.
    pub fn run(&self, row: Index<'c>, column: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        self.stored_run(row, column, mask).convert(F32)
    }

    fn stored_run(&self, row: Index<'c>, column: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        match self.column_stride.as_constant() {
            Some(0) => {
                let element = self.memory.load_spread(self.at(row, column));
                mask.map_or(element, |mask| element.like(0).unless(mask, element))
            }
            Some(1) => self.memory.load_masked(self.at(row, column), mask),
            _ => self.memory.load_strided(self.at(row, column), self.column_stride, mask),
        }
    }
}
