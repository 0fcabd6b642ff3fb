//! Transposes that move the last axis, in square blocks that are turned in registers.

use knok_run_ir::{Dim, Graph, Op, ValueId, element_count, row_major_strides};

use super::Cpu;
use super::interleave::{Interleave, MOST_CHANNELS};
use crate::kernel::view::{Axes, View};
use crate::kernel::{Code, Frame, Mask, VectorKernel, is_vectorisable, transposed};
use crate::mlir::{Emitter, Index};
use crate::plan::{Candidate, Miss, Selection};

/// Fewer are as quick in the pointwise kernel's scalar loop, whose code is shorter.
const LEAST_ELEMENTS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Transpose {
    /// The axes that are last in neither tensor: in the operand, and in the result.
    outer: [Axes; 2],
    /// The operand's last axis, and its stride in the result.
    reads: (Dim, Dim),
    /// The result's last axis, and its stride in the operand.
    writes: (Dim, Dim),
}

pub(super) fn select<'g>(_: &Cpu, c: &Candidate<'_, 'g>) -> Selection<'g> {
    let Op::Transpose(_) = c.node.op else { return Err(Miss::NotApplicable) };
    let kernel = Transpose::new(c.graph, c.node.results[0]).ok_or(Miss::NotApplicable)?;
    let code = kernel.as_interleave().map_or_else(|| Code::vector(kernel), Code::vector);
    Ok(c.choose_alone(code, &c.node.operands))
}

impl Transpose {
    /// The kernel that gives `value`, if that is such a transpose.
    pub fn new(graph: &Graph, value: ValueId) -> Option<Self> {
        let (Op::Transpose(_), &[x]) = graph.definition(value)? else { return None };
        let ty = graph.ty(x);
        if !is_vectorisable(ty.element) || ty.count().as_usize().is_some_and(|n| n < LEAST_ELEMENTS)
        {
            return None;
        }
        let view = View::dense(&graph.ty(x).shape).after(graph, value)?;
        let mut source = Axes::merged(view.axes.into_iter().flat_map(|axes| axes.0)).0;
        let counts: Vec<_> = source.iter().map(|(count, _)| count.clone()).collect();
        let mut result: Vec<_> = counts.iter().cloned().zip(row_major_strides(&counts)).collect();
        let (writes, _) = source.pop().zip(result.pop())?;
        let dense = source.iter().position(|(_, stride)| stride.is(1))?;
        source.remove(dense);
        let reads = result.remove(dense);
        let is_thin = [&reads.0, &writes.0].iter().any(|size| size.is(2));
        (!is_thin).then_some(Self { outer: [Axes(source), Axes(result)], reads, writes })
    }

    /// A square block of so few channels would be mostly masked.
    fn as_interleave(&self) -> Option<Interleave> {
        let ways = [(true, &self.writes, &self.reads), (false, &self.reads, &self.writes)];
        ways.into_iter().find_map(|(reads_planes, few, (pixels, pixel_stride))| {
            let channels = few.0.as_usize().filter(|&count| count <= MOST_CHANNELS)?;
            let (outer, pixels, plane_stride) = (self.outer.clone(), pixels.clone(), few.1.clone());
            (*pixel_stride == few.0).then_some(Interleave {
                outer,
                channels,
                pixels,
                plane_stride,
                reads_planes,
            })
        })
    }
}

/// Where a block starts along an axis of `size`, and its lanes. A last one moves back if it can.
fn block<'c>(frame: &Frame<'c>, number: Index<'c>, size: &Dim) -> (Index<'c>, Mask<'c>) {
    let start = number * frame.lanes;
    match size.as_usize().and_then(|size| size.checked_sub(frame.lanes)) {
        Some(last) => (start.min(last), None),
        None => (start, Some(frame.first_lanes(frame.e.index(size) - start))),
    }
}

impl VectorKernel for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&element_count(&[
            self.outer[0].count(),
            self.reads.0.clone(),
            self.writes.0.clone(),
        ]))
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        let counts = [&mut self.reads, &mut self.writes].into_iter().flat_map(|(count, stride)| {
            // A constant count spares the masks.
            count.as_constant().is_none().then_some(count).into_iter().chain([stride])
        });
        counts.chain(self.outer.iter_mut().flat_map(Axes::sizes_mut)).for_each(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, lanes, (reads, writes)) = (frame.e, frame.lanes, (&self.reads, &self.writes));
        let bands = e.index(&reads.0).div_ceil(lanes);
        frame.nested_part(
            bands * &self.outer[0].count(),
            &writes.0.ceil_div(lanes),
            |band, blocks| {
                let [source, result] = self.outer.each_ref().map(|axes| axes.offset(band / bands));
                let (column, read_mask) = block(frame, band % bands, &reads.0);
                e.each(blocks, 1, |number| {
                    let (row, write_mask) = block(frame, number, &writes.0);
                    let load = |lane: usize| {
                        // Lanes past the end repeat the last row.
                        let row = match (write_mask, writes.0.as_usize()) {
                            (None, _) => row + lane,
                            (_, Some(rows)) => e.index(lane.min(rows - 1)),
                            _ => (row + lane).min(&(&writes.0 - 1)),
                        };
                        frame.inputs[0].load_masked(source + row * &writes.1 + column, read_mask)
                    };
                    let columns = transposed((0..lanes).map(load).collect());
                    for (lane, vector) in columns.into_iter().enumerate() {
                        let at = result + (column + lane) * &reads.1 + row;
                        let rest = if read_mask.is_some() {
                            e.index(&reads.0) - column
                        } else {
                            e.index(lanes)
                        };
                        e.by_count(
                            rest,
                            lane,
                            || (),
                            || frame.output.store_masked(at, write_mask, vector),
                        );
                    }
                });
            },
        );
    }
}
