//! Passes, plans, schedules and backends.

mod backends;
#[cfg(not(target_os = "macos"))]
mod emulated_types;
pub mod gpu;
mod one_row;
mod passes;
mod plan;
mod random_graphs;
mod routes;
mod schedules;
