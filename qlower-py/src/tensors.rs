//! Quantizing and observing single arrays.

use numpy::{PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use qlower::RangeMethod;
use qobserve::{Histogram, PerChannel, Scheme};

use crate::arrays::{self, Array};
use crate::errors::{call, refusal};

fn code<T: TryFrom<i64>>(name: &str, value: i64) -> PyResult<T> {
    let kind = if T::try_from(-1).is_ok() {
        "int8"
    } else {
        "uint8"
    };
    T::try_from(value).map_err(|_| refusal(format!("{name} is {value}, which {kind} cannot hold")))
}

#[pyfunction]
pub fn quantize_per_tensor<'py>(
    values: PyReadonlyArrayDyn<'py, f32>,
    scale: f64,
    zero_point: i64,
    range: (i64, i64),
    signed: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, shape, values) = (values.py(), values.shape(), arrays::elements(&values)?);
    macro_rules! to {
        ($code:ty) => {{
            let zero_point: $code = code("zero_point", zero_point)?;
            let range = code("quant_min", range.0)?..=code("quant_max", range.1)?;
            let codes = call(py, || {
                qlower::quantize_per_tensor(values, scale, zero_point, range)
            })?;
            arrays::from_vec(py, codes, shape)
        }};
    }
    if signed { to!(i8) } else { to!(u8) }
}

#[pyfunction]
pub fn dequantize_per_tensor<'py>(
    py: Python<'py>,
    codes: Array<'py>,
    scale: f64,
    zero_point: i64,
) -> PyResult<Bound<'py, PyAny>> {
    macro_rules! from {
        ($array:expr) => {{
            let (codes, zero_point) = (arrays::elements($array)?, code("zero_point", zero_point)?);
            let values = call(py, || {
                qlower::dequantize_per_tensor(codes, scale, zero_point)
            })?;
            arrays::from_vec(py, values, $array.shape())
        }};
    }
    match &codes {
        Array::I8(array) => from!(array),
        Array::U8(array) => from!(array),
        _ => Err(PyTypeError::new_err("codes are int8 or uint8")),
    }
}

/// A histogram for each channel.
#[pyclass(module = "qlower._native")]
pub struct Observer(PerChannel<Histogram>);

#[pymethods]
impl Observer {
    #[new]
    fn new(channels: usize) -> Self {
        Self(PerChannel::new(channels))
    }

    #[staticmethod]
    fn from_bytes(content: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(content).map(Self).map_err(refusal)
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        postcard::to_allocvec(&self.0).map_err(refusal)
    }

    fn channels(&self) -> usize {
        self.0.channels().len()
    }

    /// Takes values in which the channel changes after each `stride` of them.
    fn observe(&mut self, values: PyReadonlyArrayDyn<'_, f32>, stride: usize) -> PyResult<()> {
        let elements = arrays::elements(&values)?;
        call(values.py(), || Ok(self.0.observe(elements, stride)?))
    }

    fn merge(&mut self, py: Python<'_>, other: &Self) -> PyResult<()> {
        call(py, || Ok(self.0.merge(&other.0)?))
    }

    /// The scale and the zero point of each channel.
    fn parameters(
        &self,
        py: Python<'_>,
        method: &str,
        percentile: f64,
        range: (i32, i32),
        symmetric: bool,
    ) -> PyResult<Vec<(f64, i32)>> {
        let method = match method {
            "minmax" => RangeMethod::MinMax,
            "mse" => RangeMethod::SquaredError,
            "entropy" => RangeMethod::Entropy,
            "percentile" => RangeMethod::Percentile(percentile),
            other => {
                return Err(refusal(format!(
                    "there is no observer {other:?}; choose mse, minmax, entropy or percentile"
                )));
            }
        };
        call(py, || {
            let scheme = if symmetric {
                Scheme::symmetric
            } else {
                Scheme::affine
            };
            let scheme = scheme(range.0, range.1)?;
            let choose = |histogram: &Histogram| {
                let params = histogram.params(method, &scheme)?;
                Ok((params.scale, params.zero_point))
            };
            self.0.channels().iter().map(choose).collect()
        })
    }
}
