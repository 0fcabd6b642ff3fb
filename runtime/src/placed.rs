//! Tensors as calls take and give them: in host memory, or left on a device.

use std::fmt;
use std::sync::{Arc, OnceLock};

use knok_run_ir::archive::{Blob, is_aligned};
use knok_run_ir::{Element, ElementType, InputError, Tensor, TensorType};

use crate::iree::{Buffer, Device};
use crate::{RuntimeError, TypeEmulation};

/// An immutable tensor, wherever it is. Clones share it.
#[derive(Clone)]
pub enum Placed {
    Host(Tensor),
    Device(Arc<DeviceTensor>),
}

pub struct DeviceTensor {
    element: ElementType,
    shape: Vec<usize>,
    buffer: Buffer,
    /// How the buffer holds the elements.
    emulation: TypeEmulation,
    /// Made when it is first asked for.
    host_copy: OnceLock<Tensor>,
}

impl Placed {
    pub fn upload(device: &Arc<Device>, tensor: &Tensor) -> Result<Self, RuntimeError> {
        let buffer = Buffer::upload(device, tensor)?;
        Ok(Self::on_device(
            tensor.element_type(),
            tensor.shape().to_vec(),
            buffer,
            TypeEmulation::NONE,
        ))
    }

    /// A copy for an input that the program was compiled to overwrite. Nothing may read it during a call,
    /// and afterwards the call's output takes its place.
    pub fn donated(device: &Arc<Device>, tensor: &Tensor) -> Result<Self, RuntimeError> {
        let (element, shape) = (tensor.element_type(), tensor.shape().to_vec());
        Ok(Self::on_device(element, shape, Buffer::copy_of(device, tensor)?, TypeEmulation::NONE))
    }

    pub(crate) fn on_device(
        element: ElementType,
        shape: Vec<usize>,
        buffer: Buffer,
        emulation: TypeEmulation,
    ) -> Self {
        Self::Device(Arc::new(DeviceTensor {
            element,
            shape,
            buffer,
            emulation,
            host_copy: OnceLock::new(),
        }))
    }

    pub fn element_type(&self) -> ElementType {
        match self {
            Self::Host(tensor) => tensor.element_type(),
            Self::Device(tensor) => tensor.element,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Host(tensor) => tensor.shape(),
            Self::Device(tensor) => &tensor.shape,
        }
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element_type(), self.shape().iter().copied())
    }

    /// A tensor on a device is copied to the host once.
    pub fn to_host(&self) -> Result<&Tensor, RuntimeError> {
        match self {
            Self::Host(tensor) => Ok(tensor),
            Self::Device(tensor) => tensor.host_copy(),
        }
    }

    /// The elements where the device holds them, if the host can read them there as `T`.
    pub fn in_place<T: Element>(&self) -> Option<&[T]> {
        let Self::Device(tensor) = self else { return None };
        let bytes = tensor.mapped().filter(|_| tensor.element == T::TYPE)?;
        bytemuck::checked::try_cast_slice(bytes).ok()
    }

    /// The little-endian elements: in place on the CPU, and otherwise those of the host's copy.
    pub fn bytes(&self) -> Result<&[u8], RuntimeError> {
        match self {
            Self::Device(tensor) if let Some(bytes) = tensor.mapped() => Ok(bytes),
            _ => Ok(self.to_host()?.as_bytes()),
        }
    }

    /// The tensor's own buffer if it is on `device` in the form that is wanted, or else a new one.
    pub(crate) fn buffer_on(
        &self,
        device: &Arc<Device>,
        emulation: TypeEmulation,
        takes_unaligned: bool,
        name: &str,
    ) -> Result<Buffer, RuntimeError> {
        let held = emulation.held(self.element_type());
        match self {
            // An output that is an input itself has that one's alignment.
            Self::Device(tensor)
                if tensor.buffer.is_on(device)
                    && tensor.held() == held
                    && (takes_unaligned || tensor.buffer.mapped().is_none_or(is_aligned)) =>
            {
                Ok(tensor.buffer.share())
            }
            Self::Host(tensor) if takes_unaligned => Buffer::in_place(device, tensor),
            _ if let Some(value) = emulation.misfit(self.to_host()?) => {
                Err(InputError::out_of_range(name, value, held).into())
            }
            _ => Buffer::upload(device, &emulation.hold(self.to_host()?)),
        }
    }
}

impl DeviceTensor {
    fn held(&self) -> ElementType {
        self.emulation.held(self.element)
    }

    fn mapped(&self) -> Option<&[u8]> {
        self.buffer.mapped().filter(|_| self.held() == self.element)
    }

    fn host_copy(&self) -> Result<&Tensor, RuntimeError> {
        if let Some(tensor) = self.host_copy.get() {
            return Ok(tensor);
        }
        let bytes = Blob::new(self.buffer.download()?);
        let tensor = self
            .emulation
            .restore(self.element, &self.shape, bytes)
            .map_err(|error| RuntimeError::Iree(error.to_string()))?;
        Ok(self.host_copy.get_or_init(|| tensor))
    }
}

impl fmt::Debug for Placed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host(tensor) => tensor.fmt(f),
            Self::Device(_) => write!(f, "{} on a device", self.ty()),
        }
    }
}
