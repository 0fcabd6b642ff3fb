//! What code is generated for.

use knok_run_runtime::{Backend, CpuTarget, MAX_SCRATCH_BYTES};

/// A backend, with everything that changes its code.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Without `kernels`, every operation takes its plain linalg lowering.
    Cpu {
        cpu: &'static CpuTarget,
        kernels: bool,
        /// Whether kernels may take larger weights in order to multiply less.
        winograd: bool,
    },
    Metal,
}

impl Target {
    pub fn backend(&self) -> Backend {
        match self {
            Self::Cpu { .. } => Backend::LlvmCpu,
            Self::Metal => Backend::MetalSpirv,
        }
    }

    pub(crate) fn cpu(&self) -> Option<&'static CpuTarget> {
        match self {
            Self::Cpu { cpu, .. } => Some(cpu),
            Self::Metal => None,
        }
    }

    /// The CPU that kernels are generated for, if they are.
    pub(crate) fn kernel_cpu(&self) -> Option<&'static CpuTarget> {
        self.cpu().filter(|_| matches!(self, Self::Cpu { kernels: true, .. }))
    }

    pub(crate) fn iree_flags(&self) -> Vec<String> {
        let common = [
            "--iree-input-type=none",
            // By default IREE silently computes f64 as f32.
            "--iree-input-demote-f64-to-f32=false",
            // Constants are folded already.
            "--iree-opt-const-eval=false",
            "--iree-opt-const-expr-hoisting=false",
            // IREE overlooks what an `scf` region stores in a variable, but not what a block does.
            "--iree-preprocessing-pass-pipeline=builtin.module(util.func(convert-scf-to-cf))",
            // The module is verified before it is handed over. Doing so after each pass is slow.
            "--verify=false",
            "--mlir-print-op-on-diagnostic=false",
        ];
        let mut flags = Vec::from(common.map(String::from));
        match self {
            Self::Cpu { cpu, .. } => flags.extend([
                "--iree-hal-target-device=local".to_owned(),
                "--iree-hal-local-target-device-backends=llvm-cpu".to_owned(),
                format!(
                    "--iree-llvmcpu-target-triple={}-unknown-unknown-eabi-elf",
                    cpu.architecture
                ),
                format!("--iree-llvmcpu-target-cpu={}", cpu.llvm_cpu),
                format!("--iree-llvmcpu-stack-allocation-limit={MAX_SCRATCH_BYTES}"),
                "--iree-llvmcpu-debug-symbols=false".to_owned(),
            ]),
            Self::Metal => flags.extend([
                "--iree-hal-target-device=metal".to_owned(),
                // Apple's offline compiler exists only on macOS. The driver compiles the source.
                "--iree-metal-compile-to-metallib=false".to_owned(),
            ]),
        }
        flags
    }
}
