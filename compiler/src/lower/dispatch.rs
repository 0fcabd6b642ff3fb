//! Wraps a generated kernel in an IREE executable, and calls it between linalg operations.
//!
//! IREE still compiles the kernel, allocates its buffers and spreads its workgroups over threads.

use knok_run_ir::{Dim, ElementType, TensorType};

use super::Lowering;
use super::values::shape_prefix;
use crate::cpu::{Frame, Kernel, Memory};
use crate::mlir::Value;

/// A tensor of `f32` with its shape. The kernel sees it as flat memory.
pub(super) type Operand<'c> = (Value<'c>, Vec<Dim>);

/// An emitted kernel.
pub(super) struct Emitted {
    name: String,
    /// The symbols whose sizes follow the input buffers as arguments.
    symbols: Vec<String>,
}

impl<'c> Lowering<'c, '_> {
    pub(super) fn dispatch(
        &mut self,
        kernel: &dyn Kernel,
        inputs: &[Operand<'c>],
        shape: &[Dim],
    ) -> Operand<'c> {
        let e = self.e;
        let shapes = inputs.iter().map(|(_, shape)| &shape[..]).chain([shape]);
        let lengths: Vec<Dim> = shapes.map(knok_run_ir::element_count).collect();
        let key = format!("{kernel:?} {lengths:?}");
        if !self.kernels.contains_key(&key) {
            let emitted = e.at_top(|| self.executable(kernel, &lengths));
            self.kernels.insert(key.clone(), emitted);
        }
        let Emitted { name, symbols } = &self.kernels[&key];

        let grid = kernel.grid().map(|count| e.index(&count).value());
        let mut arguments: Vec<_> = inputs.iter().map(|(tensor, _)| *tensor).collect();
        arguments.extend(symbols.iter().map(|name| e.index(&Dim::symbol(name)).value()));
        let input_sizes: Vec<_> =
            inputs.iter().flat_map(|(_, shape)| self.mixed(shape).operands).collect();
        let result_sizes = self.mixed(shape).operands;
        let lists = [&grid[..], &arguments, &input_sizes, &result_sizes];
        let result = e
            .op("flow.dispatch", &lists.concat())
            .attribute("entry_points", &format!("[@{name}::@{name}]"))
            .attribute("tied_operands", "[-1 : index]")
            .segments(&lists.map(<[_]>::len))
            .result(self.tensor_type(&TensorType::new(ElementType::F32, shape)));
        (result, shape.to_vec())
    }

    /// `lengths` are those of the inputs, and then of the result.
    fn executable(&self, kernel: &dyn Kernel, lengths: &[Dim]) -> Emitted {
        let (e, index) = (self.e, self.e.ty("index"));
        let name = format!("{}_{}", kernel.name(), self.kernels.len());
        let quoted = format!("\"{name}\"");
        let grid = e.isolated(&[index; 2], 0, |counts| {
            e.op("stream.return", &[counts[0], counts[1], e.index(1).value()]).done()
        });

        let inputs = lengths.len() - 1;
        let body = e.isolated(&vec![e.ty("!stream.binding"); lengths.len()], inputs, |bindings| {
            let mut buffers: Vec<_> = bindings
                .iter()
                .zip(lengths)
                .map(|(&binding, length)| self.memory(binding, length))
                .collect();
            let workgroup = [0, 1].map(|axis| {
                let id = e
                    .op("stream.dispatch.workgroup.id", &[])
                    .attribute("dimension", &format!("{axis} : index"));
                e.index(id.result(index))
            });
            let output = buffers.remove(inputs);
            kernel.emit(&Frame { e, inputs: buffers, output, workgroup, lanes: output.lanes() });
            e.op("func.return", &[]).done();
        });
        let symbols = body.symbols.clone();

        let contents = e.region(&[], |_| {
            let export = e
                .op("stream.executable.export", &[])
                .attribute("function_ref", &format!("@{name}"));
            export.attribute("sym_name", &quoted).region(grid.region).done();
            e.op("builtin.module", &[])
                .region(e.region(&[], |_| e.function(&name, body, &[])))
                .done();
            e.op("stream.executable.end", &[]).done();
        });
        let executable = e.op("stream.executable", &[]).attribute("sym_name", &quoted);
        executable.attribute("sym_visibility", "\"private\"").region(contents).done();
        Emitted { name, symbols }
    }

    fn memory(&self, binding: Value<'c>, length: &Dim) -> Memory<'c> {
        let (e, length) = (self.e, std::slice::from_ref(length));
        let operands = [vec![binding, e.index(0).value()], self.mixed(length).operands].concat();
        let memref = e
            .op("stream.binding.subspan", &operands)
            .result(e.ty(&format!("memref<{}f32>", shape_prefix(length))));
        Memory::new(e, memref, self.cpu.map_or(1, |cpu| cpu.lanes))
    }
}
