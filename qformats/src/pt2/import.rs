//! Walks an exported program, and builds the graph.

use std::collections::BTreeSet;

use qgraph::{Graph, Tensor, ValueId};

use super::call::{Binding, Call, Scope};
use super::guards::{self, Slices};
use super::memory::{Memory, Place};
use super::problems;
use super::schema::{self, Argument, InputSpec, Node, OutputSpec, Program, Size};
use super::sizes::Symbols;
use super::translation::{self, Form, Made};
use super::weights::Weights;
use super::{custom, liveness, nesting, own, signature};
use crate::error::printable;
use crate::problems::Problems;
use crate::{Error, ErrorKind, Limits, Result};

pub(super) fn import<'a>(
    program: &'a Program,
    weights: Weights<'a>,
    limits: &'a Limits,
) -> Result<Graph> {
    let module = &program.graph_module;
    let mut importer = Importer {
        memory: Memory::new(weights, limits),
        symbols: Symbols::default(),
        problems: Problems::default(),
    };
    let mut scope = Scope::new(&module.graph);
    importer.add_inputs(module, &mut scope)?;
    importer.memory.slices = Slices::new(&module.graph, &importer.symbols, limits);
    importer.run(&mut scope)?;
    importer.problems.into_result()?;
    add_outputs(module, &scope, &mut importer.memory)?;
    nesting::record(module, &mut importer.memory.graph);
    let sizes = (&importer.symbols, &importer.memory.slices);
    guards::record(program, sizes, &mut importer.memory.graph, limits)?;
    let offsets = super::offsets::find(&scope, &mut importer.memory);
    let graph = qgraph::prune(&crate::remainder::add(importer.memory.graph, offsets)?)?;
    let has_subclass = (module.graph.nodes.iter())
        .any(|node| node.operator().starts_with("export.access_subclass"));
    Ok(qgraph::restate_quantization(graph, has_subclass)?)
}

struct Importer<'a> {
    memory: Memory<'a>,
    symbols: Symbols,
    problems: Problems,
}

impl<'a> Importer<'a> {
    fn add_inputs(&mut self, module: &'a schema::GraphModule, scope: &mut Scope<'a>) -> Result<()> {
        let argument_names = signature::argument_names(module);
        let ignored = nesting::ignored_inputs(module);
        let unread = liveness::unread_state(module);
        for spec in &module.signature.input_specs {
            match spec {
                // As a copy, which may be changed.
                InputSpec::Weight { arg, name } if unread.contains(name.as_str()) => {
                    let weight = self.memory.weight(name);
                    scope.bind(
                        &arg.name,
                        Binding::Tensor(self.memory.copy(Place { name, module: "" }, weight)?),
                    )
                }
                InputSpec::Weight { arg, name } => {
                    scope.bind(&arg.name, Binding::Tensor(self.memory.weight(name)))
                }
                InputSpec::UserInput {
                    arg: Argument::Tensor(input),
                } if ignored.contains(input.name.as_str()) => {}
                InputSpec::UserInput {
                    arg: Argument::Tensor(input),
                } => {
                    let name = argument_names
                        .get(&input.name)
                        .copied()
                        .unwrap_or(&input.name);
                    let meta = scope.meta(&input.name)?;
                    let value = self
                        .symbols
                        .input_shape(name, meta, self.memory.limits)
                        .and_then(|shape| {
                            Ok(self.memory.graph.add_input(
                                name,
                                meta.dtype.element()?.dtype(),
                                shape,
                            )?)
                        });
                    let value = value.map_err(|error| error.within(format!("input `{name}`")))?;
                    scope.bind(&input.name, Binding::Tensor(self.memory.fresh(value)));
                }
                InputSpec::UserInput { arg } => {
                    if let Some(name) = arg.names().first() {
                        let problem = "it is a number that varies; make it a tensor, or export with a fixed value";
                        return Err(Error::unsupported(problem).within(format!("input `{name}`")));
                    }
                }
                InputSpec::ConstantInput { .. } | InputSpec::Other(_) => {}
            }
        }
        Ok(())
    }

    /// Goes on past what is unsupported, so that one message can list it all.
    fn run(&mut self, scope: &mut Scope<'a>) -> Result<()> {
        self.memory.limits.check_nodes(scope.source.nodes.len())?;
        let live = liveness::analyse(scope.source);
        for node in live.nodes {
            let results: Vec<&str> = node.outputs.iter().flat_map(Argument::names).collect();
            let place = Place {
                name: results.first().copied().unwrap_or("node"),
                module: node.module(),
            };
            let made = if node.operator() == "higher_order.wrap_with_set_grad_enabled" {
                Some(self.inline(node, scope))
            } else if node.operator() == "higher_order.out_dtype" {
                Some(self.single(node, place, scope, |call, _| {
                    translation::simulated::out_dtype(call)
                }))
            } else if let Some(translate) = own::find(node) {
                Some(self.single(node, place, scope, |call, _| translate(call)))
            } else if let Some(name) =
                custom::name(node).filter(|_| translation::find(node.operator()).is_none())
            {
                Some(self.single(node, place, scope, |call, symbols| {
                    custom::translate(call, &name, symbols)
                }))
            } else {
                translation::find(node.operator())
                    .map(|form| self.translate(node, form, place, scope))
            };
            match made.map(|made| self.bind_results(&results, made?, &live.used, scope)) {
                Some(Ok(())) => continue,
                None => problems::add(
                    &mut self.problems,
                    node,
                    place.name,
                    problems::control_flow(node),
                ),
                Some(Err(error)) => match error.kind() {
                    ErrorKind::Unsupported => problems::add(
                        &mut self.problems,
                        node,
                        place.name,
                        Some(error.to_string()),
                    ),
                    // An operand is missing because the node that makes it was refused.
                    ErrorKind::Damaged if !self.problems.is_empty() => {}
                    ErrorKind::Damaged => {
                        return Err(error.within(format!("node `{}`", place.name)));
                    }
                    _ => return Err(error),
                },
            }
            for name in results {
                if let Ok(binding) = self.stand_in(name, scope) {
                    scope.bind(name, binding);
                }
            }
        }
        Ok(())
    }

    fn translate(
        &mut self,
        node: &'a Node,
        form: Form,
        place: Place<'a>,
        scope: &Scope<'a>,
    ) -> Result<Vec<Binding>> {
        let mut call = Call {
            node,
            place,
            scope,
            memory: &mut self.memory,
        };
        let slots = match (form.translate)(&mut call)? {
            Made::Size(size) => return Ok(vec![Binding::Size(size)]),
            Made::Bindings(bindings) => return Ok(bindings),
            Made::Values(values) => values
                .into_iter()
                .map(|value| self.memory.fresh(value))
                .collect(),
            Made::Value(value) if form.in_place => {
                let target = call.input_slot()?;
                let before = call.input()?;
                let (before, after) = (
                    self.memory.graph.value(before),
                    self.memory.graph.value(value),
                );
                if (before.dtype, &before.shape) != (after.dtype, &after.shape) {
                    return Err(Error::unsupported(
                        "in place, it would change the tensor's type or shape",
                    ));
                }
                self.memory.write(place, target, value)?;
                vec![target]
            }
            Made::Value(value) => vec![self.memory.fresh(value)],
            Made::Copy => {
                let original = call.input_slot()?;
                vec![self.memory.copy(place, original)?]
            }
            Made::Views(views) => {
                let base = call.input_slot()?;
                let view = |steps: Vec<_>| {
                    let slot = steps
                        .into_iter()
                        .try_fold(base, |slot, op| self.memory.view(place, slot, op))?;
                    if form.copies {
                        self.memory.copy(place, slot)
                    } else {
                        Ok(slot)
                    }
                };
                views.into_iter().map(view).collect::<Result<_>>()?
            }
        };
        Ok(slots.into_iter().map(Binding::Tensor).collect())
    }

    /// An operator that is not PyTorch's, and gives one new tensor.
    fn single(
        &mut self,
        node: &'a Node,
        place: Place<'a>,
        scope: &Scope<'a>,
        translate: impl FnOnce(&mut Call<'_, 'a>, &Symbols) -> Result<ValueId>,
    ) -> Result<Vec<Binding>> {
        let mut call = Call {
            node,
            place,
            scope,
            memory: &mut self.memory,
        };
        let value = translate(&mut call, &self.symbols)?;
        Ok(vec![Binding::Tensor(self.memory.fresh(value))])
    }

    /// A `with torch.no_grad()` block: a graph of its own, followed by its operands.
    fn inline(&mut self, node: &'a Node, outer: &Scope<'a>) -> Result<Vec<Binding>> {
        let mut arguments = node.inputs.iter().map(|input| &input.arg).skip(1);
        let Some(Argument::Graph { graph }) = arguments.next() else {
            return Err(Error::damaged("its graph is missing"));
        };
        let mut inner = Scope::new(graph);
        for (parameter, argument) in graph.inputs.iter().zip(arguments) {
            for (parameter, argument) in parameter.names().into_iter().zip(argument.names()) {
                inner.bind(parameter, outer.get(argument)?.clone());
            }
        }
        self.run(&mut inner)?;
        graph
            .outputs
            .iter()
            .flat_map(Argument::names)
            .map(|name| inner.get(name).cloned())
            .collect()
    }

    fn bind_results(
        &mut self,
        names: &[&'a str],
        made: Vec<Binding>,
        used: &BTreeSet<&str>,
        scope: &mut Scope<'a>,
    ) -> Result<()> {
        if names
            .iter()
            .skip(made.len())
            .any(|name| used.contains(name))
        {
            return Err(Error::unsupported("only its first result is supported"));
        }
        for (name, binding) in names.iter().zip(made) {
            self.check_result(name, &binding, scope)?;
            scope.bind(name, binding);
        }
        Ok(())
    }

    /// PyTorch recorded each result's type and shape. A translation that disagrees is refused.
    fn check_result(&self, name: &str, binding: &Binding, scope: &Scope<'a>) -> Result<()> {
        let Binding::Tensor(slot) = binding else {
            return Ok(());
        };
        let (Some(value), Ok(meta)) = (self.memory.last_value(*slot), scope.meta(name)) else {
            return Ok(());
        };
        let differs = |(ours, theirs): (&qgraph::Dim, &Size)| matches!((ours.as_number(), theirs), (Some(ours), Size::Int(theirs)) if ours != *theirs);
        let element = meta.dtype.element()?;
        if value.dtype != element.dtype() {
            return Err(Error::unsupported(format!(
                "a result of type {} is not supported",
                element.name()
            )));
        }
        if value.shape.len() != meta.sizes.len() || value.shape.iter().zip(&meta.sizes).any(differs)
        {
            return Err(Error::unsupported(format!(
                "the shape that the file records is not {:?}",
                value.shape
            )));
        }
        Ok(())
    }

    /// A value of the recorded type and shape, to go on with after a refusal.
    fn stand_in(&mut self, name: &str, scope: &Scope<'a>) -> Result<Binding> {
        let meta = scope.meta(name)?;
        let shape = self.symbols.shape(meta, self.memory.limits)?;
        let name = format!("refused {}", self.memory.graph.values().len());
        let value = self
            .memory
            .graph
            .add_input(&name, meta.dtype.element()?.dtype(), shape)?;
        Ok(Binding::Tensor(self.memory.fresh(value)))
    }
}

fn add_outputs(
    module: &schema::GraphModule,
    scope: &Scope<'_>,
    memory: &mut Memory<'_>,
) -> Result<()> {
    let (mut results, unread) = (Vec::new(), liveness::unread_state(module));
    for spec in &module.signature.output_specs {
        match spec {
            OutputSpec::UserOutput { arg } => results.push(arg),
            OutputSpec::StateMutation { name, .. } if unread.contains(name.as_str()) => {}
            // A frozen observer gives its state back.
            OutputSpec::StateMutation { arg, name }
                if memory.holds_weight(scope.slot(&arg.name)?, name) => {}
            OutputSpec::StateMutation { name, .. } => return Err(problems::changes_state(name)),
            OutputSpec::Other(_) => {}
        }
    }
    for (name, result) in signature::output_names(module, results.len())
        .iter()
        .zip(results)
    {
        let mut constant = |tensor| Some(memory.graph.add_constant(name, tensor));
        let value = match result {
            Argument::None(_) => continue,
            Argument::Int(number) => constant(Tensor::scalar(*number)),
            Argument::Bool(flag) => constant(Tensor::scalar(*flag)),
            Argument::Float(number) => number
                .value()
                .and_then(|number| constant(Tensor::scalar(number as f32))),
            Argument::Tensor(tensor) => {
                Some(memory.read(Place { name, module: "" }, scope.slot(&tensor.name)?)?)
            }
            _ => None,
        };
        let value = value.ok_or_else(|| {
            Error::unsupported(format!(
                "the result `{}` is not a tensor; return tensors only",
                printable(name)
            ))
        })?;
        memory.graph.add_output(name, value)?;
    }
    if memory.graph.outputs().is_empty() {
        return Err(Error::unsupported(
            "the model returns no tensor; check that its `forward` has a `return`",
        ));
    }
    Ok(())
}
