//! NumPy arrays on their way in and out. Neither way copies.

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use qlower::Tensor;
use qlower::qgraph::{Data, Element};
use qlower::qruntime::Input;

/// A borrowed array of any type that a model can take.
pub enum Array<'py> {
    F32(PyReadonlyArrayDyn<'py, f32>),
    I64(PyReadonlyArrayDyn<'py, i64>),
    I32(PyReadonlyArrayDyn<'py, i32>),
    I8(PyReadonlyArrayDyn<'py, i8>),
    U8(PyReadonlyArrayDyn<'py, u8>),
    Bool(PyReadonlyArrayDyn<'py, bool>),
}

impl<'py> FromPyObject<'_, 'py> for Array<'py> {
    type Error = PyErr;

    // The derived form would build an exception for each type that it tries, on every call of a model.
    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        (array.extract().map(Self::F32))
            .or_else(|_| array.extract().map(Self::I64))
            .or_else(|_| array.extract().map(Self::I32))
            .or_else(|_| array.extract().map(Self::I8))
            .or_else(|_| array.extract().map(Self::U8))
            .or_else(|_| array.extract().map(Self::Bool))
            .map_err(|_| PyTypeError::new_err("expected a NumPy array of a type that models take"))
    }
}

impl Array<'_> {
    pub fn to_tensor(&self) -> PyResult<Tensor> {
        self.input()?.to_tensor().map_err(crate::errors::refusal)
    }

    pub fn input(&self) -> PyResult<Input<'_>> {
        fn input<'a, T: Element + numpy::Element>(
            array: &'a PyReadonlyArrayDyn<'_, T>,
        ) -> PyResult<Input<'a>> {
            Ok(Input::new(array.shape(), elements(array)?))
        }
        match self {
            Self::F32(array) => input(array),
            Self::I64(array) => input(array),
            Self::I32(array) => input(array),
            Self::I8(array) => input(array),
            Self::U8(array) => input(array),
            Self::Bool(array) => input(array),
        }
    }
}

pub fn inputs<'a>(arrays: &'a [Array<'_>]) -> PyResult<Vec<Input<'a>>> {
    arrays.iter().map(Array::input).collect()
}

/// Refuses an input whose spread would be lost in float32.
#[pyfunction]
pub fn check_spread(values: PyReadonlyArrayDyn<'_, f64>, name: &str) -> PyResult<()> {
    qlower::qformats::array::check_spread(elements(&values)?.iter().copied(), values.shape())
        .map_err(|cause| crate::errors::refusal(format!("{name}: {cause}")))
}

/// The elements in row-major order. `as_slice` alone would also accept column-major.
pub fn elements<'a, T: numpy::Element>(array: &'a PyReadonlyArrayDyn<'_, T>) -> PyResult<&'a [T]> {
    let elements = array.as_slice().ok().filter(|_| array.is_c_contiguous());
    elements.ok_or_else(|| PyTypeError::new_err("expected an aligned array in row-major order"))
}

pub fn from_vec<'py, T: numpy::Element>(
    py: Python<'py>,
    values: Vec<T>,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    Ok(PyArray1::from_vec(py, values).reshape(shape)?.into_any())
}

pub fn from_tensor(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let shape = tensor.shape().to_vec();
    match tensor.into_data() {
        Data::F32(values) => from_vec(py, values, &shape),
        Data::I64(values) => from_vec(py, values, &shape),
        Data::I32(values) => from_vec(py, values, &shape),
        Data::I8(values) => from_vec(py, values, &shape),
        Data::U8(values) => from_vec(py, values, &shape),
        Data::Bool(values) => from_vec(py, values, &shape),
    }
}
