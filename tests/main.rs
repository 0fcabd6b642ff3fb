//! All tests of the workspace that span crates, as one binary.

mod support;

mod array_files;
mod backends;
mod bad_models;
mod builder;
mod command_line;
mod control_flow;
mod data_sizes;
mod decoding;
mod elementwise;
mod external_data;
mod faults;
mod formats;
mod hub;
mod importer;
mod inspection;
mod kernels;
mod kir_files;
mod layers;
mod linalg_files;
mod memory;
mod movement;
#[cfg(not(target_os = "macos"))]
mod narrowing;
mod operators;
mod ordering;
mod outside;
mod passes;
mod pictures;
mod pointwise;
mod random;
mod random_graphs;
mod regions;
mod schedules;
mod sentences;
mod sequences;
mod session;
mod sizes;
mod stablehlo_cases;
mod stablehlo_files;
mod stablehlo_kernels;
mod structure;
mod tracing;
mod zoo;
