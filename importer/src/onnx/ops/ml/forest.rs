//! Lays decision trees out for [`Op::Forest`].
//!
//! A float becomes an integer key of the same order. Every test, with its rule for NaN, is then a few
//! intervals of keys, and a node tests one interval with one unsigned comparison.

use std::collections::BTreeSet;

use knok_run_ir::ElementType::{self, F32, I32, I64};
use knok_run_ir::expr::{Expr, v};
use knok_run_ir::forest::{CHILD, COLUMNS, FEATURE, LOW, SPAN};
use knok_run_ir::{Limit, Op, Tensor, ValueId};

use crate::onnx::Result;
use crate::onnx::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    AtMost,
    Below,
    AtLeast,
    Above,
    Among,
    NotAmong,
}

#[derive(Clone, Copy)]
pub enum Next {
    Branch(usize),
    Leaf(usize),
}

pub struct Branch {
    pub feature: usize,
    pub mode: Mode,
    /// The threshold, or the members.
    pub values: Vec<f64>,
    pub holds_for_nan: bool,
    /// If the test fails, and if it holds.
    pub next: [Next; 2],
}

/// The targets that a leaf adds to, and its weights for them.
pub type Leaf = Vec<(usize, f64)>;

pub struct Trees {
    pub branches: Vec<Branch>,
    pub leaves: Vec<Leaf>,
    pub roots: Vec<Next>,
}

/// The keys of one float type. They wrap around, so that the NaNs lie between the two infinities.
#[derive(Clone, Copy)]
struct Keys(ElementType);

impl Keys {
    fn integer(self) -> ElementType {
        if self.0 == F32 { I32 } else { I64 }
    }

    fn of_tensor(self, x: ValueId) -> Expr {
        let greatest =
            Tensor::from_integers(self.integer(), &[], [self.integer().integer_range().1]);
        v(x).bitcast(self.integer())
            .then(|b, bits| v(bits).less(0).select(v(bits) ^ greatest?, bits).build(b))
    }

    fn of(self, x: f64) -> i128 {
        let bits = if self.0 == F32 {
            i128::from((x as f32).to_bits() as i32)
        } else {
            i128::from(x.to_bits() as i64)
        };
        if bits < 0 { bits ^ self.integer().integer_range().1 } else { bits }
    }

    /// The keys that equal `x`, with the end left out. Zero has two.
    fn equal_to(self, x: f64) -> (i128, i128) {
        match self.of(x) {
            -1 | 0 => (-1, 1),
            key => (key, key + 1),
        }
    }

    /// The keys for which the test holds, as separate intervals. Nothing if that is all of them.
    fn intervals(self, branch: &Branch) -> Option<Vec<(i128, i128)>> {
        let (first, nans) = (self.of(f64::NEG_INFINITY), self.of(f64::INFINITY) + 1);
        let end = first + (1 << self.0.bits());
        let numbers = branch.values.iter().filter(|value| !value.is_nan());
        let equal = BTreeSet::from_iter(numbers.map(|&value| self.equal_to(value))).into_iter();
        let mut parts: Vec<_> = match branch.mode {
            Mode::AtMost => equal.map(|(_, after)| (first, after)).collect(),
            Mode::Below => equal.map(|(at, _)| (first, at)).collect(),
            Mode::AtLeast => equal.map(|(at, _)| (at, nans)).collect(),
            Mode::Above => equal.map(|(_, after)| (after, nans)).collect(),
            Mode::Among => equal.collect(),
            Mode::NotAmong => {
                let edges = Vec::from_iter(
                    [first].into_iter().chain(equal.flat_map(<[_; 2]>::from)).chain([nans]),
                );
                edges.chunks(2).map(|pair| (pair[0], pair[1])).collect()
            }
        };
        parts
            .extend((branch.holds_for_nan || branch.mode == Mode::NotAmong).then_some((nans, end)));
        parts.retain(|part| part.0 < part.1);
        parts.dedup_by(|later, earlier| {
            let touches = earlier.1 == later.0;
            earlier.1 = if touches { later.1 } else { earlier.1 };
            touches
        });
        match parts[..] {
            [only] if only == (first, end) => return None,
            [(start, after), .., (last, last_end)] if (start, last_end) == (first, end) => {
                parts.pop();
                parts[0] = (last - (end - first), after);
            }
            _ => {}
        }
        Some(parts)
    }
}

/// A node, and the most steps from it to a leaf.
#[derive(Clone, Copy)]
struct Record {
    columns: [i128; COLUMNS],
    depth: usize,
}

#[derive(Default)]
struct Layout {
    nodes: Vec<[i128; COLUMNS]>,
    /// That of each branch, once its children are placed.
    records: Vec<Option<Record>>,
}

impl Layout {
    fn leaf(row: usize) -> Record {
        let mut columns = [0; COLUMNS];
        columns[LOW] = row as i128;
        Record { columns, depth: 0 }
    }

    fn record(&self, next: Next) -> Option<Record> {
        match next {
            Next::Branch(branch) => self.records[branch],
            Next::Leaf(leaf) => Some(Self::leaf(leaf)),
        }
    }

    fn place(&mut self, Record { mut columns, depth }: Record) -> i128 {
        let position = self.nodes.len() as i128;
        columns[CHILD] = if depth == 0 { position } else { columns[CHILD] };
        self.nodes.push(columns);
        position
    }

    /// One node for each interval. A key that is in none of them fails the test.
    fn chain(&mut self, keys: Keys, branch: &Branch, [fails, holds]: [Record; 2]) -> Record {
        let Some(intervals) = keys.intervals(branch) else { return holds };
        intervals.into_iter().fold(fails, |otherwise, (start, end)| {
            let mut columns = [0; COLUMNS];
            (columns[LOW], columns[SPAN], columns[FEATURE]) =
                (start, end - start, branch.feature as i128);
            columns[CHILD] = self.place(otherwise);
            self.place(holds);
            Record { columns, depth: otherwise.depth.max(holds.depth) + 1 }
        })
    }

    /// Places all nodes below `root`, children first. Nothing if they have a cycle.
    fn tree(&mut self, keys: Keys, branches: &[Branch], root: Next) -> Option<Record> {
        let mut path = vec![root];
        while let Some(&Next::Branch(at)) = path.last().filter(|_| self.record(root).is_none()) {
            match branches[at].next.map(|next| self.record(next)) {
                [Some(fails), Some(holds)] => {
                    self.records[at] = Some(self.chain(keys, &branches[at], [fails, holds]));
                    path.pop();
                }
                _ if path.len() > branches.len() => return None,
                [fails, _] => path.push(branches[at].next[usize::from(fails.is_some())]),
            }
        }
        self.record(root)
    }
}

/// Trees that are ready to be walked for some samples.
pub struct Forest {
    keys: ValueId,
    nodes: ValueId,
    depth: usize,
    roots: Vec<i128>,
    /// The node of a leaf that comes after the others, and adds nothing.
    spare: i128,
    element: ElementType,
    pub leaves: Vec<Leaf>,
    /// The leaves of each tree.
    pub leaves_of: Vec<Vec<usize>>,
}

impl Trees {
    /// `x` is a matrix of `f32` or `f64`.
    pub fn for_samples(self, n: &mut Node, x: ValueId) -> Result<Forest> {
        let exists = |next: &Next| match *next {
            Next::Branch(at) => at < self.branches.len(),
            Next::Leaf(at) => at < self.leaves.len(),
        };
        let links = self.branches.iter().flat_map(|branch| &branch.next).chain(&self.roots);
        n.ensure(links.into_iter().all(exists), "a tree refers to a node that is not there")?;
        n.ensure(!self.roots.is_empty(), "it has no trees")?;
        let (keys, mut layout) = (
            Keys(n.element(x)),
            Layout { records: vec![None; self.branches.len()], ..Layout::default() },
        );
        let (mut roots, mut depth) = (Vec::new(), 0);
        for &root in &self.roots {
            let record = layout
                .tree(keys, &self.branches, root)
                .ok_or_else(|| n.error("a tree has a cycle"))?;
            roots.push(layout.place(record));
            depth = depth.max(record.depth);
        }
        let spare = layout.place(Layout::leaf(self.leaves.len()));
        let nodes = Tensor::from_integers(
            keys.integer(),
            &[layout.nodes.len(), COLUMNS],
            layout.nodes.concat(),
        )?;
        let features = self.branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(1);
        let columns = &n.shape(x)[1];
        let used = n.make(v(x).slice(1, 0, columns.as_usize().unwrap_or(0).max(features)))?;
        let leaves_of = self.leaves_of().ok_or_else(|| {
            n.error(format!("its trees share nodes past {}", Limit::FoldedElements))
        })?;
        Ok(Forest {
            keys: n.make(keys.of_tensor(used))?,
            nodes: n.make(nodes)?,
            depth,
            roots,
            spare,
            element: keys.0,
            leaves: self.leaves,
            leaves_of,
        })
    }

    fn leaves_of(&self) -> Option<Vec<Vec<usize>>> {
        let (mut last_tree, mut steps) =
            (vec![usize::MAX; self.branches.len()], 0..Limit::FoldedElements.get());
        let of_tree = |(tree, &root): (usize, &Next)| {
            let (mut leaves, mut waiting) = (Vec::new(), vec![root]);
            while let Some(next) = waiting.pop() {
                steps.next()?;
                match next {
                    Next::Leaf(leaf) => leaves.push(leaf),
                    Next::Branch(at) if std::mem::replace(&mut last_tree[at], tree) != tree => {
                        waiting.extend(self.branches[at].next)
                    }
                    Next::Branch(_) => {}
                }
            }
            Some(leaves)
        };
        self.roots.iter().enumerate().map(of_tree).collect()
    }
}

impl Forest {
    /// `[samples, groups, width]`: for each of the `groups` of trees, the sum of their leaves' rows, which `fill` writes.
    pub fn walk(
        &self,
        n: &mut Node,
        groups: &[Vec<usize>],
        width: usize,
        fill: impl Fn(&Leaf, &mut [f64]),
    ) -> Result<ValueId> {
        let (longest, rows) =
            (groups.iter().map(Vec::len).max().unwrap_or(0).max(1), self.leaves.len() + 1);
        let size = rows.saturating_mul(width).max(groups.len().saturating_mul(longest));
        n.ensure(
            size <= Limit::FoldedElements.get(),
            &format!("its leaves' weights are past {}", Limit::FoldedElements),
        )?;
        let mut weights = vec![0.0; rows * width];
        self.leaves.iter().zip(weights.chunks_mut(width)).for_each(|(leaf, row)| fill(leaf, row));
        let roots = groups.iter().flat_map(|trees| {
            (0..longest).map(|at| trees.get(at).map_or(self.spare, |&tree| self.roots[tree]))
        });
        let roots = Tensor::from_integers(n.element(self.keys), &[groups.len(), longest], roots)?;
        let weights = Tensor::from_floats(self.element, &[rows, width], weights)?;
        n.make(Expr::node(
            Op::Forest { depth: self.depth },
            [v(self.keys), v(self.nodes), v(roots), v(weights)],
        ))
    }
}
