//! Surrounds the input of a convolution with zeros, so that its inner loop needs no bounds.

use knok_run_ir::{
    Dim, ElementType, Graph, Layout, TensorType, ValueId, WindowAxis, element_count,
};

use crate::kernel::view::unflatten;
use crate::kernel::{Call, Code, Frame, Input, VectorKernel};
use crate::mlir::{Emitter, Index};

/// Works in lines: the last spatial axis with its channels.
#[derive(Clone, Debug)]
struct Pad {
    shape: Vec<Dim>,
    window: Vec<WindowAxis>,
}

/// `x` with the padding of `window`, and that window without it.
pub(super) fn zero_padded<'g>(
    graph: &Graph,
    x: ValueId,
    window: &[WindowAxis],
) -> (Input<'g>, Vec<WindowAxis>) {
    let unpadded = window.iter().map(WindowAxis::unpadded).collect();
    if !window.iter().any(WindowAxis::is_padded) {
        return (Input::Value(x), unpadded);
    }
    let pad = Pad { shape: graph.ty(x).shape.clone(), window: window.to_vec() };
    let result = TensorType::new(ElementType::F32, pad.padded_shape());
    (Input::Call(Call { code: Code::vector(pad), inputs: vec![Input::Value(x)], result }), unpadded)
}

impl Pad {
    fn padded_shape(&self) -> Vec<Dim> {
        let (batch, spatial, channels) = Layout::ChannelsLast.split(&self.shape);
        let padded: Vec<Dim> =
            self.window.iter().zip(spatial).map(|(axis, size)| axis.padded(size)).collect();
        Layout::ChannelsLast.join(batch.clone(), &padded, channels.clone())
    }

    /// The axes that count lines of the result, and the length of one.
    fn lines(&self) -> (Vec<Dim>, Dim) {
        let mut outer = self.padded_shape();
        let line = outer.split_off(self.window.len());
        (outer, element_count(&line))
    }
}

impl VectorKernel for Pad {
    fn name(&self) -> &'static str {
        "pad"
    }

    fn cost<'c>(&self, e: &'c Emitter<'c>) -> Index<'c> {
        e.index(&element_count(&self.padded_shape()))
    }

    fn generalise(&mut self, open: &mut dyn FnMut(&mut Dim)) {
        self.shape.iter_mut().for_each(open);
    }

    fn emit<'c>(&self, frame: &Frame<'c>) {
        let (e, (outer, length), last) = (frame.e, self.lines(), self.window.len() - 1);
        let channels = &self.shape[last + 2];
        let (before, copied) =
            (&self.window[last].before * channels, &self.shape[last + 1] * channels);
        e.each(frame.part(&element_count(&outer)), 1, |line| {
            let positions = unflatten(line, &outer);
            let (mut source, mut inside) = (positions[0], positions[0].is_below(&outer[0]));
            for ((&position, axis), size) in
                positions[1..].iter().zip(&self.window).zip(&self.shape[1..])
            {
                let position = position - &axis.before;
                (source, inside) = (source * size + position, inside & position.is_below(size));
            }
            let zero = |start: &Dim, end: &Dim| {
                let target = line * &length + start;
                frame.each_vector(e.index(&(end - start)), |at, mask| {
                    frame.output.store_masked(target + at, mask, frame.splat(0.0))
                });
            };
            let copy = || {
                zero(&0.into(), &before);
                let (source, target) = (source * &copied, line * &length + &before);
                frame.each_vector(e.index(&copied), |at, mask| {
                    frame.output.store_masked(
                        target + at,
                        mask,
                        frame.inputs[0].load_masked(source + at, mask),
                    );
                });
                zero(&(&before + &copied), &length);
            };
            e.branch(inside, copy, || zero(&0.into(), &length));
        });
    }
}
