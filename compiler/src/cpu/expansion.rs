//! A 1x1 convolution and the depthwise one that reads it, in one kernel.
//!
//! Mobile networks widen their channels several times between the two. Here that tensor exists only
//! as one panel of a band of lines, on the stack. Its inputs are the data, the packed weights, the side
//! inputs of the first epilogue, and then the depthwise kernel's weights and side inputs.

use knok_run_ir::schedule::{Algorithm, Processor, Schedule};
use knok_run_ir::{Dim, ElementType, Graph, Op, WindowAxis};
use knok_run_runtime::CpuTarget;

use super::gemm::{Pack, Weights};
use super::projection::{self, Banded, EachBand, is_fusable_pointwise};
use super::schedule::{self, PRODUCTS_PER_ELEMENT, USUAL_TILES};
use super::sliding::{Sliding, SlidingOp, depthwise_window};
use super::tile::{Lookahead, Tile};
use super::{Cpu, Selected, is_finite, subnormals};
use crate::kernel::{Epilogue, Frame, Input, Memory, Place, Range, Term, VectorKernel};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Fusion, Miss, Selection};

/// The scratch of a band. It stays in the second-level cache.
const BAND_ELEMENTS: usize = 96 << 10;

/// The lines that two bands share are computed twice, so a band is several windows high.
const LEAST_WINDOWS: usize = 4;

/// Bounds the bindings of a dispatch.
const MOST_SIDE_INPUTS: usize = 12;

#[derive(Clone, Debug)]
struct Expansion {
    batch: Dim,
    height: usize,
    width: usize,
    inputs: usize,
    channels: usize,
    /// The depthwise window down the picture.
    down: WindowAxis,
    /// The most lines of the result in a band.
    band_lines: usize,
    tile: Tile,
    epilogue: Epilogue,
    depthwise: Sliding,
}

/// Takes over from the GEMM kernel that the 1x1 convolution was given.
pub(super) fn select<'g>(cpu: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    depthwise_window(c)?;
    let (graph, data) = (c.graph, c.node.operands[0]);
    let earlier = c.uses.only_reader(data).and(c.plan.kernel_of(graph, data));
    // Not one that has taken in an earlier kernel.
    let earlier = earlier
        .filter(|choice| {
            c.is_in_region(choice.fusion.anchor) && choice.fusion.members[0] == choice.fusion.anchor
        })
        .ok_or(Miss::NotApplicable)?;
    let (first, (second, flushes)) = (&earlier.fusion, subnormals::fuse(c));
    let flushes_subnormals = flushes || earlier.call.code.flushes_subnormals();
    let may_flush = first.epilogue.is_bias_and_clamp() && second.epilogue.is_bias_and_clamp();
    let kernel = Expansion::new(graph, first, &second, cpu.target)
        .filter(|_| may_flush || !flushes_subnormals)
        .ok_or(Miss::NotApplicable)?;

    let wide = graph.node(first.anchor);
    let weights = Weights::floats(graph, wide.operands[1]).packed_input(
        graph,
        &wide.operands[1..],
        kernel.packing(),
    );
    let mut inputs = vec![Input::Value(wide.operands[0]), weights];
    inputs.extend(Input::values(&first.side_inputs).into_iter().chain([c.input(1)]));
    let fusion = Fusion { members: [&first.members[..], &second.members].concat(), ..second };
    Ok(projection::choose(cpu, c, Selected { kernel, fusion, inputs, flushes_subnormals }))
}

impl Expansion {
    /// The kernel for `second` and the group that gives its data, if those are such convolutions.
    fn new(graph: &Graph, first: &Fusion, second: &Fusion, cpu: &CpuTarget) -> Option<Self> {
        let [wide, deep] = [first, second].map(|fusion| graph.node(fusion.anchor));
        let Op::Conv { window, .. } = &deep.op else { return None };
        let ty = graph.ty(first.result);
        let &[1, 1, inputs, channels] = graph.constant(wide.operands[1])?.shape() else {
            return None;
        };
        let mut terms = first.epilogue.steps.iter().flat_map(|(_, terms)| terms);
        let hint = wide.source.schedule(Processor::Cpu);
        let fits = is_fusable_pointwise(wide)
            && ty == graph.ty(wide.results[0])
            && ty.element == ElementType::F32
            && graph.constant(deep.operands[1]).is_some_and(is_finite)
            && !terms.any(|term| matches!(term, Term::Whole(_)))
            && first.side_inputs.len() + second.side_inputs.len() <= MOST_SIDE_INPUTS;
        let (height, width, down) =
            (ty.shape[1].as_usize()?, ty.shape[2].as_usize()?, window[0].clone());
        let tile = schedule::tile(&Dim::symbol("any"), &channels.into(), hint, cpu);
        let (room, extent) =
            (BAND_ELEMENTS / tile.width() / width.max(1), down.extent().as_usize()?);
        let band_lines = match room {
            _ if height <= room => down.positions(&ty.shape[1]).as_usize()?.max(1),
            _ if room >= LEAST_WINDOWS * extent => (room - extent) / down.stride + 1,
            _ => return None,
        };
        fits.then(|| Self {
            batch: ty.shape[0].clone(),
            height,
            width,
            inputs,
            channels,
            down,
            band_lines,
            tile,
            epilogue: first.epilogue.clone(),
            depthwise: Sliding::new(
                SlidingOp::Grouped(1),
                &ty.shape,
                window,
                second.epilogue.clone(),
            ),
        })
    }

    /// How the weights of the 1x1 convolution must be laid out.
    fn packing(&self) -> Pack {
        let (depth, columns, width) = (self.inputs.into(), self.channels.into(), self.tile.width());
        Pack { batches: 1.into(), depth, groups: 1, columns, width, element: ElementType::F32 }
    }

    /// Those of the result.
    fn lines(&self) -> Dim {
        self.down.positions(&self.height.into())
    }

    /// The lines of a band whose result has at most so many `pixels`.
    fn lines_within(&self, pixels: usize) -> usize {
        let line = self.depthwise.line().as_usize();
        line.and_then(|line| pixels.checked_div(line)).unwrap_or(0).min(self.band_lines)
    }

    /// Computes some `panels` of some lines of an image.
    fn band<'c>(
        &self,
        frame: &Frame<'c>,
        image: Index<'c>,
        (top, bottom): Range<'c>,
        panels: Range<'c>,
    ) {
        let (e, tile, band) = (frame.e, self.tile, frame.scratch(BAND_ELEMENTS));
        let (own, rest) = frame.inputs.split_at(2 + self.epilogue.side_inputs);
        let with = |inputs: Vec<Memory<'c>>, output| Frame { inputs, output, ..*frame };
        let (first, second) =
            (with(own.to_vec(), band), with([&[band], rest].concat(), frame.output));
        let [first_pixel, end_pixel] =
            [top * self.down.stride, (bottom - 1) * self.down.stride + &self.down.extent()].map(
                |line| {
                    (image * self.height + (line - &self.down.before).max(0).min(self.height))
                        * self.width
                },
            );
        e.each(panels, 1, |panel| {
            self.expand(&first, (first_pixel, end_pixel), panel);
            let vectors = (
                panel * tile.vectors,
                ((panel + 1) * tile.vectors).min(self.channels.div_ceil(tile.lanes)),
            );
            let origin = e.index(0) - (first_pixel + panel) * tile.width();
            let [start, end] = [top, bottom]
                .map(|line| (image * &self.lines() + line) * self.depthwise.runs_in_a_line(e));
            e.each((start, end), 1, |run| {
                self.depthwise.run(&second, (origin, e.index(tile.width())), run, vectors)
            });
        });
    }

    /// Computes one panel of `pixels` into the output of `frame`.
    fn expand<'c>(&self, frame: &Frame<'c>, pixels: Range<'c>, panel: Index<'c>) {
        let (e, width, depth) = (frame.e, self.tile.width(), frame.e.index(self.inputs));
        let (data, weights, start) =
            (frame.inputs[0], frame.inputs[1], panel * (self.inputs * width));
        let slot = |pixel: Index<'c>| (pixel - pixels.0) * width;
        let finish = |pixel: Index<'c>, offset: usize, sum| {
            let column = panel * width + offset;
            let is_ragged = !self.channels.is_multiple_of(width);
            let mask = is_ragged.then(|| frame.first_lanes(e.index(self.channels) - column));
            self.epilogue.store(frame, slot(pixel) - panel * width, column, mask, sum);
        };
        self.tile.cover(pixels, true, |tile, rows| {
            let next = start + self.inputs * width;
            let lookahead =
                Lookahead { weights, next, depth, width, rows: pixels, usual_tiles: USUAL_TILES };
            let accumulators = tile.accumulate(
                vec![frame.splat(0.0); tile.accumulators()],
                depth,
                |row, k| data.load_spread(rows[row] * self.inputs + k),
                |k, column| weights.load(start + k * width + column),
                lookahead.by(tile, rows[0], depth),
            );
            for (position, sum) in accumulators.into_iter().enumerate() {
                let (pixel, offset) =
                    (rows[position / tile.vectors], position % tile.vectors * tile.lanes);
                match self.epilogue.is_light() {
                    true => finish(pixel, offset, sum),
                    false => frame.output.store(slot(pixel) + offset, sum),
                }
            }
        });
        if !self.epilogue.is_light() {
            e.each(pixels, 1, |pixel| {
                for offset in (0..width).step_by(frame.lanes) {
                    finish(pixel, offset, frame.output.load(slot(pixel) + offset));
                }
            });
        }
    }
}

impl VectorKernel for Expansion {
    fn name(&self) -> &'static str {
        "expansion"
    }

    fn needs_much_stack(&self) -> bool {
        true
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        self.depthwise.cost(e) * (1 + self.inputs / PRODUCTS_PER_ELEMENT)
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.tile.schedule(Algorithm::Fused))
    }

    fn place(&mut self) -> Option<&mut Place> {
        self.depthwise.place()
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (lines, panels) =
            (frame.e.index(&self.lines()), frame.e.index(&self.packing().panels()));
        let bands = frame.blocks(lines, self.band_lines, panels * &self.batch);
        frame.nested_part(bands * &self.batch, panels, |number, panels| {
            self.band(frame, number / bands, band_of(lines, bands, number), panels)
        });
    }
}

impl Banded for Expansion {
    fn has_bands_of(&self, pixels: usize) -> bool {
        self.down.extent().as_usize().is_some_and(|extent| {
            self.lines_within(pixels) * self.down.stride
                >= LEAST_WINDOWS * extent.saturating_sub(self.down.stride).max(1)
        })
    }

    fn may_flush(&self) -> bool {
        self.epilogue.is_bias_and_clamp() && self.depthwise.may_flush()
    }

    fn each_band<'c>(&self, frame: &Frame<'c>, pixels: usize, body: EachBand<'_, 'c>) {
        let (e, lines) = (frame.e, frame.e.index(&self.lines()));
        let bands = frame.blocks(lines, self.lines_within(pixels), e.index(&self.batch));
        let panels = (e.index(0), e.index(&self.packing().panels()));
        e.each(frame.part(bands * &self.batch), 1, |number| {
            let (image, own) = (number / bands, band_of(lines, bands, number));
            let pixel = |line: Index<'c>| (image * lines + line) * &self.depthwise.line();
            body((pixel(own.0), pixel(own.1)), &|frame| self.band(frame, image, own, panels));
        });
    }
}

/// The lines of a band, whose `number` counts through all images.
fn band_of<'c>(lines: Index<'c>, bands: Index<'c>, number: Index<'c>) -> Range<'c> {
    (lines.cut(number % bands, bands), lines.cut(number % bands + 1, bands))
}
