//! The executables that hold the kernels.
//!
//! IREE generates the machine code of an executable on one core, and each has a fixed cost. So CPU
//! kernels are dealt out to about as many as there are cores.

use crate::gpu::WORKGROUP_THREADS;
use crate::mlir::{Emitter, Isolated, Place};

const MOST_CPU_LIBRARIES: usize = 8;

struct Library<'c> {
    exports: Place<'c>,
    functions: Place<'c>,
    operations: usize,
}

pub(super) struct Libraries<'c> {
    e: &'c Emitter<'c>,
    most: usize,
    all: Vec<Library<'c>>,
}

impl<'c> Libraries<'c> {
    pub fn new(e: &'c Emitter<'c>, is_cpu: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            e,
            most: if is_cpu { cores.min(MOST_CPU_LIBRARIES) } else { usize::MAX },
            all: Vec::new(),
        }
    }

    /// Adds a kernel whose `grid` gives its workgroups, and returns the symbol that names it.
    pub fn add(&mut self, name: &str, grid: Isolated<'c>, body: Isolated<'c>) -> String {
        if self.all.len() < self.most {
            self.open();
        }
        let (e, sizes) = (self.e, self.all.iter().map(|library| library.operations));
        let number =
            sizes.enumerate().min_by_key(|&(_, size)| size).map_or(0, |(number, _)| number);
        let library = &mut self.all[number];
        library.operations += body.operations;
        e.at(library.exports, || {
            let export = e
                .op("stream.executable.export", &[])
                .attribute("function_ref", &format!("@{name}"));
            export.attribute("sym_name", &format!("\"{name}\"")).region(grid.region).done();
        });
        e.at(library.functions, || {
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
        format!("@library_{number}::@{name}")
    }

    fn open(&mut self) {
        let (e, name) = (self.e, format!("\"library_{}\"", self.all.len()));
        let contents = e.region(&[], |_| {
            let exports = e.here();
            let module = e.region(&[], |_| {
                self.all.push(Library { exports, functions: e.here(), operations: 0 })
            });
            e.op("builtin.module", &[]).region(module).done();
        });
        e.at_top(|| {
            let executable = e.op("stream.executable", &[]).attribute("sym_name", &name);
            executable.attribute("sym_visibility", "\"private\"").region(contents).done();
        });
    }

    pub fn close(self) {
        for library in self.all {
            self.e.at(library.exports, || self.e.op("stream.executable.end", &[]).done());
        }
    }
}
