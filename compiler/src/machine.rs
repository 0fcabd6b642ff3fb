//! The architectures of each backend, and the types that they lack.

use knok_run_runtime::{Backend, CpuTarget, TypeEmulation};

const APPLE: TypeEmulation = TypeEmulation { f64: true, ..TypeEmulation::NONE };

/// How the names of IREE's descriptions of GPUs begin.
const NVIDIA: &[&str] = &["sm_", "pascal", "volta", "turing", "ampere", "ada", "rtx", "a100"];
const OTHERS_WITH_ALL_TYPES: &[&str] = &["gfx", "rdna", "cdna", "rx", "llvmpipe"];
const MOBILE: &[&str] = &["valhall", "mali", "adreno", "vp_android"];

/// What runs the code.
#[derive(Clone, Debug)]
pub enum Machine {
    Cpu(&'static CpuTarget),
    Vmvx,
    Metal,
    /// Any Vulkan device that has all types but those of `emulation`.
    Vulkan {
        architecture: &'static str,
        emulation: TypeEmulation,
    },
    /// A GPU that IREE has a description of.
    KnownVulkan {
        name: String,
        emulation: TypeEmulation,
    },
    Cuda(String),
}

impl Machine {
    /// This CPU, or what every GPU of the backend runs.
    pub fn usual(backend: Backend) -> Option<Self> {
        match backend {
            Backend::MetalSpirv => Some(Self::Metal),
            Backend::VulkanSpirv => Some(Self::vulkan(TypeEmulation::ALL)),
            // The driver compiles PTX for the card at hand, so the oldest serves them all.
            Backend::Cuda => Some(Self::Cuda("sm_60".to_owned())),
            Backend::Vmvx => Some(Self::Vmvx),
            _ => CpuTarget::host().map(Self::Cpu),
        }
    }

    pub fn vulkan(emulation: TypeEmulation) -> Self {
        Self::Vulkan { architecture: "", emulation }
    }

    /// The machine of `backend` that has this name, if one has.
    pub fn named(backend: Backend, name: &str) -> Option<Self> {
        let is_word =
            name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        let is_of = |family: &[&str]| is_word && family.iter().any(|start| name.starts_with(start));
        let known = |emulation| Self::KnownVulkan { name: nearest_known(name), emulation };
        match (backend, name) {
            (Backend::LlvmCpu, _) => CpuTarget::named(name).map(Self::Cpu),
            (Backend::MetalSpirv, "apple") => Some(Self::Metal),
            (Backend::Cuda, _) if is_of(NVIDIA) => Some(Self::Cuda(nearest_known(name))),
            (Backend::VulkanSpirv, "portable") => Self::usual(backend),
            (Backend::VulkanSpirv, "apple") => {
                Some(Self::Vulkan { architecture: "apple", emulation: APPLE })
            }
            (Backend::VulkanSpirv, _) if is_of(NVIDIA) || is_of(OTHERS_WITH_ALL_TYPES) => {
                Some(known(TypeEmulation::NONE))
            }
            (Backend::VulkanSpirv, _) if is_of(MOBILE) => Some(known(TypeEmulation::ALL)),
            _ => None,
        }
    }

    /// Some names that [`Self::named`] takes.
    pub fn examples(backend: Backend) -> Vec<&'static str> {
        match backend {
            Backend::LlvmCpu => CpuTarget::ALL.iter().map(|cpu| cpu.name).collect(),
            Backend::MetalSpirv => vec!["apple"],
            Backend::VulkanSpirv => {
                vec!["portable", "apple", "ampere", "rdna3", "valhall4", "adreno"]
            }
            Backend::Cuda => vec!["sm_60", "sm_75", "sm_80", "sm_89"],
            _ => Vec::new(),
        }
    }

    pub fn backend(&self) -> Backend {
        match self {
            Self::Cpu(_) => Backend::LlvmCpu,
            Self::Vmvx => Backend::Vmvx,
            Self::Metal => Backend::MetalSpirv,
            Self::Vulkan { .. } | Self::KnownVulkan { .. } => Backend::VulkanSpirv,
            Self::Cuda(_) => Backend::Cuda,
        }
    }

    /// Whether it is a phone's GPU, which may have no more than Vulkan promises.
    pub(crate) fn is_mobile(&self) -> bool {
        matches!(self, Self::KnownVulkan { name, .. } if MOBILE.iter().any(|own| name.starts_with(own)))
    }

    /// From Volta on.
    pub(crate) fn has_tensor_cores(&self) -> bool {
        matches!(self, Self::Cuda(name) if !["sm_6", "pascal"].iter().any(|old| name.starts_with(old)))
    }

    pub(crate) fn emulation(&self) -> TypeEmulation {
        match self {
            Self::Cpu(_) | Self::Cuda(_) => TypeEmulation::NONE,
            // It does not wrap short integers around, and converts nothing to or from `f64`.
            Self::Vmvx => TypeEmulation { i64: false, ..TypeEmulation::ALL },
            Self::Metal => APPLE,
            Self::Vulkan { emulation, .. } | Self::KnownVulkan { emulation, .. } => *emulation,
        }
    }
}

/// IREE cannot compile for NVIDIA's cards from Hopper on, and those run Ampere's code.
fn nearest_known(name: &str) -> String {
    let generation = name.strip_prefix("sm_").and_then(|digits| digits.parse::<u32>().ok());
    if generation >= Some(90) { "sm_80" } else { name }.to_owned()
}
