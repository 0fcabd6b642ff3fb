//! VM modules, and the contexts that call them.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use bytes::Bytes;

use super::buffer::copy;
use super::hooks::{self, Hooked};
use super::recording::{FILLER_BYTES, Gpu};
use super::{ALLOCATOR, Buffer, Device, Owned, Result, check, instance, string_view, sys};
use crate::{ENTRY_POINT, RuntimeError, StopCondition};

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
    hooked: Hooked,
    entry_point: Function,
    _module: Arc<Module>,
    device: Arc<Device>,
}

impl Context {
    pub fn new(device: &Arc<Device>, module: &Arc<Module>) -> Result<Self> {
        let instance = instance()?;
        device.enter();
        let filler =
            device.backend().is_gpu().then(|| copy(device, &[0; FILLER_BYTES])).transpose()?;
        let gpu = filler.map(|filler| Gpu { filler, device: Arc::clone(device) });
        let hooked = Hooked { gpu, pool: device.pool.clone(), ..Hooked::default() };
        let imports = imports(device)?;
        let mut modules =
            Vec::from_iter(imports.iter().chain([&module.module]).map(|own| own.pointer));
        // SAFETY: Every pointer passed is alive for the call, and the context retains the modules.
        let context = hooks::with(&hooked, || unsafe {
            Owned::create(sys::iree_vm_context_release, |out| {
                let (count, modules) = (modules.len(), modules.as_mut_ptr());
                sys::iree_vm_context_create_with_modules(
                    instance, 0, count, modules, ALLOCATOR, out,
                )
            })
        })?;
        let entry_point = Function::named(&context, ENTRY_POINT)?;
        Ok(Self {
            context,
            hooked,
            entry_point,
            _module: Arc::clone(module),
            device: Arc::clone(device),
        })
    }

    /// After an error, the context serves no further call.
    pub fn call<'a>(
        &mut self,
        arguments: impl Iterator<Item = &'a Buffer>,
        stop: &StopCondition,
    ) -> Result<Vec<Buffer>> {
        let inputs = new_list(arguments.size_hint().0)?;
        for argument in arguments {
            // SAFETY: The view is alive, and the list takes a reference of its own.
            unsafe {
                let mut reference = sys::iree_hal_buffer_view_retain_ref(argument.view.pointer);
                let status = sys::iree_vm_list_push_ref_retain(inputs.pointer, &reference);
                sys::iree_vm_ref_release(&raw mut reference);
                check(status)?;
            }
        }
        self.hooked.interrupt.arm(stop);
        let outputs = self.invoke(self.entry_point, &inputs);
        // Skipped workgroups leave garbage, and any other error may stem from that.
        let outputs = self.hooked.interrupt.fired().map_or(outputs, |cause| Err(cause.into()))?;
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

    /// The results of a function that takes nothing and gives two integers.
    pub fn pair(&mut self, function: &str) -> Result<[i64; 2]> {
        let outputs = self.invoke(Function::named(&self.context, function)?, &new_list(0)?)?;
        let integer = |position| {
            let (ty, mut value) =
                (sys::iree_vm_value_type_e_IREE_VM_VALUE_TYPE_I64, Default::default());
            // SAFETY: IREE checks the position, and writes a value of the type that is asked for.
            unsafe {
                check(sys::iree_vm_list_get_value_as(outputs.pointer, position, ty, &raw mut value))
                    .map(|()| value.__bindgen_anon_1.i64_)
            }
        };
        Ok([integer(0)?, integer(1)?])
    }

    fn invoke(&mut self, Function(function): Function, inputs: &List) -> Result<List> {
        const USUAL_RESULTS: usize = 8;
        let (context, outputs) = (self.context.pointer, new_list(USUAL_RESULTS)?);
        let _turn = self.device.take_turn();
        self.device.enter();
        // SAFETY: `&mut self` makes this the context's only user, and both lists are alive.
        hooks::with(&self.hooked, || unsafe {
            check(sys::iree_vm_invoke(
                context,
                function,
                0,
                null(),
                inputs.pointer,
                outputs.pointer,
                ALLOCATOR,
            ))
        })?;
        Ok(outputs)
    }
}

#[derive(Clone, Copy)]
struct Function(sys::iree_vm_function_t);

// SAFETY: It is a number in a module, which is tied to no thread.
unsafe impl Send for Function {}

impl Function {
    fn named(context: &Owned<sys::iree_vm_context_t>, name: &str) -> Result<Self> {
        let (name, mut function) = (format!("module.{name}"), Default::default());
        // SAFETY: The context and the name are alive for the call.
        unsafe {
            let (context, name) = (context.pointer, string_view(&name));
            check(sys::iree_vm_context_resolve_function(context, name, &raw mut function))?;
        }
        Ok(Self(function))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.device.enter();
    }
}

/// The modules through which a program reaches `device`. CPU code launches its kernels through the
/// loader's, with no command buffer or fence.
fn imports(device: &Device) -> Result<Vec<Owned<sys::iree_vm_module_t>>> {
    let (instance, release) = (instance()?, sys::iree_vm_module_release);
    // SAFETY: Every pointer passed is alive for its call, and each module retains what it is given.
    unsafe {
        let sink = sys::iree_hal_module_debug_sink_null();
        let mut modules = vec![Owned::create(release, |out| {
            let flags = sys::iree_hal_module_flag_bits_t_IREE_HAL_MODULE_FLAG_SYNCHRONOUS;
            let (policy, group) =
                (sys::iree_hal_module_device_policy_default(), device.group.pointer);
            sys::iree_hal_module_create(instance, policy, group, flags, sink, ALLOCATOR, out)
        })?];
        if let Some(loader) = &device.driver.loader {
            let (heap, mut loader) =
                (sys::iree_hal_device_allocator(device.enter()), loader.pointer);
            modules.push(Owned::create(release, |out| {
                sys::iree_hal_inline_module_create(instance, 0, sink, heap, ALLOCATOR, out)
            })?);
            modules.push(Owned::create(release, |out| {
                sys::iree_hal_loader_module_create(instance, 0, 1, &raw mut loader, ALLOCATOR, out)
            })?);
        }
        Ok(modules)
    }
}

type List = Owned<sys::iree_vm_list_t>;

fn new_list(capacity: usize) -> Result<List> {
    // SAFETY: The default element type makes a list that holds anything.
    unsafe {
        Owned::create(sys::iree_vm_list_release, |out| {
            sys::iree_vm_list_create(sys::iree_vm_type_def_t::default(), capacity, ALLOCATOR, out)
        })
    }
}
