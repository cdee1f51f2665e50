//! Control flow with several results, from graphs that have an output for each.

use super::Composer;
use crate::error::ensure;
use crate::{Body, DType, Dim, Graph, Op, Result, ValueId};

/// Each item states the types of all.
const MOST_RESULTS: usize = 1024;

type Types = Vec<(DType, Vec<Dim>)>;

fn output_types(graph: &Graph) -> Types {
    let values = graph
        .outputs()
        .iter()
        .map(|output| graph.value(output.value));
    values
        .map(|value| (value.dtype, value.shape.clone()))
        .collect()
}

impl Composer<'_> {
    /// The outputs of the first branch if the condition holds, and else those of the second. Both take `operands`.
    pub fn choose(
        &mut self,
        condition: ValueId,
        operands: &[ValueId],
        branches: &[Graph; 2],
    ) -> Result<Vec<ValueId>> {
        let [types, others] = branches.each_ref().map(output_types);
        ensure!(
            types == others,
            "its branches give other types or shapes, {types:?} and {others:?}"
        );
        let inputs = [&[condition], operands].concat();
        let subgraph =
            |branch| self.subgraph(&inputs, |inner, given| inner.splice(branch, &given[1..]));
        let subgraphs = branches.iter().map(subgraph).collect::<Result<_>>()?;
        let results = self.node(Op::If { subgraphs }, &inputs)?;
        self.unpack(results, &types)
    }

    /// Adds a copy of `graph` on these inputs, and gives its outputs.
    pub fn splice(&mut self, graph: &Graph, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        ensure!(
            inputs.len() == graph.inputs().len(),
            "a subgraph has another number of inputs"
        );
        let mut copies = Vec::new();
        for id in graph.value_ids() {
            copies.push(match graph.inputs().binary_search(&id) {
                Ok(at) => inputs[at],
                Err(_) => self
                    .graph
                    .add_copy(graph, id, &graph.inputs_among(id, &copies))?,
            });
        }
        Ok(graph
            .outputs()
            .iter()
            .map(|output| copies[output.value.index()])
            .collect())
    }

    /// A subgraph on `inputs`, whose result holds the values that `build` gives.
    fn subgraph(
        &self,
        inputs: &[ValueId],
        build: impl FnOnce(&mut Composer, &[ValueId]) -> Result<Vec<ValueId>>,
    ) -> Result<Body> {
        let (mut graph, operands) = self
            .graph
            .start_body(&Body::numbered(inputs.len()), inputs)?;
        let mut inner = graph.compose(self.name, self.module);
        let result = build(&mut inner, &operands).and_then(|results| inner.pack(&results))?;
        graph.add_output("result", result)?;
        Body::with_operands(graph, operands)
    }

    /// A lone value needs no tuple.
    fn pack(&mut self, values: &[ValueId]) -> Result<ValueId> {
        ensure!(
            values.len() <= MOST_RESULTS,
            "it has over {MOST_RESULTS} results"
        );
        match *values {
            [only] => Ok(only),
            _ => self.node(Op::Tuple, values),
        }
    }

    fn unpack(&mut self, packed: ValueId, types: &Types) -> Result<Vec<ValueId>> {
        let item = |index| match types.len() {
            1 => Ok(packed),
            _ => self.node(
                Op::Item {
                    index,
                    types: types.clone(),
                },
                &[packed],
            ),
        };
        (0..types.len()).map(item).collect()
    }
}
