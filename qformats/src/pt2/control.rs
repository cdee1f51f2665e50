//! Operators that take graphs: blocks under a mode, branches and loops.

use qgraph::{Graph, ValueId};

use super::call::{Binding, Scope};
use super::import::Importer;
use super::memory::Place;
use super::schema::{self, Argument, Node};
use crate::compose::{Term, refuse};
use crate::{Error, Result};

impl<'a> Importer<'a> {
    /// `None` if the operator is unknown.
    pub fn higher_order(
        &mut self,
        name: &str,
        node: &'a Node,
        place: Place<'a>,
        scope: &Scope<'a>,
    ) -> Result<Option<Vec<Binding>>> {
        let arguments = Vec::from_iter(node.inputs.iter().map(|input| &input.arg));
        let results = match (name, &arguments[..]) {
            // Either mode leaves the operators as they are, and floats of any width are computed in f32.
            ("wrap_with_set_grad_enabled", [_, Argument::Graph { graph }, operands @ ..])
            | ("wrap_with_autocast", [_, _, _, _, Argument::Graph { graph }, operands @ ..]) => {
                return self.inline(graph, &bindings(scope, operands)?).map(Some);
            }
            (
                "cond",
                [
                    condition,
                    Argument::Graph { graph: a },
                    Argument::Graph { graph: b },
                    operands @ ..,
                ],
            ) => {
                let operands = bindings(scope, operands)?;
                let condition = match (condition, &bindings(scope, &[condition])?[..]) {
                    (Argument::Bool(holds), _) => Binding::Size(usize::from(*holds).into()),
                    (_, [only]) => only.clone(),
                    _ => return refuse("its condition is not one bool"),
                };
                let (known, condition) = match condition {
                    Binding::Size(holds) if holds.size().is_some() => {
                        return self
                            .inline(if holds.size() == Some(0) { b } else { a }, &operands)
                            .map(Some);
                    }
                    Binding::Size(holds) => (
                        Some(holds.clone()),
                        self.memory.compose(place, |graph| graph.size(&holds))?,
                    ),
                    tensor => (None, self.values(place, &[tensor])?[0]),
                };
                let (branches, inputs) = (
                    [
                        self.apart(place, a, &operands)?,
                        self.apart(place, b, &operands)?,
                    ],
                    self.inputs(place, &operands)?,
                );
                self.memory.trace(place, condition, &mut |x| {
                    x.cast(qgraph::DType::Bool)
                        .branch(known.clone(), &x.all(&inputs), &branches)
                })?
            }
            (
                "while_loop",
                [
                    Argument::Graph { graph: condition },
                    Argument::Graph { graph: step },
                    state @ Argument::Tensors(_),
                    operands @ ..,
                ],
            ) => {
                let (state, operands) = (bindings(scope, &[state])?, bindings(scope, operands)?);
                let all = [&state[..], &operands].concat();
                let graphs = [
                    self.apart(place, condition, &all)?,
                    self.apart(place, step, &all)?,
                ];
                let (state, inputs) = (self.values(place, &state)?, self.inputs(place, &operands)?);
                let seed = *state
                    .first()
                    .ok_or_else(|| Error::damaged("its loop has no state"))?;
                self.memory.trace(place, seed, &mut |x| {
                    x.repeat(&x.all(&state), &x.all(&inputs), graphs.each_ref())
                })?
            }
            ("scan", [Argument::Graph { graph }, state, rows, operands @ ..]) => self.scan(
                place,
                graph,
                [
                    bindings(scope, &[state])?,
                    bindings(scope, &[rows])?,
                    bindings(scope, operands)?,
                ],
            )?,
            ("map_impl", [Argument::Graph { graph }, rows, operands @ ..]) => self.scan(
                place,
                graph,
                [
                    Vec::new(),
                    bindings(scope, &[rows])?,
                    bindings(scope, operands)?,
                ],
            )?,
            _ => return Ok(None),
        };
        Ok(Some(
            results
                .into_iter()
                .map(|value| Binding::Tensor(self.memory.fresh(value)))
                .collect(),
        ))
    }

    /// `step` takes the state, one row of each of `rows`, and the operands.
    fn scan(
        &mut self,
        place: Place<'a>,
        step: &'a schema::Graph,
        [state, rows, operands]: [Vec<Binding>; 3],
    ) -> Result<Vec<ValueId>> {
        let (first, rows) = (self.values(place, &state)?, self.values(place, &rows)?);
        let seed = *rows
            .first()
            .ok_or_else(|| Error::damaged("it has nothing to go through"))?;
        let examples = self.memory.trace(place, seed, &mut |x| {
            x.all(&rows).into_iter().map(|all| all.at(0, 0)).collect()
        })?;
        let examples = Vec::from_iter(
            examples
                .into_iter()
                .map(|value| Binding::Tensor(self.memory.fresh(value))),
        );
        let step = self.apart(place, step, &[&state[..], &examples, &operands].concat())?;
        let inputs = [rows.clone(), self.inputs(place, &operands)?].concat();
        self.memory.trace(place, seed, &mut |x| {
            Term::collect_rows(&x.all(&first), &x.all(&inputs), rows.len(), &step)
        })
    }

    fn values(&mut self, place: Place<'a>, bindings: &[Binding]) -> Result<Vec<ValueId>> {
        let read = |binding: &Binding| match binding {
            Binding::Tensor(slot) => self.memory.read(place, *slot),
            _ => refuse("it carries something that is not a real tensor"),
        };
        bindings.iter().map(read).collect()
    }

    /// Those of all but the sizes, which a subgraph knows by their symbols.
    fn inputs(&mut self, place: Place<'a>, bindings: &[Binding]) -> Result<Vec<ValueId>> {
        self.values(
            place,
            &Vec::from_iter(
                bindings
                    .iter()
                    .filter(|it| !matches!(it, Binding::Size(_)))
                    .cloned(),
            ),
        )
    }

    /// Adds the nodes of `graph` to the present one.
    fn inline(&mut self, graph: &'a schema::Graph, operands: &[Binding]) -> Result<Vec<Binding>> {
        let mut inner = Scope::new(graph);
        for (parameter, operand) in graph.inputs.iter().flat_map(Argument::names).zip(operands) {
            inner.bind(parameter, operand.clone());
        }
        self.run(&mut inner)?;
        bindings(&inner, &Vec::from_iter(&graph.outputs))
    }

    /// `graph` on its own, with the [`Importer::inputs`] of these operands.
    fn apart(
        &mut self,
        place: Place<'a>,
        graph: &'a schema::Graph,
        operands: &[Binding],
    ) -> Result<Graph> {
        self.memory.limits.check_body_depth(self.depth + 1)?;
        let inputs = self
            .inputs(place, operands)?
            .into_iter()
            .map(|id| self.memory.graph.value(id).clone());
        let mut inputs = Vec::from_iter(inputs).into_iter().enumerate();
        let outer = self.memory.set_aside();
        self.depth += 1;
        let mut build = || {
            let mut own = operands.to_vec();
            for (operand, (at, like)) in own
                .iter_mut()
                .filter(|it| !matches!(it, Binding::Size(_)))
                .zip(&mut inputs)
            {
                let input = self.memory.graph.add_input(
                    &format!("operand.{at}"),
                    like.dtype,
                    like.shape,
                )?;
                *operand = Binding::Tensor(self.memory.frozen(input));
            }
            let results = self.inline(graph, &own)?;
            for (at, result) in self.values(place, &results)?.into_iter().enumerate() {
                self.memory.graph.add_output(&at.to_string(), result)?;
            }
            Ok::<_, Error>(())
        };
        let outcome = build();
        self.depth -= 1;
        let graph = self.memory.resume(outer);
        outcome.and_then(|()| Ok(qgraph::prune(&graph)?))
    }
}

fn bindings(scope: &Scope<'_>, arguments: &[&Argument]) -> Result<Vec<Binding>> {
    let names = arguments.iter().flat_map(|argument| argument.names());
    names.map(|name| scope.get(name).cloned()).collect()
}
