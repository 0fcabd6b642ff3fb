//! All tests of the workspace that span crates, as one binary.

mod support;

mod builder;
mod command_line;
mod control_flow;
mod data_sizes;
mod decoding;
mod elementwise;
mod external_data;
mod formats;
mod importer;
mod kernels;
mod layers;
mod memory;
mod movement;
mod operators;
mod ordering;
mod passes;
mod pointwise;
mod random;
mod regions;
mod sequences;
mod session;
mod sizes;
mod stablehlo_cases;
mod stablehlo_files;
mod stablehlo_kernels;
mod structure;
mod zoo;
