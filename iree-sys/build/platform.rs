//! The target platform, and the GPU drivers that it gets.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Gpu {
    Cuda,
    Metal,
    Vulkan,
}

impl Gpu {
    /// As in the names of IREE's folders and schemas.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Metal => "metal",
            Self::Vulkan => "vulkan",
        }
    }
}

pub struct Platform {
    pub is_linux: bool,
    /// The drivers to build.
    pub gpus: Vec<Gpu>,
}

impl Platform {
    pub fn of_target() -> Result<Self> {
        let system = std::env::var("CARGO_CFG_TARGET_OS")?;
        let architecture = std::env::var("CARGO_CFG_TARGET_ARCH")?;
        let is_linux = system == "linux";
        ensure!(is_linux || system == "macos", "knok-run needs Linux or macOS, not {system}");
        let drivers = [
            (Gpu::Cuda, cfg!(feature = "cuda")),
            (Gpu::Metal, !is_linux && architecture == "aarch64"),
            (Gpu::Vulkan, is_linux),
        ];
        let gpus = drivers.into_iter().filter_map(|(gpu, is_built)| is_built.then_some(gpu));
        Ok(Self { is_linux, gpus: gpus.collect() })
    }
}
