//! What a kernel's loops are written with: buffers, and sweeps over them in vectors.

use knok_run_ir::Dim;
use knok_run_ir::ElementType::{self, Bool, F32, I32};
use melior::ir::ValueLike;

use super::VectorKernel;
use super::split::Range;
use crate::mlir::{Emitter, Index, Number, QUAD, Value, storage_name, stored_element};

/// One workgroup's surroundings.
#[derive(Clone)]
pub(crate) struct Frame<'c> {
    pub e: &'c Emitter<'c>,
    pub inputs: Vec<Memory<'c>>,
    pub output: Memory<'c>,
    pub workgroup: [Index<'c>; 2],
    /// How many workgroups there are along each axis.
    pub grid: [Index<'c>; 2],
    pub splits_finely: bool,
    pub lanes: usize,
}

/// Which lanes of a vector are in use: all of them, or those that the mask selects.
pub(crate) type Mask<'c> = Option<Number<'c>>;

const CACHE_LINE_BYTES: usize = 64;

/// A flat buffer.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'c> {
    e: &'c Emitter<'c>,
    memref: Value<'c>,
    element: ElementType,
    lanes: usize,
    /// Whether it has a second axis of one element, as SPIR-V needs.
    is_column: bool,
    /// The position of the first element, if the memory holds only a part of a tensor.
    first: Option<Index<'c>>,
}

impl<'c> Memory<'c> {
    pub fn new(e: &'c Emitter<'c>, memref: Value<'c>, element: ElementType, lanes: usize) -> Self {
        Self { e, memref, element, lanes, is_column: false, first: None }
    }

    /// A column of elements, or of quads of them.
    pub fn column(e: &'c Emitter<'c>, memref: Value<'c>, element: ElementType) -> Self {
        Self { is_column: true, ..Self::new(e, memref, element, 1) }
    }

    /// The same memory as the part of a tensor from `first` on.
    pub fn starting_at(self, first: Index<'c>) -> Self {
        Self { first: Some(first), ..self }
    }

    /// `other`, of the same type, where the scalar `condition` holds.
    pub fn unless(self, condition: Number<'c>, other: Self) -> Self {
        let select = self.e.op("arith.select", &[condition.value, other.memref, self.memref]);
        Self { memref: select.result(self.memref.r#type()), ..self }
    }

    fn index(self, at: Index<'c>) -> Value<'c> {
        self.first.map_or(at, |first| at - first).value()
    }

    /// The memref and the indices of an element.
    fn place(self, at: Index<'c>) -> Vec<Value<'c>> {
        let second = self.is_column.then(|| self.e.index(0).value());
        [self.memref, self.index(at)].into_iter().chain(second).collect()
    }

    /// Quad number `at` of a column of quads.
    pub fn load_quad(self, at: Index<'c>) -> [Number<'c>; QUAD] {
        let quad = self.read("memref.load", &self.place(at), QUAD);
        std::array::from_fn(|lane| quad.lane(lane))
    }

    pub fn store_quad(self, at: Index<'c>, elements: &[Number<'c>]) {
        let quad = Number::from_lanes(elements).value;
        self.e.op("memref.store", &[vec![quad], self.place(at)].concat()).done();
    }

    pub fn element(self) -> ElementType {
        self.element
    }

    pub fn load(self, at: Index<'c>) -> Number<'c> {
        let name = if self.lanes == 1 { "memref.load" } else { "vector.load" };
        self.read(name, &self.place(at), self.lanes)
    }

    /// Lanes outside the mask are zero, and their memory is not touched.
    pub fn load_masked(self, at: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        let Some(mask) = mask else { return self.load(at) };
        let zero = self.e.splat(0.0, stored_element(self.element), self.lanes);
        self.read(
            "vector.maskedload",
            &[self.memref, self.index(at), mask.value, zero.value],
            self.lanes,
        )
    }

    /// [`Self::load_masked`] of elements that are `stride` apart.
    pub fn load_strided(self, at: Index<'c>, stride: Index<'c>, mask: Mask<'c>) -> Number<'c> {
        let (e, lanes, stored) = (self.e, self.lanes, stored_element(self.element));
        let offsets = e.lane_numbers(lanes) * stride.to_i64().spread(lanes);
        let mask = mask.unwrap_or_else(|| offsets.equals(offsets));
        let zero = e.splat(0.0, stored, lanes);
        self.read(
            "vector.gather",
            &[self.memref, self.index(at), offsets.value, mask.value, zero.value],
            lanes,
        )
    }

    pub fn load_scalar(self, at: Index<'c>) -> Number<'c> {
        self.read("memref.load", &self.place(at), 1)
    }

    /// One element in every lane.
    pub fn load_spread(self, at: Index<'c>) -> Number<'c> {
        self.load_scalar(at).spread(self.lanes)
    }

    /// The elements of word number `word`, in each 32-bit lane.
    pub fn load_word_spread(self, word: Index<'c>) -> Number<'c> {
        let count = I32.bytes() / self.element.bytes();
        if count <= 1 {
            return self.load_spread(word);
        }
        let elements = self.read("vector.load", &[self.memref, self.index(word * count)], count);
        elements.regrouped(I32).spread(self.lanes).regrouped(self.element)
    }

    /// Stores a vector or a scalar.
    pub fn store(self, at: Index<'c>, number: Number<'c>) {
        let name = if number.lanes == 1 { "memref.store" } else { "vector.store" };
        self.e.op(name, &[vec![number.stored()], self.place(at)].concat()).done();
    }

    pub fn store_masked(self, at: Index<'c>, mask: Mask<'c>, vector: Number<'c>) {
        let Some(mask) = mask else { return self.store(at, vector) };
        self.e
            .op("vector.maskedstore", &[self.memref, self.index(at), mask.value, vector.stored()])
            .done();
    }

    /// Asks for a line in the second-level cache. It may lie outside the buffer.
    pub fn prefetch(self, at: Index<'c>) {
        let prefetch = self
            .e
            .op("memref.prefetch", &[self.memref, self.index(at)])
            .attribute("localityHint", "2 : i32");
        prefetch.attribute("isWrite", "false").attribute("isDataCache", "true").done();
    }

    /// Asks for the lines of `length` elements.
    pub fn prefetch_run(self, at: Index<'c>, length: usize) {
        for offset in (0..length).step_by(self.in_a_line()) {
            self.prefetch(at + offset);
        }
    }

    pub fn in_a_line(self) -> usize {
        CACHE_LINE_BYTES / self.element.bytes()
    }

    fn read(self, name: &'static str, operands: &[Value<'c>], lanes: usize) -> Number<'c> {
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
    /// The surroundings of one thread of a scalar kernel.
    pub fn scalar(buffers: &[Memory<'c>]) -> Self {
        let (inputs, output) = (buffers[..buffers.len() - 1].to_vec(), buffers[buffers.len() - 1]);
        let e = output.e;
        Self {
            e,
            inputs,
            output,
            workgroup: [e.index(0); 2],
            grid: [e.index(1); 2],
            splits_finely: false,
            lanes: 1,
        }
    }

    /// The same surroundings, in which a vector is one scalar unless `in_vectors` is set.
    pub fn vectorised_if(&self, in_vectors: bool) -> Self {
        self.with_lanes(if in_vectors { self.lanes } else { 1 })
    }

    pub fn with_lanes(&self, lanes: usize) -> Self {
        let resized = |memory: &Memory<'c>| Memory { lanes, ..*memory };
        let (inputs, output) = (self.inputs.iter().map(resized).collect(), resized(&self.output));
        Self { inputs, output, lanes, ..*self }
    }

    /// The buffer of each workspace of `kernel`, and where this workgroup's part starts.
    pub fn workspaces<const N: usize>(
        &self,
        kernel: &dyn VectorKernel,
    ) -> [(Memory<'c>, Index<'c>); N] {
        let (types, buffers) = (kernel.workspaces(), &self.inputs[self.inputs.len() - N..]);
        std::array::from_fn(|i| (buffers[i], self.workgroup[0] * &types[i].count()))
    }

    pub fn splat(&self, value: f64) -> Number<'c> {
        self.e.splat(value, F32, self.lanes)
    }

    /// Memory on the thread's stack.
    pub fn scratch(&self, length: usize) -> Memory<'c> {
        self.scratch_of(F32, length)
    }

    pub fn scratch_of(&self, element: ElementType, length: usize) -> Memory<'c> {
        let alloca = self.e.op("memref.alloca", &[]).attribute("alignment", "64").segments(&[0, 0]);
        let ty = self.e.ty(&format!("memref<{length}x{}>", storage_name(element)));
        Memory::new(self.e, self.e.at_entry(|| alloca.result(ty)), element, self.lanes)
    }

    /// The first `count` lanes.
    pub fn first_lanes(&self, count: Index<'c>) -> Number<'c> {
        let mask = self
            .e
            .op("vector.create_mask", &[count.value()])
            .result(self.e.number_type(Bool, self.lanes));
        self.e.number(mask, Bool, self.lanes)
    }

    /// The nearest position within `0..size`, and a function that replaces the `f32` loaded from there by
    /// `filler` unless that is `position` itself.
    ///
    /// It works on bits, since a select would become a jump or a masked load, which are slower.
    pub fn bounded(
        &self,
        position: Index<'c>,
        size: &Dim,
        filler: Number<'c>,
    ) -> (Index<'c>, impl Fn(Number<'c>) -> Number<'c> + use<'c>) {
        let last = self.e.index(size) - 1;
        let signs = position.to_i64() | (last - position).to_i64();
        let outside = signs.binary("arith.shrsi", 63).convert(ElementType::I32).spread(self.lanes);
        let bits = |vector: Number<'c>| vector.cast("arith.bitcast", ElementType::I32);
        let (inside, filler) = (outside.binary("arith.xori", -1), bits(filler) & outside);
        let fill =
            move |loaded| (bits(loaded) & inside | filler).cast("arith.bitcast", ElementType::F32);
        (position.min(last).max(0), fill)
    }

    /// Calls `body` for the vectors of `0..length` whose numbers are in `range`.
    pub fn vectors_in(&self, range: Range<'c>, length: &Dim, body: impl Fn(Index<'c>, Mask<'c>)) {
        let (e, lanes) = (self.e, self.lanes);
        let whole = e.index(length) / lanes;
        e.each((range.0, range.1.min(whole)), 1, |vector| body(vector * lanes, None));
        if length.as_usize().is_none_or(|length| !length.is_multiple_of(lanes)) {
            let mask = self.first_lanes(e.index(length) % lanes);
            e.each((range.0.max(whole), range.1), 1, |vector| body(vector * lanes, Some(mask)));
        }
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

/// Swaps the rows and columns of as many vectors as each has lanes.
pub(crate) fn transposed<'c>(mut rows: Vec<Number<'c>>) -> Vec<Number<'c>> {
    let lanes = rows.len();
    for bit in (0..lanes.ilog2()).map(|power| 1 << power) {
        // Exchanges this bit of the row's number with that of the lane's.
        let swapped = |row: usize| {
            let pick = |lane| (lane & !bit | row & bit) + if lane & bit == 0 { 0 } else { lanes };
            rows[row & !bit].shuffle(rows[row | bit], &Vec::from_iter((0..lanes).map(pick)))
        };
        rows = (0..lanes).map(swapped).collect();
    }
    rows
}
