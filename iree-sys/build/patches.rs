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
    // Every dispatch would turn on flush-to-zero. A kernel that gains by it sets that mode itself.
    Patch {
        file: "base/internal/fpu_state.c",
        anchor: "(flags & IREE_FPU_STATE_FLAG_FLUSH_DENORMALS_TO_ZERO) ? true",
        insertion: "false && ",
    },
    // A caller that wakes spins until the thread that woke it has left its callback. If the caller has
    // preempted that thread, this takes a whole time slice.
    Patch {
        file: "async/semaphore.c",
        anchor: "iree_processor_yield();",
        insertion: "iree_thread_yield();",
    },
    // Two threads that wake a Vulkan queue could signal its timeline semaphore out of order, which loses the device.
    Patch {
        file: "hal/drivers/vulkan/queue.c",
        anchor: "const uint64_t new_value =\n      (uint64_t)iree_atomic_fetch_add(&queue->wakeup_value",
        insertion: "iree_slim_mutex_lock(&queue->submission_mutex);",
    },
    Patch {
        file: "hal/drivers/vulkan/queue.c",
        anchor: "return iree_vkSignalSemaphore(",
        insertion: "iree_status_t status = \
                    iree_vkSignalSemaphore(IREE_VULKAN_DEVICE(&queue->syms), queue->logical_device, &signal_info); \
                    iree_slim_mutex_unlock(&queue->submission_mutex); return status;",
    },
    // The header of Metal's driver is included only if the CPU's driver is registered too.
    Patch {
        file: "hal/drivers/init.c",
        anchor: "#include",
        insertion: "#ifdef IREE_HAVE_HAL_METAL_DRIVER_MODULE\n\
                    #include \"iree/hal/drivers/metal/registration/driver_module.h\"\n\
                    #endif\n",
    },
    // A call's dispatches all take their arguments from one buffer, of 128 KB.
    Patch {
        file: "hal/drivers/metal/metal_device.m",
        anchor: "IREE_HAL_METAL_STAGING_BUFFER_DEFAULT_CAPACITY;",
        insertion: "128 * ",
    },
    // An empty buffer would be refused. A clamped index may also read its start.
    Patch {
        file: "hal/buffer_heap.c",
        anchor: "allocation_size, IREE_HAL_HEAP_BUFFER_ALIGNMENT,\n      /*offset=*/0",
        insertion: "16 + ",
    },
    // The data of a buffer is allocated with room for its alignment, and would be freed without that.
    Patch {
        file: "hal/buffer_heap.c",
        anchor: "iree_allocator_free(buffer->data_allocator, buffer->data.data);",
        insertion: "iree_allocator_free_aligned(buffer->data_allocator, buffer->data.data); if (false) ",
    },
    // Profiles find the node of one of IREE's own dispatches by its source location.
    Patch {
        file: "hal/local/local_executable.h",
        anchor: "} iree_hal_local_executable_t;",
        insertion: "const iree_hal_executable_source_location_v0_t* source_locations;",
    },
    Patch {
        file: "hal/local/loaders/embedded_elf_loader.c",
        anchor: "executable->base.export_names =",
        insertion: "executable->base.source_locations = executable->library.v0->exports.source_locations;",
    },
    Patch {
        file: "hal/local/local_executable.c",
        anchor: "out_base_executable->dispatch_attrs = NULL;",
        insertion: "out_base_executable->source_locations = NULL;",
    },
    // The rest call `hooks.h`. The synchronous device would run all workgroups on the calling thread.
    Patch {
        file: "hal/local/local_executable.c",
        anchor: "const uint32_t workgroup_count_x =",
        insertion: "return knok_hooks.run_workgroups(executable, ordinal, dispatch_state, local_memory);",
    },
    Patch {
        file: "hal/drivers/local_sync/sync_device.c",
        anchor: "if (iree_string_view_equal(category, IREE_SV(\"hal.device\"))) {",
        insertion: "if (iree_string_view_equal(category, IREE_SV(\"hal.dispatch\")) && \
                    iree_string_view_equal(key, IREE_SV(\"concurrency\"))) \
                    { *out_value = knok_hooks.threads(); return iree_ok_status(); }",
    },
    Patch {
        file: "hal/drivers/local_sync/sync_device.c",
        anchor: "/*worker_capacity=*/1,",
        insertion: "knok_hooks.threads() * ",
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
    Patch {
        file: "modules/hal/module.c",
        anchor: "return iree_hal_command_buffer_fill_buffer(",
        insertion: TRANSFER,
    },
    Patch {
        file: "modules/hal/module.c",
        anchor: "return iree_hal_command_buffer_update_buffer(",
        insertion: TRANSFER,
    },
    Patch {
        file: "modules/hal/module.c",
        anchor: "return iree_hal_command_buffer_copy_buffer(",
        insertion: TRANSFER,
    },
    Patch {
        file: "modules/hal/module.c",
        anchor: "return iree_hal_device_queue_execute(",
        insertion: "IREE_RETURN_IF_ERROR(knok_hooks.submit(wait_fence));",
    },
];

const TRANSFER: &str = "command_buffer = knok_hooks.transfer(command_buffer);";

const POLL: &str =
    "if (knok_hooks.is_interrupted()) return iree_status_from_code(IREE_STATUS_CANCELLED);";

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
