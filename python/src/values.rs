//! The inputs and outputs of a call as Python's objects.

use knok_run::{MapKeys, Port, Value};
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arrays;
use crate::errors::raised;
use crate::process::OfProcess;

/// A tensor that stays on its session's device.
#[pyclass(frozen)]
pub struct DeviceValue(OfProcess<Value>);

#[pymethods]
impl DeviceValue {
    #[getter]
    fn shape(&self) -> PyResult<Vec<usize>> {
        Ok(self.0.get()?.shape().to_vec())
    }

    #[getter]
    fn dtype(&self) -> PyResult<Option<&'static str>> {
        Ok(self.0.get()?.element_type().map(arrays::type_name))
    }

    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, self.0.get()?, false)
    }
}

/// The name, NumPy's type or `str`, the sizes, and whether it is a sequence, optional, or of any rank.
pub type PortTuple<'py> = (String, &'static str, Vec<Bound<'py, PyAny>>, bool, bool, bool);

pub fn port<'py>(py: Python<'py>, port: &Port) -> PyResult<PortTuple<'py>> {
    let size = |size: &knok_run::Dim| match (size.as_constant(), size.as_symbol()) {
        (Some(constant), _) => Ok(constant.into_pyobject(py)?.into_any()),
        (_, symbol) => {
            Ok(symbol.map_or_else(|| size.to_string(), str::to_owned).into_pyobject(py)?.into_any())
        }
    };
    let dtype = if port.is_strings() { "str" } else { arrays::type_name(port.ty.element) };
    let shape = port.ty.shape.iter().map(size).collect::<PyResult<_>>()?;
    Ok((
        port.name.clone(),
        dtype,
        shape,
        port.is_sequence(),
        port.is_optional(),
        port.structure.any_rank,
    ))
}

pub fn ports<'py>(py: Python<'py>, all: &[Port]) -> PyResult<Vec<PortTuple<'py>>> {
    all.iter().map(|own| port(py, own)).collect()
}

/// `find_port` is asked only for what is no plain array. A value for no port is left for the session to refuse.
pub fn from_python<'p>(
    object: &Bound<PyAny>,
    find_port: impl FnOnce() -> Option<&'p Port>,
) -> PyResult<Value> {
    if let Ok(array) = object.cast_exact::<PyUntypedArray>()
        && let Some(tensor) = arrays::borrowed(array)?
    {
        return Ok(tensor.into());
    }
    let (py, Some(wanted)) = (object.py(), find_port()) else { return Ok(Value::none()) };
    let plain =
        py.import("knok_run._values")?.call_method1("plain", (object, port(py, wanted)?))?;
    if plain.is_none() {
        Ok(Value::none())
    } else if let Ok(value) = plain.cast::<DeviceValue>() {
        Ok(value.get().0.get()?.clone())
    } else if let Ok(list) = plain.cast::<PyList>() {
        Ok(Value::sequence(
            list.iter().map(|item| arrays::tensor(&item)).collect::<PyResult<Vec<_>>>()?,
        ))
    } else if plain.is_instance_of::<PyTuple>() {
        let (shape, strings): (Vec<usize>, Vec<String>) = plain.extract()?;
        Value::strings(shape, strings).map_err(raised)
    } else {
        Ok(arrays::tensor(&plain)?.into())
    }
}

pub fn to_python<'py>(
    py: Python<'py>,
    value: &Value,
    stays_on_device: bool,
) -> PyResult<Bound<'py, PyAny>> {
    if let Some(keys) = value.map_keys() {
        return maps(py, keys, value.as_slice().map_err(raised)?);
    }
    if let Some(element) = value.element_type() {
        if stays_on_device {
            return Ok(Bound::new(py, DeviceValue(OfProcess::new(value.clone())))?.into_any());
        }
        return arrays::array(py, element, value.shape(), value.as_bytes().map_err(raised)?);
    }
    if let Some(strings) = value.as_strings() {
        let flat = py.import("numpy")?.call_method1("array", (strings.to_vec(), "object"))?;
        return flat.call_method1("reshape", (PyTuple::new(py, value.shape())?,));
    }
    let Some(tensors) = value.as_sequence() else { return Ok(py.None().into_bound(py)) };
    let arrays =
        tensors.iter().map(|tensor| arrays::of_tensor(py, tensor)).collect::<PyResult<Vec<_>>>()?;
    Ok(PyList::new(py, arrays)?.into_any())
}

/// A dictionary for each row.
fn maps<'py>(py: Python<'py>, keys: &MapKeys, rows: &[f32]) -> PyResult<Bound<'py, PyAny>> {
    let keys = match keys {
        MapKeys::Integers(keys) => PyList::new(py, keys)?,
        MapKeys::Strings(keys) => PyList::new(py, keys)?,
    };
    let map = |row: &[f32]| {
        let map = PyDict::new(py);
        keys.iter().zip(row).try_for_each(|(key, value)| map.set_item(key, value)).map(|()| map)
    };
    Ok(PyList::new(py, rows.chunks(keys.len().max(1)).map(map).collect::<PyResult<Vec<_>>>()?)?
        .into_any())
}
