//! Reading a graph. Python refers to a value by its position.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use qlower::qformats::read_model;
use qlower::qformats::torch_call::Description;
use qlower::qgraph::{self, Bindings, Dim, DimStep, Node, ValueId};
use serde_json::json;

use crate::arrays;
use crate::editing::Body;
use crate::errors::{call, refusal};
use crate::model::{Model, json};
use crate::session::Settings;

type Arrays<'py> = Vec<(String, Bound<'py, PyAny>)>;

#[pyclass(frozen, module = "qlower._native")]
pub struct Graph(pub qgraph::Graph);

#[pymethods]
impl Graph {
    #[new]
    fn new(model: &Model) -> Self {
        Self(model.0.graph().clone())
    }

    /// The graph in the content of a file, before any pass.
    #[staticmethod]
    fn from_bytes(py: Python<'_>, content: &[u8], settings: &Settings) -> PyResult<Self> {
        let reader = std::io::Cursor::new(content);
        call(py, || Ok(Self(read_model(reader, &settings.limits)?.0)))
    }

    /// Its values, its inputs and its outputs, as JSON.
    fn describe(&self, py: Python<'_>) -> PyResult<String> {
        let graph = &self.0;
        let node = |node: &Node| {
            json!({
                "op": node.op.name(),
                "module": node.module,
                "inputs": positions(&node.inputs),
                "attributes": node.op.attributes(),
                "definition": node.op,
                "is_integer": node.op.is_integer(),
                "operands": node.op.as_custom().map(|custom| custom.operands()),
                "has_body": node.op.body().is_some(),
            })
        };
        json(&call(py, || {
            let values = graph.value_ids().zip(graph.grids()).map(|(id, grid)| {
                let value = graph.value(id);
                json!({
                    "name": value.name,
                    "dtype": value.dtype,
                    "shape": value.shape,
                    "is_constant": value.constant.is_some(),
                    "grid": grid,
                    "node": graph.producer(id).map(node),
                })
            });
            let outputs = graph.outputs().iter().map(|output| output.value.index());
            Ok((
                Vec::from_iter(values),
                positions(graph.inputs()),
                Vec::from_iter(outputs),
            ))
        })?)
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        call(py, || Ok(self.0.to_string()))
    }

    fn dot(&self, py: Python<'_>) -> PyResult<String> {
        call(py, || Ok(self.0.to_dot()))
    }

    /// A copy of a constant: its real values, or else its elements as they are stored.
    fn elements<'py>(
        &self,
        py: Python<'py>,
        position: usize,
        real: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let id = self.id(position)?;
        let tensor = call(py, || match real {
            true => Ok(self.0.weight(id)),
            false => Ok(self.0.constant(id).cloned()),
        })?;
        let name = &self.0.value(id).name;
        let tensor = tensor.ok_or_else(|| refusal(format!("{name:?} is not a constant")))?;
        arrays::from_tensor(py, tensor)
    }

    fn body(&self, position: usize) -> PyResult<Body> {
        let body = self.node(position)?.op.body().cloned();
        body.map(Body)
            .ok_or_else(|| refusal("that node has no body"))
    }

    /// What a node is as a torch operator's call: its description, and the constants of its body.
    fn torch_call<'py>(&self, py: Python<'py>, position: usize) -> PyResult<(String, Arrays<'py>)> {
        let (description, values) = Description::of(&self.0, self.node(position)?);
        let constants = values.into_iter().filter_map(|value| {
            let array = arrays::from_tensor(py, value.constant.clone()?);
            Some(array.map(|array| (value.name.clone(), array)))
        });
        Ok((json(&description)?, constants.collect::<PyResult<_>>()?))
    }

    /// For each symbol: an input and an axis whose length is `factor * symbol + offset`, and those two.
    fn symbols(&self) -> Vec<(String, usize, usize, i64, i64)> {
        let mut symbols: Vec<(String, _, _, _, _)> = Vec::new();
        for &id in self.0.inputs() {
            for (axis, dim) in self.0.value(id).shape.iter().enumerate() {
                if let Some((factor, name, offset)) = dim.as_affine()
                    && symbols.iter().all(|known| known.0 != name)
                {
                    symbols.push((name.into(), id.index(), axis, factor, offset));
                }
            }
        }
        symbols
    }

    /// Sizes for the symbols that the graph accepts. If they can be, they are large enough that no
    /// free length is 0 or 1, which torch would take for fixed.
    fn example_sizes(&self, py: Python<'_>) -> PyResult<Bindings> {
        let graph = &self.0;
        let symbols = self.symbols();
        let bindings = |size: usize| {
            let sized = |(name, _, axis, ..): &(String, _, usize, _, _)| {
                (name.clone(), if *axis == 0 { 2 } else { size })
            };
            Bindings::from_iter(symbols.iter().map(sized))
        };
        call(py, || {
            let mut accepted = None;
            for bindings in (1..=10).map(|power| bindings(1 << power)) {
                let Ok(bound) = graph.bind(&bindings) else {
                    continue;
                };
                let shapes = graph.values().iter().zip(bound.values());
                let mut dims = shapes.flat_map(|(free, bound)| free.shape.iter().zip(&bound.shape));
                if dims.all(|(free, bound)| free == bound || bound.size() > Some(1)) {
                    return Ok(bindings);
                }
                accepted = accepted.or(Some(bindings));
            }
            Ok(accepted.unwrap_or_else(|| bindings(2)))
        })
    }
}

impl Graph {
    fn id(&self, position: usize) -> PyResult<ValueId> {
        (self.0.value_ids().nth(position)).ok_or_else(|| PyIndexError::new_err(position))
    }

    fn node(&self, position: usize) -> PyResult<&Node> {
        (self.0.producer(self.id(position)?)).ok_or_else(|| PyIndexError::new_err(position))
    }
}

pub fn positions(ids: &[ValueId]) -> Vec<usize> {
    ids.iter().map(|id| id.index()).collect()
}

/// The value of a size such as `(n+1)//2`, in the arithmetic of whatever `symbols` maps names to.
#[pyfunction]
pub fn evaluate_size<'py>(size: &str, symbols: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let size: Dim = size.parse().map_err(refusal)?;
    let extreme = |a: Bound<'py, PyAny>, b: Bound<'py, PyAny>, sign: i64| {
        a.add(&b)?.add(a.sub(b)?.abs()?.mul(sign)?)?.floor_div(2)
    };
    size.compute(
        &mut |step: DimStep<'_, PyResult<Bound<'py, PyAny>>>| match step {
            DimStep::Number(number) => Ok(number.into_pyobject(symbols.py())?.into_any()),
            DimStep::Symbol(name) => symbols.get_item(name),
            DimStep::Add(a, b) => a?.add(b?),
            DimStep::Mul(a, b) => a?.mul(b?),
            DimStep::Div(a, b, _) => a?.floor_div(b?),
            // In arithmetic, as a comparison would make torch guard on a symbolic size.
            DimStep::Min(a, b) => extreme(a?, b?, -1),
            DimStep::Max(a, b) => extreme(a?, b?, 1),
        },
    )
}
