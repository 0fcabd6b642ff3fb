//! Tensors whose element type and shape are part of their Rust type.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use knok_run_ir::{Element, Tensor, TensorError, text};

use crate::{Error, Result, Value};

/// In the type of a tensor, a size that is only known when the program runs.
///
/// ```
/// use knok_run::{ANY, Tensor2};
///
/// let rows = Tensor2::<f32, ANY, 2>::new([1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// assert_eq!(rows.shape(), [3, 2]);
/// # Ok::<(), knok_run::Error>(())
/// ```
pub const ANY: usize = usize::MAX;

/// `value`, if it has these sizes and the host can read it as `T`.
fn checked<T: Element>(value: Value, sizes: &[usize]) -> Result<Value> {
    let (element, shape) = (value.tensor()?.element_type(), value.shape());
    if element != T::TYPE {
        return Err(TensorError::element_type(T::TYPE, element).into());
    }
    let fits = |(&wanted, &size): (&usize, &usize)| wanted == ANY || wanted == size;
    if sizes.len() != shape.len() || !sizes.iter().zip(shape).all(fits) {
        return Err(misfit(sizes, shape));
    }
    value.as_slice::<T>()?;
    Ok(value)
}

fn misfit(sizes: &[usize], shape: &[usize]) -> Error {
    let spelled =
        sizes.iter().map(|&size| if size == ANY { "ANY".to_owned() } else { size.to_string() });
    TensorError::shape(text::list(spelled), shape).into()
}

/// The shape of `count` elements, if at most one of `sizes` is open.
fn shape_for(sizes: &[usize], count: usize) -> Result<Vec<usize>> {
    let (open, known): (Vec<usize>, Vec<usize>) = sizes.iter().partition(|&&size| size == ANY);
    match (open.len(), Tensor::checked_len(&known)?) {
        (0, _) => Ok(sizes.to_vec()),
        (1, each) if each > 0 && count.is_multiple_of(each) => {
            Ok(sizes.iter().map(|&size| if size == ANY { count / each } else { size }).collect())
        }
        _ => Err(misfit(sizes, &[count])),
    }
}

macro_rules! typed {
    ($($(#[$doc:meta])* $name:ident<$($size:ident),*> of $rank:literal as $array:ty, $flatten:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// The macros' functions take and give these. It reads as a slice in row-major order, and
        /// clones share it.
        #[derive(Clone)]
        pub struct $name<T $(, const $size: usize)*>(Value, PhantomData<T>);

        impl<T: Element $(, const $size: usize)*> $name<T $(, $size)*> {
            /// A tensor of `values` in row-major order. Their number decides one size that is [`ANY`].
            pub fn new(values: impl Into<Vec<T>>) -> Result<Self> {
                let values = values.into();
                Tensor::new(shape_for(&[$($size),*], values.len())?, values)?.try_into()
            }

            /// [`Self::new`] for any number of sizes that are [`ANY`].
            pub fn with_shape(shape: [usize; $rank], values: impl Into<Vec<T>>) -> Result<Self> {
                Tensor::new(shape, values)?.try_into()
            }

            /// A tensor of nested arrays, whose sizes the compiler checks.
            #[allow(clippy::type_complexity, reason = "six axes are six arrays")]
            pub fn from_array(array: $array) -> Result<Self> {
                let flatten: fn(&$array) -> &[T] = $flatten;
                Self::new(flatten(&array))
            }

            /// The size of each axis.
            pub fn shape(&self) -> [usize; $rank] {
                std::array::from_fn(|axis| self.0.shape()[axis])
            }

            /// The elements in row-major order.
            pub fn as_slice(&self) -> &[T] {
                self.0.as_slice().expect("it was read when the tensor was made")
            }
        }

        impl<T: Element $(, const $size: usize)*> Deref for $name<T $(, $size)*> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                self.as_slice()
            }
        }

        impl<T: Element $(, const $size: usize)*> TryFrom<Value> for $name<T $(, $size)*> {
            type Error = Error;

            fn try_from(value: Value) -> Result<Self> {
                Ok(Self(checked::<T>(value, &[$($size),*])?, PhantomData))
            }
        }

        impl<T: Element $(, const $size: usize)*> TryFrom<Tensor> for $name<T $(, $size)*> {
            type Error = Error;

            fn try_from(tensor: Tensor) -> Result<Self> {
                Value::from(tensor).try_into()
            }
        }

        impl<T $(, const $size: usize)*> From<$name<T $(, $size)*>> for Value {
            fn from(tensor: $name<T $(, $size)*>) -> Self {
                tensor.0
            }
        }

        impl<T $(, const $size: usize)*> From<&$name<T $(, $size)*>> for Value {
            fn from(tensor: &$name<T $(, $size)*>) -> Self {
                tensor.0.clone()
            }
        }

        impl<T: Element + fmt::Debug $(, const $size: usize)*> fmt::Debug for $name<T $(, $size)*> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{}{} {:?}", T::TYPE, text::list(self.shape()), self.as_slice())
            }
        }
    )*};
}

typed! {
    /// A scalar.
    Tensor0<> of 0 as T, std::slice::from_ref;
    /// A vector.
    Tensor1<A> of 1 as [T; A], |x| x;
    /// A matrix.
    ///
    /// ```
    /// use knok_run::Tensor2;
    ///
    /// let matrix = Tensor2::from_array([[1, 2, 3], [4, 5, 6]])?;
    /// assert_eq!((matrix.shape(), matrix[3]), ([2, 3], 4));
    /// assert!(Tensor2::<i32, 2, 2>::new(matrix.to_vec()).is_err());
    /// # Ok::<(), knok_run::Error>(())
    /// ```
    Tensor2<A, B> of 2 as [[T; B]; A], |x| x.as_flattened();
    /// A tensor with three axes.
    Tensor3<A, B, C> of 3 as [[[T; C]; B]; A], |x| x.as_flattened().as_flattened();
    /// A tensor with four axes.
    Tensor4<A, B, C, D> of 4 as [[[[T; D]; C]; B]; A], |x| x.as_flattened().as_flattened().as_flattened();
    /// A tensor with five axes.
    Tensor5<A, B, C, D, E> of 5 as [[[[[T; E]; D]; C]; B]; A],
        |x| x.as_flattened().as_flattened().as_flattened().as_flattened();
    /// A tensor with six axes.
    Tensor6<A, B, C, D, E, F> of 6 as [[[[[[T; F]; E]; D]; C]; B]; A],
        |x| x.as_flattened().as_flattened().as_flattened().as_flattened().as_flattened();
}
