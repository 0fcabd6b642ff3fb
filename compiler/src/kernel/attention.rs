//! The operands of an attention kernel, which reads and writes through the views around it.

use knok_run_ir::{Dim, Op, ValueId, element_count};

use super::view::{Axes, View};
use super::{Frame, Input, Mask, Memory};
use crate::mlir::{Index, Number};
use crate::plan::{Candidate, Fusion, Miss};

/// How many views an operand is read through.
const MAX_VIEWS: usize = 16;

/// A batch of matrices inside some buffer.
#[derive(Clone, Debug)]
struct Matrices {
    start: Dim,
    heads: Axes,
    row_stride: Dim,
    column_stride: Dim,
}

#[derive(Clone, Debug)]
pub(crate) struct AttentionProblem {
    pub heads: Dim,
    pub queries: Dim,
    pub keys: Dim,
    pub key_size: usize,
    pub value_size: usize,
    pub scale: f64,
    pub guarded: bool,
    /// Queries, keys, values, any mask and flags, and the result.
    operands: Vec<Matrices>,
}

impl AttentionProblem {
    /// The candidate's, with its nodes and its inputs.
    pub fn of<'g>(c: &Candidate<'_, 'g>) -> Result<(Self, Fusion, Vec<Input<'g>>), Miss> {
        let (graph, &Op::Attention { scale, guarded }) = (c.graph, &c.node.op) else {
            return Err(Miss::NotApplicable);
        };
        c.require_f32("attention")?;
        let (q, row) = (c.shape(0), c.shape(0).len() - 2);
        let [key, value] = [0, 2].map(|operand| c.shape(operand)[row + 1].as_usize());
        let (key_size, value_size) = key.zip(value).ok_or("the head sizes are symbolic")?;

        let (sources, mut views): (Vec<_>, Vec<_>) =
            c.node.operands.iter().map(|&operand| viewed(c, operand)).unzip();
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
        views.push(result);
        let matrices = |view: &View| Matrices {
            start: view.start.clone(),
            heads: Axes::merged(view.axes[..row].iter().flat_map(|axes| axes.0.clone())),
            row_stride: view.axes[row].stride().unwrap_or_default(),
            column_stride: view.axes[row + 1].stride().unwrap_or_default(),
        };
        let problem = Self {
            heads: element_count(&q[..row]),
            queries: q[row].clone(),
            keys: c.shape(1)[row].clone(),
            key_size,
            value_size,
            scale,
            guarded,
            operands: views.iter().map(matrices).collect(),
        };
        Ok((problem, fusion, Input::values(&sources)))
    }

    pub fn operands<'c>(&self, frame: &Frame<'c>, head: Index<'c>) -> Operands<'c> {
        let matrix = |position: usize, memory: Memory<'c>| {
            let matrices = &self.operands[position];
            Matrix {
                memory,
                start: matrices.heads.offset(head) + &matrices.start,
                row_stride: frame.e.index(&matrices.row_stride),
                column_stride: frame.e.index(&matrices.column_stride),
            }
        };
        let [q, k, v] = [0, 1, 2].map(|i| matrix(i, frame.inputs[i]));
        let [mask, flags] = [3, 4].map(|i| frame.inputs.get(i).map(|&memory| matrix(i, memory)));
        Operands { q, k, v, mask, flags, result: matrix(frame.inputs.len(), frame.output) }
    }
}

/// The earliest tensor in which the matrices of `operand` have plain strides, and their view.
fn viewed(c: &Candidate, operand: ValueId) -> (ValueId, View) {
    let graph = c.graph;
    // A node that another kernel has fused has no operand in memory.
    let before = |&value: &ValueId| {
        let id = graph.producer_id(value).filter(|&id| c.plan.step(id).is_none())?;
        graph.node(id).op.is_view().then(|| graph.node(id).operands[0])
    };
    let chain: Vec<_> = std::iter::successors(Some(operand), before).take(MAX_VIEWS).collect();
    let dense = |value: ValueId| View::dense(&graph.ty(value).shape);
    let from = |source: usize| {
        let mut moves = chain[..source].iter().rev();
        let view = moves.try_fold(dense(chain[source]), |view, &value| view.after(graph, value))?;
        let is_plain = view.axes.iter().rev().take(2).all(|axis| axis.stride().is_some());
        is_plain.then_some((chain[source], view))
    };
    (1..chain.len()).rev().find_map(from).unwrap_or_else(|| (operand, dense(operand)))
}

pub(crate) struct Operands<'c> {
    pub q: Matrix<'c>,
    pub k: Matrix<'c>,
    pub v: Matrix<'c>,
    pub mask: Option<Matrix<'c>>,
    pub flags: Option<Matrix<'c>>,
    pub result: Matrix<'c>,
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
