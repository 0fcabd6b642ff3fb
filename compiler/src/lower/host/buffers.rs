//! Buffers: where they come from, and how linalg and the caller get them.

use knok_run_ir::ElementType::{self, F16, F32, F64, I32, I64};
use knok_run_ir::{TensorType, ValueId};
use melior::ir::ValueLike;

use crate::lower::Lowering;
use crate::lower::dispatch::Operand;
use crate::mlir::{Index, Value};

pub(in crate::lower) const BUFFER: &str = "!hal.buffer";
pub(in crate::lower) const BUFFER_VIEW: &str = "!hal.buffer_view";
/// The memory of a buffer, as kernels take it.
pub(super) const STORAGE: &str = "!util.buffer";

/// IREE's flags: device-local memory, for transfers and dispatches, in row-major order.
const DEVICE_LOCAL: f64 = 48.0;
const DEFAULT_USAGE: f64 = 3075.0;
const ROW_MAJOR: f64 = 1.0;

/// IREE's code for the type. To compiled code, all but IEEE's floats are integers of a width.
fn element_code(element: ElementType) -> f64 {
    let kind = if matches!(element, F16 | F32 | F64) { 0x21 } else { 0x10 };
    (kind << 24 | element.bits()) as f64
}

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn bytes(&self, ty: &TensorType) -> Index<'c> {
        self.e.index(&ty.count()) * ty.element.bytes()
    }

    pub(super) fn allocate(&mut self, bytes: Index<'c>) -> Value<'c> {
        let e = self.e;
        let allocator = self.once("allocator", |device| {
            e.op("hal.device.allocator", &[device]).result(e.ty("!hal.allocator"))
        });
        let [any_queue, memory, usage] = [(-1.0, I64), (DEVICE_LOCAL, I32), (DEFAULT_USAGE, I32)]
            .map(|(value, element)| e.splat(value, element, 1).value);
        let operands = [allocator, any_queue, memory, usage, bytes.value()];
        self.adopt(e.op("hal.allocator.allocate", &operands).result(e.ty(BUFFER)))
    }

    pub(in crate::lower) fn new_buffer(&mut self, ty: &TensorType) -> Value<'c> {
        let spare =
            self.host().spare.get_mut(&(ty.count() * ty.element.bytes())).and_then(Vec::pop);
        spare.unwrap_or_else(|| self.allocate(self.bytes(ty)))
    }

    /// Keeps a buffer that nothing reads any more for [`Self::new_buffer`], if the plan finds that worthwhile.
    pub(in crate::lower) fn set_aside(&mut self, (buffer, ty): Operand<'c>) {
        let bytes = ty.count() * ty.element.bytes();
        if self.plan.reuse.keeps(&ty) && !bytes.overflowed() {
            self.host().spare.entry(bytes).or_default().push(buffer);
        }
    }

    /// The buffer of an argument of the entry point.
    pub(in crate::lower) fn buffer_of_view(&mut self, view: Value<'c>) -> Value<'c> {
        let e = self.e;
        e.at_entry(|| self.adopt(e.op("hal.buffer_view.buffer", &[view]).result(e.ty(BUFFER))))
    }

    /// Takes the buffer of an input, and the sizes of the symbols that it is the first to have.
    pub(in crate::lower) fn bind_input(&mut self, input: ValueId, view: Value<'c>) {
        let (e, buffer) = (self.e, self.buffer_of_view(view));
        self.tensors.insert(input, buffer);
        for (axis, name) in self.graph.ty(input).symbolic_axes() {
            if !e.has_symbol(name) {
                let size = e.op("hal.buffer_view.dim", &[view]);
                let size = size.attribute("index", &format!("{axis} : index"));
                e.bind_symbol(name, size.result(e.ty("index")));
            }
        }
    }

    /// `buffer` as the caller gets it.
    pub(in crate::lower) fn view(&self, buffer: Value<'c>, ty: &TensorType) -> Value<'c> {
        let (e, ty) = (self.e, ty.in_parts());
        let mut operands = vec![buffer, e.index(0).value(), self.bytes(&ty).value()];
        operands.extend([element_code(ty.element), ROW_MAJOR].map(|x| e.splat(x, I32, 1).value));
        operands.extend(ty.shape.iter().map(|size| e.index(size).value()));
        e.op("hal.buffer_view.create", &operands).result(e.ty(BUFFER_VIEW))
    }

    pub(in crate::lower) fn is_buffer(&self, value: Value<'c>) -> bool {
        value.r#type() == self.e.ty(BUFFER)
    }

    pub(in crate::lower) fn as_tensor(&mut self, value: Value<'c>, ty: &TensorType) -> Value<'c> {
        if !self.is_buffer(value) {
            return value;
        }
        self.out.has_tensors = true;
        let (e, tensor, sizes) = (self.e, self.tensor_type(ty), self.mixed(&ty.shape).operands);
        // IREE does not see that a kernel has filled the buffer, and might read it earlier.
        let filled = e.op("util.optimization_barrier", &[value]).result(e.ty(BUFFER));
        let import = e.op("hal.tensor.import", &[&[filled], &sizes[..]].concat());
        let import = import.attribute("target_encoding", &tensor.to_string());
        import.segments(&[1, sizes.len(), 0, 0]).result(tensor)
    }

    pub(in crate::lower) fn as_buffer(&mut self, value: Value<'c>, ty: &TensorType) -> Value<'c> {
        if self.is_buffer(value) {
            return value;
        }
        self.out.has_tensors = true;
        let operands = [vec![value], self.mixed(&ty.shape).operands].concat();
        let export = self.e.op("hal.tensor.export", &operands);
        let export = export.attribute("source_encoding", &value.r#type().to_string());
        self.adopt(export.result(self.e.ty(BUFFER)))
    }
}
