//! Compiles the static library.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::platform::{Gpu, Platform};
use crate::{generate, locate, patches, sources};

pub const NAME: &str = "iree_runtime";

/// What shapes the library, apart from the compiler's flags and the list of files.
const RECIPE: [&str; 3] =
    [include_str!("generate.rs"), include_str!("patches.rs"), include_str!("../src/hooks.h")];

/// Puts the library in `out`, and returns the compiler with its flags.
///
/// The library does not depend on Cargo's profile or command. So release, dev and clippy builds
/// can share it, in the folder that `KNOK_IREE_BUILD_DIR` names.
pub fn build(iree: &Path, platform: &Platform, out: &Path) -> Result<cc::Tool> {
    let files = sources::list(iree, platform)?;
    let tool = compiler(iree, platform, Path::new("generated"))?.try_get_compiler()?;
    let mut key = DefaultHasher::new();
    (std::env::var("TARGET")?, tool.path(), tool.args(), &files, RECIPE).hash(&mut key);

    let parent = std::env::var_os("KNOK_IREE_BUILD_DIR").map_or(out.to_owned(), PathBuf::from);
    let folder = std::path::absolute(parent.join(format!("{:016x}", key.finish())))?;
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;

    let compiler = compiler(iree, platform, &folder)?;
    let (file_name, objects) = (format!("lib{NAME}.a"), folder.join("objects"));
    let library = folder.join(&file_name);
    if !library.exists() {
        let (generated, patched) =
            (generate::all(iree, platform, &folder)?, patches::apply(iree, &folder)?);
        let mut build = compiler.clone();
        build.files(files.iter().map(|file| patched.get(file).unwrap_or(file))).files(generated);
        build.out_dir(&objects).cargo_metadata(false).try_compile(NAME)?;
        // An interrupted build leaves nothing under this name.
        fs::rename(objects.join(&file_name), &library)?;
        fs::remove_dir_all(objects)?;
    }
    fs::copy(library, out.join(file_name))?;
    Ok(compiler.try_get_compiler()?)
}

/// The settings of IREE's own release build, in every profile: each call of a model runs this code.
/// The headers in `generated` take precedence, since some are patched copies.
fn compiler(iree: &Path, platform: &Platform, generated: &Path) -> Result<cc::Build> {
    let mut build = cc::Build::new();
    build.opt_level(3).debug(false).warnings(false).inherit_rustflags(false).std("gnu11");
    build.flag("-fvisibility=hidden").flag(format!("-fmacro-prefix-map={}=iree", iree.display()));
    let includes =
        ["runtime/src", "third_party/flatcc/include", "third_party/vulkan_headers/include"];
    build
        .include(generated)
        .include("src")
        .include(iree)
        .includes(includes.map(|folder| iree.join(folder)));
    build.define("NDEBUG", None).define("IREE_ALLOCATOR_SYSTEM_CTL", "iree_allocator_libc_ctl");
    // They take a lock for each buffer.
    build.define("IREE_STATISTICS_ENABLE", "0");
    if platform.is_linux {
        build.define("_GNU_SOURCE", "");
    }
    for gpu in &platform.gpus {
        build.define(&format!("IREE_HAVE_HAL_{}_DRIVER_MODULE", gpu.name().to_uppercase()), "1");
    }
    if platform.gpus.contains(&Gpu::Cuda) {
        build.include(locate::cuda_headers()?);
    }
    Ok(build)
}
