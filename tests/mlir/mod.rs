//! StableHLO and linalg files.

mod linalg_files;
mod stablehlo_cases;
mod stablehlo_files;
mod stablehlo_kernels;
