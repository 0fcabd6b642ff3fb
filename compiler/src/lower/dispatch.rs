//! Calls a generated kernel between linalg operations.
//!
//! IREE still compiles the kernel, allocates its buffers and spreads its workgroups over threads.

use knok_run_ir::{Dim, TensorType};
use knok_run_runtime::Site;

use super::Lowering;
use super::values::shape_prefix;
use crate::gpu::VECTOR_LANES;
use crate::kernel::{self, Frame, Memory, Output, VectorKernel};
use crate::mlir::{Emitter, Index, Value};

/// IREE passes a dispatch 64 words. A size and the place of a buffer each take two, and some are left
/// for the symbols of the graph.
const MAX_ARGUMENTS: usize = 24;

const ANY_LENGTH: usize = 1 << 40;

const WORKGROUP_ID: &str = "stream.dispatch.workgroup.id";
const WORKGROUP_COUNT: &str = "stream.dispatch.workgroup.count";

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
    /// Whether buffers are `[count, 1]` and not `[count]`, which SPIR-V needs.
    pub as_columns: bool,
    /// The input, if any, whose column holds vectors.
    pub vector_input: Option<usize>,
    /// What this launch passes for the kernel's own symbols, which [`open_symbol`] names.
    pub open_sizes: Vec<Dim>,
}

/// Writes one workgroup's work, given the flat buffers of the inputs and the result.
type Body<'a, 'c> = &'a dyn Fn(&[Value<'c>], [Index<'c>; 2]);

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn dispatch(
        &mut self,
        mut kernel: Box<dyn VectorKernel>,
        flushes_subnormals: bool,
        inputs: &[Operand<'c>],
        result: &TensorType,
    ) -> Value<'c> {
        let (e, lanes) = (self.e, self.e.cpu.map_or(1, |cpu| cpu.lanes));
        let grid = kernel::grid(kernel.cost(e), self.threads());
        let mut offered = 0;
        kernel.generalise(&mut |_| offered += 1);
        let mut open_sizes = Vec::new();
        let is_free = |position| !e.has_symbol(&open_symbol(position));
        if offered + inputs.len() < MAX_ARGUMENTS && (0..offered).all(is_free) {
            kernel.generalise(&mut |size| {
                let symbol = Dim::symbol(&open_symbol(open_sizes.len()));
                open_sizes.push(std::mem::replace(size, symbol));
            });
        }
        let launch = Launch {
            name: kernel.name(),
            description: format!("{kernel:?} {flushes_subnormals}"),
            grid,
            inputs: inputs.to_vec(),
            result: result.clone(),
            output: Output::New,
            as_columns: false,
            vector_input: None,
            open_sizes,
        };
        self.launch(&launch, &|buffers, workgroup| {
            let types = inputs.iter().map(|(_, ty)| ty).chain([result]);
            let memory =
                |(&memref, ty): (_, &TensorType)| Memory::new(e, memref, ty.element, lanes);
            let mut inputs: Vec<_> = buffers.iter().zip(types).map(memory).collect();
            let output = inputs.remove(buffers.len() - 1);
            let grid = [0, 1].map(|axis| workgroup_axis(e, WORKGROUP_COUNT, axis));
            let frame = Frame { e, inputs, output, workgroup, grid, lanes };
            match flushes_subnormals {
                true => e.flushing_subnormals(|| kernel.emit(&frame)),
                false => kernel.emit(&frame),
            }
        })
    }

    pub(super) fn launch(&mut self, launch: &Launch<'c>, body: Body<'_, 'c>) -> Value<'c> {
        let (e, inputs, in_place) = (self.e, &launch.inputs, launch.output == Output::InPlace);
        let types = inputs.iter().map(|(_, ty)| ty).chain((!in_place).then_some(&launch.result));
        // A kernel checks no bounds, so its code need not depend on the lengths of its buffers.
        let flat = |ty: &TensorType| match launch.as_columns {
            true => TensorType::new(ty.element, [ty.count(), 1.into()]),
            false => TensorType::new(ty.element, [ANY_LENGTH]),
        };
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
        let size_of = |name: &String| {
            let open =
                (0..launch.open_sizes.len()).find(|&position| open_symbol(position) == *name);
            open.map_or_else(|| Dim::symbol(name), |position| launch.open_sizes[position].clone())
        };
        arguments.extend(symbols.iter().map(|name| e.index(&size_of(name)).value()));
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
        let grid = e.isolated(&workload, 0, |counts| {
            e.op("stream.return", &[counts[0], counts[1], e.index(1).value()]).done()
        });

        let bindings = vec![e.ty("!stream.binding"); buffers.len()];
        let body = e.isolated(&bindings, launch.inputs.len(), |bindings| {
            let memrefs: Vec<_> = bindings
                .iter()
                .zip(buffers)
                .enumerate()
                .map(|(i, (&binding, ty))| self.memref(binding, ty, launch.vector_input == Some(i)))
                .collect();
            body(&memrefs, [0, 1].map(|axis| workgroup_axis(e, WORKGROUP_ID, axis)));
            e.op("func.return", &[]).done();
        });
        let symbols = body.symbols.clone();
        Emitted { entry_point: self.libraries.add(&name, grid, body), name, symbols }
    }

    /// For SPIR-V, IREE applies a buffer's offset only if it has two axes, and a type that says
    /// whether the offset is zero. It chooses offsets later, so a column gets a zero that it cannot see.
    fn memref(&self, binding: Value<'c>, ty: &TensorType, in_vectors: bool) -> Value<'c> {
        let e = self.e;
        let (offset, layout) = match ty.rank() {
            1 => (e.index(0), ""),
            _ => (workgroup_axis(e, WORKGROUP_ID, 2), ", strided<[1, 1], offset: ?>"),
        };
        let (mut shape, mut element) = (ty.shape.clone(), e.storage(ty.element));
        if in_vectors {
            shape[0] = shape[0].floor_div(VECTOR_LANES);
            element = e.vector_type(ty.element, VECTOR_LANES).to_string();
        }
        let operands = [vec![binding, offset.value()], self.mixed(&shape).operands].concat();
        let memref = format!("memref<{}{element}{layout}>", shape_prefix(&shape));
        e.op("stream.binding.subspan", &operands).result(e.ty(&memref))
    }

    /// The number of the device's workers, which the module asks for when it is loaded.
    fn threads(&mut self) -> Index<'c> {
        let (e, index) = (self.e, self.e.ty("index"));
        if !std::mem::replace(&mut self.asks_for_threads, true) {
            e.at_top(|| {
                let global = e.op("util.global", &[]).attribute("sym_name", "\"threads\"");
                global.attribute("sym_visibility", "\"private\"").attribute("type", "index").done();
                let body = e.isolated(&[], 0, |_| {
                    let device = e.op("hal.devices.get", &[e.index(0).value()]);
                    let answer = e
                        .op("hal.device.query", &[device.result(e.ty("!hal.device"))])
                        .attribute("category", "\"hal.dispatch\"")
                        .attribute("key", "\"concurrency\"")
                        .attribute("default_value", "1 : index")
                        .results(&[e.ty("i1"), index]);
                    e.op("util.global.store", &answer[1..]).attribute("global", "@threads").done();
                    e.op("util.return", &[]).done();
                });
                let initializer = e.op("util.initializer", &[]).region(body.region);
                initializer.attribute("function_type", "() -> ()").done();
            });
        }
        let load = e.op("util.global.load", &[]).attribute("global", "@threads");
        e.index(load.attribute("is_immutable", "unit").result(index))
    }
}

fn workgroup_axis<'c>(e: &'c Emitter<'c>, query: &'static str, axis: usize) -> Index<'c> {
    let query = e.op(query, &[]).attribute("dimension", &format!("{axis} : index"));
    e.index(query.result(e.ty("index")))
}

fn open_symbol(position: usize) -> String {
    format!("#{position}")
}
