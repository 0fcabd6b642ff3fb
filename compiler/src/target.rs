//! What code is generated for, and what IREE's compiler is told of it.

use knok_run_runtime::{Backend, CpuTarget, MAX_SCRATCH_BYTES};

use crate::Machine;
use crate::gpu::Family;

/// A machine, with everything else that changes its code.
#[derive(Clone, Debug)]
pub struct Target {
    pub machine: Machine,
    /// Without this, only the passes that the lowering needs are run. It is for testing the others.
    pub optimises: bool,
    /// Without them, every operation takes its plain linalg lowering.
    pub kernels: bool,
    /// Whether kernels may take larger weights in order to multiply less.
    pub winograd: bool,
    /// Whether a machine that lacks `f64` may compute it as `f32`.
    pub demotes_f64: bool,
    /// Whether IREE's own tools must be able to run the code. On the CPU its launches then cost more.
    pub for_stock_runtime: bool,
    /// The positions of the inputs that the caller gives up, so that a scatter may write into them.
    pub donated_inputs: Vec<usize>,
    /// For IREE's compiler, after all others.
    pub flags: Vec<String>,
}

impl Target {
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            optimises: true,
            kernels: true,
            winograd: true,
            demotes_f64: false,
            for_stock_runtime: false,
            donated_inputs: Vec::new(),
            flags: Vec::new(),
        }
    }

    pub fn backend(&self) -> Backend {
        self.machine.backend()
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.backend().is_gpu()
    }

    pub(crate) fn cpu(&self) -> Option<&'static CpuTarget> {
        if let Machine::Cpu(cpu) = self.machine { Some(cpu) } else { None }
    }

    /// Whether the lowering allocates buffers and launches kernels itself, and not IREE's scheduler.
    pub(crate) fn has_own_launches(&self) -> bool {
        self.kernels && self.cpu().is_some()
    }

    pub(crate) fn iree_flags(&self) -> Vec<String> {
        let common = [
            "--iree-input-type=none",
            // By default IREE silently computes f64 as f32.
            "--iree-input-demote-f64-to-f32=false",
            // Constants are folded already.
            "--iree-opt-const-eval=false",
            "--iree-opt-const-expr-hoisting=false",
            "--mlir-print-op-on-diagnostic=false",
        ];
        let mut flags = Vec::from(common.map(String::from));
        let mut add = |more: &[&str]| flags.extend(more.iter().map(|&flag| flag.to_owned()));
        match &self.machine {
            Machine::Cpu(cpu) => add(&[
                "--iree-hal-target-device=local",
                "--iree-hal-local-target-device-backends=llvm-cpu",
                &format!(
                    "--iree-llvmcpu-target-triple={}-unknown-unknown-eabi-elf",
                    cpu.architecture
                ),
                &format!("--iree-llvmcpu-target-cpu={}", cpu.llvm_cpu),
                &format!("--iree-llvmcpu-stack-allocation-limit={MAX_SCRATCH_BYTES}"),
                // They tell a profile the node of each dispatch that IREE makes. Kernels have none.
                &format!("--iree-llvmcpu-debug-symbols={}", self.kernels),
            ]),
            Machine::Vmvx => add(&[
                "--iree-hal-target-device=local",
                "--iree-hal-local-target-device-backends=vmvx",
            ]),
            Machine::Metal => add(&[
                &self.spirv_device(["metal", "metal-spirv", "metal-msl-fb"], "apple"),
                // Apple's offline compiler exists only on macOS. The driver compiles the source.
                "--iree-metal-compile-to-metallib=false",
            ]),
            Machine::Vulkan { architecture, .. } => add(&[
                &self.spirv_device(["vulkan", "vulkan-spirv", "vulkan-spirv-fb"], architecture)
            ]),
            Machine::KnownVulkan { name, .. } => {
                add(&["--iree-hal-target-device=vulkan", &format!("--iree-vulkan-target={name}")])
            }
            Machine::Cuda(name) => {
                add(&["--iree-hal-target-device=cuda", &format!("--iree-cuda-target={name}")])
            }
        }
        [flags, self.flags.clone()].concat()
    }

    /// A device with the limits of its family, and with no subgroup operations. Its code then suits every
    /// subgroup size, so what runs on software Vulkan is what runs on a GPU.
    fn spirv_device(&self, [device, backend, format]: [&str; 3], architecture: &str) -> String {
        let (lacks, family) = (self.machine.emulation(), Family::of(&self.machine));
        // IREE passes values through shared memory without a barrier. With none, it fails to compile such code.
        let limits = family.filter(|_| self.kernels).map(|own| (own.threads, own.shared_bytes));
        let (threads, shared) = limits.unwrap_or((128, 0));
        let present = |parts: &[(bool, &str)]| {
            let kept = parts.iter().filter(|(is_lacking, _)| !is_lacking);
            kept.map(|(_, names)| format!("|{names}")).collect::<String>()
        };
        let compute = present(&[
            (lacks.bits_8, "int8"),
            (lacks.bits_16, "int16|fp16"),
            (lacks.i64, "int64"),
            (lacks.f64, "fp64"),
        ]);
        let storage = present(&[(lacks.bits_8, "b8"), (lacks.bits_16, "b16"), (lacks.i64, "b64")]);
        let gpu = format!(
            "#iree_gpu.target<arch = \"{architecture}\", features = \"spirv:v1.3,cap:Shader\", wgp = <\
         compute = int32|fp32{compute}, storage = b32{storage}, subgroup = none, \
         subgroup_size_choices = [64], max_workgroup_sizes = [{threads}, 128, 64], \
         max_thread_count_per_workgroup = {threads}, max_workgroup_memory_bytes = {shared}, \
         max_workgroup_counts = [65535, 65535, 65535]>>"
        );
        format!(
            "--iree-hal-target-device=#hal.device.target<\"{device}\", [#hal.executable.target<\
         \"{backend}\", \"{format}\", {{iree_codegen.target_info = {gpu}}}>]> : !hal.device"
        )
    }
}
