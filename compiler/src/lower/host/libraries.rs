//! The executables that hold the kernels.
//!
//! IREE generates the machine code of an executable on one core, and each has a fixed cost. So the
//! kernels are dealt out to about as many as there are cores.

use knok_run_ir::ElementType::I64;
use knok_run_runtime::{CpuTarget, MAX_SCRATCH_BYTES};

use crate::mlir::{DEVICE, Emitter, Isolated, Place, Symbols};

pub(super) const EXECUTABLE: &str = "!hal.executable";

const MOST_LIBRARIES: usize = 8;

/// IREE loads no kernel that declares more push constants. A direct launch may pass any number.
const MOST_DECLARED_WORDS: usize = 64;

/// A kernel's place.
#[derive(Clone)]
pub(super) struct Export {
    pub name: String,
    /// The module's variable that holds its executable.
    pub library: String,
    pub ordinal: usize,
    /// The symbols whose sizes are its push constants.
    pub symbols: Vec<String>,
}

struct Library<'c> {
    exports: Place<'c>,
    functions: Place<'c>,
    kernels: usize,
    operations: usize,
}

pub(super) struct Libraries<'c> {
    e: &'c Emitter<'c>,
    cpu: &'static CpuTarget,
    most: usize,
    all: Vec<Library<'c>>,
}

pub(super) fn layout(constants: usize, bindings: usize) -> String {
    let bindings = vec!["#hal.pipeline.binding<storage_buffer>"; bindings].join(", ");
    format!("#hal.pipeline.layout<constants = {constants}, bindings = [{bindings}]>")
}

impl<'c> Libraries<'c> {
    pub fn new(e: &'c Emitter<'c>, cpu: &'static CpuTarget) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { e, cpu, most: cores.min(MOST_LIBRARIES), all: Vec::new() }
    }

    pub fn add(&mut self, name: String, body: Isolated<'c>, bindings: usize) -> Export {
        if self.all.len() < self.most {
            self.open();
        }
        let (e, sizes) = (self.e, self.all.iter().map(|library| library.operations));
        let number =
            sizes.enumerate().min_by_key(|&(_, size)| size).map_or(0, |(number, _)| number);
        let (library, symbols) = (&mut self.all[number], body.symbols.clone());
        let ordinal = library.kernels;
        (library.kernels, library.operations) = (ordinal + 1, library.operations + body.operations);
        // Launches give the grid themselves. Without this, IREE would take it to be one workgroup.
        let workload = ["!hal.device", "index", "index"].map(|ty| e.ty(ty));
        let grid = e.isolated(&workload, Symbols::Arguments(0), |counts| {
            e.op("hal.return", &[counts[1], counts[2], e.index(1).value()]).done()
        });
        e.at(library.exports, || {
            e.op("hal.executable.export", &[])
                .attribute("sym_name", &format!("\"{name}\""))
                .attribute("ordinal", &format!("{ordinal} : index"))
                .attribute(
                    "layout",
                    &layout((2 * symbols.len()).min(MOST_DECLARED_WORDS), bindings),
                )
                .region(grid.region)
                .region(melior::ir::Region::new())
                .done();
        });
        e.at(library.functions, || e.function(&name, body, &[]).done());
        Export { name, library: format!("@loaded_{number}"), ordinal, symbols }
    }

    fn open(&mut self) {
        let (e, name) = (self.e, format!("\"library_{}\"", self.all.len()));
        let contents = e.region(&[], |_| {
            let variant = e.region(&[], |_| {
                let exports = e.here();
                let module = e.region(&[], |_| {
                    self.all.push(Library {
                        exports,
                        functions: e.here(),
                        kernels: 0,
                        operations: 0,
                    })
                });
                e.op("builtin.module", &[]).region(module).done();
            });
            let target = e.op("hal.executable.variant", &[]).attribute("target", &self.target());
            target.attribute("sym_name", "\"elf\"").region(variant).done();
            e.op("hal.executable_end", &[]).done();
        });
        // IREE would drop the kernels of a private one, since launches name them only by number.
        e.at_top(|| {
            e.op("hal.executable", &[]).attribute("sym_name", &name).region(contents).done()
        });
        e.at_top(|| self.load(self.all.len() - 1));
    }

    /// IREE's own lookup needs the source of an executable, which may have become machine code by then.
    fn load(&self, number: usize) {
        let (e, ty) = (self.e, EXECUTABLE);
        e.op("util.global", &[])
            .attribute("sym_name", &format!("\"loaded_{number}\""))
            .attribute("sym_visibility", "\"private\"")
            .attribute("type", ty)
            .done();
        let body = e.isolated(&[], Symbols::Arguments(0), |_| {
            let device = e.op("util.global.load", &[]).attribute("global", DEVICE);
            let (device, any_queue) = (device.result(e.ty("!hal.device")), e.splat(-1.0, I64, 1));
            let executable = e
                .op("hal.executable.create", &[device, any_queue.value])
                .attribute("executable_target", &format!("@library_{number}::@elf"))
                .result(e.ty(ty));
            let store = e.op("util.global.store", &[executable]);
            store.attribute("global", &format!("@loaded_{number}")).done();
            e.op("util.return", &[]).done();
        });
        e.op("util.initializer", &[])
            .attribute("function_type", "() -> ()")
            .region(body.region)
            .done();
    }

    fn target(&self) -> String {
        let CpuTarget { architecture, llvm_cpu, lanes, .. } = self.cpu;
        let format = if *architecture == "aarch64" { "arm_64" } else { architecture };
        format!(
            "#hal.executable.target<\"llvm-cpu\", \"embedded-elf-{format}\", {{cpu = \"{llvm_cpu}\", \
             cpu_features = \"{}\", debug_symbols = false, max_stack_allocation_size = \
             {MAX_SCRATCH_BYTES} : i64, native_vector_size = {} : i64, target_triple = \
             \"{architecture}-unknown-unknown-eabi-elf\"}}>",
            self.cpu.llvm_features(),
            4 * lanes
        )
    }

    pub fn close(self) {
        for library in self.all {
            self.e.at(library.exports, || self.e.op("hal.executable.variant_end", &[]).done());
        }
    }
}
