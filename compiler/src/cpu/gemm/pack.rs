//! Packs the right-hand side of a GEMM in the order in which the kernel reads it.

use knok_run_ir::{Dim, ElementType, Tensor, TensorType, f16};
use knok_run_runtime::bundle::Panels;

use crate::kernel::{Frame, VectorKernel};
use crate::mlir::{Emitter, Index};

/// From `[batches, depth, groups, columns]` to `[batches, groups, panels, depth, width]`. The last
/// panel is filled up with zeros.
#[derive(Clone, Debug)]
pub(crate) struct Pack {
    pub batches: Dim,
    pub depth: Dim,
    pub groups: usize,
    pub columns: Dim,
    pub width: usize,
    /// Only constants are packed into 16 bits.
    pub element: ElementType,
}

impl Pack {
    pub fn panels(&self) -> Dim {
        self.columns.ceil_div(self.width)
    }

    /// Whether the columns are known to fill the last panel, so that it needs no mask.
    pub fn has_whole_panels(&self) -> bool {
        self.columns.exact_div(&self.width.into()).is_some()
    }

    pub fn length(&self) -> Dim {
        &self.batches * self.groups * self.panels() * &self.depth * self.width
    }

    /// What undoes the packing of `f32` weights.
    pub fn layout(&self) -> Option<Panels> {
        let shape = [
            self.batches.clone(),
            self.groups.into(),
            self.panels(),
            self.depth.clone(),
            self.width.into(),
        ];
        let (ty, columns) = (TensorType::new(self.element, shape), self.columns.as_usize()?);
        (self.element.is_float() && self.element != ElementType::F64)
            .then_some(Panels { ty, columns })
    }

    /// Packs a constant at compile time, if every size is known.
    pub fn apply(&self, weights: &Tensor) -> Option<Tensor> {
        let bytes = weights.element_type().bytes();
        let (group_bytes, panel_bytes) = (self.columns.as_usize()? * bytes, self.width * bytes);
        let row_bytes = self.groups * group_bytes;
        let mut packed = Vec::with_capacity(self.length().as_usize()? * bytes);
        for matrix in weights.as_bytes().chunks(self.depth.as_usize()? * row_bytes) {
            for group in 0..self.groups {
                for start in (0..group_bytes).step_by(panel_bytes) {
                    let used = panel_bytes.min(group_bytes - start);
                    for row in matrix.chunks(row_bytes) {
                        packed.extend_from_slice(&row[group * group_bytes + start..][..used]);
                        packed.resize(packed.len() + panel_bytes - used, 0);
                    }
                }
            }
        }
        let (floats, _) = packed.as_chunks::<4>();
        let length = packed.len() / bytes;
        let halves = |half: fn([u8; 4]) -> [u8; 2]| {
            Vec::from_iter(floats.iter().copied().map(half)).into_flattened()
        };
        let stored = match self.element {
            ElementType::Bf16 => halves(|[_, _, low, high]| [low, high]),
            ElementType::F16 => {
                halves(|float| f16::from_f32(f32::from_le_bytes(float)).to_le_bytes())
            }
            _ => packed,
        };
        Tensor::from_bytes(self.element, [length], stored).ok()
    }
}

impl VectorKernel for Pack {
    fn name(&self) -> &'static str {
        "pack"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&self.length())
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let frame = &frame.with_lanes(frame.e.cpu.map_or(1, |cpu| cpu.lanes_of(self.element)));
        frame.nested_part(&(&self.batches * self.groups), &self.panels(), |matrix, panels| {
            frame.e.each(panels, 1, |panel| self.copy_panel(frame, matrix, panel))
        });
    }
}

impl Pack {
    fn copy_panel<'c>(&self, frame: &Frame<'c>, matrix: Index<'c>, panel: Index<'c>) {
        let e = frame.e;
        let whole_panels = self.has_whole_panels();
        e.each((0, &self.depth), 1, |k| {
            let row = ((matrix / self.groups * &self.depth + k) * self.groups
                + matrix % self.groups)
                * &self.columns;
            let target = ((matrix * &self.panels() + panel) * &self.depth + k) * self.width;
            for offset in (0..self.width).step_by(frame.lanes) {
                let column = panel * self.width + offset;
                let mask =
                    (!whole_panels).then(|| frame.first_lanes(e.index(&self.columns) - column));
                frame
                    .output
                    .store(target + offset, frame.inputs[0].load_masked(row + column, mask));
            }
        });
    }
}
