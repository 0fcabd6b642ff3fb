//! The ways in which a test compiles a graph, and where the code then runs.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex};

use knok_run::{Backend, Tensor};
use knok_run_compiler::{Machine, Target};
use knok_run_runtime::{CpuTarget, Device, Executable, Placed, Program, TypeEmulation};

use super::arm;

/// One way to compile a graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// The generated kernels of the named target.
    Kernels(&'static str),
    /// What stands in for `Kernels` where nothing can run the target's instructions: its tiles, with
    /// the host's instructions.
    TilesOnly(&'static str),
    /// The code that a bundle of the named target carries for the oldest CPUs.
    Fallback(&'static str),
    /// The host's kernels, with run-time sizes.
    SymbolicKernels,
    Plain,
    SymbolicPlain,
    /// With the device's own types.
    Vulkan,
    /// With run-time sizes, and 8-bit and 16-bit types held in words.
    SymbolicVulkan,
    Vmvx,
    /// CUDA or Metal.
    Gpu(Backend),
    SymbolicGpu(Backend),
}

/// Gets past the harness, which hides what a passing test prints.
pub fn say_once(line: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap().insert(line.clone()) {
        std::io::stderr().write_all(format!("NOT RUN: {line}\n").as_bytes()).unwrap();
    }
}

fn cpu(name: &str) -> &'static CpuTarget {
    CpuTarget::named(name).unwrap_or_else(|| panic!("there is no target {name:?}"))
}

fn chosen_backend() -> Option<Backend> {
    let name = std::env::var_os("KNOK_TEST_BACKEND")?;
    let known = Vec::from_iter(Backend::ALL.iter().map(|backend| backend.name()));
    let backend = Backend::ALL.iter().copied().find(|backend| name == backend.name());
    Some(backend.unwrap_or_else(|| panic!("KNOK_TEST_BACKEND is {name:?}, and none of {known:?}")))
}

impl Route {
    pub const ALL: &[Route] = &[
        Route::Kernels("x86-64-v2"),
        Route::Kernels("x86-64-v3"),
        Route::Kernels("x86-64-v4"),
        Route::SymbolicKernels,
        Route::Plain,
        Route::SymbolicPlain,
    ];

    pub const KERNELS: &[Route] = Self::ALL.split_at(4).0;

    /// For what GPUs have kernels of their own for.
    pub const GPU: &[Route] = &[Route::Vulkan, Route::SymbolicVulkan];

    pub const KERNELS_AND_GPU: &[Route] =
        &[Self::ALL[0], Self::ALL[1], Self::ALL[2], Self::ALL[3], Self::GPU[0], Self::GPU[1]];

    /// For what uses integer dot products, beside `KERNELS`.
    pub const DOT_PRODUCTS: &[Route] = &[
        Route::Kernels("x86-64-v4-vnni"),
        Route::Kernels("aarch64-dotprod"),
        Route::Fallback("x86-64-v4-vnni"),
    ];

    /// For operations whose kernels, if they have any, are the same on every CPU.
    pub const UNTILED: &[Route] =
        &[Route::Plain, Route::SymbolicPlain, Route::Kernels("x86-64-v3"), Route::SymbolicKernels];

    /// The routes that a test of `routes` takes here, each with a number to seed its cases.
    pub fn taken(routes: &[Route]) -> Vec<(usize, Route)> {
        let only = chosen_backend();
        let others = routes.iter().flat_map(|route| route.on_other_backends());
        let routes = Vec::from_iter(routes.iter().chain(others).copied());
        let gpu = only.filter(|own| [Backend::Cuda, Backend::MetalSpirv].contains(own));
        let on_gpu = routes.iter().filter_map(|route| match route {
            Route::Vulkan => gpu.map(Route::Gpu),
            Route::SymbolicVulkan => gpu.map(Route::SymbolicGpu),
            _ => None,
        });
        let is_chosen = |route: Route| match only {
            Some(backend) => route.backend() == backend,
            None if cfg!(target_os = "macos") => route.backend() != Backend::VulkanSpirv,
            // Mesa takes long over each kernel, so by default Vulkan has one route.
            None => route != Route::Vulkan,
        };
        let all = routes.iter().copied().chain(on_gpu).enumerate();
        let taken = all.filter(|&(_, route)| is_chosen(route));
        let taken = Vec::from_iter(taken.map(|(number, route)| (number, route.as_possible())));
        if taken.is_empty() {
            let backend = only.expect("a test has a route");
            Device::open(backend, 1).unwrap();
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            say_once(format!("{test}, which has no route on {backend}"));
        }
        taken
    }

    /// What is tested in plain linalg on the CPU is tested on these too.
    fn on_other_backends(self) -> &'static [Route] {
        match self {
            Route::Plain => &[Route::Vulkan, Route::Vmvx],
            Route::SymbolicPlain => &[Route::SymbolicVulkan],
            _ => &[],
        }
    }

    fn as_possible(self) -> Self {
        if let (Route::Fallback(name), false) = (self, cfg!(target_arch = "x86_64")) {
            return Route::TilesOnly(name);
        }
        let Route::Kernels(name) = self else { return self };
        let missing = cpu(name).missing_on_host().join(", ");
        if missing.is_empty() || arm::emulates(cpu(name)) {
            return self;
        }
        say_once(format!(
            "the instructions of {name}, since this CPU lacks {missing}. Only its tiles are tested"
        ));
        Route::TilesOnly(name)
    }

    pub fn backend(self) -> Backend {
        match self {
            Route::Vulkan | Route::SymbolicVulkan => Backend::VulkanSpirv,
            Route::Vmvx => Backend::Vmvx,
            Route::Gpu(backend) | Route::SymbolicGpu(backend) => backend,
            _ => Backend::LlvmCpu,
        }
    }

    pub fn is_symbolic(self) -> bool {
        use Route::{SymbolicGpu, SymbolicKernels, SymbolicPlain, SymbolicVulkan};
        matches!(self, SymbolicKernels | SymbolicPlain | SymbolicVulkan | SymbolicGpu(_))
    }

    pub fn lacks_f64(self, device: &Device) -> bool {
        [Backend::Vmvx, Backend::MetalSpirv].contains(&self.backend())
            || device.vulkan_emulation().is_some_and(|lacks| lacks.f64)
    }

    pub fn target(self, device: &Device) -> Target {
        let lacks = || device.vulkan_emulation().unwrap();
        let machine = match self {
            Route::Kernels(name) => Machine::Cpu(cpu(name)),
            Route::TilesOnly(name) => {
                let tiled = CpuTarget::host().unwrap().with_tiles_of(cpu(name));
                Machine::Cpu(Box::leak(Box::new(tiled)))
            }
            Route::Fallback(name) => Machine::Cpu(cpu(name).fallbacks().last().unwrap()),
            Route::Vulkan => Machine::vulkan(lacks()),
            Route::SymbolicVulkan => {
                Machine::vulkan(TypeEmulation { bits_8: true, bits_16: true, ..lacks() })
            }
            _ => Machine::usual(self.backend()).unwrap(),
        };
        Target {
            kernels: !matches!(self, Route::Plain | Route::SymbolicPlain),
            for_stock_runtime: matches!(self, Route::Kernels(name) if arm::emulates(cpu(name))),
            ..Target::new(machine)
        }
    }

    pub fn run(
        self,
        program: Program,
        device: &Arc<Device>,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>, String> {
        if matches!(self, Route::Kernels(name) if arm::emulates(cpu(name))) {
            return arm::run(&program, inputs);
        }
        let inputs = Vec::from_iter(inputs.iter().cloned().map(Placed::Host));
        let outputs = Executable::load(program, device)
            .and_then(|code| code.run(&inputs, 0, &Default::default()));
        let outputs = outputs.map_err(|error| error.to_string())?;
        Ok(outputs.iter().map(|output| output.to_host().unwrap().clone()).collect())
    }
}
