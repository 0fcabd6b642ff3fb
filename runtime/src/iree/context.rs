//! VM modules, and the contexts that call them.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytes::Bytes;

use super::buffer::copy;
use super::empty::{FILLER_BYTES, with_mended_launches};
use super::patient::Patient;
use super::{ALLOCATOR, Buffer, Device, Owned, Result, check, instance, string_view, sys};
use crate::RuntimeError;

/// Verified bytecode, with the native code inside it.
pub(crate) struct Module {
    module: Owned<sys::iree_vm_module_t>,
    /// IREE reads these in place, so they are dropped after the module.
    _code: Bytes,
}

impl Module {
    pub fn load(code: Bytes) -> Result<Self> {
        let instance = instance()?;
        let span = sys::iree_const_byte_span_t { data: code.as_ptr(), data_length: code.len() };
        let never_freed = sys::iree_allocator_t { self_: null_mut(), ctl: None };
        // SAFETY: `code` outlives the module, and `Bytes` never moves its data.
        let module = unsafe {
            Owned::create(sys::iree_vm_module_release, |out| {
                sys::iree_vm_bytecode_module_create(instance, 0, span, never_freed, ALLOCATOR, out)
            })?
        };
        Ok(Self { module, _code: code })
    }
}

/// A module's state on one device. It serves one call at a time.
pub(crate) struct Context {
    context: Owned<sys::iree_vm_context_t>,
    hal: Owned<sys::iree_vm_module_t>,
    /// On a GPU, what stands in for an empty buffer.
    filler: Option<Owned<sys::iree_hal_buffer_t>>,
    function: String,
    _module: Arc<Module>,
    device: Arc<Device>,
}

impl Context {
    pub fn new(device: &Arc<Device>, module: &Arc<Module>, function: &str) -> Result<Self> {
        let instance = instance()?;
        device.enter();
        let flags = sys::iree_hal_module_flag_bits_t_IREE_HAL_MODULE_FLAG_SYNCHRONOUS;
        // SAFETY: Every pointer passed is alive for its call, and the context retains both modules.
        let (context, hal) = unsafe {
            let hal = Owned::create(sys::iree_vm_module_release, |out| {
                let policy = sys::iree_hal_module_device_policy_default();
                let sink = sys::iree_hal_module_debug_sink_null();
                sys::iree_hal_module_create(
                    instance,
                    policy,
                    device.group.pointer,
                    flags,
                    sink,
                    ALLOCATOR,
                    out,
                )
            })?;
            let mut modules = [hal.pointer, module.module.pointer];
            let context = Owned::create(sys::iree_vm_context_release, |out| {
                let (count, modules) = (modules.len(), modules.as_mut_ptr());
                sys::iree_vm_context_create_with_modules(
                    instance, 0, count, modules, ALLOCATOR, out,
                )
            })?;
            (context, hal)
        };
        let filler =
            device.backend().is_gpu().then(|| copy(device, &[0; FILLER_BYTES])).transpose()?;
        let function = format!("module.{function}");
        Ok(Self {
            context,
            hal,
            filler,
            function,
            _module: Arc::clone(module),
            device: Arc::clone(device),
        })
    }

    pub fn call<'a>(&mut self, arguments: impl Iterator<Item = &'a Buffer>) -> Result<Vec<Buffer>> {
        let (inputs, outputs) = (new_list(arguments.size_hint().0)?, new_list(0)?);
        let context = self.context.pointer;
        let mut function = sys::iree_vm_function_t::default();
        self.device.enter();
        let _patient = (!self.device.backend().is_gpu()).then(Patient::new);
        // SAFETY: `&mut self` makes this the context's only user. The list retains each argument,
        // and the call returns only when the device has finished.
        unsafe {
            for argument in arguments {
                let mut reference = sys::iree_hal_buffer_view_retain_ref(argument.view.pointer);
                let status = sys::iree_vm_list_push_ref_retain(inputs.pointer, &reference);
                sys::iree_vm_ref_release(&raw mut reference);
                check(status)?;
            }
            check(sys::iree_vm_context_resolve_function(
                context,
                string_view(&self.function),
                &raw mut function,
            ))?;
            let invoke = || {
                check(sys::iree_vm_invoke(
                    context,
                    function,
                    0,
                    null(),
                    inputs.pointer,
                    outputs.pointer,
                    ALLOCATOR,
                ))
            };
            match &self.filler {
                Some(filler) => with_mended_launches(&self.hal, filler, invoke)?,
                None => invoke()?,
            }
        }
        // SAFETY: The list is alive.
        let count = unsafe { sys::iree_vm_list_size(outputs.pointer) };
        let result = |position| {
            // SAFETY: The position is in range. This gives a new reference, or null for another type.
            let pointer =
                unsafe { sys::iree_vm_list_get_buffer_view_retain(outputs.pointer, position) };
            if pointer.is_null() {
                return Err(RuntimeError::Iree("a result is not a tensor".to_owned()));
            }
            let view = Owned { pointer, release: sys::iree_hal_buffer_view_release };
            Ok(Buffer::new(view, &self.device))
        };
        (0..count).map(result).collect()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.device.enter();
    }
}

fn new_list(capacity: usize) -> Result<Owned<sys::iree_vm_list_t>> {
    // SAFETY: The default element type makes a list that holds anything.
    unsafe {
        Owned::create(sys::iree_vm_list_release, |out| {
            sys::iree_vm_list_create(sys::iree_vm_type_def_t::default(), capacity, ALLOCATOR, out)
        })
    }
}
