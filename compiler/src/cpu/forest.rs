//! Decision trees, walked without branches. Several walks are interleaved, which hides the latency of
//! their loads.

use knok_run_ir::ElementType::{F32, I32, U32, U64};
use knok_run_ir::forest::{CHILD, COLUMNS, FEATURE, LOW, SPAN};
use knok_run_ir::{Dim, ElementType, Op, Tensor};

use super::Cpu;
use crate::kernel::{Code, Frame, Range, VectorKernel};
use crate::mlir::{Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// How many walks are interleaved. Their positions fit the registers of x86-64.
const WALKS: usize = 8;

/// These many rows pass through one tree before the next, so that both stay in the cache.
const BLOCK_ROWS: usize = 256;

/// The additions of one leaf's weights are unrolled up to this many.
const UNROLLED_ADDITIONS: usize = 12;

#[derive(Clone, Debug)]
struct Forest {
    rows: Dim,
    features: usize,
    groups: usize,
    /// In each group.
    trees: usize,
    /// Of a leaf's weights.
    width: usize,
    depth: usize,
    /// That of the keys, without sign.
    unsigned: ElementType,
    weight: ElementType,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Forest { depth } = c.node.op else { return Err(Miss::NotApplicable) };
    let size = |operand: usize, axis: usize| {
        let size = c.shape(operand)[axis].as_usize().filter(|&size| size > 0);
        size.ok_or("the forest kernel needs constant sizes, apart from the rows")
    };
    let kernel = Forest {
        rows: c.shape(0)[0].clone(),
        features: size(0, 1)?,
        groups: size(2, 0)?,
        trees: size(2, 1)?,
        width: size(3, 1)?,
        depth,
        unsigned: if c.element() == I32 { U32 } else { U64 },
        weight: c.graph.ty(c.node.operands[3]).element,
    };
    let [nodes, roots] = [1, 2].map(|position| c.graph.constant(c.node.operands[position]));
    let (nodes, roots) = nodes.zip(roots).ok_or("the forest kernel needs constant trees")?;
    if !kernel.stays_in_bounds(nodes, roots, size(3, 0)?) {
        return Err("a tree points outside its tables, or is deeper than stated".into());
    }
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

impl Forest {
    /// The kernel checks no index, and walks until it is at a leaf.
    fn stays_in_bounds(&self, nodes: &Tensor, roots: &Tensor, leaves: usize) -> bool {
        let (nodes, mut depths) = (nodes.to_integers(), Vec::<usize>::new());
        let below =
            |value: i128, limit: usize| usize::try_from(value).ok().filter(|&at| at < limit);
        for (position, node) in nodes.chunks(COLUMNS).enumerate() {
            let depth = match node[SPAN] {
                0 => {
                    below(node[LOW], leaves).filter(|_| node[CHILD] == position as i128).map(|_| 0)
                }
                // Children come first, so there is no cycle.
                _ => below(node[CHILD], position.saturating_sub(1))
                    .map(|child| depths[child].max(depths[child + 1]) + 1),
            };
            match below(node[FEATURE], self.features).and(depth) {
                Some(depth) => depths.push(depth),
                None => return false,
            }
        }
        let ends = |root| below(root, depths.len()).is_some_and(|root| depths[root] <= self.depth);
        roots.to_integers().into_iter().all(ends)
    }

    /// The row of the weights at which each walk ends. A walk is a row of the keys, and a tree.
    fn leaves<'c>(&self, frame: &Frame<'c>, walks: &[(Index<'c>, Index<'c>)]) -> Vec<Index<'c>> {
        let (e, keys, nodes) = (frame.e, frame.inputs[0], frame.inputs[1]);
        let position = Number::to_index;
        let of = |column: usize, at: Index<'c>| nodes.load_scalar(at * COLUMNS + column);
        let roots = walks.iter().map(|&(_, tree)| position(frame.inputs[2].load_scalar(tree)));
        let ends = e.repeat_all(&Vec::from_iter(roots), |places| {
            let (mut spans, mut next) = (e.splat(0.0, self.unsigned, 1), Vec::new());
            for (&at, &(row, _)) in places.iter().zip(walks) {
                let key = keys.load_scalar(row * self.features + position(of(FEATURE, at)));
                let span = of(SPAN, at).convert(self.unsigned);
                let is_inside = (key - of(LOW, at)).convert(self.unsigned).less(span);
                next.push(position(of(CHILD, at)) + position(is_inside));
                spans = spans | span;
            }
            (spans.greater(0), next)
        });
        ends.into_iter().map(|at| position(of(LOW, at))).collect()
    }

    fn add<'c>(&self, frame: &Frame<'c>, sums: Index<'c>, leaf: Index<'c>) {
        let (weights, out, lanes) = (frame.inputs[3], frame.output, frame.lanes);
        let each = |start: usize, end: usize, step: usize, body: &dyn Fn(Index<'c>)| match (end
            - start)
            / step
        {
            ..=UNROLLED_ADDITIONS => {
                (start..end).step_by(step).for_each(|at| body(frame.e.index(at)))
            }
            _ => frame.e.each((start, end), step, body),
        };
        let (first, in_vectors) =
            (leaf * self.width, if self.weight == F32 { self.width / lanes * lanes } else { 0 });
        each(0, in_vectors, lanes, &|at| {
            out.store(sums + at, out.load(sums + at) + weights.load(first + at));
        });
        each(in_vectors, self.width, 1, &|at| {
            out.store(sums + at, out.load_scalar(sums + at) + weights.load_scalar(first + at));
        });
    }

    /// Each row's sums take the trees in order, as ONNX Runtime's do.
    fn block<'c>(&self, frame: &Frame<'c>, group: Index<'c>, (start, end): Range<'c>) {
        let (e, first) = (frame.e, group * self.trees);
        let sums = |row: Index<'c>| (row * self.groups + group) * self.width;
        let zero = e.splat(0.0, self.weight, 1);
        e.each((start, end), 1, |row| {
            e.each((0, self.width), 1, |at| frame.output.store(sums(row) + at, zero));
        });
        let walk = |walks: Vec<(Index<'c>, Index<'c>)>| {
            for (leaf, &(row, _)) in self.leaves(frame, &walks).into_iter().zip(&walks) {
                self.add(frame, sums(row), leaf);
            }
        };
        let rest = end - (end - start) % WALKS;
        e.each((0, (rest - start).min(1) * self.trees), 1, |tree| {
            e.each((start, rest), WALKS, |row| {
                walk((0..WALKS).map(|lane| (row + lane, first + tree)).collect());
            });
        });
        // A row that is left over walks several trees at once.
        let whole = self.trees / WALKS * WALKS;
        e.each((rest, end), 1, |row| {
            let trees = |tree: Index<'c>, count: usize| {
                walk((0..count).map(|lane| (row, first + tree + lane)).collect());
            };
            e.each((0, whole), WALKS, |tree| trees(tree, WALKS));
            if whole < self.trees {
                trees(e.index(whole), self.trees - whole);
            }
        });
    }
}

impl VectorKernel for Forest {
    fn name(&self) -> &'static str {
        "forest"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.rows) * (self.groups * self.trees) * (self.depth + self.width)
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, rows) = (frame.e, frame.e.index(&self.rows));
        frame.nested_part(self.groups, rows.div_ceil(WALKS), |group, (start, end)| {
            let end = (end * WALKS).min(rows);
            e.each((start * WALKS, end), BLOCK_ROWS, |row| {
                self.block(frame, group, (row, (row + BLOCK_ROWS).min(end)));
            });
        });
    }
}
