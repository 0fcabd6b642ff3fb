//! Tensors on a device.

use std::collections::TryReserveError;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use knok_run_ir::archive::aligned_room;
use knok_run_ir::{ElementType, Tensor};

use super::{ALLOCATOR, Device, Owned, Result, check, sys};
use crate::{Backend, RuntimeError};

pub(super) const FOREVER: sys::iree_timeout_t =
    sys::iree_timeout_t { type_: sys::iree_timeout_type_e_IREE_TIMEOUT_ABSOLUTE, nanos: i64::MAX };

/// Only a call that it is donated to writes to it. Its fields are dropped in order, and the device owns its memory.
pub(crate) struct Buffer {
    mapping: OnceLock<Option<Mapping>>,
    pub(super) view: Owned<sys::iree_hal_buffer_view_t>,
    device: Arc<Device>,
}

struct Mapping(sys::iree_hal_buffer_mapping_t);

// SAFETY: A mapping is tied to no thread, and its memory is only read.
unsafe impl Send for Mapping {}
// SAFETY: As for `Send`.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is open, and no slice of it outlives its buffer.
        let _ = unsafe { check(sys::iree_hal_buffer_unmap_range(&raw mut self.0)) };
    }
}

impl Buffer {
    pub(super) fn new(view: Owned<sys::iree_hal_buffer_view_t>, device: &Arc<Device>) -> Self {
        Self { mapping: OnceLock::new(), view, device: Arc::clone(device) }
    }

    /// On the CPU, aligned data is shared and not copied. Mapped weights always are aligned.
    pub fn upload(device: &Arc<Device>, tensor: &Tensor) -> Result<Self> {
        let buffer = if device.backend().is_gpu() || tensor.is_empty() {
            copy(device, tensor.as_bytes())?
        } else {
            share(device, tensor.blob().aligned().map_err(out_of_memory)?.bytes())?
        };
        Self::viewing(&buffer, device, tensor)
    }

    /// [`Self::upload`] to the CPU, for code that needs only the alignment of the elements.
    pub fn in_place(device: &Arc<Device>, tensor: &Tensor) -> Result<Self> {
        let (bytes, element) = (tensor.blob().bytes(), tensor.element_type());
        if tensor.is_empty() || !bytes.as_ptr().addr().is_multiple_of(element.bytes()) {
            return Self::upload(device, tensor);
        }
        Self::viewing(&share(device, bytes)?, device, tensor)
    }

    /// A copy that nothing else shares, so that a program may write into it.
    pub fn copy_of(device: &Arc<Device>, tensor: &Tensor) -> Result<Self> {
        Self::viewing(&copy(device, tensor.as_bytes())?, device, tensor)
    }

    fn viewing(
        buffer: &Owned<sys::iree_hal_buffer_t>,
        device: &Arc<Device>,
        tensor: &Tensor,
    ) -> Result<Self> {
        // To compiled code, a complex number is a last axis of two floats.
        let part = tensor.element_type().part();
        let sizes = tensor.shape().iter().copied().chain(part.map(|_| 2));
        let shape: Vec<sys::iree_hal_dim_t> = sizes.map(|size| size as _).collect();
        let encoding = sys::iree_hal_encoding_types_t_IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR;
        let element = element_type(part.unwrap_or(tensor.element_type()));
        // SAFETY: `shape` is alive for the call, and the view retains the buffer.
        let view = unsafe {
            Owned::create(sys::iree_hal_buffer_view_release, |out| {
                let (rank, sizes) = (shape.len(), shape.as_ptr());
                sys::iree_hal_buffer_view_create(
                    buffer.pointer,
                    rank,
                    sizes,
                    element,
                    encoding,
                    ALLOCATOR,
                    out,
                )
            })?
        };
        Ok(Self::new(view, device))
    }

    /// Another reference to the same memory.
    pub fn share(&self) -> Self {
        // SAFETY: The view is alive, and the new owner releases this reference.
        unsafe { sys::iree_hal_buffer_view_retain(self.view.pointer) };
        Self::new(Owned { pointer: self.view.pointer, release: self.view.release }, &self.device)
    }

    pub fn is_on(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    pub fn byte_length(&self) -> usize {
        // SAFETY: The view is alive.
        unsafe { sys::iree_hal_buffer_view_byte_length(self.view.pointer) as usize }
    }

    /// The bytes that it keeps alive, which may hold other tensors too.
    pub fn allocation_length(&self) -> usize {
        // SAFETY: The view is alive, and so is its buffer.
        unsafe {
            let buffer = sys::iree_hal_buffer_view_buffer(self.view.pointer);
            sys::iree_hal_buffer_allocation_size(buffer) as usize
        }
    }

    /// The bytes themselves, if the device is the CPU.
    pub fn mapped(&self) -> Option<&[u8]> {
        let length = self.byte_length();
        let map = || {
            let mut mapping = sys::iree_hal_buffer_mapping_t::default();
            // SAFETY: The view is alive, and its buffer has `length` bytes.
            let status = unsafe {
                check(sys::iree_hal_buffer_map_range(
                    sys::iree_hal_buffer_view_buffer(self.view.pointer),
                    sys::iree_hal_mapping_mode_bits_t_IREE_HAL_MAPPING_MODE_SCOPED,
                    sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ as _,
                    0,
                    length as _,
                    &raw mut mapping,
                ))
            };
            status.ok().map(|()| Mapping(mapping))
        };
        let can_map = !self.device.backend().is_gpu() && length > 0;
        let bytes = self.mapping.get_or_init(|| can_map.then(map).flatten()).as_ref()?.0.contents;
        // SAFETY: The mapping stays open as long as `self` lives, and the call that wrote it is over.
        Some(unsafe { std::slice::from_raw_parts(bytes.data, bytes.data_length) })
    }

    pub fn shape(&self) -> Vec<usize> {
        let view = self.view.pointer;
        // SAFETY: The view is alive, and each axis is below its rank.
        unsafe {
            let axes = 0..sys::iree_hal_buffer_view_shape_rank(view);
            axes.map(|axis| sys::iree_hal_buffer_view_shape_dim(view, axis) as usize).collect()
        }
    }

    /// A copy in host memory, aligned so that any CPU session can use it in place.
    pub fn download(&self) -> Result<Bytes> {
        let length = self.byte_length();
        let (mut bytes, start) = aligned_room(length).map_err(out_of_memory)?;
        if length > 0 {
            // SAFETY: The vector has room for `length` more bytes, and the transfer fills all of
            // them before it returns.
            unsafe {
                check(sys::iree_hal_device_transfer_d2h(
                    self.device.enter(),
                    sys::iree_hal_buffer_view_buffer(self.view.pointer),
                    0,
                    bytes.as_mut_ptr().add(start).cast(),
                    length as _,
                    0,
                    FOREVER,
                ))?;
                bytes.set_len(start + length);
            }
        }
        Ok(Bytes::from(bytes).slice(start..))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.device.enter();
    }
}

fn out_of_memory(error: TryReserveError) -> RuntimeError {
    RuntimeError::Iree(error.to_string())
}

/// To compiled code, `bool`, `bf16`, narrow floats and integers of either sign are all integers of a width.
fn element_type(element: ElementType) -> sys::iree_hal_element_type_t {
    match (element, element.bits()) {
        (ElementType::F16, _) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_FLOAT_16,

        (ElementType::F32, _) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_FLOAT_32,
        (ElementType::F64, _) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_FLOAT_64,
        (_, 8) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_INT_8,
        (_, 16) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_INT_16,
        (_, 32) => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_INT_32,
        _ => sys::iree_hal_element_types_t_IREE_HAL_ELEMENT_TYPE_INT_64,
    }
}

fn parameters(access: sys::iree_hal_memory_access_bits_t) -> sys::iree_hal_buffer_params_t {
    sys::iree_hal_buffer_params_t {
        usage: sys::iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_DEFAULT,
        access: access as _,
        type_: sys::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL,
        ..Default::default()
    }
}

pub(super) fn copy(device: &Device, bytes: &[u8]) -> Result<Owned<sys::iree_hal_buffer_t>> {
    let mut parameters = parameters(sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_ALL);
    // Apple's GPUs share the host's memory. A staged copy would cost a submission, and take room in
    // the driver's argument buffer.
    if device.backend() == Backend::MetalSpirv {
        parameters.type_ |= sys::iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_HOST_VISIBLE;
        parameters.usage |= sys::iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_MAPPING;
    }
    let (device, length) = (device.enter(), bytes.len() as sys::iree_device_size_t);
    // SAFETY: The buffer has `length` bytes, and the transfer ends before it returns.
    unsafe {
        let buffer = Owned::create(sys::iree_hal_buffer_release, |out| {
            sys::iree_hal_allocator_allocate_buffer(
                sys::iree_hal_device_allocator(device),
                parameters,
                length,
                out,
            )
        })?;
        if length > 0 {
            let source = bytes.as_ptr().cast();
            check(sys::iree_hal_device_transfer_h2d(
                device,
                source,
                buffer.pointer,
                0,
                length,
                0,
                FOREVER,
            ))?;
        }
        Ok(buffer)
    }
}

fn share(device: &Device, bytes: &Bytes) -> Result<Owned<sys::iree_hal_buffer_t>> {
    unsafe extern "C" fn release(owner: *mut c_void, _: *mut sys::iree_hal_buffer_t) {
        // SAFETY: `owner` is the box made below, and this is called once.
        drop(unsafe { Box::from_raw(owner.cast::<Bytes>()) });
    }
    let parameters = parameters(
        sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ
            | sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_UNALIGNED,
    );
    let mut external = sys::iree_hal_external_buffer_t {
        type_: sys::iree_hal_external_buffer_type_e_IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION,
        size: bytes.len() as _,
        ..Default::default()
    };
    external.handle.host_allocation.ptr = bytes.as_ptr().cast_mut().cast();
    let owner = Box::into_raw(Box::new(bytes.clone())).cast();
    let callback = sys::iree_hal_buffer_release_callback_t { fn_: Some(release), user_data: owner };
    // SAFETY: `owner` keeps the memory alive until IREE calls `release`, or until the import has
    // failed. Programs write only to donated arguments, which are copies.
    unsafe {
        let allocator = sys::iree_hal_device_allocator(device.enter());
        Owned::create(sys::iree_hal_buffer_release, |out| {
            sys::iree_hal_allocator_import_buffer(
                allocator,
                parameters,
                &raw mut external,
                callback,
                out,
            )
        })
        .inspect_err(|_| release(owner, std::ptr::null_mut()))
    }
}
