//! Between tensors and NumPy's arrays.

use bytes::Bytes;
use knok_run::{ElementType, Tensor};
use knok_run_ir::archive::Blob;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::errors::{exception, raised};
use crate::memory::{self, Borrowed};

/// The names of NumPy's types, and then those of ml_dtypes'.
const NAMES: [(ElementType, &str); 27] = {
    use ElementType::*;
    [
        (F32, "float32"),
        (I64, "int64"),
        (I32, "int32"),
        (Bool, "bool"),
        (U8, "uint8"),
        (I8, "int8"),
        (F16, "float16"),
        (F64, "float64"),
        (I16, "int16"),
        (U16, "uint16"),
        (U32, "uint32"),
        (U64, "uint64"),
        (C64, "complex64"),
        (C128, "complex128"),
        (Bf16, "bfloat16"),
        (I2, "int2"),
        (I4, "int4"),
        (U2, "uint2"),
        (U4, "uint4"),
        (F4E2M1, "float4_e2m1fn"),
        (F6E2M3, "float6_e2m3fn"),
        (F6E3M2, "float6_e3m2fn"),
        (F8E4M3Fn, "float8_e4m3fn"),
        (F8E4M3Fnuz, "float8_e4m3fnuz"),
        (F8E5M2, "float8_e5m2"),
        (F8E5M2Fnuz, "float8_e5m2fnuz"),
        (F8E8M0, "float8_e8m0fnu"),
    ]
};

/// NumPy numbers the types of other packages from here on.
const FIRST_USER_TYPE: i32 = 256;

pub fn type_name(element: ElementType) -> &'static str {
    NAMES.iter().find(|(own, _)| *own == element).map_or(element.name(), |(_, name)| name)
}

fn element_type(dtype: &Bound<PyArrayDescr>) -> Option<ElementType> {
    use knok_run_ir::ElementKind::{Bool, Complex, Float, Signed, Unsigned};
    if dtype.num() >= FIRST_USER_TYPE {
        let name: String = dtype.getattr("name").and_then(|name| name.extract()).ok()?;
        return NAMES.iter().find(|(_, own)| *own == name).map(|(element, _)| *element);
    }
    let kinds = [(b'f', Float), (b'i', Signed), (b'u', Unsigned), (b'b', Bool), (b'c', Complex)];
    let (_, kind) = kinds.into_iter().find(|(letter, _)| *letter == dtype.kind())?;
    NAMES
        .iter()
        .map(|(element, _)| *element)
        .find(|own| own.kind() == kind && own.bytes() == dtype.itemsize())
}

/// The array's own memory. Nothing unless it is C-contiguous numbers in this machine's byte order.
pub fn borrowed(array: &Bound<PyUntypedArray>) -> PyResult<Option<Tensor>> {
    let dtype = array.dtype();
    let element = element_type(&dtype).filter(|_| dtype.is_native_byteorder() != Some(false));
    let Some((element, memory)) = element.zip(Borrowed::new(array)) else { return Ok(None) };
    Tensor::from_blob(element, array.shape().to_vec(), Blob::new(Bytes::from_owner(memory)))
        .map(Some)
        .map_err(raised)
}

pub fn tensor(object: &Bound<PyAny>) -> PyResult<Tensor> {
    let array = object.cast::<PyUntypedArray>()?;
    borrowed(array)?.ok_or_else(|| {
        exception("InputError", format!("arrays of {} are not supported", array.dtype()))
    })
}

/// A copy, since the caller may write to it, and the bytes may be those of a weight or an input.
pub fn array<'py>(
    py: Python<'py>,
    element: ElementType,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static TYPES: [PyOnceLock<Py<PyAny>>; NAMES.len()] = [const { PyOnceLock::new() }; NAMES.len()];
    let unknown = || exception("UnsupportedError", format!("NumPy has no {element}"));
    let row = NAMES.iter().position(|(own, _)| *own == element).ok_or_else(unknown)?;
    let dtype = TYPES[row].get_or_try_init(py, || {
        py.import("knok_run._values")?
            .call_method1("dtype_named", (NAMES[row].1,))
            .map(Bound::unbind)
    })?;
    let array = EMPTY.import(py, "numpy", "empty")?.call1((PyTuple::new(py, shape)?, dtype))?;
    // ml_dtypes does not extend the sign of a narrow integer.
    let is_narrow = element.value_bits() < u8::BITS as usize;
    let masked = is_narrow
        .then(|| Vec::from_iter(bytes.iter().map(|byte| byte & ((1 << element.value_bits()) - 1))));
    memory::fill(array.cast()?, masked.as_deref().unwrap_or(bytes))
        .then_some(array)
        .ok_or_else(unknown)
}

pub fn of_tensor<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    array(py, tensor.element_type(), tensor.shape(), tensor.as_bytes())
}
