//! A node's inputs, and those that must be known when it is read.

use super::*;

impl Call<'_, '_> {
    pub fn input(&self, position: usize) -> Result<ValueId> {
        (self.optional(position)).map_or_else(|| refuse(format!("input {position} is missing")), Ok)
    }

    pub fn optional(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    /// All the inputs, of which there is at least one.
    pub fn all_inputs(&self) -> Result<Vec<ValueId>> {
        (0..self.inputs.len().max(1))
            .map(|position| self.input(position))
            .collect()
    }

    pub fn shape(&self, id: ValueId) -> Vec<Dim> {
        self.builder.graph.value(id).shape.clone()
    }

    pub fn rank(&self, id: ValueId) -> usize {
        self.builder.graph.value(id).shape.len()
    }

    pub fn dtype(&self, id: ValueId) -> DType {
        self.builder.graph.value(id).dtype
    }

    /// The elements of an input that `what` names, which must be a constant.
    pub fn tensor(&self, id: ValueId, what: &str) -> Result<Tensor> {
        let tensor = self.builder.graph.folded(id);
        tensor.map_or_else(|| refuse(format!("its {what} must be constant")), Ok)
    }

    pub fn floats(&self, id: ValueId, what: &str) -> Result<Vec<f32>> {
        let floats = self.tensor(id, what)?.as_slice().map(Vec::from);
        floats.map_or_else(|| refuse(format!("its {what} must be floats")), Ok)
    }

    /// The integers in an input, which may depend on the sizes of the model's inputs. Any that only a run
    /// can know are sizes that it finds.
    pub fn dims(&mut self, id: ValueId, what: &str) -> Result<Vec<Dim>> {
        self.whole_numbers(id, what, Some(|x| x.measure()))
    }

    /// The one integer in an input.
    pub fn size(&mut self, position: usize, what: &str) -> Result<Dim> {
        match &self.dims(self.input(position)?, what)?[..] {
            [size] => Ok(size.clone()),
            _ => refuse(format!("its {what} must be one number")),
        }
    }

    /// As [`Call::dim_list`], for integers that may be negative.
    pub fn offsets(&mut self, name: &str, position: usize) -> Result<Option<Vec<Dim>>> {
        match self.optional(position) {
            Some(id) => self
                .whole_numbers(id, name, Some(|x| x.measure_signed()))
                .map(Some),
            None => self.dim_list(name, position),
        }
    }

    fn whole_numbers(
        &mut self,
        id: ValueId,
        what: &str,
        measure: Option<for<'t> fn(Term<'t>) -> Result<Dim>>,
    ) -> Result<Vec<Dim>> {
        let Builder {
            graph,
            known,
            limits,
            ..
        } = &mut *self.builder;
        if let Some(measure) = measure.filter(|_| graph.constant(id).is_none()) {
            trace(graph, ([self.name, &self.module], limits), id, &mut |x| {
                known.complete(x, measure, 0).map(|()| Vec::new())
            })?;
        }
        let constant = || {
            graph.folded(id).map(|tensor| Elements {
                numbers: known::numbers(&tensor),
                assumed: Vec::new(),
            })
        };
        let Some(Elements { numbers, assumed }) = known.get(graph, id).or_else(constant) else {
            return refuse(format!(
                "its {what} must follow from constants and shapes alone"
            ));
        };
        for size in assumed {
            self.compose().require(format!("{size} >= 0").parse()?);
        }
        let dims: Option<_> = numbers.iter().map(|n| n.whole().cloned()).collect();
        dims.map_or_else(|| refuse(format!("its {what} must be integers")), Ok)
    }

    pub fn numbers(&mut self, id: ValueId, what: &str) -> Result<Vec<i64>> {
        let numbers: Option<_> = self
            .whole_numbers(id, what, None)?
            .iter()
            .map(Dim::as_number)
            .collect();
        numbers.map_or_else(|| refuse(format!("its {what} must be constant")), Ok)
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as an input.
    pub fn list(&mut self, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(position) {
            Some(id) => self.numbers(id, name).map(Some),
            None => self.ints(name),
        }
    }

    /// As [`Call::list`], for a list that may hold symbols.
    pub fn dim_list(&mut self, name: &str, position: usize) -> Result<Option<Vec<Dim>>> {
        match self.optional(position) {
            Some(id) => self.dims(id, name).map(Some),
            None => Ok((self.ints(name)?).map(|list| list.into_iter().map(Dim::number).collect())),
        }
    }
}
