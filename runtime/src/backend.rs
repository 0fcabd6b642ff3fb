//! The kinds of device that a model can be compiled for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a model is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Backend {
    /// The CPU, with generated kernels.
    #[default]
    LlvmCpu,
    /// Apple GPUs. It compiles anywhere, and runs only on Apple silicon.
    MetalSpirv,
    /// GPUs with a Vulkan 1.3 driver, on any system but macOS.
    VulkanSpirv,
    /// NVIDIA GPUs. Running needs the Cargo feature `cuda`.
    Cuda,
    /// IREE's interpreter. It is slow, and its code runs on any CPU.
    Vmvx,
}

impl Backend {
    /// Every backend of this release.
    pub const ALL: &[Self] =
        &[Self::LlvmCpu, Self::MetalSpirv, Self::VulkanSpirv, Self::Cuda, Self::Vmvx];

    /// Every backend, with the one that is likely to be fastest first.
    #[doc(hidden)]
    pub const BY_SPEED: &[Self] =
        &[Self::MetalSpirv, Self::Cuda, Self::VulkanSpirv, Self::LlvmCpu, Self::Vmvx];

    /// The name on the command line, which is also IREE's.
    pub fn name(self) -> &'static str {
        match self {
            Self::LlvmCpu => "llvm-cpu",
            Self::MetalSpirv => "metal-spirv",
            Self::VulkanSpirv => "vulkan-spirv",
            Self::Cuda => "cuda",
            Self::Vmvx => "vmvx",
        }
    }

    /// The backend that has this [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|backend| backend.name() == name)
    }

    /// Whether the code runs on a GPU, and not on the host's own threads.
    pub fn is_gpu(self) -> bool {
        !matches!(self, Self::LlvmCpu | Self::Vmvx)
    }

    /// Why this build has no driver for the backend, if it has none.
    pub(crate) fn missing_driver(self) -> Option<&'static str> {
        match self {
            Self::MetalSpirv if !cfg!(all(target_os = "macos", target_arch = "aarch64")) => {
                Some("Metal needs macOS on Apple silicon")
            }
            Self::VulkanSpirv if cfg!(target_os = "macos") => Some("macOS has Metal in its place"),
            Self::Cuda if !cfg!(feature = "cuda") => {
                Some("this build lacks the Cargo feature `cuda`")
            }
            _ => None,
        }
    }

    /// IREE's driver, and the kind of device in plain words.
    #[doc(hidden)]
    pub fn driver(self) -> (&'static str, &'static str) {
        match self {
            Self::LlvmCpu | Self::Vmvx => ("local-task", "CPU"),
            Self::MetalSpirv => ("metal", "Metal"),
            Self::VulkanSpirv => ("vulkan", "Vulkan"),
            Self::Cuda => ("cuda", "CUDA"),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
