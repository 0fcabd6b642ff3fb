//! Empty: its build script fails with advice when LLVM is missing.
