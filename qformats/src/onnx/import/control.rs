//! Control flow.

use std::collections::BTreeMap;

use qgraph::{Dim, Graph, Tensor, ValueId};

use super::Importer;
use crate::compose::{Formulas, Term};
use crate::onnx::call::{Call, refuse, resolve_axis};
use crate::onnx::nodes::{Node, Subgraph};
use crate::{Error, Result};

fn subgraph<'a>(node: &'a Node, name: &str) -> Result<&'a Subgraph> {
    let found = node.subgraphs.iter().find(|(own, _)| own == name);
    (found.map(|(_, subgraph)| subgraph))
        .ok_or_else(|| Error::damaged(format!("{} lacks its `{name}`", node.operator())))
}

impl<'a> Importer<'a> {
    /// What `build` gives through a call of the node, which reads no attribute.
    fn traced(
        &mut self,
        node: &'a Node,
        seed: ValueId,
        build: Formulas<1>,
    ) -> Result<Vec<ValueId>> {
        Call::new(&mut self.builder, node, Vec::new()).gives_all([seed], build)
    }

    pub(super) fn branch(
        &mut self,
        node: &'a Node,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let branches = [
            subgraph(node, "then_branch")?,
            subgraph(node, "else_branch")?,
        ];
        let condition = inputs
            .first()
            .copied()
            .flatten()
            .ok_or_else(|| Error::damaged("an If has no condition"))?;
        let known = self.builder.size_in(condition);
        if let Some(holds) = known.as_ref().and_then(Dim::as_number) {
            return self.inline(branches[usize::from(holds == 0)], &[], &inputs);
        }
        let operands = self.varying(&inputs[1..]);
        let [a, b] = branches.map(|branch| {
            self.apart(&[], &operands, &inputs, |this, _, inputs| {
                this.inline(branch, &[], inputs)
            })
        });
        let graphs = [a?, b?];
        let ranks = graphs.each_ref().map(|graph| {
            Vec::from_iter(
                graph
                    .outputs()
                    .iter()
                    .map(|it| graph.value(it.value).shape.len()),
            )
        });
        // PyTorch writes `squeeze(axis)` so. The branch must then be the one in which the length is 1.
        if let Some(holds) = known
            .as_ref()
            .filter(|holds| ranks[0] != ranks[1] && !holds.depends_on_data())
        {
            let taken = usize::from(ranks[1] < ranks[0]);
            self.builder
                .graph
                .compose("", "")
                .require(format!("{holds} {} 0", ["!=", "<="][taken]).parse()?);
            return self.inline(branches[taken], &[], &inputs);
        }
        self.traced(node, condition, &|[x]| {
            x.branch(known.clone(), &x.all(&operands), &graphs)
        })
    }

    pub(super) fn repeat(
        &mut self,
        node: &'a Node,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        /// A short loop is written out, so that its layers can be calibrated.
        const SHORT: usize = 8;
        let body = subgraph(node, "body")?;
        let state: Option<Vec<ValueId>> = inputs
            .get(2..body.stored.input.len())
            .and_then(|state| state.iter().copied().collect());
        let state = state
            .filter(|state| state.len() < body.stored.output.len())
            .ok_or_else(|| Error::damaged("a Loop does not fit its body"))?;
        let always = self
            .builder
            .graph
            .add_constant("true", Tensor::scalar(true));
        let starts = inputs[1].is_none_or(|id| self.holds(id));
        let rounds = inputs[0]
            .and_then(|id| self.builder.size_in(id)?.size())
            .filter(|_| starts);
        let unroll = |this: &mut Self| {
            rounds
                .map(|rounds| this.unrolled(node, (rounds, always), &state, &inputs))
                .transpose()
                .map(Option::flatten)
        };
        if rounds <= Some(SHORT)
            && let Some(results) = unroll(self)?
        {
            return Ok(results);
        }
        // Only then can a state change its shape, or be a sequence.
        self.rolled(node, always, &state, &inputs)
            .or_else(|refusal| unroll(self)?.ok_or(refusal))
    }

    fn holds(&mut self, condition: ValueId) -> bool {
        self.builder
            .size_in(condition)
            .is_some_and(|holds| holds.size() > Some(0))
    }

    /// `None` if it may end early.
    fn unrolled(
        &mut self,
        node: &'a Node,
        (rounds, always): (usize, ValueId),
        state: &[ValueId],
        inputs: &[Option<ValueId>],
    ) -> Result<Option<Vec<ValueId>>> {
        let body = subgraph(node, "body")?;
        let (mut state, mut stacks) = (
            state.to_vec(),
            vec![Vec::new(); body.stored.output.len() - 1 - state.len()],
        );
        self.builder
            .limits
            .check_nodes(rounds.saturating_mul(body.nodes.len() + 1))?;
        for round in 0..rounds {
            let number = self
                .builder
                .graph
                .add_constant("round", Tensor::scalar(round as i64));
            let results = self.inline(body, &[&[number, always], &state[..]].concat(), inputs)?;
            if inputs[1].is_some() && !self.holds(results[0]) {
                return Ok(None);
            }
            let (next, rows) = results[1..].split_at(state.len());
            state = next.to_vec();
            stacks
                .iter_mut()
                .zip(rows)
                .for_each(|(stack, &row)| stack.push(row));
        }
        if rounds == 0 && !stacks.is_empty() {
            return Ok(None);
        }
        let stacks = self.traced(node, always, &|[x]| {
            stacks
                .iter()
                .map(|rows| Term::stack(&x.all(rows), 0))
                .collect()
        })?;
        Ok(Some([state, stacks].concat()))
    }

    fn rolled(
        &mut self,
        node: &'a Node,
        always: ValueId,
        state: &[ValueId],
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>> {
        let (body, own) = (subgraph(node, "body")?, state.len());
        let (operands, zero) = (
            self.varying(&inputs[2 + own..]),
            self.builder
                .graph
                .add_constant("round", Tensor::scalar(0i64)),
        );
        let mut never_ends = inputs[1].is_none();
        // It gives the next state, the rows, and last the condition.
        let step = self.apart(
            &[state, &[zero]].concat(),
            &operands,
            inputs,
            |this, given, inputs| {
                let always = this
                    .builder
                    .graph
                    .add_constant("true", Tensor::scalar(true));
                let mut results = this.inline(
                    body,
                    &[&[given[own], always], &given[..own]].concat(),
                    inputs,
                )?;
                never_ends |= this.holds(results[0]) && inputs[1].is_some_and(|id| this.holds(id));
                results.rotate_left(1);
                Ok(results)
            },
        )?;
        let has_rows = step.outputs().len() > own + 1;
        let most = match inputs[0].filter(|_| never_ends && has_rows) {
            Some(id) => Some(
                Dim::product(
                    &Call::new(&mut self.builder, node, Vec::new()).dims(id, "number of rounds")?,
                )?
                .greater(&0.into())?,
            ),
            None => None,
        };
        self.traced(node, always, &|[always]| {
            let (state, operands) = (always.all(state), always.all(&operands));
            let count = match &most {
                Some(most) => most.clone(),
                None => {
                    let scalar =
                        |at: usize| always.maybe(inputs[at]).map(|it| it.reshape(Vec::new()));
                    let carried =
                        [&state[..], &[always.of(zero), scalar(1).unwrap_or(always)]].concat();
                    let operands = [
                        &[scalar(0).unwrap_or(always.of(zero).like(i64::MAX))],
                        &operands[..],
                    ]
                    .concat();
                    let all = [&carried[..], &operands].concat();
                    let goes_on = always.subgraph(&all, &|given| {
                        Ok(vec![given[own].lt(given[own + 2]) & given[own + 1]])
                    })?;
                    let next = always.subgraph(&all, &|given| {
                        let results = given[0]
                            .splice(&step, &[&given[..=own], &given[own + 3..]].concat())?;
                        let holds = if never_ends {
                            given[own + 1]
                        } else {
                            results[results.len() - 1].reshape(Vec::new())
                        };
                        Ok([&results[..own], &[given[own] + 1, holds]].concat())
                    })?;
                    let last = always.repeat(&carried, &operands, [&goes_on, &next])?;
                    if !has_rows {
                        return Ok(last[..own].to_vec());
                    }
                    // The rows need room, so the rounds are counted first and then run again.
                    last[own].measure()?
                }
            };
            always.collect(&count, &state, &operands, &step)
        })
    }

    pub(super) fn scan(
        &mut self,
        node: &'a Node,
        inputs: Vec<Option<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let body = subgraph(node, "body")?;
        let given: Option<Vec<ValueId>> = inputs
            .get(..body.stored.input.len())
            .and_then(|given| given.iter().copied().collect());
        let mut call = Call::new(&mut self.builder, node, Vec::new());
        let scanned = usize::try_from(call.int("num_scan_inputs", 0)?).unwrap_or(0);
        let Some(given) =
            given.filter(|given| node.opset >= 9 && (1..=given.len()).contains(&scanned))
        else {
            return refuse("it needs opset 9 or later, and an input to go through");
        };
        let (state, own) = (&given[..given.len() - scanned], given.len() - scanned);
        let mut list = |name| {
            call.ints(name).map(|list| {
                move |at: usize| {
                    list.as_ref()
                        .and_then(|list| list.get(at).copied())
                        .unwrap_or(0)
                }
            })
        };
        let (input_axis, is_reversed) = (list("scan_input_axes")?, list("scan_input_directions")?);
        let (output_axis, goes_backwards) =
            (list("scan_output_axes")?, list("scan_output_directions")?);
        let rows = call.gives_all([given[0]], &|[x]| {
            let lead = |(at, all): (usize, Term<'_>)| {
                let all = x
                    .of(all.id)
                    .moved(resolve_axis(input_axis(at), all.rank())?, 0);
                Ok(if is_reversed(at) != 0 {
                    all.flip(0)
                } else {
                    all
                })
            };
            x.all(&given[own..])
                .into_iter()
                .enumerate()
                .map(lead)
                .collect()
        })?;
        let examples = call.gives_all([given[0]], &|[x]| {
            x.all(&rows).into_iter().map(|all| all.at(0, 0)).collect()
        })?;
        let operands = self.varying(&inputs[given.len()..]);
        let step = self.apart(
            &[state, &examples].concat(),
            &operands,
            &inputs,
            |this, given, inputs| this.inline(body, given, inputs),
        )?;
        self.traced(node, given[0], &|[x]| {
            let mut results = Term::collect_rows(
                &x.all(state),
                &x.all(&[&rows[..], &operands].concat()),
                scanned,
                &step,
            )?;
            for (at, stack) in results.iter_mut().skip(own).enumerate() {
                *stack = if goes_backwards(at) != 0 {
                    stack.flip(0)
                } else {
                    *stack
                }
                .moved(0, resolve_axis(output_axis(at), stack.rank())?);
            }
            Ok(results)
        })
    }

    /// Adds a subgraph's nodes to the present graph, on its own `arguments` and its node's `inputs`.
    fn inline(
        &mut self,
        subgraph: &'a Subgraph,
        arguments: &[ValueId],
        inputs: &[Option<ValueId>],
    ) -> Result<Vec<ValueId>> {
        let Subgraph {
            stored,
            nodes,
            captured,
        } = subgraph;
        let own = stored
            .input
            .iter()
            .map(|input| &*input.name)
            .zip(arguments.iter().copied());
        let captured = captured
            .iter()
            .filter_map(|(name, &at)| Some((&**name, inputs[at]?)));
        let results = stored.output.iter().map(|output| &*output.name).collect();
        let results = self.scoped((nodes, &stored.initializer), own.chain(captured), results)?;
        results.map_or_else(|| refuse("an operator in it is refused"), Ok)
    }

    /// Those of some values that only a run can know, each once.
    fn varying(&mut self, values: &[Option<ValueId>]) -> Vec<ValueId> {
        let mut all = Vec::from_iter(values.iter().flatten().copied());
        all.sort_unstable();
        all.dedup();
        all.retain(|&id| {
            self.builder.graph.constant(id).is_none() && self.builder.sizes_in(id).is_none()
        });
        all
    }

    /// A graph with an input like each of `own` and of `operands`, and the outputs that `build` gives. That gets the
    /// former inputs, and what stands for each of `outer` there.
    fn apart(
        &mut self,
        own: &[ValueId],
        operands: &[ValueId],
        outer: &[Option<ValueId>],
        build: impl FnOnce(&mut Self, &[ValueId], &[Option<ValueId>]) -> Result<Vec<ValueId>>,
    ) -> Result<Graph> {
        if own
            .iter()
            .chain(outer.iter().flatten())
            .any(|id| self.builder.known.sequences.contains_key(id))
        {
            return refuse("it carries a sequence whose length only a run can know");
        }
        let (mut graph, mut copies) = (self.builder.graph.nested(), BTreeMap::new());
        for (at, &id) in own.iter().chain(operands).enumerate() {
            let value = self.builder.graph.value(id);
            let input =
                graph.add_input(&format!("operand.{at}"), value.dtype, value.shape.clone())?;
            copies.extend((at >= own.len()).then_some((id, input)));
        }
        for &id in outer.iter().flatten() {
            let (sizes, value) = (self.builder.sizes_in(id), self.builder.graph.value(id));
            let copy = match (&value.constant, sizes) {
                _ if copies.contains_key(&id) => continue,
                (Some(tensor), _) => graph.add_constant(&value.name, tensor.clone()),
                (_, Some(sizes)) => graph.compose(&value.name, "").sizes(&sizes, &value.shape)?,
                _ => continue,
            };
            copies.insert(id, copy);
        }
        let (inputs, outer) = (
            graph.inputs()[..own.len()].to_vec(),
            Vec::from_iter(outer.iter().map(|id| copies.get(&(*id)?).copied())),
        );
        let waiting = self.builder.set_aside(graph);
        let results = build(self, &inputs, &outer).and_then(|results| {
            match results
                .iter()
                .any(|id| self.builder.known.sequences.contains_key(id))
            {
                true => refuse("it gives a sequence whose length only a run can know"),
                false => Ok(results),
            }
        });
        let mut graph = self.builder.resume(waiting);
        for (at, result) in results?.into_iter().enumerate() {
            graph.add_output(&at.to_string(), result)?;
        }
        // Nothing would check them there.
        (self.builder.graph.guards_mut()).extend(
            graph
                .guards_mut()
                .drain(..)
                .filter(|guard| !guard.is_declared()),
        );
        Ok(qgraph::prune(&graph)?)
    }
}
