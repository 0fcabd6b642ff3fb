//! Lets a GPU run a call whose tensors turn out to have no elements, as a decoder's first cache.
//!
//! Vulkan refuses a kernel with an empty buffer, and CUDA and Metal one with no workgroups. So each
//! launch is looked at on its way from the program to IREE's `hal` module.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use super::{Owned, Result, check, string_view, sys};

/// The arguments of a launch are these, then a counted list of words, then one of bindings.
type Head = sys::iree_vm_abi_rrIiiiI_t;
type Binding = sys::iree_vm_abi_iirII_t;

type BeginCall = unsafe extern "C" fn(
    *mut c_void,
    *mut sys::iree_vm_stack_t,
    sys::iree_vm_function_call_t,
) -> sys::iree_status_t;

/// The length of the buffer that stands in for an empty one. A clamped index may read its start.
pub(super) const FILLER_BYTES: usize = 64;

#[derive(Clone, Copy)]
struct Detour {
    original: BeginCall,
    launch: u16,
    filler: *mut sys::iree_hal_buffer_t,
}

thread_local! {
    /// That of the call under way. A program runs on the thread that calls it.
    static DETOUR: Cell<Option<Detour>> = const { Cell::new(None) };
}

/// Runs `work` while the launches that reach `hal` are mended.
///
/// # Safety
///
/// No other thread may use `hal` meanwhile. `filler` must have [`FILLER_BYTES`].
pub(super) unsafe fn with_mended_launches<T>(
    hal: &Owned<sys::iree_vm_module_t>,
    filler: &Owned<sys::iree_hal_buffer_t>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (hal, mut launch) = (hal.pointer, sys::iree_vm_function_t::default());
    let (linkage, name) = (
        sys::iree_vm_function_linkage_e_IREE_VM_FUNCTION_LINKAGE_EXPORT,
        "command_buffer.dispatch",
    );
    // SAFETY: The module is alive and this thread's alone, and its table is put back afterwards.
    unsafe {
        check(sys::iree_vm_module_lookup_function_by_name(
            hal,
            linkage,
            string_view(name),
            &raw mut launch,
        ))?;
        let Some(original) = (*hal).begin_call else { return work() };
        DETOUR.set(Some(Detour { original, launch: launch.ordinal, filler: filler.pointer }));
        (*hal).begin_call = Some(begin_call);
        let result = work();
        (*hal).begin_call = Some(original);
        DETOUR.set(None);
        result
    }
}

unsafe extern "C" fn begin_call(
    module: *mut c_void,
    stack: *mut sys::iree_vm_stack_t,
    mut call: sys::iree_vm_function_call_t,
) -> sys::iree_status_t {
    let Detour { original, launch, filler } =
        DETOUR.get().expect("it is set while the module calls this");
    // SAFETY: The arguments are laid out as IREE's own reader of them expects, and the program's
    // bytecode was verified against that signature. They are changed in an aligned copy, whose
    // references are borrowed like those of the original.
    unsafe {
        if call.function.ordinal != launch {
            return original(module, stack, call);
        }
        let length = call.arguments.data_length;
        let mut copy = vec![0_u64; length.div_ceil(size_of::<u64>())];
        let start = copy.as_mut_ptr().cast::<u8>();
        start.copy_from_nonoverlapping(call.arguments.data, length);
        let head = start.cast::<Head>();
        if [(*head).i3, (*head).i4, (*head).i5].contains(&0) {
            return null_mut();
        }
        let words = head.add(1).cast::<u32>();
        let count = words.add(1 + *words as usize);
        let first =
            count.add(1).map_addr(|address| address.next_multiple_of(align_of::<Binding>()));
        let mut reference = sys::iree_hal_buffer_retain_ref(filler);
        for binding in std::slice::from_raw_parts_mut(first.cast::<Binding>(), *count as usize) {
            if binding.i4 == 0 {
                *binding = Binding { i0: 0, i1: 0, r2: reference, i3: 0, i4: FILLER_BYTES as i64 };
            }
        }
        call.arguments.data = start;
        let status = original(module, stack, call);
        sys::iree_vm_ref_release(&raw mut reference);
        status
    }
}
