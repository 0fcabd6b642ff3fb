//! Runs IREE's compiler, for a large CPU program on each library of kernels at once.
//!
//! In one process, its passes over the whole module walk every kernel on one core, and it takes each kernel
//! through a second lowering. So a library is compiled alone. Meanwhile the host code is lowered to IREE's VM
//! dialect with a placeholder for each library, and a last run serialises it with the machine code.

use std::ops::Range;
use std::time::{Duration, Instant};

use knok_run_toolchain::{IreeCompiler, ToolchainError, io_error};

/// With less MLIR in kernels, starting more processes costs more than it saves.
const LEAST_STAGED_BYTES: usize = 200 << 10;

/// All that generated kernels need, for one executable. IREE's own pipeline is for linalg, and takes four
/// times as long.
pub(crate) const KERNEL_PASSES: &str = "hal.executable.variant(builtin.module(func.func(\
    iree-codegen-math-transform,iree-codegen-hoist-statically-bound-allocations,\
    iree-llvmcpu-check-ir-before-llvm-conversion,cse),iree-convert-to-llvm,strip-debuginfo,\
    llvm.func(iree-codegen-add-fast-math-flags)))";

/// How the generic form starts and ends an operation of the module. Strings hold no line breaks.
const LIBRARY_START: &str = "\n  \"hal.executable\"";
const OPERATION_END: &str = "\n  })";

/// What comes before the name of the target's executable format. Strings hold no plain quotes.
const FORMAT_START: &str = "#hal.executable.target<\"llvm-cpu\", \"";

/// MLIR prints constants of more than 100 elements in hexadecimal, as it does machine code.
const PLACEHOLDER_BYTES: usize = 128;

/// What IREE is given.
pub(crate) struct Invocation {
    pub mlir: String,
    pub flags: Vec<String>,
    /// If its libraries may be compiled apart: the flags for the machine, which each stage needs.
    pub stage_flags: Option<Vec<String>>,
}

impl Invocation {
    /// All stages together are stopped after `time_limit`.
    pub fn compile(
        &self,
        compiler: &IreeCompiler,
        time_limit: Duration,
    ) -> Result<Vec<u8>, ToolchainError> {
        let Self { mlir, flags, .. } = self;
        let (start, libraries) = (Instant::now(), libraries(mlir));
        let run = |source: &[u8], flags: &[String]| {
            let rest = time_limit.saturating_sub(start.elapsed());
            compiler.compile(source, flags, rest).map_err(|mut error| {
                if let ToolchainError::TimedOut { limit, .. } = &mut error {
                    *limit = time_limit;
                }
                error
            })
        };
        let bytes: usize = libraries.iter().map(Range::len).sum();
        let is_staged = self.stage_flags.is_some() && bytes >= LEAST_STAGED_BYTES;
        let Some(format) = between(mlir, FORMAT_START, "\"").filter(|_| is_staged) else {
            return run(mlir.as_bytes(), flags);
        };
        let aliases = Vec::from_iter(mlir.lines().filter(|line| line.starts_with('#'))).join("\n");
        let machine_code = |library: &str| {
            let source = format!("{aliases}\nmodule {{{library}\n}}");
            let passes = format!("builtin.module(hal.executable({KERNEL_PASSES}))");
            let lowering = format!("--iree-preprocessing-pass-pipeline={passes}");
            let lowered = run(
                source.as_bytes(),
                &self.flags_of_stage("abi", "preprocessing", &[&lowering, "--emit-mlir-bytecode"]),
            )?;
            let flags =
                self.flags_of_stage("executable-targets", "hal", &["--mlir-print-op-generic"]);
            run(&lowered, &flags)
        };
        let (host, modules) = std::thread::scope(|scope| {
            let start = |own: &Range<usize>| {
                let library = &mlir[own.clone()];
                scope.spawn(move || machine_code(library))
            };
            let threads = Vec::from_iter(libraries.iter().map(start)).into_iter();
            let to_vm = ["--compile-to=vm", "--mlir-print-op-generic"].map(String::from);
            let source = with_placeholders(mlir, &libraries, format);
            let host = run(source.as_bytes(), &[flags, &to_vm[..]].concat());
            let modules = threads
                .map(|own| own.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            (host, modules.collect::<Result<Vec<_>, _>>())
        });
        let (modules, host) = (modules?, host?);
        let host =
            with_machine_code(&String::from_utf8_lossy(&host), &modules).ok_or_else(|| {
                let cause = std::io::Error::other("IREE's compiler wrote an unexpected module");
                io_error("put the kernels into the program")(cause)
            })?;
        run(host.as_bytes(), &self.flags_of_stage("vm", "end", &[]))
    }

    fn flags_of_stage(&self, from: &str, to: &str, more: &[&str]) -> Vec<String> {
        let phases = [format!("--compile-from={from}"), format!("--compile-to={to}")];
        let common =
            ["--verify=false", "--mlir-disable-threading", "--iree-hal-link-executables=false"];
        let own = common.iter().chain(more).map(|&flag| flag.to_owned());
        own.chain(phases).chain(self.stage_flags.iter().flatten().cloned()).collect()
    }
}

/// Where the executables of a module are, each from the line break before it.
fn libraries(mlir: &str) -> Vec<Range<usize>> {
    let whole = |(start, _): (usize, &str)| {
        let last_line = start + mlir[start..].find(OPERATION_END)? + 1;
        Some(start..last_line + mlir[last_line..].find('\n')?)
    };
    mlir.match_indices(LIBRARY_START).filter_map(whole).collect()
}

fn between<'t>(text: &'t str, before: &str, after: &str) -> Option<&'t str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

/// The constant that stands for a library. No two are equal, so IREE keeps them apart.
fn placeholder(number: usize) -> String {
    let digits = 2 * PLACEHOLDER_BYTES - 8;
    format!("dense<\"0x0A1B2C3D{number:0digits$X}\"> : vector<{PLACEHOLDER_BYTES}xi8>")
}

/// The host code alone.
fn with_placeholders(mlir: &str, libraries: &[Range<usize>], format: &str) -> String {
    let (mut host, mut copied) = (String::new(), 0);
    for (number, library) in libraries.iter().enumerate() {
        // The last line has the library's name.
        let last_line = mlir[library.clone()].lines().next_back().unwrap_or_default();
        host += &mlir[copied..library.start];
        host += &format!(
            "{LIBRARY_START}() ({{\n\"hal.executable.binary\"() <{{data = {}, format = \"{format}\", \
             mime_type = \"application/x-elf\", sym_name = \"elf\"}}> : () -> ()\n\
             \"hal.executable_end\"() : () -> ()\n{last_line}",
            placeholder(number)
        );
        copied = library.end;
    }
    host + &mlir[copied..]
}

/// `host` with the binary of each compiled library in place of its placeholder.
fn with_machine_code(host: &str, modules: &[Vec<u8>]) -> Option<String> {
    modules.iter().enumerate().try_fold(host.to_owned(), |host, (number, module)| {
        let module = String::from_utf8_lossy(module);
        let binary = between(&module, "\"hal.executable.binary\"() <{data = ", ", format = ")?;
        let (before, after) = host.split_once(&placeholder(number))?;
        Some([before, binary, after].concat())
    })
}
