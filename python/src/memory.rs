//! The memory of NumPy's arrays.
#![allow(unsafe_code)]

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// The bytes of a C-contiguous array, which this keeps alive. The caller must not change them during a call.
pub struct Borrowed {
    _array: Py<PyUntypedArray>,
    start: *const u8,
    length: usize,
}

// SAFETY: The memory is only read, and PyO3 lets any thread drop the reference.
unsafe impl Send for Borrowed {}

fn extent(array: &Bound<PyUntypedArray>) -> Option<(*mut u8, usize)> {
    // SAFETY: The pointer is that of a live array.
    let start =
        unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() };
    array.is_c_contiguous().then(|| (start, array.len() * array.dtype().itemsize()))
}

impl Borrowed {
    /// Nothing for another layout.
    pub fn new(array: &Bound<PyUntypedArray>) -> Option<Self> {
        extent(array).map(|(start, length)| Self { _array: array.clone().unbind(), start, length })
    }
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: NumPy frees no memory, nor resizes it, while the array has this reference.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

/// Fills a new array of numbers that nothing else has seen. False if `bytes` is not its size.
pub fn fill(array: &Bound<PyUntypedArray>, bytes: &[u8]) -> bool {
    let Some((start, _)) = extent(array).filter(|&(_, length)| length == bytes.len()) else {
        return false;
    };
    // SAFETY: The array has that many bytes, and they are its own.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len()) };
    true
}
