//! The commands that a program records for a GPU.
//!
//! A profiled call gives each command a buffer of its own, and times its submission from the host.
//! Metal's and CUDA's drivers have no timestamps.

use std::cell::RefCell;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::buffer::FOREVER;
use super::{Device, Owned, Result, check, hooks, sys, text_of};
use crate::Backend;
use crate::profile::{Launched, Span};

type Commands = sys::iree_hal_command_buffer_t;

/// The length of the buffer that stands in for an empty one. A clamped index may read its start.
pub(super) const FILLER_BYTES: usize = 64;

const ANY_QUEUE: sys::iree_hal_queue_affinity_t = !0;

pub(super) struct Gpu {
    pub filler: Owned<sys::iree_hal_buffer_t>,
    pub device: Arc<Device>,
}

thread_local! {
    /// The commands of a profiled call that wait for its next submission, with their names.
    static TIMED: RefCell<Vec<(String, Owned<Commands>)>> = const { RefCell::new(Vec::new()) };
}

/// Records a dispatch of the program that runs on this thread.
///
/// Tensors may turn out to have no elements, as a decoder's first cache. Vulkan refuses a dispatch with
/// an empty buffer, and CUDA and Metal one with no workgroups.
pub(super) unsafe extern "C" fn dispatch(
    mut commands: *mut Commands,
    executable: *mut sys::iree_hal_executable_t,
    function: sys::iree_hal_executable_function_t,
    config: sys::iree_hal_dispatch_config_t,
    constants: sys::iree_const_byte_span_t,
    mut bindings: sys::iree_hal_buffer_ref_list_t,
    flags: sys::iree_hal_dispatch_flags_t,
) -> sys::iree_status_t {
    let filled: Vec<_>;
    if let Some((buffer, backend)) = hooks::on_gpu(|gpu| (gpu.filler.pointer, gpu.device.backend()))
    {
        if config.workgroup_count.contains(&0) {
            return null_mut();
        }
        let filler =
            sys::iree_hal_buffer_ref_t { buffer, length: FILLER_BYTES as _, ..Default::default() };
        // SAFETY: The list has this many bindings.
        let given = (0..bindings.count).map(|index| unsafe { *bindings.values.add(index) });
        filled = given.map(|binding| if binding.length == 0 { filler } else { binding }).collect();
        bindings.values = filled.as_ptr();
        if backend != Backend::Cuda && filled.iter().any(|own| u32::try_from(own.length).is_err()) {
            let message = c"the call's live tensors are past this backend's limit of 4 GB";
            let code = sys::iree_status_code_e_IREE_STATUS_RESOURCE_EXHAUSTED;
            // SAFETY: The message has no placeholder.
            return unsafe { sys::iree_status_allocate_f(code, null(), 0, message.as_ptr()) };
        }
        commands = recorder(commands, || {
            let mut info = sys::iree_hal_executable_function_info_t::default();
            // SAFETY: The executable is alive, and holds the name. A failure leaves that empty.
            unsafe {
                let _ = check(sys::iree_hal_executable_function_info(
                    executable,
                    function,
                    &raw mut info,
                ));
                text_of(info.name)
            }
        });
    }
    // SAFETY: These are IREE's own arguments, and the context keeps the filler alive.
    unsafe {
        sys::iree_hal_command_buffer_dispatch(
            commands, executable, function, config, constants, bindings, flags,
        )
    }
}

pub(super) extern "C" fn transfer(commands: *mut Commands) -> *mut Commands {
    recorder(commands, || "transfer".to_owned())
}

/// Where the next command goes. Only a buffer that runs once may lose its commands.
fn recorder(commands: *mut Commands, name: impl FnOnce() -> String) -> *mut Commands {
    let once = sys::iree_hal_command_buffer_mode_bits_t_IREE_HAL_COMMAND_BUFFER_MODE_ONE_SHOT;
    // SAFETY: IREE is recording into it.
    let is_timed = hooks::is_traced() && unsafe { (*commands).mode } & once != 0;
    let own = is_timed.then(|| hooks::on_gpu(|gpu| begin(&gpu.device).ok())).flatten().flatten();
    let Some(own) = own else { return commands };
    let pointer = own.pointer;
    TIMED.with_borrow_mut(|timed| timed.push((name(), own)));
    pointer
}

/// Runs the commands that were taken out of the buffer which is about to be submitted.
pub(super) unsafe extern "C" fn submit(ready: *mut sys::iree_hal_fence_t) -> sys::iree_status_t {
    let timed = if hooks::is_traced() { TIMED.take() } else { return null_mut() };
    let run_all = |gpu: &Gpu| {
        // SAFETY: The fence is IREE's own argument, and may be null.
        unsafe { check(sys::iree_hal_fence_wait(ready, FOREVER, 0))? };
        let empty = || time(&gpu.device, &begin(&gpu.device)?);
        let overhead = empty()?.min(empty()?);
        timed.into_iter().try_for_each(|(kernel, commands)| {
            let time = time(&gpu.device, &commands)?.saturating_sub(overhead);
            // A step with no time would pass for one that never ran.
            let time = time.max(Duration::from_nanos(1));
            hooks::add_span(Span { launched: Launched { kernel, line: 0 }, time });
            Result::<()>::Ok(())
        })
    };
    match hooks::on_gpu(run_all) {
        Some(Err(_)) => super::bare_status(sys::iree_status_code_e_IREE_STATUS_ABORTED),
        _ => null_mut(),
    }
}

/// Drops what a failed call has left.
pub(super) fn forget_timed() {
    TIMED.take();
}

/// A reusable buffer, since a Metal queue has only 64 of the other kind.
fn begin(device: &Device) -> Result<Owned<Commands>> {
    let kinds = sys::iree_hal_command_category_bits_t_IREE_HAL_COMMAND_CATEGORY_ANY;
    // SAFETY: The device is alive.
    unsafe {
        let commands = Owned::create(sys::iree_hal_command_buffer_release, |out| {
            sys::iree_hal_command_buffer_create(device.enter(), 0, kinds, ANY_QUEUE, 0, out)
        })?;
        check(sys::iree_hal_command_buffer_begin(commands.pointer))?;
        Ok(commands)
    }
}

fn time(device: &Device, commands: &Owned<Commands>) -> Result<Duration> {
    let (device, mut finished) = (device.enter(), 1);
    // SAFETY: The buffer is being recorded, and the list's entries outlive the wait.
    unsafe {
        check(sys::iree_hal_command_buffer_end(commands.pointer))?;
        let mut semaphore = Owned::create(sys::iree_hal_semaphore_release, |out| {
            sys::iree_hal_semaphore_create(device, ANY_QUEUE, 0, 0, out)
        })?;
        let signal = sys::iree_hal_semaphore_list_t {
            count: 1,
            semaphores: &raw mut semaphore.pointer,
            payload_values: &raw mut finished,
        };
        let (start, (wait, bindings)) = (Instant::now(), Default::default());
        check(sys::iree_hal_device_queue_execute(
            device,
            ANY_QUEUE,
            wait,
            signal,
            commands.pointer,
            bindings,
            0,
        ))?;
        check(sys::iree_hal_semaphore_wait(semaphore.pointer, finished, FOREVER, 0))?;
        Ok(start.elapsed())
    }
}
