//! Looks for LLVM where the bindings of MLIR will, whose own errors name no remedy.

use std::path::{Path, PathBuf};
use std::process::Command;

const PREFIXES: [&str; 2] = ["MLIR_SYS_220_PREFIX", "TABLEGEN_220_PREFIX"];

const ADVICE: &str = "\
knok-run needs LLVM 22 with MLIR. On Debian or Ubuntu:
    sudo apt-get install build-essential clang-22 libclang-22-dev libmlir-22-dev libpolly-22-dev \\
        llvm-22-dev mlir-22-tools libxml2-dev libzstd-dev zlib1g-dev
    export PATH=/usr/lib/llvm-22/bin:$PATH
With Homebrew:
    brew install llvm@22 zstd
    export PATH=$(brew --prefix llvm@22)/bin:$PATH
A build with --no-default-features runs bundles, and needs no MLIR.";

fn main() {
    for variable in PREFIXES {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if let Err(fault) = PREFIXES.into_iter().try_for_each(check) {
        for line in [&*fault].into_iter().chain(ADVICE.lines()) {
            println!("cargo::error={line}");
        }
    }
}

fn check(variable: &str) -> Result<(), String> {
    let prefix = std::env::var_os(variable).map(PathBuf::from);
    let place = if prefix.is_some() { variable } else { "PATH" };
    let program = prefix.map(|prefix| prefix.join("bin")).unwrap_or_default().join("llvm-config");
    let ask = |question: &str| match Command::new(&program).arg(question).output() {
        Ok(answer) => Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned()),
        Err(_) => Err(format!("{place} leads to no llvm-config.")),
    };
    let version = ask("--version")?;
    if !version.starts_with("22.") {
        return Err(format!("{place} leads to LLVM {version}."));
    }
    match Path::new(&ask("--includedir")?).join("mlir-c").is_dir() {
        true => Ok(()),
        false => Err(format!("{place} leads to an LLVM without MLIR.")),
    }
}
