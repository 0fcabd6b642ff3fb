//! The C files to compile. IREE guards each platform's files, so those of another compile to nothing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::platform::{Gpu, Platform};
use Files::{AllBut, Only};

/// The files of one folder, by their stems.
enum Files {
    Only(&'static [&'static str]),
    AllBut(&'static [&'static str]),
}

const ALL: Files = AllBut(&[]);

/// In this crate.
const HOOKS: &str = "src/hooks.c";

/// Folders of `runtime/src/iree`.
type Table = &'static [(&'static str, Files)];

const COMMON: Table = &[
    ("async", AllBut(&["event_pool"])),
    ("async/platform/posix", ALL),
    ("async/util", ALL),
    ("base", AllBut(&["allocator_mimalloc"])),
    ("base/internal", Only(&["arena", "atomic_slist", "cpu", "dynamic_library_posix"])),
    ("base/internal", Only(&["fpu_state", "memory", "path", "sysfs", "time"])),
    ("base/threading", ALL),
    ("base/tooling", Only(&["flags"])),
    // Only VMVX's microkernels call these, and the compiler leaves those off. So the portable
    // versions serve, and none for a particular CPU is built.
    ("builtins/ukernel", ALL),
    ("hal", ALL),
    ("hal/drivers", Only(&["init"])),
    ("hal/drivers/local_sync", ALL),
    ("hal/local", AllBut(&["executable_library_demo"])),
    ("hal/local/elf", Only(&["elf_module", "fatelf"])),
    ("hal/local/elf/arch", ALL),
    ("hal/local/elf/platform", ALL),
    (
        "hal/local/loaders",
        Only(&["embedded_elf_loader", "system_library_loader", "vmvx_module_loader"]),
    ),
    ("hal/memory", AllBut(&["arena", "fixed_block_allocator", "fixed_block_pool", "slab_cache"])),
    ("hal/utils", Only(&["deferred_command_buffer", "profile_event_ring", "resource_set"])),
    ("hal/utils", Only(&["elf_format", "executable_debug_info", "executable_header"])),
    ("hal/utils", Only(&["fd_file", "file_registry", "memory_file", "platform_topology"])),
    ("hal/utils", Only(&["platform_topology_darwin", "platform_topology_sysfs"])),
    ("io", Only(&["file_contents", "file_handle"])),
    ("modules/hal", ALL),
    ("modules/hal/inline", ALL),
    ("modules/hal/loader", ALL),
    ("modules/hal/utils", ALL),
    ("modules/vmvx", ALL),
    ("vm", AllBut(&["module_impl_emitc"])),
    ("vm/bytecode", ALL),
    ("vm/bytecode/utils", ALL),
];

const LINUX: Table = &[("async/platform/io_uring", ALL), ("async/platform/linux", ALL)];

const QUEUE_EMULATION: Files =
    Only(&["file_transfer", "queue_emulation", "queue_host_call_emulation"]);

fn driver(gpu: Gpu) -> Table {
    match gpu {
        Gpu::Cuda => &[
            ("hal/drivers/cuda", ALL),
            ("hal/drivers/cuda/registration", ALL),
            ("hal/utils", QUEUE_EMULATION),
            ("hal/utils", Only(&["collective_batch", "deferred_work_queue", "stream_tracing"])),
        ],
        Gpu::Metal => &[
            ("hal/drivers/metal", ALL),
            ("hal/drivers/metal/registration", ALL),
            ("hal/utils", QUEUE_EMULATION),
        ],
        Gpu::Vulkan => &[
            ("hal/drivers/vulkan", ALL),
            ("hal/drivers/vulkan/registration", ALL),
            ("hal/drivers/vulkan/util", ALL),
        ],
    }
}

/// Sorted, without duplicates.
pub fn list(iree: &Path, platform: &Platform) -> Result<Vec<PathBuf>> {
    let mut tables = vec![COMMON];
    tables.extend(platform.is_linux.then_some(LINUX));
    tables.extend(platform.gpus.iter().map(|&gpu| driver(gpu)));

    let mut paths = vec![HOOKS.into(), iree.join("third_party/flatcc/src/runtime/verifier.c")];
    for (folder, files) in tables.into_iter().flatten() {
        let found = c_files(&iree.join("runtime/src/iree").join(folder))?;
        let is_among = |path: &Path, stems: &[&str]| {
            stems.iter().any(|&stem| path.file_stem() == Some(stem.as_ref()))
        };
        paths.extend(found.into_iter().filter(|path| match files {
            Only(stems) => is_among(path, stems),
            AllBut(stems) => !is_among(path, stems),
        }));
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The C and Objective-C files of a folder, without its tests, benchmarks and fuzzers.
pub fn c_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let path = entry?.path();
        let ends_with = |end: &str| path.to_string_lossy().ends_with(end);
        let is_program = ["_benchmark.c", "_fuzz.c", "_test.c"].into_iter().any(ends_with);
        if (ends_with(".c") || ends_with(".m")) && !is_program {
            paths.push(path);
        }
    }
    Ok(paths)
}
