//! Generates `bindings.rs`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

pub const HEADER: &str = "src/api.h";

/// A struct's layout can depend on a macro, so the headers are read as `compiler` reads them.
pub fn generate(compiler: &cc::Tool, out: &Path) -> Result<()> {
    bindgen::builder()
        .header(HEADER)
        .clang_args(preprocessor_flags(compiler.args()))
        .allowlist_item("(iree|IREE|knok)_.*")
        .derive_default(true)
        .generate_comments(false)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .wrap_unsafe_ops(true)
        .generate()?
        .write_to_file(out.join("bindings.rs"))?;
    Ok(())
}

/// The other flags may be GCC's, which libclang would refuse.
fn preprocessor_flags(flags: &[OsString]) -> Vec<String> {
    const PREFIXES: [&str; 6] = ["-D", "-U", "-I", "-isystem", "-isysroot", "--sysroot"];
    let mut kept = Vec::new();
    let mut flags = flags.iter().map(|flag| flag.to_string_lossy().into_owned());
    while let Some(flag) = flags.next() {
        if PREFIXES.contains(&flag.as_str()) {
            kept.push(flag);
            kept.extend(flags.next());
        } else if PREFIXES.iter().any(|prefix| flag.starts_with(prefix)) {
            kept.push(flag);
        }
    }
    kept
}
