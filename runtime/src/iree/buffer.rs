//! Tensors on a device.

use std::ffi::c_void;
use std::sync::Arc;

use bytes::Bytes;
use knok_run_ir::{ElementType, Tensor};

use super::{ALLOCATOR, Device, Owned, Result, check, sys};
use crate::{Backend, RuntimeError};

/// What IREE asks of host memory that it is to use in place.
const ALIGNMENT: usize = 64;

const FOREVER: sys::iree_timeout_t =
    sys::iree_timeout_t { type_: sys::iree_timeout_type_e_IREE_TIMEOUT_ABSOLUTE, nanos: i64::MAX };

pub(crate) struct Buffer {
    pub(super) view: Owned<sys::iree_hal_buffer_view_t>,
    pub(super) device: Arc<Device>,
}

impl Buffer {
    /// On the CPU, aligned data is shared and not copied. Mapped weights always are aligned.
    pub fn upload(device: &Arc<Device>, tensor: &Tensor) -> Result<Self> {
        let bytes = tensor.blob().bytes();
        let in_place =
            device.backend == Backend::LlvmCpu && bytes.as_ptr().addr().is_multiple_of(ALIGNMENT);
        let buffer = if in_place { share(device, bytes)? } else { copy(device, bytes)? };
        let shape: Vec<sys::iree_hal_dim_t> =
            tensor.shape().iter().map(|&size| size as _).collect();
        let encoding = sys::iree_hal_encoding_types_t_IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR;
        let element = element_type(tensor.element_type());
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
        Ok(Self { view, device: Arc::clone(device) })
    }

    pub fn shape(&self) -> Vec<usize> {
        let view = self.view.pointer;
        // SAFETY: The view is alive, and each axis is below its rank.
        unsafe {
            let axes = 0..sys::iree_hal_buffer_view_shape_rank(view);
            axes.map(|axis| sys::iree_hal_buffer_view_shape_dim(view, axis) as usize).collect()
        }
    }

    pub fn download(&self) -> Result<Vec<u8>> {
        // SAFETY: The view is alive.
        let length = unsafe { sys::iree_hal_buffer_view_byte_length(self.view.pointer) };
        let mut bytes = Vec::<u8>::new();
        bytes
            .try_reserve_exact(length as _)
            .map_err(|error| RuntimeError::Iree(error.to_string()))?;
        if length > 0 {
            // SAFETY: The vector has room for `length` bytes, and the transfer fills all of them
            // before it returns.
            unsafe {
                let buffer = sys::iree_hal_buffer_view_buffer(self.view.pointer);
                let (device, target) = (self.device.device.pointer, bytes.as_mut_ptr().cast());
                check(sys::iree_hal_device_transfer_d2h(
                    device, buffer, 0, target, length, 0, FOREVER,
                ))?;
                bytes.set_len(length as _);
            }
        }
        Ok(bytes)
    }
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

fn copy(device: &Device, bytes: &[u8]) -> Result<Owned<sys::iree_hal_buffer_t>> {
    let parameters = parameters(sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_ALL);
    let (device, length) = (device.device.pointer, bytes.len() as sys::iree_device_size_t);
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
    let parameters = parameters(sys::iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ);
    let mut external = sys::iree_hal_external_buffer_t {
        type_: sys::iree_hal_external_buffer_type_e_IREE_HAL_EXTERNAL_BUFFER_TYPE_HOST_ALLOCATION,
        size: bytes.len() as _,
        ..Default::default()
    };
    external.handle.host_allocation.ptr = bytes.as_ptr().cast_mut().cast();
    let owner = Box::into_raw(Box::new(bytes.clone())).cast();
    let callback = sys::iree_hal_buffer_release_callback_t { fn_: Some(release), user_data: owner };
    // SAFETY: `owner` keeps the memory alive until IREE calls `release`, or until the import has
    // failed. Programs never write to their arguments.
    unsafe {
        let allocator = sys::iree_hal_device_allocator(device.device.pointer);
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
