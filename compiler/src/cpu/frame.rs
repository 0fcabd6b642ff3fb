//! What a kernel's loops are written with: buffers, and sweeps over them in vectors.

use knok_run_ir::ElementType::{self, Bool, F32};

use crate::mlir::{Emitter, Index, IntoIndex, Number, Value, stored_element};

/// One workgroup's surroundings.
pub(crate) struct Frame<'c> {
    pub e: &'c Emitter<'c>,
    pub inputs: Vec<Memory<'c>>,
    pub output: Memory<'c>,
    pub workgroup: [Index<'c>; 2],
    pub lanes: usize,
}

/// Which lanes of a vector are in use: all of them, or those that the mask selects.
pub(crate) type Mask<'c> = Option<Number<'c>>;

/// A flat buffer.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'c> {
    e: &'c Emitter<'c>,
    memref: Value<'c>,
    element: ElementType,
    lanes: usize,
}

impl<'c> Memory<'c> {
    pub fn new(e: &'c Emitter<'c>, memref: Value<'c>, element: ElementType, lanes: usize) -> Self {
        Self { e, memref, element, lanes }
    }

    pub fn load(self, at: Index<'c>) -> Number<'c> {
        self.read("vector.load", &[self.memref, at.value()], self.lanes)
    }

    /// Lanes outside the mask are zero, and their memory is not touched.
    pub fn load_masked(self, at: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        let Some(mask) = mask else { return self.load(at) };
        let zero = self.e.splat(0.0, stored_element(self.element), self.lanes);
        self.read(
            "vector.maskedload",
            &[self.memref, at.value(), mask.value, zero.value],
            self.lanes,
        )
    }

    pub fn load_scalar(self, at: Index<'c>) -> Number<'c> {
        self.read("memref.load", &[self.memref, at.value()], 1)
    }

    /// One element in every lane.
    pub fn load_spread(self, at: Index<'c>) -> Number<'c> {
        self.load_scalar(at).spread(self.lanes)
    }

    /// Stores a vector or a scalar.
    pub fn store(self, at: Index<'c>, number: Number<'c>) {
        let name = if number.lanes == 1 { "memref.store" } else { "vector.store" };
        self.e.op(name, &[number.stored(), self.memref, at.value()]).done();
    }

    pub fn store_masked(self, at: Index<'c>, mask: Mask<'c>, vector: Number<'c>) {
        let Some(mask) = mask else { return self.store(at, vector) };
        self.e
            .op("vector.maskedstore", &[self.memref, at.value(), mask.value, vector.stored()])
            .done();
    }

    /// Asks for a line in the second-level cache. It may lie outside the buffer.
    pub fn prefetch(self, at: Index<'c>) {
        let prefetch = self
            .e
            .op("memref.prefetch", &[self.memref, at.value()])
            .attribute("localityHint", "2 : i32");
        prefetch.attribute("isWrite", "false").attribute("isDataCache", "true").done();
    }

    fn read(self, name: &str, operands: &[Value<'c>], lanes: usize) -> Number<'c> {
        let ty = self.e.number_type(stored_element(self.element), lanes);
        let stored = self.e.number(
            self.e.op(name, operands).result(ty),
            stored_element(self.element),
            lanes,
        );
        stored.convert(self.element)
    }
}

impl<'c> Frame<'c> {
    pub fn splat(&self, value: f64) -> Number<'c> {
        self.e.splat(value, F32, self.lanes)
    }

    /// Memory on the worker's stack. Call this outside all loops.
    pub fn scratch(&self, length: usize) -> Memory<'c> {
        let alloca = self.e.op("memref.alloca", &[]).attribute("alignment", "64").segments(&[0, 0]);
        Memory::new(
            self.e,
            alloca.result(self.e.ty(&format!("memref<{length}xf32>"))),
            F32,
            self.lanes,
        )
    }

    /// The first `count` lanes.
    pub fn first_lanes(&self, count: Index<'c>) -> Number<'c> {
        let mask = self
            .e
            .op("vector.create_mask", &[count.value()])
            .result(self.e.number_type(Bool, self.lanes));
        self.e.number(mask, Bool, self.lanes)
    }

    /// This workgroup's part of `0..total`, when each along `axis` takes `share`.
    pub fn share(
        &self,
        axis: usize,
        share: impl IntoIndex<'c> + Copy,
        total: impl IntoIndex<'c>,
    ) -> (Index<'c>, Index<'c>) {
        let start = self.workgroup[axis] * share;
        (start, (start + share).min(total))
    }

    /// Covers `0..length` in runs of `width` vectors, then single vectors, then a masked one.
    ///
    /// `body` gets the start of a run, its number of vectors, their mask, and the carried state.
    pub fn fold_runs(
        &self,
        length: Index<'c>,
        width: usize,
        state: Vec<Number<'c>>,
        body: impl Fn(Index<'c>, usize, Mask<'c>, Vec<Number<'c>>) -> Vec<Number<'c>>,
    ) -> Vec<Number<'c>> {
        let (e, lanes) = (self.e, self.lanes);
        let (runs_end, vectors_end) = (length - length % (width * lanes), length - length % lanes);
        let mut state =
            e.fold((0, runs_end), width * lanes, state, |at, state| body(at, width, None, state));
        if width > 1 {
            state =
                e.fold((runs_end, vectors_end), lanes, state, |at, state| body(at, 1, None, state));
        }
        e.fold((vectors_end, length), lanes, state, |at, state| {
            body(at, 1, Some(self.first_lanes(length - at)), state)
        })
    }

    /// Calls `body` for each vector of `0..length`.
    pub fn each_vector(&self, length: Index<'c>, body: impl Fn(Index<'c>, Mask<'c>)) {
        self.fold_runs(length, 1, Vec::new(), |at, _, mask, state| {
            body(at, mask);
            state
        });
    }
}
