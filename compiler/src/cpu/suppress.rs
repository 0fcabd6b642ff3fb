//! Non-maximum suppression. Each class sorts the boxes that pass its threshold, and compares each with a
//! vector of the kept ones at a time.

use knok_run_ir::ElementType::{F32, I32, U64};
use knok_run_ir::{BinaryOp, Dim, Op, TensorType};

use super::Cpu;
use super::sort::{Entries, key, skip};
use crate::kernel::{Code, Frame, VectorKernel};
use crate::mlir::{self, Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// Of a kept box: its corners and its area.
const FIELDS: usize = 5;

const MOST_LANES: usize = 16;

#[derive(Clone, Debug)]
struct Suppress {
    images: Dim,
    classes: Dim,
    boxes: Dim,
    /// The most boxes that a class keeps.
    count: Dim,
    has_threshold: bool,
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Suppress { count } = &c.node.op else { return Err(Miss::NotApplicable) };
    c.require_f32("suppression")?;
    let [images, classes, boxes] = [0, 1, 2].map(|axis| c.shape(1)[axis].clone());
    let has_threshold = c.node.operands.len() == 4;
    let kernel = Suppress { images, classes, boxes, count: count.clone(), has_threshold };
    Ok(c.choose_alone(Code::vector(kernel), &c.node.operands))
}

fn area<'c>(low: [Number<'c>; 2], high: [Number<'c>; 2]) -> Number<'c> {
    (high[0] - low[0]).at_least(0) * (high[1] - low[1]).at_least(0)
}

impl Suppress {
    /// That of each field of the kept boxes. A vector may be loaded past the last of them.
    fn stride(&self) -> Dim {
        &self.count + MOST_LANES
    }

    /// Lists the boxes whose scores, from `row` on, pass the threshold, and returns their number.
    fn candidates<'c>(&self, frame: &Frame<'c>, entries: Entries<'c>, row: Index<'c>) -> Index<'c> {
        let (e, scores, length) = (frame.e, frame.inputs[1], frame.e.index(&self.boxes));
        let least = self.has_threshold.then(|| frame.inputs[3].load_scalar(e.index(0)));
        e.repeat_all(&[e.index(0); 2], |state| {
            let start = least.map_or(state[0], |least| {
                skip(frame, state[0], length, |at| {
                    scores.load(row + at).greater(least.spread(frame.lanes))
                })
            });
            let end = (start + frame.lanes).min(length);
            let size = e.fold((start, end), 1, vec![state[1].to_i64()], |at, size| {
                let score = scores.load_scalar(row + at);
                let key = key(score.at_least(f64::from(f32::MIN)), true);
                entries.set(entries.lists[0], size[0].to_index(), [key, at.to_i64()]);
                let passes = least.map(|least| score.greater(least).convert(size[0].element));
                vec![size[0] + passes.unwrap_or(size[0].like(1))]
            });
            (end.is_below(length), vec![end, size[0].to_index()])
        })[1]
    }

    /// Whether `own` overlaps any of the `kept` boxes too much. `field` loads a vector of those.
    fn is_suppressed<'c>(
        frame: &Frame<'c>,
        own: [Number<'c>; FIELDS],
        kept: Index<'c>,
        field: impl Fn(usize, Index<'c>) -> Number<'c>,
    ) -> Number<'c> {
        let (e, own) = (frame.e, own.map(|scalar| scalar.spread(frame.lanes)));
        let most = frame.inputs[2].load_spread(e.index(0));
        let stopped = e.repeat(e.index(0), |at| {
            let low = [0, 1].map(|axis| field(axis, at).at_least(own[axis]));
            let shared = area(low, [2, 3].map(|axis| field(axis, at).at_most(own[axis])));
            let overlaps = (shared / (own[4] + field(4, at) - shared)).greater(most);
            let is_clear = (overlaps & frame.first_lanes(kept - at)).any().equals(0);
            let next = at + is_clear.to_index() * frame.lanes;
            (is_clear & next.is_below(kept), next)
        });
        stopped.is_below(kept)
    }
}

impl VectorKernel for Suppress {
    fn name(&self) -> &'static str {
        "suppress"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        const COST_OF_A_BOX: usize = 16;
        e.index(&self.images) * &self.classes * &self.boxes * COST_OF_A_BOX
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        [&mut self.images, &mut self.classes, &mut self.boxes, &mut self.count]
            .into_iter()
            .for_each(open);
    }

    fn most_threads(&self) -> Option<Dim> {
        Some(&self.images * &self.classes)
    }

    fn workspaces(&self) -> Vec<TensorType> {
        let kept = TensorType::new(F32, [self.stride() * FIELDS]);
        vec![TensorType::new(U64, [Entries::length(&self.boxes)]), kept]
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, out, [lists, (floats, first)]) = (frame.e, frame.output, frame.workspaces(self));
        let entries = Entries::new(frame, lists, &self.boxes, F32);
        let place = |field: usize, at: Index<'c>| first + e.index(&self.stride()) * field + at;
        e.each(frame.part(&(&self.images * &self.classes)), 1, |class| {
            let size = self.candidates(frame, entries, class * &self.boxes);
            let (list, result) = (entries.sort(entries.lists[0], size), class * &(&self.count + 1));
            let goes_on =
                |rank: Index<'c>, kept: Index<'c>| rank.is_below(size) & kept.is_below(&self.count);
            let take = |_| {
                let end = e.repeat_all(&[e.index(0); 2], |state| {
                    let (rank, kept) = (state[0], state[1]);
                    let [_, position] = entries.get(list, rank);
                    let at = (class / &self.classes * &self.boxes + position.to_index()) * 4;
                    let [a, b, c, d] =
                        [0, 1, 2, 3].map(|corner| frame.inputs[0].load_scalar(at + corner));
                    let ordered =
                        |op| [[a, c], [b, d]].map(|ends| mlir::apply(&Op::Binary(op), &ends));
                    let (low, high) = (ordered(BinaryOp::Min), ordered(BinaryOp::Max));
                    let own = [low[0], low[1], high[0], high[1], area(low, high)];
                    let is_suppressed = Self::is_suppressed(frame, own, kept, |field, at| {
                        floats.load(place(field, at))
                    });
                    // The next box overwrites one that is suppressed.
                    (0..FIELDS).for_each(|field| floats.store(place(field, kept), own[field]));
                    out.store(result + 1 + kept, position.convert(I32));
                    let kept = kept + is_suppressed.equals(0).to_index();
                    (goes_on(rank + 1, kept), vec![rank + 1, kept])
                });
                vec![end[1].to_i64()]
            };
            let kept =
                e.fold_if(goes_on(e.index(0), e.index(0)), vec![e.index(0).to_i64()], take)[0];
            out.store(result, kept.convert(I32));
            let rest = result + 1 + kept.to_index();
            frame.each_vector(e.index(&self.count) - kept.to_index(), |at, mask| {
                out.store_masked(rest + at, mask, e.splat(-1.0, I32, frame.lanes))
            });
        });
    }
}
