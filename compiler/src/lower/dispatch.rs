//! Wraps a generated kernel in an IREE executable, and calls it between linalg operations.
//!
//! IREE still compiles the kernel, allocates its buffers and spreads its workgroups over threads.

use knok_run_ir::{Dim, TensorType};
use knok_run_runtime::Site;

use super::Lowering;
use super::values::shape_prefix;
use crate::cpu::{Frame, Kernel, Memory};
use crate::mlir::{Index, Value, storage_name};

/// A tensor with its type. The kernel sees it as flat memory.
pub(super) type Operand<'c> = (Value<'c>, TensorType);

/// An emitted kernel.
pub(super) struct Emitted {
    name: String,
    /// The symbols whose sizes follow the input buffers as arguments.
    symbols: Vec<String>,
}

/// A kernel's place in the program.
pub(super) struct Launch<'c> {
    pub name: &'static str,
    /// Launches with the same name, description and types share their code.
    pub description: String,
    pub grid: [Index<'c>; 2],
    pub inputs: Vec<Operand<'c>>,
    pub result: TensorType,
    /// Whether the result is the first input, changed where it is. It then has no buffer of its own.
    pub in_place: bool,
    /// Whether it must not be merged with an equal launch, since its result will be written to.
    pub is_distinct: bool,
    /// Whether buffers are `[count, 1]` and not `[count]`, which SPIR-V needs.
    pub as_columns: bool,
}

/// Writes one workgroup's work, given the flat buffers of the inputs and the result.
type Body<'a, 'c> = &'a dyn Fn(&[Value<'c>], [Index<'c>; 2]);

impl<'c> Lowering<'c, '_> {
    pub(super) fn dispatch(
        &mut self,
        kernel: &dyn Kernel,
        inputs: &[Operand<'c>],
        result: &TensorType,
    ) -> Operand<'c> {
        let (e, lanes) = (self.e, self.cpu.map_or(1, |cpu| cpu.lanes));
        let launch = Launch {
            name: kernel.name(),
            description: format!("{kernel:?}"),
            grid: kernel.grid(e),
            inputs: inputs.to_vec(),
            result: result.clone(),
            in_place: false,
            is_distinct: false,
            as_columns: false,
        };
        let tensor = self.launch(&launch, &|buffers, workgroup| {
            let types = inputs.iter().map(|(_, ty)| ty).chain([result]);
            let memory =
                |(&memref, ty): (_, &TensorType)| Memory::new(e, memref, ty.element, lanes);
            let mut inputs: Vec<_> = buffers.iter().zip(types).map(memory).collect();
            let output = inputs.remove(buffers.len() - 1);
            kernel.emit(&Frame { e, inputs, output, workgroup, lanes });
        });
        (tensor, result.clone())
    }

    pub(super) fn launch(&mut self, launch: &Launch<'c>, body: Body<'_, 'c>) -> Value<'c> {
        let (e, inputs) = (self.e, &launch.inputs);
        let types =
            inputs.iter().map(|(_, ty)| ty).chain((!launch.in_place).then_some(&launch.result));
        let flat = |ty: &TensorType| {
            TensorType::new(
                ty.element,
                [ty.count()].into_iter().chain(launch.as_columns.then(|| 1.into())),
            )
        };
        let buffers: Vec<_> = types.map(flat).collect();
        let key = format!("{} {} {buffers:?}", launch.name, launch.description);
        if !self.kernels.contains_key(&key) {
            let emitted = e.at_top(|| self.executable(launch, &buffers, body));
            self.kernels.insert(key.clone(), emitted);
        }
        let Emitted { name, symbols } = &self.kernels[&key];
        self.sites.push(Site {
            kernel: Some(name.clone()),
            source: self.source.clone(),
            products: None,
        });

        let mut grid: Vec<_> = launch.grid.map(Index::value).into();
        if launch.is_distinct {
            // A number that the kernel ignores.
            self.distinct_launches += 1;
            grid.push(e.index(self.distinct_launches).value());
        }
        let mut arguments: Vec<_> = inputs.iter().map(|(tensor, _)| *tensor).collect();
        arguments.extend(symbols.iter().map(|name| e.index(&Dim::symbol(name)).value()));
        let input_sizes: Vec<_> =
            inputs.iter().flat_map(|(_, ty)| self.mixed(&ty.shape).operands).collect();
        let result_sizes = self.mixed(&launch.result.shape).operands;
        let lists = [&grid[..], &arguments, &input_sizes, &result_sizes];
        e.op("flow.dispatch", &lists.concat())
            .attribute("entry_points", &format!("[@{name}::@{name}]"))
            .attribute(
                "tied_operands",
                if launch.in_place { "[0 : index]" } else { "[-1 : index]" },
            )
            .segments(&lists.map(<[_]>::len))
            .result(self.tensor_type(&launch.result))
    }

    fn executable(
        &self,
        launch: &Launch<'c>,
        buffers: &[TensorType],
        body: Body<'_, 'c>,
    ) -> Emitted {
        let (e, index) = (self.e, self.e.ty("index"));
        let name = format!("{}_{}", launch.name, self.kernels.len());
        let quoted = format!("\"{name}\"");
        let workload = vec![index; 2 + usize::from(launch.is_distinct)];
        let grid = e.isolated(&workload, 0, |counts| {
            e.op("stream.return", &[counts[0], counts[1], e.index(1).value()]).done()
        });

        let bindings = vec![e.ty("!stream.binding"); buffers.len()];
        let body = e.isolated(&bindings, launch.inputs.len(), |bindings| {
            let memrefs: Vec<_> = bindings
                .iter()
                .zip(buffers)
                .map(|(&binding, ty)| self.memref(binding, ty))
                .collect();
            body(&memrefs, [0, 1].map(|axis| self.workgroup(axis)));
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

    /// For SPIR-V, IREE applies a buffer's offset only if it has two axes, and a type that says
    /// whether the offset is zero. It chooses offsets later, so a column gets a zero that it cannot see.
    fn memref(&self, binding: Value<'c>, ty: &TensorType) -> Value<'c> {
        let e = self.e;
        let (offset, layout) = match ty.rank() {
            1 => (e.index(0), ""),
            _ => (self.workgroup(2), ", strided<[1, 1], offset: ?>"),
        };
        let operands = [vec![binding, offset.value()], self.mixed(&ty.shape).operands].concat();
        let memref =
            format!("memref<{}{}{layout}>", shape_prefix(&ty.shape), storage_name(ty.element));
        e.op("stream.binding.subspan", &operands).result(e.ty(&memref))
    }

    fn workgroup(&self, axis: usize) -> Index<'c> {
        let id = self.e.op("stream.dispatch.workgroup.id", &[]);
        self.e
            .index(id.attribute("dimension", &format!("{axis} : index")).result(self.e.ty("index")))
    }
}
