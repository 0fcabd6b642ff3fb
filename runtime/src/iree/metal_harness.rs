//! For tests: a loader that has Metal's shaders compiled for the CPU, by the program that
//! `KNOK_METAL_HARNESS` names.

use std::ffi::{CString, OsString};
use std::io::{Seek, Write};
use std::process::Command;
use std::ptr::{null, null_mut};

use super::{ALLOCATOR, Owned, Result, sys, text_of};

type Base = sys::iree_hal_executable_loader_t;

pub(crate) fn program() -> Option<OsString> {
    std::env::var_os("KNOK_METAL_HARNESS")
}

#[repr(C)]
struct Loader {
    base: Base,
    libraries: Owned<Base>,
}

static METHODS: sys::iree_hal_executable_loader_vtable_t =
    sys::iree_hal_executable_loader_vtable_t {
        destroy: Some(destroy),
        // Compiled programs name their format.
        infer_format: None,
        query_support: Some(query_support),
        try_load: Some(try_load),
    };

pub(super) fn loader() -> Result<Owned<Base>> {
    let release = sys::iree_hal_executable_loader_release;
    // SAFETY: `base` is the first field, and `destroy` frees the box.
    unsafe {
        let libraries = Owned::create(release, |out| {
            sys::iree_hal_system_library_loader_create(null_mut(), ALLOCATOR, out)
        })?;
        let pointer = Box::into_raw(Box::new(Loader { base: Base::default(), libraries })).cast();
        let methods = (&raw const METHODS).cast();
        sys::iree_hal_executable_loader_initialize(methods, Default::default(), pointer);
        Ok(Owned { pointer, release })
    }
}

fn compile(executable: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(executable)?;
    input.rewind()?;
    let output = Command::new(program().unwrap_or_default()).stdin(input).output()?;
    let failure = || std::io::Error::other(String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(output.stdout) } else { Err(failure()) }
}

unsafe extern "C" fn destroy(loader: *mut Base) {
    // SAFETY: It is the box that `loader` made, and this was its last reference.
    drop(unsafe { Box::from_raw(loader.cast::<Loader>()) });
}

unsafe extern "C" fn query_support(
    _: *mut Base,
    _: sys::iree_hal_executable_caching_mode_t,
    format: sys::iree_string_view_t,
) -> bool {
    // SAFETY: The text is IREE's own.
    unsafe { text_of(format) == "metal-msl-fb" }
}

unsafe extern "C" fn try_load(
    loader: *mut Base,
    parameters: *const sys::iree_hal_executable_params_t,
    workers: usize,
    out: *mut *mut sys::iree_hal_executable_t,
) -> sys::iree_status_t {
    // SAFETY: These are IREE's own arguments. It copies the library to a file, and the message.
    unsafe {
        let (libraries, mut parameters) =
            ((*loader.cast::<Loader>()).libraries.pointer, *parameters);
        let given = parameters.executable_data;
        match compile(std::slice::from_raw_parts(given.data, given.data_length)) {
            Ok(library) => {
                parameters.executable_data = sys::iree_const_byte_span_t {
                    data: library.as_ptr(),
                    data_length: library.len(),
                };
                sys::iree_hal_executable_loader_try_load(libraries, &parameters, workers, out)
            }
            Err(error) => {
                let message = CString::new(error.to_string()).unwrap_or_default();
                let code = sys::iree_status_code_e_IREE_STATUS_INTERNAL;
                sys::iree_status_allocate_f(code, null(), 0, c"%s".as_ptr(), message.as_ptr())
            }
        }
    }
}
