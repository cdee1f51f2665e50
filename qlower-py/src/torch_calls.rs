//! What the operators of `to_torch` run on.

use pyo3::prelude::*;
use qlower::Tensor;
use qlower::qformats::torch_call::Description;
use qlower::qruntime::{self, Input};

use crate::arrays::{self, Array};
use crate::errors::{call, refusal};
use crate::session::Settings;

/// One node, with its weights packed.
#[pyclass(frozen, module = "qlower._native")]
pub struct PreparedNode {
    session: qruntime::Session,
    constants: Vec<Tensor>,
}

#[pymethods]
impl PreparedNode {
    #[new]
    fn new(
        py: Python<'_>,
        description: &str,
        constants: Vec<Array<'_>>,
        settings: &Settings,
    ) -> PyResult<Self> {
        let constants = constants.iter().map(Array::to_tensor);
        let constants = constants.collect::<PyResult<Vec<_>>>()?;
        call(py, || {
            let description = Description::parse(description, &settings.limits)?;
            let graph = description.graph(constants.clone(), &settings.limits)?;
            let session = qruntime::Session::new(&graph, &settings.session)?;
            Ok(Self { session, constants })
        })
    }

    /// Whether these are still its constants. torch does not notice every way to change a tensor.
    fn has(&self, constants: Vec<Array<'_>>) -> PyResult<bool> {
        for (given, own) in constants.iter().zip(&self.constants) {
            let given = given.to_tensor()?;
            if (given.dtype(), given.shape(), given.bytes())
                != (own.dtype(), own.shape(), own.bytes())
            {
                return Ok(false);
            }
        }
        Ok(constants.len() == self.constants.len())
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        sizes: Vec<usize>,
        operands: Vec<Array<'py>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let shapes = Vec::from_iter(sizes.iter().map(|&size| [size, 0]));
        let mut inputs = Vec::from_iter(shapes.iter().map(|shape| Input::new::<u8>(shape, &[])));
        inputs.extend(arrays::inputs(&operands)?);
        let result = call(py, || Ok(self.session.run(&inputs)?))?.pop();
        arrays::from_tensor(
            py,
            result.ok_or_else(|| refusal("the node gave no result"))?,
        )
    }
}
