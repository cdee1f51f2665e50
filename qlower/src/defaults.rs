//! Reading an ONNX file again for what its inputs turn out to be: values in place of defaults, and axes of 1.

use std::collections::BTreeSet;
use std::path::Path;

use qformats::{Given, Limits};
use qgraph::{Bindings, Dim};

use crate::{Error, Model, Result, data};

impl Model {
    /// The inputs of an ONNX file that have a default, and are constants in this model.
    pub fn defaults(&self) -> Vec<String> {
        qformats::defaults::fixed_in(self.graph())
    }

    /// The same model, in which those of `names` that are among its [defaults](Model::defaults) are inputs, after
    /// the others. For that the ONNX file is read again, so the model must be as it was loaded.
    pub fn with_inputs(&self, names: &[String], limits: &Limits) -> Result<Self> {
        let defaults = BTreeSet::from_iter(self.defaults());
        let Some(first) = names.iter().find(|name| defaults.contains(*name)) else {
            return Ok(self.clone());
        };
        let fixed = || Error::FixedDefault {
            name: first.clone(),
        };
        let model = self.read_again(names, Vec::new(), limits)?;
        model
            .filter(|model| !model.defaults().contains(first))
            .ok_or_else(fixed)
    }

    /// The model for inputs of these shapes, if it takes another. `Squeeze` without axes drops a free axis only where that is 1.
    #[doc(hidden)]
    pub fn for_shapes(&self, shapes: &[Vec<usize>], limits: &Limits) -> Result<Option<Self>> {
        let graph = self.graph();
        let axes = graph
            .inputs()
            .iter()
            .zip(shapes)
            .flat_map(|(&id, shape)| graph.value(id).shape.iter().zip(shape));
        let is_refused = |dim: &Dim| {
            let one = Bindings::from_iter(dim.as_symbol().map(|symbol| (symbol.into(), 1)));
            graph
                .guards()
                .iter()
                .any(|guard| guard.holds(&one) == Some(false))
        };
        let ones = Vec::from_iter(
            axes.filter(|&(dim, &size)| size == 1 && is_refused(dim))
                .map(|(dim, _)| dim.clone()),
        );
        if ones.is_empty() {
            return Ok(None);
        }
        let again = self.read_again(&[], ones, limits)?;
        Ok(again.filter(|again| again.graph().guards().len() < graph.guards().len()))
    }

    fn read_again(
        &self,
        names: &[String],
        ones: Vec<Dim>,
        limits: &Limits,
    ) -> Result<Option<Self>> {
        let Some(path) = self.unchanged_file() else {
            return Ok(None);
        };
        let inputs = self
            .inputs()
            .into_iter()
            .map(|input| input.name)
            .chain(names.iter().cloned())
            .collect();
        let mut model = Self::load_for(path, limits, &Given { inputs, ones })?;
        model.path.clone_from(&self.path);
        model.described_as(self).map(Some)
    }

    /// [`Model::with_inputs`], for the names and the shapes of the arrays in a `.npz` file or a folder of those.
    pub fn with_inputs_in(&self, data: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        if self.defaults().is_empty() && self.graph().guards().is_empty() {
            return Ok(self.clone());
        }
        let arrays = data::array_shapes(data.as_ref(), limits)?;
        let model = self.with_inputs(
            &Vec::from_iter(arrays.iter().filter_map(|array| array.0.clone())),
            limits,
        )?;
        let shape = |(at, input): (usize, crate::Port)| {
            let named = arrays
                .iter()
                .find(|array| array.0.as_ref() == Some(&input.name));
            named
                .or(arrays.get(at))
                .map(|array| array.1.clone())
                .unwrap_or_default()
        };
        let shapes = Vec::from_iter(model.inputs().into_iter().enumerate().map(shape));
        Ok(model.for_shapes(&shapes, limits)?.unwrap_or(model))
    }
}
