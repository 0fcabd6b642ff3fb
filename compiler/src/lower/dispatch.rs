//! Launches a scalar kernel through IREE's scheduler, which allocates its buffers.

use knok_run_ir::{Dim, ElementType, TensorType};
use knok_run_runtime::Site;

use super::Lowering;
use crate::kernel::{Memory, Output, ScalarKernel};
use crate::mlir::{Emitter, Index, Isolated, QUAD, Symbols, Value};

/// For threads that do not cooperate. Every GPU takes this many, and they fill a subgroup of any size.
const WORKGROUP_THREADS: usize = 64;

/// GPUs take at most 65,535 workgroups along an axis.
const WORKGROUPS_IN_A_ROW: usize = 1 << 15;

/// A tensor with its type. The kernel sees it as flat memory.
pub(super) type Operand<'c> = (Value<'c>, TensorType);

/// An emitted kernel.
#[derive(Clone)]
pub(super) struct Emitted {
    name: String,
    entry_point: String,
    /// These follow the input buffers as arguments.
    sizes: Vec<Dim>,
}

impl<'c> Lowering<'c, '_, '_> {
    pub(super) fn scalar_kernel(
        &mut self,
        kernel: &dyn ScalarKernel,
        inputs: Vec<Operand<'c>>,
        result: &TensorType,
    ) -> Value<'c> {
        self.note_loop_steps(kernel.loop_steps());
        let (e, in_place) = (self.e, kernel.output() == Output::InPlace);
        let types = inputs.iter().map(|(_, ty)| ty).chain((!in_place).then_some(result));
        let buffers = Vec::from_iter(types.map(|ty| TensorType::new(ty.element, [ty.count()])));
        let (key, number) = (format!("{kernel:?} {buffers:?}"), self.kernels.len());
        let passed = self.most_passed_sizes(buffers.len());
        let emitted = self.kernels.entry(key).or_insert_with(|| {
            emit(e, kernel, format!("{}_{number}", kernel.name()), &buffers, inputs.len(), passed)
        });
        let Emitted { name, entry_point, sizes } = emitted.clone();

        let mut grid = Vec::from(grid(e, kernel).map(Index::value));
        if kernel.output() == Output::Distinct {
            // A number that the kernel ignores.
            self.distinct_launches += 1;
            grid.push(e.index(self.distinct_launches).value());
        }
        let (mut arguments, mut input_sizes) = (Vec::new(), Vec::new());
        for (tensor, ty) in &inputs {
            arguments.push(*tensor);
            input_sizes.extend(self.mixed(&ty.shape).operands);
        }
        arguments.extend(self.size_arguments(&sizes, passed));
        let source = self.source.clone();
        self.out.sites.push(Site { kernel: Some(name), source, products: Vec::new() });
        let result_sizes = self.mixed(&result.shape).operands;
        let lists = [&grid[..], &arguments, &input_sizes, &result_sizes];
        e.op("flow.dispatch", &lists.concat())
            .attribute("entry_points", &format!("[{entry_point}]"))
            .attribute("tied_operands", if in_place { "[0 : index]" } else { "[-1 : index]" })
            .segments(&lists.map(<[_]>::len))
            .result(self.tensor_type(result))
    }

    fn size_arguments(&mut self, sizes: &[Dim], most_passed: usize) -> Vec<Value<'c>> {
        let e = self.e;
        if !e.is_gpu() {
            return sizes.iter().map(|size| e.index(size).value()).collect();
        }
        let (passed, spilled) = sizes.split_at(sizes.len().min(most_passed));
        let word = |size: &Dim| {
            let cast = e.op("arith.index_cast", &[e.index(size).value()]);
            cast.result(e.ty(&format!("i{}", e.size_word().bits())))
        };
        passed.iter().map(word).chain(self.spilled(spilled)).collect()
    }
}

/// The workgroups of a GPU's kernel.
fn workgroups<'c>(e: &'c Emitter<'c>, kernel: &dyn ScalarKernel) -> Index<'c> {
    let [outer, inner] = &kernel.items();
    (e.index(outer) * inner).div_ceil(if kernel.team().is_some() { 1 } else { WORKGROUP_THREADS })
}

fn grid<'c>(e: &'c Emitter<'c>, kernel: &dyn ScalarKernel) -> [Index<'c>; 2] {
    if !e.is_gpu() {
        return kernel.items().each_ref().map(|count| e.index(count));
    }
    let count = workgroups(e, kernel).max(1);
    [count.min(WORKGROUPS_IN_A_ROW), count.div_ceil(WORKGROUPS_IN_A_ROW)]
}

/// `buffers` are the `inputs`, and then any new result.
fn emit<'c>(
    e: &'c Emitter<'c>,
    kernel: &dyn ScalarKernel,
    name: String,
    buffers: &[TensorType],
    inputs: usize,
    passed: usize,
) -> Emitted {
    let workload = vec![e.ty("index"); 2 + usize::from(kernel.output() == Output::Distinct)];
    let grid = e.isolated(&workload, Symbols::Arguments(0), |counts| {
        e.op("stream.return", &[counts[0], counts[1], e.index(1).value()]).done()
    });
    let source = if e.is_gpu() {
        Symbols::Sizes { first: inputs, passed }
    } else {
        Symbols::Arguments(inputs)
    };
    let body = e.isolated(&vec![e.ty("!stream.binding"); buffers.len()], source, |bindings| {
        let memory = |(position, ty): (usize, &TensorType)| {
            let lanes = if kernel.quad_inputs().contains(&position) { QUAD } else { 1 };
            let column = e.column(bindings[position], ty.element, lanes, ty.shape.first());
            Memory::column(e, column, ty.element)
        };
        let buffers = Vec::from_iter(buffers.iter().enumerate().map(memory));
        work(e, kernel, &buffers);
        if e.gpu.is_some_and(|gpu| gpu.needs_all_bindings) {
            let output = if buffers.len() > inputs { inputs } else { 0 };
            e.branch(e.never(), || use_all(e, kernel, &buffers, buffers[output]), || ());
        }
        e.op("func.return", &[]).done();
    });
    let symbols = body.symbols.iter().map(|name| Dim::symbol(name));
    let sizes = symbols.chain(body.sizes.iter().cloned()).collect();
    let threads = kernel.team().unwrap_or(WORKGROUP_THREADS);
    Emitted { entry_point: executable(e, &name, grid, body, threads), name, sizes }
}

/// Metal's driver encodes every binding, but a shader declares only those that survive its optimisation.
fn use_all<'c>(
    e: &'c Emitter<'c>,
    kernel: &dyn ScalarKernel,
    buffers: &[Memory<'c>],
    output: Memory<'c>,
) {
    for (position, memory) in buffers.iter().enumerate() {
        let (at, has_quads) = (e.index(position), kernel.quad_inputs().contains(&position));
        let element = if has_quads { memory.load_quad(at)[0] } else { memory.load(at) };
        let mark = || output.store(at, e.splat(1.0, output.element(), 1));
        e.branch(element.convert(ElementType::Bool), mark, || ());
    }
}

/// Finds this thread's work item, and does it.
fn work<'c>(e: &'c Emitter<'c>, kernel: &dyn ScalarKernel, buffers: &[Memory<'c>]) {
    let ([x, y], [outer, inner]) = ([0, 1].map(|axis| e.workgroup(axis)), &kernel.items());
    if !e.is_gpu() {
        return kernel.emit(buffers, [x, y]);
    }
    let group = y * WORKGROUPS_IN_A_ROW + x;
    let item = if kernel.team().is_some() { group } else { group * WORKGROUP_THREADS + e.thread() };
    let emit = || kernel.emit(buffers, [item / inner, item % inner]);
    e.branch(item.is_below(e.index(outer) * inner), emit, || ());
}

/// Adds a kernel whose `grid` gives its workgroups, and returns the symbol that names it.
fn executable<'c>(
    e: &'c Emitter<'c>,
    name: &str,
    grid: Isolated<'c>,
    body: Isolated<'c>,
    threads: usize,
) -> String {
    let contents = e.region(&[], |_| {
        let export = e.op("stream.executable.export", &[]);
        let export = export.attribute("function_ref", &format!("@{name}"));
        export.attribute("sym_name", &format!("\"{name}\"")).region(grid.region).done();
        let module = e.region(&[], |_| {
            let function = e.function(name, body, &[]);
            if !e.is_gpu() {
                return function.done();
            }
            let schedule = format!(
                "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline \
                 workgroup_size = [{threads}, 1, 1]>"
            );
            // Or else ptxas spills a few registers in order to fit one more workgroup on a core.
            let function = match e.gpu.is_some_and(|gpu| gpu.is_cuda) {
                true => function.attribute("passthrough", r#"[["nvvm.minctasm", "1"]]"#),
                false => function,
            };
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
