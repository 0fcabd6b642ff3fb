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
}

impl Backend {
    /// Every backend of this release.
    pub const ALL: &[Self] = &[Self::LlvmCpu, Self::MetalSpirv];

    /// The name on the command line, which is also IREE's.
    pub fn name(self) -> &'static str {
        match self {
            Self::LlvmCpu => "llvm-cpu",
            Self::MetalSpirv => "metal-spirv",
        }
    }

    /// IREE's driver, and the kind of device in plain words.
    pub(crate) fn driver(self) -> (&'static str, &'static str) {
        match self {
            Self::LlvmCpu => ("local-task", "CPU"),
            Self::MetalSpirv => ("metal", "Metal"),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
