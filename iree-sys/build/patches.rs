//! Changes to IREE's source, made in copies. The build fails if an upgrade has moved a place.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// In a file of `runtime/src/iree`, `insertion` goes before the first `anchor`.
struct Patch {
    file: &'static str,
    anchor: &'static str,
    insertion: &'static str,
}

const PATCHES: &[Patch] = &[
    // Every worker would turn on flush-to-zero. A kernel that gains by it sets that mode itself.
    Patch {
        file: "base/internal/fpu_state.c",
        anchor: "(flags & IREE_FPU_STATE_FLAG_FLUSH_DENORMALS_TO_ZERO) ? true",
        insertion: "false && ",
    },
    // A caller that wakes spins until the worker that woke it has left its callback. If the caller has
    // preempted that worker, this takes a whole time slice.
    Patch {
        file: "async/semaphore.c",
        anchor: "iree_processor_yield();",
        insertion: "iree_thread_yield();",
    },
    // A worker still reads the recorder after it has signalled the end of a call. The queue's two
    // processes count as pending for as long as it lives.
    Patch {
        file: "hal/drivers/local_task/task_device.c",
        anchor: "iree_status_t status = iree_hal_local_profile_recorder_end(recorder);",
        insertion: "for (iree_host_size_t i = 0; i < device->queue_count; ++i) \
                    while (iree_atomic_ref_count_load(&device->queues[i].scope.pending_submissions) > 2) \
                    iree_thread_yield();",
    },
    // The header of Metal's driver is included only if the CPU's driver is registered too.
    Patch {
        file: "hal/drivers/init.c",
        anchor: "#include",
        insertion: "#ifdef IREE_HAVE_HAL_METAL_DRIVER_MODULE\n\
                    #include \"iree/hal/drivers/metal/registration/driver_module.h\"\n\
                    #endif\n",
    },
    // The rest call `hooks.h`.
    Patch {
        file: "hal/local/local_executable.h",
        anchor: "} iree_hal_local_executable_t;",
        insertion: "const void* interrupt;",
    },
    Patch {
        file: "hal/local/local_executable.c",
        anchor: "out_base_executable->dispatch_attrs = NULL;",
        insertion: "out_base_executable->interrupt = knok_hooks.retain_interrupt();",
    },
    Patch {
        file: "hal/local/local_executable.c",
        anchor: "}\n\niree_hal_local_executable_t* iree_hal_local_executable_cast(",
        insertion: "knok_hooks.release_interrupt(base_executable->interrupt);",
    },
    Patch {
        file: "hal/drivers/local_task/block_processor.c",
        anchor: "if (IREE_LIKELY(dispatch->function)) {",
        insertion: "if (knok_hooks.is_interrupted(dispatch->executable->interrupt)) return iree_ok_status();",
    },
    Patch {
        file: "vm/bytecode/dispatch.c",
        anchor: "IREE_VM_ISA_DISPATCH_DECODE_BRANCH_TARGET(block_pc);",
        insertion: POLL,
    },
    Patch {
        file: "vm/bytecode/dispatch.c",
        anchor: "IREE_VM_ISA_DISPATCH_DECODE_BRANCH_TARGET(true_block_pc);",
        insertion: POLL,
    },
    Patch {
        file: "modules/hal/module.c",
        anchor: "return iree_hal_command_buffer_dispatch(",
        insertion: "return knok_hooks.dispatch(command_buffer, executable, function, config, \
                    iree_make_const_byte_span(args->constants, args->constant_count * sizeof(uint32_t)), \
                    bindings, (iree_hal_dispatch_flags_t)args->flags);",
    },
];

const POLL: &str =
    "if (knok_hooks.is_call_interrupted()) return iree_status_from_code(IREE_STATUS_CANCELLED);";

/// Writes the changed files under `folder`, and returns each copy by its original.
pub fn apply(iree: &Path, folder: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut copies = BTreeMap::new();
    for patches in PATCHES.chunk_by(|a, b| a.file == b.file) {
        let file = patches[0].file;
        let (original, copy) =
            (iree.join("runtime/src/iree").join(file), folder.join("iree").join(file));
        let mut text = fs::read_to_string(&original)?;
        for Patch { anchor, insertion, .. } in patches {
            ensure!(text.contains(anchor), "IREE's {file} has no {anchor:?} to patch");
            text = text.replacen(anchor, &format!("{insertion}{anchor}"), 1);
        }
        fs::create_dir_all(copy.with_file_name(""))?;
        fs::write(&copy, format!("#include \"hooks.h\"\n#line 1 \"iree/{file}\"\n{text}"))?;
        copies.insert(original, copy);
    }
    Ok(copies)
}
