//! Calls a scalar kernel between linalg operations.
//!
//! IREE still compiles the kernel, allocates its buffers and spreads its workgroups over threads.

use knok_run_ir::{Dim, TensorType};
use knok_run_runtime::Site;

use super::Lowering;
use super::values::shape_prefix;
use crate::gpu::{VECTOR_LANES, WORKGROUP_THREADS};
use crate::kernel::Output;
use crate::mlir::{Emitter, Index, Isolated, Symbols, Value};

/// A tensor with its type. The kernel sees it as flat memory.
pub(super) type Operand<'c> = (Value<'c>, TensorType);

/// An emitted kernel.
pub(super) struct Emitted {
    name: String,
    entry_point: String,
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
    pub output: Output,
    /// The input, if any, whose column holds vectors.
    pub vector_input: Option<usize>,
}

/// Writes one workgroup's work, given the flat buffers of the inputs and the result.
type Body<'a, 'c> = &'a dyn Fn(&[Value<'c>], [Index<'c>; 2]);

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn launch(&mut self, launch: &Launch<'c>, body: Body<'_, 'c>) -> Value<'c> {
        let (e, inputs, in_place) = (self.e, &launch.inputs, launch.output == Output::InPlace);
        let types = inputs.iter().map(|(_, ty)| ty).chain((!in_place).then_some(&launch.result));
        // SPIR-V needs two axes.
        let flat = |ty: &TensorType| TensorType::new(ty.element, [ty.count(), 1.into()]);
        let buffers: Vec<_> = types.map(flat).collect();
        let key = format!("{} {} {buffers:?}", launch.name, launch.description);
        if !self.kernels.contains_key(&key) {
            let emitted = self.emit(launch, &buffers, body);
            self.kernels.insert(key.clone(), emitted);
        }
        let Emitted { name, entry_point, symbols } = &self.kernels[&key];
        self.out.sites.push(Site {
            kernel: Some(name.clone()),
            source: self.source.clone(),
            products: Vec::new(),
        });

        let mut grid: Vec<_> = launch.grid.map(Index::value).into();
        if launch.output == Output::Distinct {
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
            .attribute("entry_points", &format!("[{entry_point}]"))
            .attribute("tied_operands", if in_place { "[0 : index]" } else { "[-1 : index]" })
            .segments(&lists.map(<[_]>::len))
            .result(self.tensor_type(&launch.result))
    }

    fn emit(&mut self, launch: &Launch<'c>, buffers: &[TensorType], body: Body<'_, 'c>) -> Emitted {
        let (e, index) = (self.e, self.e.ty("index"));
        let name = format!("{}_{}", launch.name, self.kernels.len());
        let workload = vec![index; 2 + usize::from(launch.output == Output::Distinct)];
        let grid = e.isolated(&workload, Symbols::Arguments(0), |counts| {
            e.op("stream.return", &[counts[0], counts[1], e.index(1).value()]).done()
        });

        let bindings = vec![e.ty("!stream.binding"); buffers.len()];
        let body = e.isolated(&bindings, Symbols::Arguments(launch.inputs.len()), |bindings| {
            let memrefs: Vec<_> = bindings
                .iter()
                .zip(buffers)
                .enumerate()
                .map(|(i, (&binding, ty))| self.memref(binding, ty, launch.vector_input == Some(i)))
                .collect();
            body(&memrefs, [0, 1].map(|axis| workgroup_axis(e, axis)));
            e.op("func.return", &[]).done();
        });
        let symbols = body.symbols.clone();
        Emitted { entry_point: executable(e, &name, grid, body), name, symbols }
    }

    /// For SPIR-V, IREE applies a buffer's offset only if it has two axes, and a type that says
    /// whether the offset is zero. It chooses offsets later, so a column gets a zero that it cannot see.
    fn memref(&self, binding: Value<'c>, ty: &TensorType, in_vectors: bool) -> Value<'c> {
        let e = self.e;
        let (offset, layout) = (workgroup_axis(e, 2), ", strided<[1, 1], offset: ?>");
        let (mut shape, mut element) = (ty.shape.clone(), e.storage(ty.element));
        if in_vectors {
            shape[0] = shape[0].floor_div(VECTOR_LANES);
            element = e.vector_type(ty.element, VECTOR_LANES).to_string();
        }
        let operands = [vec![binding, offset.value()], self.mixed(&shape).operands].concat();
        let memref = format!("memref<{}{element}{layout}>", shape_prefix(&shape));
        e.op("stream.binding.subspan", &operands).result(e.ty(&memref))
    }
}

fn workgroup_axis<'c>(e: &'c Emitter<'c>, axis: usize) -> Index<'c> {
    let query = e
        .op("stream.dispatch.workgroup.id", &[])
        .attribute("dimension", &format!("{axis} : index"));
    e.index(query.result(e.ty("index")))
}

/// Adds a kernel whose `grid` gives its workgroups, and returns the symbol that names it.
fn executable<'c>(
    e: &'c Emitter<'c>,
    name: &str,
    grid: Isolated<'c>,
    body: Isolated<'c>,
) -> String {
    let contents = e.region(&[], |_| {
        let export = e.op("stream.executable.export", &[]);
        let export = export.attribute("function_ref", &format!("@{name}"));
        export.attribute("sym_name", &format!("\"{name}\"")).region(grid.region).done();
        let module = e.region(&[], |_| {
            let function = e.function(name, body, &[]);
            if !e.is_gpu {
                return function.done();
            }
            let schedule = format!(
                "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline \
                 workgroup_size = [{WORKGROUP_THREADS}, 1, 1]>"
            );
            function.attribute("translation_info", &schedule).done();
        });
        e.op("builtin.module", &[]).region(module).done();
        e.op("stream.executable.end", &[]).done();
    });
    e.at_top(|| {
        let executable = e.op("stream.executable", &[]);
        let executable = executable.attribute("sym_name", &format!("\"library_{name}\""));
        executable.attribute("sym_visibility", "\"private\"").region(contents).done();
    });
    format!("@library_{name}::@{name}")
}
