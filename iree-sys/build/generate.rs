//! Runs IREE's code generators, whose output its C files include.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::platform::{Gpu, Platform};
use crate::run;
use crate::sources::c_files;

/// Writes headers under `folder`, and returns the C files that go with them.
pub fn all(iree: &Path, platform: &Platform, folder: &Path) -> Result<Vec<PathBuf>> {
    flatbuffer_readers(iree, platform, folder)?;
    let mut files = vec![opcode_tables(iree, folder)?];
    if platform.gpus.contains(&Gpu::Metal) {
        files.push(metal_kernels(iree, folder)?);
    }
    Ok(files)
}

/// A folder of IREE's source, and its counterpart for generated files.
fn folders(iree: &Path, generated: &Path, name: &str) -> Result<(PathBuf, PathBuf)> {
    let output = generated.join("iree").join(name);
    fs::create_dir_all(&output)?;
    Ok((iree.join("runtime/src/iree").join(name), output))
}

/// A compiler for a generator, which runs on the host and only for a moment.
fn host_compiler(is_cpp: bool) -> Result<Command> {
    let mut build = cc::Build::new();
    build.target(&std::env::var("HOST")?).cpp(is_cpp).opt_level(0).debug(false);
    Ok(build.warnings(false).inherit_rustflags(false).try_get_compiler()?.to_command())
}

fn flatbuffer_readers(iree: &Path, platform: &Platform, folder: &Path) -> Result<()> {
    let (source, flatcc) = (iree.join("third_party/flatcc"), folder.join("flatcc"));
    let mut compiler = host_compiler(false)?;
    compiler.current_dir(&source).args(["-Iconfig", "-Iexternal", "-Iinclude", "-o"]).arg(&flatcc);
    for part in ["src/cli", "src/compiler", "src/compiler/hash_tables"] {
        compiler.args(c_files(&source.join(part))?);
    }
    compiler.args(["cmetrohash64", "ptr_set", "str_set"].map(|c| format!("external/hash/{c}.c")));
    run(compiler.args(["builder", "emitter", "refmap"].map(|c| format!("src/runtime/{c}.c"))))?;

    let generate = |name: &str, schema: &str| {
        let (input, output) = folders(iree, folder, name)?;
        let mut command = Command::new(&flatcc);
        command.arg("-o").arg(output).arg("-I").arg(iree.join("runtime/src"));
        command.args(["--reader", "--builder", "--verifier", &format!("{schema}.fbs")]);
        run(command.current_dir(input))
    };
    generate("base/internal/flatcc", "dummy")?;
    generate("schemas", "bytecode_module_def")?;
    generate("schemas", "executable_debug_info")?;
    for gpu in &platform.gpus {
        generate("schemas", &format!("{}_executable_def", gpu.name()))?;
    }
    Ok(())
}

fn opcode_tables(iree: &Path, folder: &Path) -> Result<PathBuf> {
    let (input, output) = folders(iree, folder, "vm/bytecode/isa")?;
    let mut python = Command::new("python3");
    python.arg("-B").arg(iree.join("build_tools/scripts/generate_vm_isa.py"));
    python.arg("--schema").arg(input.join("isa.json")).args(["--op-table", "op_table.h"]);
    python.args(["--encoding-table-header", "encoding_table.h"]);
    run(python.args(["--encoding-table-source", "encoding_table.c"]).current_dir(&output))?;
    Ok(output.join("encoding_table.c"))
}

/// The source text of the driver's built-in kernels, as C arrays.
fn metal_kernels(iree: &Path, folder: &Path) -> Result<PathBuf> {
    let embed = folder.join("embed");
    let source = iree.join("build_tools/embed_data/iree-c-embed-data-main.cc");
    run(host_compiler(true)?.arg("-std=c++17").arg(source).arg("-o").arg(&embed))?;

    let (input, output) = folders(iree, folder, "hal/drivers/metal/builtin")?;
    let name = "metal_buffer_kernels";
    let mut command = Command::new(embed);
    command.args([format!("--output_header={name}.h"), format!("--output_impl={name}.c")]);
    command.args([&format!("--identifier={name}"), "--flatten"]);
    // The driver looks them up by index.
    command.args(["copy_buffer_generic.metal", "fill_buffer_generic.metal"].map(|f| input.join(f)));
    run(command.current_dir(&output))?;
    Ok(output.join(name).with_extension("c"))
}
