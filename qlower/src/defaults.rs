//! Giving values to ONNX inputs that have a default.

use std::collections::BTreeSet;
use std::path::Path;

use qformats::Limits;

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
        let path = self.unchanged_file().ok_or_else(fixed)?;
        let inputs = self.inputs().into_iter().map(|input| input.name);
        let given = Vec::from_iter(inputs.chain(names.iter().cloned()));
        let mut model = Self::load_with_inputs(path, limits, &given)?;
        if model.defaults().contains(first) {
            return Err(fixed());
        }
        model.path.clone_from(&self.path);
        match self.preprocessing() {
            Some(preprocessing) => model.with_preprocessing(&preprocessing),
            None => Ok(model),
        }
    }

    /// [`Model::with_inputs`], for the names of the arrays in a `.npz` file or a folder of those.
    pub fn with_inputs_in(&self, data: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        match self.defaults().is_empty() {
            true => Ok(self.clone()),
            false => self.with_inputs(&data::array_names(data.as_ref(), limits)?, limits),
        }
    }
}
