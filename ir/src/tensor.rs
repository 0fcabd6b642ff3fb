//! Tensors in host memory.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use half::{bf16, f16};

use crate::archive::Blob;
use crate::{Element, ElementType, MAX_ELEMENTS, MAX_RANK, Minifloat, TensorType};

/// An immutable row-major tensor in host memory. Clones share their data.
#[derive(Clone)]
pub struct Tensor {
    element: ElementType,
    shape: Vec<usize>,
    data: Blob,
    /// Data inside a mapped file may sit at any address. It is copied only if a slice is asked for.
    aligned: Arc<OnceLock<Vec<u64>>>,
}

/// A tensor could not be made or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    #[error("{ty} takes {expected} bytes, but the data has {found}")]
    #[non_exhaustive]
    Length { ty: TensorType, expected: usize, found: usize },
    #[error("the shape {0:?} is past the limit of {MAX_RANK} axes and {MAX_ELEMENTS} elements")]
    TooLarge(Vec<usize>),
    #[error("the tensor holds {found}, not {expected}")]
    #[non_exhaustive]
    ElementType { expected: ElementType, found: ElementType },
    #[error("expected the shape {expected}, but got {found:?}")]
    #[non_exhaustive]
    Shape { expected: String, found: Vec<usize> },
    #[error("the value is {0}, not a tensor")]
    NotATensor(&'static str),
}

impl TensorError {
    #[doc(hidden)]
    pub fn shape(expected: String, found: &[usize]) -> Self {
        Self::Shape { expected, found: found.to_vec() }
    }

    #[doc(hidden)]
    pub fn element_type(expected: ElementType, found: ElementType) -> Self {
        Self::ElementType { expected, found }
    }
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

fn into_bytes<T: Element>(values: impl IntoIterator<Item = T>) -> Bytes {
    Bytes::from_owner(Elements(values.into_iter().collect()))
}

impl Tensor {
    /// A tensor of `values` in row-major order.
    pub fn new<T: Element>(
        shape: impl Into<Vec<usize>>,
        values: impl Into<Vec<T>>,
    ) -> Result<Self, TensorError> {
        Self::from_blob(T::TYPE, shape.into(), Blob::new(into_bytes(values.into())))
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::unchecked(T::TYPE, Vec::new(), Blob::new(into_bytes([value])))
    }

    /// A tensor of little-endian elements in row-major order. A narrow one is the low bits of a byte.
    pub fn from_bytes(
        element: ElementType,
        shape: impl Into<Vec<usize>>,
        bytes: Vec<u8>,
    ) -> Result<Self, TensorError> {
        Self::from_blob(element, shape.into(), Blob::new(bytes))
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type and the shape.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.element, self.shape.iter().copied())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The little-endian elements in row-major order.
    pub fn as_bytes(&self) -> &[u8] {
        self.data.bytes()
    }

    /// The elements in row-major order. `T` must be the tensor's own element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        let mismatch = || TensorError::ElementType { expected: T::TYPE, found: self.element };
        if T::TYPE != self.element {
            return Err(mismatch());
        }
        let bytes = self.as_bytes();
        bytemuck::checked::try_cast_slice(bytes).or_else(|_| {
            let words = self.aligned.get_or_init(|| bytemuck::pod_collect_to_vec(bytes));
            let copy: &[u8] = bytemuck::cast_slice(words);
            bytemuck::checked::try_cast_slice(&copy[..bytes.len()]).map_err(|_| mismatch())
        })
    }
}

#[doc(hidden)]
impl Tensor {
    /// The number of elements in `shape`, if it is within the limits.
    pub fn checked_len(shape: &[usize]) -> Result<usize, TensorError> {
        // Empty axes are skipped, so that no part of an empty shape can overflow either.
        let extent = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
        match extent {
            Some(extent) if extent as u64 <= MAX_ELEMENTS as u64 && shape.len() <= MAX_RANK => {
                Ok(shape.iter().product())
            }
            _ => Err(TensorError::TooLarge(shape.to_vec())),
        }
    }

    pub fn from_blob(
        element: ElementType,
        shape: Vec<usize>,
        mut data: Blob,
    ) -> Result<Self, TensorError> {
        let expected = Self::checked_len(&shape)? * element.bytes();
        if expected != data.bytes().len() {
            let ty = TensorType::new(element, shape);
            return Err(TensorError::Length { ty, expected, found: data.bytes().len() });
        }
        if element == ElementType::Bool && data.bytes().iter().any(|&byte| byte > 1) {
            data = Blob::new(into_bytes(data.bytes().iter().map(|&byte| byte != 0)));
        }
        let spare = element.bits() - element.value_bits();
        let filled = |&byte: &u8| match element.kind() {
            crate::ElementKind::Signed => ((byte << spare) as i8 >> spare) as u8,
            _ => byte << spare >> spare,
        };
        if spare > 0 && data.bytes().iter().any(|byte| filled(byte) != *byte) {
            data = Blob::new(into_bytes(data.bytes().iter().map(filled)));
        }
        Ok(Self::unchecked(element, shape, data))
    }

    pub fn blob(&self) -> &Blob {
        &self.data
    }

    /// Rounds to a float type. For integer types it truncates and saturates, and NaN gives zero.
    /// Here and in [`Self::to_floats`], a complex number is two values.
    pub fn from_floats(
        element: ElementType,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Self, TensorError> {
        let values = values.into_iter();
        let bytes = match element {
            ElementType::F16 => into_bytes(values.map(f16::from_f64)),
            ElementType::Bf16 => into_bytes(values.map(|value| bf16::from_f32(value as f32))),
            ElementType::F32 | ElementType::C64 => into_bytes(values.map(|value| value as f32)),
            ElementType::F64 | ElementType::C128 => into_bytes(values),
            ElementType::Bool => into_bytes(values.map(|value| value != 0.0)),
            _ if let Some(format) = Minifloat::of(element) => {
                into_bytes(values.map(|value| format.encode(value as f32) as u8))
            }
            _ => {
                let (low, high) = element.integer_range();
                let values: Vec<_> = values.map(|value| (value as i128).clamp(low, high)).collect();
                return Self::from_integers(element, shape, values);
            }
        };
        Self::from_blob(element, shape.to_vec(), Blob::new(bytes))
    }

    /// Wraps around to an integer type, or rounds to a float type.
    pub fn from_integers(
        element: ElementType,
        shape: &[usize],
        values: impl IntoIterator<Item = i128>,
    ) -> Result<Self, TensorError> {
        let values = values.into_iter();
        let bytes = match element {
            ElementType::Bool => into_bytes(values.map(|value| value != 0)),

            ElementType::I16 | ElementType::U16 => into_bytes(values.map(|value| value as u16)),
            ElementType::I32 | ElementType::U32 => into_bytes(values.map(|value| value as u32)),
            ElementType::I64 | ElementType::U64 => into_bytes(values.map(|value| value as u64)),
            ElementType::F64 => into_bytes(values.map(|value| value as f64)),
            _ if element.is_float() => {
                let values: Vec<_> = values.map(|value| f64::from(value as f32)).collect();
                return Self::from_floats(element, shape, values);
            }
            _ => into_bytes(values.map(|value| value as u8)),
        };
        Self::from_blob(element, shape.to_vec(), Blob::new(bytes))
    }

    pub fn to_floats(&self) -> Vec<f64> {
        match self.element {
            ElementType::F16 => self.decode(f16::to_f64),
            ElementType::Bf16 => self.decode(bf16::to_f64),
            ElementType::F32 | ElementType::C64 => self.decode::<f32, _>(f64::from),
            ElementType::F64 | ElementType::C128 => self.decode(|value: f64| value),
            element if let Some(format) = Minifloat::of(element) => {
                self.decode(|code: u8| format.decode(code.into()))
            }
            _ => self.to_integers().into_iter().map(|value| value as f64).collect(),
        }
    }

    pub fn to_integers(&self) -> Vec<i128> {
        match self.element {
            ElementType::Bool | ElementType::U2 | ElementType::U4 | ElementType::U8 => {
                self.decode::<u8, _>(i128::from)
            }
            ElementType::U16 => self.decode::<u16, _>(i128::from),
            ElementType::U32 => self.decode::<u32, _>(i128::from),
            ElementType::U64 => self.decode::<u64, _>(i128::from),
            ElementType::I2 | ElementType::I4 | ElementType::I8 => self.decode::<i8, _>(i128::from),
            ElementType::I16 => self.decode::<i16, _>(i128::from),
            ElementType::I32 => self.decode::<i32, _>(i128::from),
            ElementType::I64 => self.decode::<i64, _>(i128::from),
            _ => self.to_floats().into_iter().map(|value| value as i128).collect(),
        }
    }

    fn unchecked(element: ElementType, shape: Vec<usize>, data: Blob) -> Self {
        Self { element, shape, data, aligned: Arc::default() }
    }

    fn decode<T: bytemuck::Pod, U>(&self, convert: impl Fn(T) -> U) -> Vec<U> {
        let elements = self.as_bytes().chunks_exact(size_of::<T>());
        elements.map(|bytes| convert(bytemuck::pod_read_unaligned(bytes))).collect()
    }
}

/// Compares types and bits, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.element == other.element
            && self.shape == other.shape
            && self.as_bytes() == other.as_bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.ty(), crate::text::constant(self))
    }
}
