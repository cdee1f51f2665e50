//! Patterns, bodies and edits. Attributes, grids and operators come as JSON.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use qlower::qgraph::{self, Attribute, Attributes, Match, Replacement};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::arrays::Array;
use crate::errors::{call, refusal};
use crate::graph::{Graph, positions};
use crate::model::{Model, json};

fn parse<T: DeserializeOwned>(what: &str, text: &str) -> PyResult<T> {
    // By way of a value, so that a message gives no place in a text that the user has not seen.
    let value: serde_json::Value = serde_json::from_str(text).map_err(refusal)?;
    serde_json::from_value(value).map_err(|error| refusal(format!("{what}: {error}")))
}

#[pyclass(frozen, module = "qlower._native")]
pub struct Body(pub qgraph::Body);

#[pymethods]
impl Body {
    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone())
    }
}

#[pyclass(frozen, module = "qlower._native")]
pub struct Pattern(qlower::Pattern);

#[pymethods]
impl Pattern {
    #[staticmethod]
    fn wildcard(name: &str, optional: bool) -> Self {
        match optional {
            true => Self(qlower::Pattern::optional(name)),
            false => Self(qlower::Pattern::any(name)),
        }
    }

    #[staticmethod]
    fn equal(elements: Array<'_>) -> PyResult<Self> {
        Ok(Self(qlower::Pattern::equal(elements.to_tensor()?)))
    }

    /// `captured` are attributes, each with the name that a match gives it.
    #[staticmethod]
    fn op(
        name: &str,
        is_users: bool,
        operands: Vec<PyRef<'_, Self>>,
        fixed: &str,
        captured: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let mut pattern = qlower::Pattern::op(name, operands.iter().map(|own| own.0.clone()));
        for (attribute, value) in parse::<Attributes>(name, fixed)? {
            pattern = pattern.with(&attribute, value);
        }
        for (attribute, name) in captured {
            pattern = pattern.capture(&attribute, &name);
        }
        Ok(Self(pattern.of_user(is_users)))
    }

    #[staticmethod]
    fn from_example(py: Python<'_>, body: &Body) -> PyResult<Self> {
        call(py, || {
            // As a model is when it is loaded, or else the two would be spelled differently.
            let graph = qgraph::simplify(body.0.graph())?;
            Ok(Self(qlower::Pattern::from_graph(&graph)?))
        })
    }

    /// The same with its wildcards in the order that they have among `names`.
    fn ordered(&self, mut names: Vec<String>) -> PyResult<Self> {
        names.retain(|name| self.0.operands().contains(name));
        self.0
            .clone()
            .with_operands(names)
            .map(Self)
            .map_err(refusal)
    }

    /// The matches and the declined ones, as JSON.
    fn find(&self, py: Python<'_>, graph: &Graph) -> PyResult<String> {
        let matches = call(py, || Ok(self.0.find(&graph.0)))?;
        let found = matches.found.iter().map(|found| {
            let operands = found.operands.iter().map(|(name, id)| (name, id.index()));
            json!({
                "result": found.result.index(),
                "nodes": positions(&found.nodes),
                "operands": Vec::from_iter(operands),
                "attributes": found.attributes,
                "module": found.module,
            })
        });
        let declined = matches.declined.iter();
        let declined = declined.map(|declined| (&declined.layer, declined.reason.to_string()));
        json(&(Vec::from_iter(found), Vec::from_iter(declined)))
    }
}

/// Replaces the matches whose results are at the positions in `chosen`. With a name each becomes an
/// operator, whose body is the given one or else the match. Without one, the given body is put in.
#[pyfunction]
pub fn replace(
    py: Python<'_>,
    model: &Model,
    pattern: &Pattern,
    name: Option<&str>,
    chosen: BTreeMap<usize, Option<Py<Body>>>,
) -> PyResult<Model> {
    let replacement = |found: &Match| {
        let Some(body) = chosen.get(&found.result.index()) else {
            return Ok(Replacement::Keep);
        };
        let body = body.as_ref().map(|body| body.get().0.clone());
        let Some(name) = name else {
            return Ok(body.map_or(Replacement::Keep, Replacement::Subgraph));
        };
        let mut operator = found.operator(model.0.graph(), name)?;
        // So that a kernel gets `None` for a bias that is not there.
        for absent in (pattern.0.operands().iter()).filter(|name| found.operand(name).is_none()) {
            operator = operator.with_attribute(absent, Attribute::None);
        }
        Ok(Replacement::Operator(match body {
            Some(body) => operator.with_body(body),
            None => operator,
        }))
    };
    call(py, || {
        Ok(Model(model.0.replace(&pattern.0, replacement)?.0))
    })
}

#[pyfunction]
pub fn inline(py: Python<'_>, model: &Model, name: Option<&str>) -> PyResult<Model> {
    call(py, || model.0.inline(name)).map(Model)
}

/// `bodies` are for the opaque nodes of that name, in the order of a walk.
#[pyfunction]
pub fn define(py: Python<'_>, model: &Model, name: &str, bodies: Vec<Py<Body>>) -> PyResult<Model> {
    let mut bodies = bodies.iter().map(|body| body.get().0.clone());
    let too_few = || qgraph::Error::Invalid(format!("{name} has more nodes than bodies"));
    call(py, || {
        model
            .0
            .define(name, |_, _| bodies.next().ok_or_else(too_few))
    })
    .map(Model)
}

/// One change: the keyword of `edit` that gave it, the value's name, and what is given for that.
#[derive(FromPyObject)]
pub struct Change<'py>(String, String, Bound<'py, PyAny>);

#[pyfunction]
pub fn edit(py: Python<'_>, model: &Model, changes: Vec<Change<'_>>) -> PyResult<Model> {
    let edit = edit_of(changes)?;
    call(py, || model.0.edit(&edit)).map(Model)
}

fn edit_of(changes: Vec<Change<'_>>) -> PyResult<qlower::Edit> {
    let mut edit = qlower::Edit::default();
    for Change(kind, name, given) in changes {
        let tensor = || given.extract::<Array<'_>>()?.to_tensor();
        let what = |part: &str| format!("the {part} of {name:?}");
        edit = match kind.as_str() {
            "weights" => edit.weight(&name, tensor()?),
            "constants" => edit.constant(&name, tensor()?),
            "grids" => edit.grid(&name, parse(&what("grid"), given.extract()?)?),
            "operators" => edit.op(&name, parse(&what("operator"), given.extract()?)?),
            "inputs" => edit.inputs(&name, given.extract::<Vec<String>>()?),
            "attributes" => {
                let attributes: Attributes = parse(&what("attributes"), given.extract()?)?;
                let set = |edit: qlower::Edit, (key, value): (String, _)| {
                    edit.attribute(&name, &key, value)
                };
                attributes.into_iter().fold(edit, set)
            }
            "bodies" => edit.body(&name, given.cast::<Body>()?.get().0.clone()),
            _ => edit.inside(&name, edit_of(given.extract()?)?),
        };
    }
    Ok(edit)
}
