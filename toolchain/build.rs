//! Cargo starts first what most other work waits for. With this script waiting for the check of LLVM,
//! that check comes before the bindings of MLIR, and its advice before their errors.

fn main() -> std::io::Result<()> {
    knok_run_fingerprint::emit(&[])
}
