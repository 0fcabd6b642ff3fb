//! Pools, depthwise convolutions and those of small groups: windows that keep vectors of channels apart.
//!
//! A vector of channels is computed for several neighbouring pixels at once, so that each load
//! serves all the windows that overlap there.

use std::collections::BTreeMap;

use knok_run_ir::schedule::{Processor, Schedule};
use knok_run_ir::{
    BinaryOp, Dim, ElementType, Graph, Layout, Op, Reduction, Tensor, ValueId, WindowAxis,
    element_count,
};

use super::projection::{self, Banded, EachBand};
use super::{Cpu, Selected, is_finite, pad, subnormals};
use crate::kernel::view::unflatten;
use crate::kernel::{Code, Epilogue, Frame, Input, Mask, Place, Range, VectorKernel};
use crate::mlir::{Emitter, Index, Number};
use crate::plan::{Candidate, Miss, Selection};

/// Their accumulators and a row of weights fit sixteen registers.
const MOST_PIXELS: usize = 7;

/// Longer rows of a window are not written out.
const MOST_UNROLLED_TAPS: usize = 13;

/// Bounds the code of a row, which has each tap for each channel of a group.
const MOST_GROUP_TAPS: usize = 40;

/// The prefetch distance of a pool.
const RUNS_AHEAD: usize = 2;

/// So many runs are whole tiles of a GEMM, of six rows or of eight.
const BAND_RUNS: usize = 24;

/// Whether each output channel of these channels-last weights reads only its own input channel.
pub(crate) fn is_depthwise(weights: &[Dim], groups: usize) -> bool {
    let (outputs, _, inputs) = Layout::ChannelsLast.split_weights(weights);
    groups > 1 && inputs.is(1) && *outputs == groups.into()
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum SlidingOp {
    Pool(Reduction),
    /// A convolution with so many channels in and out of each group, and so depthwise with one. A vector
    /// holds several groups. The second input holds the weights.
    Grouped(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Sliding {
    op: SlidingOp,
    shape: Vec<Dim>,
    window: Vec<WindowAxis>,
    epilogue: Epilogue,
    /// If the data are integer codes, which become floats as they are loaded.
    zero_point: Option<f64>,
}

/// A window along one axis: where it starts in the input, and which of its taps are no padding.
struct Reach<'c> {
    origin: Index<'c>,
    taps: Range<'c>,
}

/// One vector of channels at some neighbouring pixels.
struct Run<'a, 'c> {
    frame: &'a Frame<'c>,
    data: (Index<'c>, Index<'c>),
    /// For all axes but the last.
    reaches: &'a [Reach<'c>],
    /// Where the first pixel's window starts along the last axis.
    origin: Index<'c>,
    channel: Index<'c>,
    mask: Mask<'c>,
}

pub(super) fn select_pool<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Pool { reduction, window, .. } = &c.node.op else { return Err(Miss::NotApplicable) };
    c.require_f32("pool")?;
    let fusion = c.with_epilogue(|_| true);
    let kernel =
        Sliding::new(SlidingOp::Pool(*reduction), c.shape(0), window, fusion.epilogue.clone());
    Ok(c.choose(fusion, Code::vector(kernel), vec![c.input(0)]))
}

pub(super) fn select_depthwise<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let (graph, window) = (c.graph, depthwise_window(c)?);
    let (x, weights) = (c.node.operands[0], c.node.operands[1]);
    // The kernel skips padding, which equals multiplying by zero only for finite weights.
    let is_finite = graph.constant(weights).is_some_and(is_finite);
    let codes = codes_and_zero(graph, x).filter(|&(codes, _)| is_finite && !c.is_fused(codes));
    let (codes, zero_point) = codes.unzip();
    let (data, window) = match is_finite {
        true => (Input::Value(codes.unwrap_or(x)), window.to_vec()),
        false => pad::zero_padded(graph, x, window),
    };
    let (fusion, flushes_subnormals) = subnormals::fuse(c);
    let kernel = Sliding::new(
        SlidingOp::Grouped(1),
        &data.ty(graph).shape,
        &window,
        fusion.epilogue.clone(),
    );
    let (kernel, inputs) = (Sliding { zero_point, ..kernel }, vec![data, c.input(1)]);
    Ok(projection::choose(cpu, c, Selected { kernel, fusion, inputs, flushes_subnormals }))
}

/// A GEMM would give each small group a whole vector.
pub(super) fn select_grouped<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Conv { window, groups, .. } = &c.node.op else { return Err(Miss::NotApplicable) };
    let weights = c.graph.constant(c.node.operands[1]).filter(|_| c.require_f32("grouped").is_ok());
    let Some(&[.., group, channels]) = weights.map(Tensor::shape) else {
        return Err(Miss::NotApplicable);
    };
    let fits = channels == group * groups
        && channels >= cpu.target.lanes
        && group > 1
        && cpu.target.lanes.is_multiple_of(2 * group)
        && window
            .last()
            .and_then(|axis| axis.size.as_usize())
            .is_some_and(|taps| taps * group <= MOST_GROUP_TAPS)
        && c.node.source.schedule(Processor::Cpu) == Schedule::default()
        && weights.is_some_and(is_finite);
    let (fusion, flushes_subnormals) =
        fits.then(|| subnormals::fuse(c)).ok_or(Miss::NotApplicable)?;
    let kernel =
        Sliding::new(SlidingOp::Grouped(group), c.shape(0), window, fusion.epilogue.clone());
    let inputs = vec![c.input(0), c.input(1)];
    Ok(Selected { kernel, fusion, inputs, flushes_subnormals }.choice(c))
}

/// Matches bytes that are converted to floats, less a constant.
pub(crate) fn codes_and_zero(graph: &Graph, x: ValueId) -> Option<(ValueId, f64)> {
    let (floats, zero) = match graph.definition(x)? {
        (Op::Binary(BinaryOp::Sub), &[floats, zero]) => (floats, graph.splat(zero)?),
        _ => (x, 0.0),
    };
    let (Op::Convert(_), &[codes]) = graph.definition(floats)? else { return None };
    [ElementType::U8, ElementType::I8].contains(&graph.ty(codes).element).then_some((codes, zero))
}

/// The window of an `f32` depthwise convolution.
pub(super) fn depthwise_window<'g>(c: &Candidate<'_, 'g>) -> Result<&'g [WindowAxis], Miss> {
    match &c.node.op {
        Op::Conv { window, groups, .. }
            if is_depthwise(c.shape(1), *groups) && c.require_f32("depthwise").is_ok() =>
        {
            Ok(window)
        }
        _ => Err(Miss::NotApplicable),
    }
}

impl Sliding {
    pub fn new(op: SlidingOp, shape: &[Dim], window: &[WindowAxis], epilogue: Epilogue) -> Self {
        Self { op, shape: shape.to_vec(), window: window.to_vec(), epilogue, zero_point: None }
    }

    fn channels(&self) -> &Dim {
        &self.shape[self.shape.len() - 1]
    }

    /// The batch and the spatial sizes of the result.
    fn pixels(&self) -> Vec<Dim> {
        let positions =
            self.window.iter().zip(&self.shape[1..]).map(|(axis, size)| axis.positions(size));
        [self.shape[0].clone()].into_iter().chain(positions).collect()
    }

    /// The window along the last spatial axis, and that axis' size in the input.
    fn last_axis(&self) -> (&WindowAxis, &Dim) {
        (&self.window[self.window.len() - 1], &self.shape[self.window.len()])
    }

    /// The pixels of the result along the last spatial axis.
    pub(super) fn line(&self) -> Dim {
        let (axis, size) = self.last_axis();
        axis.positions(size)
    }

    fn pixels_together(&self) -> usize {
        let line = self.line().as_usize().unwrap_or(MOST_PIXELS).max(1);
        line.div_ceil(line.div_ceil(MOST_PIXELS))
    }

    /// The input channels that each output channel reads.
    fn group(&self) -> usize {
        if let SlidingOp::Grouped(group) = self.op { group } else { 1 }
    }

    fn identity<'c>(&self, frame: &Frame<'c>) -> Number<'c> {
        match self.op {
            SlidingOp::Pool(reduction) => frame.splat(reduction.identity(ElementType::F32)),
            SlidingOp::Grouped(_) => frame.splat(0.0),
        }
    }

    pub(super) fn runs_in_a_line<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.line()).div_ceil(self.pixels_together())
    }

    fn runs<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.runs_in_a_line(e) * &element_count(&self.pixels()[..self.window.len()])
    }

    /// The pixels of the run with this `number`, within its line.
    fn span<'c>(&self, number: Index<'c>) -> Range<'c> {
        let (e, together, line) = (number.e, self.pixels_together(), number.e.index(&self.line()));
        // The last run of a line moves back, and computes some pixels again.
        let first = (number % self.runs_in_a_line(e) * together).min(line - together).max(0);
        (first, (first + together).min(line))
    }

    /// Computes some `vectors` of the run of pixels with this `number`. `data` is where the input's
    /// first pixel is, and the distance to the next.
    pub(super) fn run<'c>(
        &self,
        frame: &Frame<'c>,
        data: (Index<'c>, Index<'c>),
        number: Index<'c>,
        vectors: Range<'c>,
    ) {
        let (e, mut outer, together) = (frame.e, self.pixels(), self.pixels_together());
        let (line, (last, _), in_a_line) =
            (outer.pop().unwrap_or_default(), self.last_axis(), self.runs_in_a_line(e));
        let positions = unflatten(number / in_a_line, &outer);
        let (first, _) = self.span(number);
        let axes = self.window.iter().zip(&self.shape[1..]).zip(&positions[1..]);
        let reaches: Vec<_> = axes.map(|((axis, size), &at)| reach(axis, size, at)).collect();
        let (origin, pixel) =
            (first * last.stride - &last.before, number / in_a_line * &line + first);
        frame.vectors_in(vectors, self.channels(), |channel, mask| {
            let run = Run { frame, data, reaches: &reaches, origin, channel, mask };
            let start = vec![self.identity(frame); together];
            let accumulators = self.add_taps(&run, 0, (positions[0], e.index(0)), start);
            for (offset, sum) in accumulators.into_iter().enumerate() {
                let row = (pixel + offset, self.channels());
                let store = || self.epilogue.store_in_row(frame, row, channel, mask, sum);
                e.by_count(e.index(&line), offset, || (), store);
            }
        });
    }

    /// Adds the taps of the axes from `axis` on. `line` and `tap` count along the axes before.
    fn add_taps<'c>(
        &self,
        run: &Run<'_, 'c>,
        axis: usize,
        (line, tap): (Index<'c>, Index<'c>),
        accumulators: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (e, window, size) = (run.frame.e, &self.window[axis], &self.shape[axis + 1]);
        let (start, tap) = (line * size, tap * &window.size);
        if let Some(reach) = run.reaches.get(axis) {
            return e.fold(reach.taps, 1, accumulators, |step, accumulators| {
                let line = start + reach.origin + step * window.dilation;
                self.add_taps(run, axis + 1, (line, tap + step), accumulators)
            });
        }
        let unrolled = window.size.as_usize().filter(|&taps| taps <= MOST_UNROLLED_TAPS);
        // An empty line has no element that could stand in for those outside it.
        let taps = e.index(&window.size) * e.index(size).min(1);
        let together = unrolled.unwrap_or(1).max(1);
        e.fold((0, taps), together, accumulators, |step, accumulators| {
            let first = if unrolled.is_some() { e.index(0) } else { step };
            self.add_row(run, (start, tap), first, together, accumulators)
        })
    }

    /// Adds `count` taps of the last axis, from `first` on.
    fn add_row<'c>(
        &self,
        run: &Run<'_, 'c>,
        (line_start, row_start): (Index<'c>, Index<'c>),
        first: Index<'c>,
        count: usize,
        mut accumulators: Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (frame, (window, size)) = (run.frame, self.last_axis());
        // Constant distances from one address need no arithmetic.
        let first_pixel = run.origin + first * window.dilation;
        let start = run.data.0 + first_pixel * run.data.1 + run.channel + line_start * run.data.1;
        let pixel_at = |distance: Index<'c>| {
            let pixel = frame.inputs[0].load_masked(start + distance * run.data.1, run.mask);
            self.zero_point.map_or(pixel, |zero| pixel.convert(ElementType::F32) - zero)
        };
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        for (pixel, tap) in
            (0..accumulators.len()).flat_map(|pixel| (0..count).map(move |tap| (pixel, tap)))
        {
            let offset = pixel * window.stride + tap * window.dilation;
            readers.entry(offset).or_default().push((pixel, tap));
        }
        // With little arithmetic, a pool would wait for each line.
        if matches!(self.op, SlidingOp::Pool(_)) {
            let span = accumulators.len() * window.stride;
            for offset in readers.range(..span).map(|(offset, _)| offset + RUNS_AHEAD * span) {
                frame.inputs[0].prefetch(start + run.data.1 * offset);
            }
        }
        let (group, taps) =
            (self.group(), if let SlidingOp::Pool(_) = self.op { 0 } else { count });
        for member in 0..group {
            let row = |tap: usize| ((row_start + first + tap) * group + member) * self.channels();
            let load = |tap| frame.inputs[1].load_masked(row(tap) + run.channel, run.mask);
            let weights = Vec::from_iter((0..taps).map(load));
            let lanes = Vec::from_iter((0..frame.lanes).map(|lane| lane / group * group + member));
            for (&offset, readers) in &readers {
                let element = if self.is_always_inside(first, offset) {
                    pixel_at(frame.e.index(offset))
                } else {
                    let (nearest, fill) =
                        frame.bounded(first_pixel + offset, size, self.identity(frame));
                    fill(pixel_at(nearest - first_pixel))
                };
                let element = if group == 1 { element } else { element.shuffle(element, &lanes) };
                for &(pixel, tap) in readers {
                    accumulators[pixel] = match self.op {
                        SlidingOp::Pool(reduction) => {
                            accumulators[pixel].reduced(reduction, element)
                        }
                        _ => element.mul_add(weights[tap], accumulators[pixel]),
                    };
                }
            }
        }
        accumulators
    }

    /// Whether every run finds an element of the input at `offset` from its tap `first`.
    fn is_always_inside(&self, first: Index, offset: usize) -> bool {
        let (window, size) = self.last_axis();
        let Some(line) = window.positions(size).as_usize() else { return false };
        let last_run = line.saturating_sub(self.pixels_together()) * window.stride;
        let position = Dim::from(offset) - &window.before;
        let is_within = Dim::from(0).always_at_most(&position)
            && (position + last_run + 1).always_at_most(size);
        !window.is_padded() || (first.as_constant() == Some(0) && is_within)
    }
}

impl VectorKernel for Sliding {
    fn name(&self) -> &'static str {
        match self.op {
            SlidingOp::Pool(_) => "pool",
            SlidingOp::Grouped(1) => "depthwise",
            SlidingOp::Grouped(_) => "grouped",
        }
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&element_count(&self.shape))
            + e.index(&element_count(&self.pixels())) * self.channels() * self.group()
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.epilogue.place.generalise(open);
        self.shape.iter_mut().filter(|size| size.as_constant().is_none()).for_each(open);
    }

    fn place(&mut self) -> Option<&mut Place> {
        Some(&mut self.epilogue.place)
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (runs, dense) =
            (self.runs(frame.e), (frame.e.index(0), frame.e.index(self.channels())));
        frame.nested_part(runs, &self.channels().ceil_div(frame.lanes), |run, vectors| {
            self.run(frame, dense, run, vectors)
        });
    }
}

impl Banded for Sliding {
    fn has_bands_of(&self, pixels: usize) -> bool {
        pixels >= BAND_RUNS * MOST_PIXELS
    }

    fn may_flush(&self) -> bool {
        self.epilogue.is_bias_and_clamp()
    }

    fn each_band<'c>(&self, frame: &Frame<'c>, _: usize, body: EachBand<'_, 'c>) {
        let e = frame.e;
        let (runs, dense) = (frame.part(self.runs(e)), (e.index(0), e.index(self.channels())));
        let line_start = |run: Index<'c>| run / self.runs_in_a_line(e) * &self.line();
        let vectors = (e.index(0), e.index(&self.channels().ceil_div(frame.lanes)));
        e.each(runs, BAND_RUNS, |first| {
            let last = (first + BAND_RUNS).min(runs.1) - 1;
            let pixels =
                (line_start(first) + self.span(first).0, line_start(last) + self.span(last).1);
            body(pixels, &|frame| {
                e.each((first, last + 1), 1, |run| self.run(frame, dense, run, vectors))
            });
        });
    }
}

fn reach<'c>(axis: &WindowAxis, size: &Dim, position: Index<'c>) -> Reach<'c> {
    let (e, origin) = (position.e, position * axis.stride - &axis.before);
    let taps_before =
        |place: &Dim| (e.index(place) - origin).max(0).div_ceil(axis.dilation).min(&axis.size);
    let taps = match axis.is_padded() {
        true => (taps_before(&0.into()), taps_before(size)),
        false => (e.index(0), e.index(&axis.size)),
    };
    Reach { origin, taps }
}
