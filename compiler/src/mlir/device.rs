//! What a scalar kernel has of its device: bindings, sizes, threads and shared memory.

use knok_run_ir::ElementType::{self, F16, F32, F64, I16, I32, I64};
use knok_run_ir::{Dim, Tensor};
use melior::ir::BlockLike;

use super::{Emitter, Index, Number, Symbols, Value};

/// The elements of a GPU's widest load.
pub(crate) const QUAD: usize = 4;

/// No buffer of a device with 32-bit indices is longer.
const ANY_BYTES: usize = 1 << 30;

impl<'c> Emitter<'c> {
    /// The type in which a GPU kernel gets each size.
    pub fn size_word(&self) -> ElementType {
        if self.gpu.is_some_and(|gpu| gpu.is_cuda) { I64 } else { I32 }
    }

    /// The value of a symbolic `size` that the host has computed, if this is a GPU kernel.
    pub(super) fn passed_size(&'c self, size: &Dim) -> Option<Value<'c>> {
        let function = self.function.borrow();
        let (Symbols::Sizes { first, passed }, None) = (function.source, size.as_constant()) else {
            return None;
        };
        if let Some((_, value)) = function.sizes.iter().find(|(known, _)| known == size) {
            return Some(*value);
        }
        let (entry, number, spilled) = (function.entry, function.sizes.len(), function.spilled);
        drop(function);
        let argument = |ty| entry.insert_argument(first + number, ty, self.location.get());
        let value = self.at(entry, || {
            let ty = self.number_type(self.size_word(), 1);
            let word = match number.checked_sub(passed) {
                None => argument(ty),
                Some(place) => {
                    let column = spilled.unwrap_or_else(|| {
                        self.column(argument(self.ty("!stream.binding")), self.size_word(), 1, None)
                    });
                    self.function.borrow_mut().spilled = Some(column);
                    let [place, zero] = [place, 0].map(|at| self.index(at).value());
                    self.op("memref.load", &[column, place, zero]).result(ty)
                }
            };
            self.op("arith.index_cast", &[word]).result(self.ty("index"))
        });
        self.function.borrow_mut().sizes.push((size.clone(), value));
        Some(value)
    }

    /// A binding as a column of `length` elements, in groups of `lanes`.
    ///
    /// For SPIR-V, IREE applies a buffer's offset only if it has two axes, and a type that says
    /// whether the offset is zero. It chooses offsets later, so this gets a zero that it cannot see.
    pub fn column(
        &'c self,
        binding: Value<'c>,
        element: ElementType,
        lanes: usize,
        length: Option<&Dim>,
    ) -> Value<'c> {
        // SPIR-V has no use for a length, which would take a push constant.
        let length = length.filter(|_| self.gpu.is_none_or(|gpu| gpu.is_cuda));
        let any = Dim::from(ANY_BYTES / self.emulation.held(element).bytes());
        let length = self.index(length.unwrap_or(&any)) / lanes;
        let ty = format!("memref<?x1x{}, strided<[1, 1], offset: ?>>", self.cell(element, lanes));
        let operands = [binding, self.workgroup(2).value(), length.value()];
        self.op("stream.binding.subspan", &operands).result(self.ty(&ty))
    }

    /// A matrix in the workgroup's shared memory.
    pub fn shared(
        &'c self,
        element: ElementType,
        [rows, width]: [usize; 2],
        lanes: usize,
    ) -> Value<'c> {
        let cell = self.cell(element, lanes);
        let ty = self.ty(&format!("memref<{rows}x{width}x{cell}, #gpu.address_space<workgroup>>"));
        self.at_entry(|| {
            self.op("memref.alloc", &[]).attribute("alignment", "32").segments(&[0, 0]).result(ty)
        })
    }

    fn cell(&self, element: ElementType, lanes: usize) -> String {
        let scalar = self.storage(element);
        if lanes == 1 { scalar } else { format!("vector<{lanes}x{scalar}>") }
    }

    pub fn workgroup(&'c self, axis: usize) -> Index<'c> {
        let query = self.op("stream.dispatch.workgroup.id", &[]);
        self.index(
            query.attribute("dimension", &format!("{axis} : index")).result(self.ty("index")),
        )
    }

    /// This thread's number in its workgroup.
    pub fn thread(&'c self) -> Index<'c> {
        let query = self.op("gpu.thread_id", &[]).attribute("dimension", "#gpu<dim x>");
        self.index(query.result(self.ty("index")))
    }

    /// Waits for the workgroup's threads, and their stores to shared memory.
    pub fn barrier(&'c self) {
        self.op("gpu.barrier", &[]).done();
    }

    /// A condition that never holds, of which a GPU's compiler knows nothing.
    pub fn never(&'c self) -> Number<'c> {
        self.splat(1.0, I32, 1).opaque().equals(0)
    }

    /// An infinity or a NaN that a GPU's compiler cannot see. Under fast math, it would take whatever has
    /// such a constant for unreachable.
    pub(super) fn hidden_constant(&'c self, tensor: &Tensor) -> Option<Number<'c>> {
        let element = tensor.element_type();
        let word = match self.emulation.held(element) {
            F16 => I16,
            F32 => I32,
            F64 => I64,
            _ => return None,
        };
        if !self.has_fast_math() || tensor.to_floats()[0].is_finite() {
            return None;
        }
        let bits = Tensor::from_bytes(word, [], self.emulation.hold(tensor).as_bytes().to_vec());
        Some(self.literal(&bits.ok()?, 1).opaque().cast("arith.bitcast", element))
    }

    /// Whether this is a kernel of ours whose float arithmetic the driver may rewrite.
    fn has_fast_math(&self) -> bool {
        let is_kernel = matches!(self.function.borrow().source, Symbols::Sizes { .. });
        is_kernel && self.gpu.is_some_and(|gpu| !gpu.is_cuda)
    }
}

impl Number<'_> {
    /// The same integer, of which a GPU's compiler knows nothing.
    pub(super) fn opaque(self) -> Self {
        self.with_hidden_zero("arith.shrui")
    }

    /// The same numbers. Fast math cannot merge them with the arithmetic that gave them, nor see that
    /// they are equal.
    pub fn kept_apart(self, other: Self) -> [Self; 2] {
        let word = match self.element {
            _ if !self.e.has_fast_math() => return [self, other],
            F32 => I32,
            F64 => I64,
            _ => return [self, other],
        };
        [(self, "arith.ori"), (other, "arith.addi")].map(|(x, name)| {
            x.cast("arith.bitcast", word).with_hidden_zero(name).cast("arith.bitcast", x.element)
        })
    }

    /// No two of the operations that are used here may cancel, as two of `xor` would.
    fn with_hidden_zero(self, name: &'static str) -> Self {
        let e = self.e;
        if !e.has_fast_math() {
            return self;
        }
        // No analysis of ranges follows a number through floats.
        let fraction = || e.number(e.thread().to_i32(), I32, 1).convert(F32) * 1e-6;
        let known = e.function.borrow().hidden_zero;
        let zero =
            known.unwrap_or_else(|| e.at_entry(|| fraction().cast("arith.fptosi", I32).value));
        e.function.borrow_mut().hidden_zero = Some(zero);
        self.binary(name, e.number(zero, I32, 1).convert(self.element))
    }
}
