//! How the types that a device lacks are held in 32 bits.

use knok_run_ir::archive::Blob;
use knok_run_ir::{ElementType, Tensor, TensorError};
use serde::{Deserialize, Serialize};

/// The types that a program holds in 32 bits. Its signature keeps the model's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeEmulation {
    /// Types of 8 bits, `bool` among them, are the low bits of a word.
    pub bits_8: bool,
    /// So are types of 16 bits.
    pub bits_16: bool,
    /// `i64` and `u64` are `i32` and `u32`.
    pub i64: bool,
    /// `f64` is `f32`.
    pub f64: bool,
}

impl TypeEmulation {
    pub const NONE: Self = Self { bits_8: false, bits_16: false, i64: false, f64: false };
    pub const ALL: Self = Self { bits_8: true, bits_16: true, i64: true, f64: true };

    /// The type that stands for `element` on the device.
    pub fn held(self, element: ElementType) -> ElementType {
        match element {
            ElementType::I64 if self.i64 => ElementType::I32,
            ElementType::U64 if self.i64 => ElementType::U32,
            ElementType::F64 if self.f64 => ElementType::F32,
            ElementType::C128 if self.f64 => ElementType::C64,
            _ if self.pads(element) => ElementType::U32,
            _ => element,
        }
    }

    /// Whether `element` takes the low bits of a word, whose other bits mean nothing.
    pub fn pads(self, element: ElementType) -> bool {
        (self.bits_8 && element.bits() == 8) || (self.bits_16 && element.bits() == 16)
    }

    /// Whether some values of `element` have no counterpart on the device.
    pub fn shortens(self, element: ElementType) -> bool {
        self.held(element).bits() < element.bits()
    }

    /// The first element of `tensor` that is out of the range that the device holds.
    pub fn misfit(self, tensor: &Tensor) -> Option<String> {
        let (element, held) = (tensor.element_type(), self.held(tensor.element_type()));
        if !self.shortens(element) {
            return None;
        }
        if element.is_integer() {
            let (low, high) = held.integer_range();
            let outside = tensor.to_integers().into_iter().find(|x| !(low..=high).contains(x));
            return outside.map(|x| x.to_string());
        }
        let overflows = |x: &f64| x.is_finite() && (*x as f32).is_infinite();
        tensor.to_floats().into_iter().find(overflows).map(|x| format!("{x:e}"))
    }

    /// `tensor` as the device holds it. A [`Self::misfit`] saturates.
    pub fn hold(self, tensor: &Tensor) -> Tensor {
        let (element, shape) = (tensor.element_type(), tensor.shape());
        let held = match self.held(element) {
            held if held == element => return tensor.clone(),
            held if self.pads(element) => {
                let elements = tensor.as_bytes().chunks_exact(element.bytes());
                let words = elements.flat_map(|bytes| bytes.iter().copied().chain([0; 3]).take(4));
                Tensor::from_bytes(held, shape, words.collect())
            }
            held => Tensor::from_floats(held, shape, tensor.to_floats()),
        };
        held.expect("the shape is that of a tensor")
    }

    /// The inverse of [`Self::hold`], for the bytes that a device gives.
    pub(crate) fn restore(
        self,
        element: ElementType,
        shape: &[usize],
        bytes: Blob,
    ) -> Result<Tensor, TensorError> {
        let held = Tensor::from_blob(self.held(element), shape.to_vec(), bytes)?;
        if self.pads(element) {
            let low = held.as_bytes().chunks_exact(4).flat_map(|word| &word[..element.bytes()]);
            Tensor::from_bytes(element, shape, low.copied().collect())
        } else if self.shortens(element) {
            Tensor::from_floats(element, shape, held.to_floats())
        } else {
            Ok(held)
        }
    }
}
