//! Emits a vector kernel, and its launches.

use knok_run_ir::ElementType::{self, I32};
use knok_run_ir::TensorType;
use knok_run_runtime::Site;

use super::libraries::{EXECUTABLE, Export};
use super::load_immutable;
use super::sharing::Member;
use crate::kernel::{self, Frame, Memory, VectorKernel};
use crate::lower::Lowering;
use crate::lower::dispatch::Operand;
use crate::mlir::{Emitter, Index, Symbols, Value, storage_name};

/// A kernel checks no bounds, so its code need not depend on the lengths of its buffers.
const ANY_LENGTH: usize = 1 << 40;

impl<'c> Lowering<'c, '_, '_> {
    /// The result goes to a new buffer, unless there is a `target`.
    pub(in crate::lower) fn launch_vector(
        &mut self,
        kernel: &dyn VectorKernel,
        flushes: bool,
        inputs: &[Operand<'c>],
        (result, target): (&TensorType, Option<Value<'c>>),
    ) -> Value<'c> {
        let output = match target {
            _ if kernel.is_in_place() => inputs[0].0,
            Some(target) => target,
            None => self.new_buffer(result),
        };
        if let Some(recording) = &mut self.host().recording {
            recording.add(kernel, inputs, &(output, result.clone()));
            return output;
        }
        let (e, grid) = (self.e, kernel::grid(kernel, self.threads()));
        let mut elements = Vec::from_iter(inputs.iter().map(|(_, ty)| ty.element));
        elements.push(result.element);
        let member = self.host().sharing.member(kernel, flushes, &elements);
        let mut buffers = Vec::from_iter(inputs.iter().map(|(buffer, _)| *buffer));
        for ty in kernel.workspaces() {
            elements.insert(buffers.len(), ty.element);
            buffers.push(self.allocate(self.bytes(&ty) * grid[0]));
        }
        buffers.push(output);

        let Export { name, library, ordinal, symbols } =
            self.export(kernel, flushes, &member, &elements);
        let source = self.source.clone();
        self.out.sites.push(Site { kernel: Some(name), source, products: Vec::new() });
        let executable = self.once(&library, |_| load_immutable(e, &library, EXECUTABLE));
        let sizes = symbols.iter().map(|symbol| e.index(&member.size_of(symbol)));
        let constants = Vec::from_iter(sizes.flat_map(words));
        self.dispatch(executable, ordinal, grid, &constants, &buffers);
        output
    }

    fn export(
        &mut self,
        kernel: &dyn VectorKernel,
        flushes: bool,
        member: &Member,
        elements: &[ElementType],
    ) -> Export {
        let (e, host) = (self.e, self.host());
        if let Some(export) = host.exports.get(&member.description) {
            return export.clone();
        }
        let (kernel, is_serial) = host.sharing.shared(kernel, member);
        let body = e.isolated(&[], Symbols::PushConstants, |_| {
            let frame = frame(e, elements, is_serial, kernel.splits_finely());
            match flushes {
                true => e.flushing_subnormals(|| kernel.emit(&frame)),
                false => kernel.emit(&frame),
            }
            e.op("func.return", &[]).done();
        });
        let name = format!("{}_{}", kernel.name(), host.exports.len());
        let export = host.libraries.add(name, body, elements.len());
        host.exports.insert(member.description.clone(), export.clone());
        export
    }

    /// The size of the thread pool.
    fn threads(&mut self) -> Index<'c> {
        let e = self.e;
        e.index(self.once("threads", |device| {
            e.op("hal.device.query", &[device])
                .attribute("category", "\"hal.dispatch\"")
                .attribute("key", "\"concurrency\"")
                .attribute("default_value", "1 : index")
                .results(&[e.ty("i1"), e.ty("index")])[1]
        }))
    }
}

/// A size as two push constants.
fn words(size: Index) -> [Value; 2] {
    [size, size.halved(32)].map(|half| match half.as_constant() {
        Some(half) => size.e.splat((half as i32).into(), I32, 1).value,
        None => half.to_i32(),
    })
}

/// The last of `elements` is the result's.
fn frame<'c>(
    e: &'c Emitter<'c>,
    elements: &[ElementType],
    is_serial: bool,
    splits_finely: bool,
) -> Frame<'c> {
    let (lanes, layout) =
        (e.cpu.map_or(1, |cpu| cpu.lanes), super::libraries::layout(0, elements.len()));
    let mut inputs = Vec::from_iter(elements.iter().enumerate().map(|(binding, &element)| {
        let memref = e
            .op("hal.interface.binding.subspan", &[e.index(0).value()])
            .attribute("layout", &layout)
            .attribute("binding", &format!("{binding} : index"))
            // An input may be the caller's own memory.
            .attribute("alignment", &format!("{} : index", element.bytes()))
            .segments(&[1, 0])
            .result(e.ty(&format!("memref<{ANY_LENGTH}x{}>", storage_name(element))));
        Memory::new(e, memref, element, lanes)
    }));
    let axes = |query: &'static str, if_serial: usize| {
        [0, 1].map(|axis| {
            let query = || e.op(query, &[]).attribute("dimension", &format!("{axis} : index"));
            if is_serial { e.index(if_serial) } else { e.index(query().result(e.ty("index"))) }
        })
    };
    let (workgroup, grid) =
        (axes("hal.interface.workgroup.id", 0), axes("hal.interface.workgroup.count", 1));
    Frame {
        e,
        output: inputs.remove(elements.len() - 1),
        inputs,
        workgroup,
        grid,
        splits_finely,
        lanes,
    }
}
