//! Control flow with several results, from graphs that have an output for each.

use std::collections::BTreeMap;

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

    /// The state after `step` has been applied as long as `condition` holds. Both take the state and `operands`.
    pub fn repeat(
        &mut self,
        state: &[ValueId],
        operands: &[ValueId],
        [condition, step]: [&Graph; 2],
    ) -> Result<Vec<ValueId>> {
        let (types, inputs) = (self.types(state), [&[self.pack(state)?], operands].concat());
        let condition = self.subgraph(&inputs, |inner, given| {
            inner.on_state(condition, given, &types)
        })?;
        let subgraphs = vec![condition, self.step(step, &inputs, &types)?];
        let last = self.node(Op::While { subgraphs }, &inputs)?;
        self.unpack(last, &types)
    }

    /// The states after each of `count` rounds of `step`, which takes the state, the round's number and `operands`.
    pub fn scan(
        &mut self,
        count: Dim,
        state: &[ValueId],
        operands: &[ValueId],
        step: &Graph,
    ) -> Result<Vec<ValueId>> {
        let first = [self.pack(state)?, self.size(&Dim::number(0))?];
        let (types, inputs) = (self.types(state), [&first, operands].concat());
        let subgraphs = vec![self.step(step, &inputs, &types)?];
        let all = self.node(Op::Scan { count, subgraphs }, &inputs)?;
        self.unpack(all, &types)
    }

    fn types(&self, values: &[ValueId]) -> Types {
        values
            .iter()
            .map(|&id| (self.graph.value(id).dtype, self.shape(id)))
            .collect()
    }

    /// The outputs of a graph that takes the items of the first of `inputs`, and the others.
    fn on_state(
        &mut self,
        graph: &Graph,
        inputs: &[ValueId],
        types: &Types,
    ) -> Result<Vec<ValueId>> {
        let state = self.unpack(inputs[0], types)?;
        self.splice(graph, &[&state, &inputs[1..]].concat())
    }

    fn step(&self, step: &Graph, inputs: &[ValueId], types: &Types) -> Result<Body> {
        let next = output_types(step);
        ensure!(
            next == *types,
            "a round changes its state from {types:?} to {next:?}"
        );
        self.subgraph(inputs, |inner, given| inner.on_state(step, given, types))
    }

    /// Adds a copy of `graph` on these inputs, and gives its outputs.
    pub fn splice(&mut self, graph: &Graph, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        ensure!(
            inputs.len() == graph.inputs().len(),
            "a subgraph has another number of inputs"
        );
        let (mut copies, mut renamed) = (Vec::new(), BTreeMap::new());
        for (id, value) in graph.value_ids().zip(graph.values()) {
            copies.push(
                match (graph.inputs().binary_search(&id), graph.producer(id)) {
                    (Ok(at), _) => inputs[at],
                    (_, None) => self.graph.add_like(&value.name, value)?,
                    (_, Some(node)) => {
                        renamed.extend(
                            node.op
                                .found_symbol()
                                .map(|symbol| (symbol, self.graph.unused_symbol())),
                        );
                        let mut op = node.op.clone();
                        for size in op.dims_mut().into_iter().filter(|_| !renamed.is_empty()) {
                            *size = size.substitute(&|symbol| renamed.get(symbol).cloned())?;
                        }
                        self.graph.add_node(
                            &value.name,
                            &node.module,
                            op,
                            &graph.inputs_among(id, &copies),
                        )?
                    }
                },
            );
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
