//! Buffers and tensors, as the scalar kernels of every backend read them.

use knok_run_ir::ElementType;

use super::{Emitter, Index, Number, Value};

/// A column of elements, or of vectors of them.
#[derive(Clone, Copy)]
pub(crate) struct Buffer<'c> {
    pub memref: Value<'c>,
    pub element: ElementType,
}

impl<'c> Buffer<'c> {
    pub fn load(self, at: Index<'c>) -> Number<'c> {
        at.e.unstored(self.read(at, at.e.ty(&at.e.storage(self.element))), self.element)
    }

    /// The elements of vector number `at`.
    pub fn load_lanes(self, at: Index<'c>, lanes: usize) -> Vec<Number<'c>> {
        let (e, vector) = (at.e, self.read(at, at.e.vector_type(self.element, lanes)));
        let lane = |lane: usize| {
            let extract = e.op("vector.extract", &[vector]);
            let extract = extract.attribute("static_position", &super::array("i64", &[lane]));
            e.number(extract.result(e.number_type(self.element, 1)), self.element, 1)
        };
        (0..lanes).map(lane).collect()
    }

    pub fn store(self, at: Index<'c>, number: Number<'c>) {
        let operands = [number.stored(), self.memref, at.value(), at.e.index(0).value()];
        at.e.op("memref.store", &operands).done();
    }

    fn read(self, at: Index<'c>, ty: melior::ir::Type<'c>) -> Value<'c> {
        at.e.op("memref.load", &[self.memref, at.value(), at.e.index(0).value()]).result(ty)
    }
}

/// A tensor that the body of a `linalg.generic` reads at computed positions.
#[derive(Clone, Copy)]
pub(crate) struct Indexable<'c> {
    pub tensor: Value<'c>,
    pub element: ElementType,
}

impl<'c> Indexable<'c> {
    pub fn at(self, e: &'c Emitter<'c>, position: &[Index<'c>]) -> Number<'c> {
        let indices = position.iter().map(|index| index.value());
        let operands = Vec::from_iter([self.tensor].into_iter().chain(indices));
        let stored = e.op("tensor.extract", &operands).result(e.ty(&e.storage(self.element)));
        e.unstored(stored, self.element)
    }
}
