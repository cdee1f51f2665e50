//! Walks an exported program, and builds the graph.

use std::collections::BTreeSet;
use std::mem::take;

use qgraph::{DType, Graph, Op, Tensor, ValueId};

use super::call::{Binding, Call, Reading, Scope};
use super::guards::{self, Slices};
use super::memory::{Memory, Place, Step};
use super::problems;
use super::schema::{self, Argument, InputSpec, Node, OutputSpec, Program, Size};
use super::sizes::Symbols;
use super::state::Buffers;
use super::translation::{self, Form, Made, complex};
use super::weights::Weights;
use super::{custom, liveness, nesting, own, signature};
use crate::error::printable;
use crate::problems::Problems;
use crate::{Error, ErrorKind, Limits, Result};

/// A walk that fails may not have come to every write.
const MOST_WALKS: usize = 4;

pub(super) fn import<'a>(
    program: &'a Program,
    weights: &dyn Fn() -> Result<Weights<'a>>,
    limits: &'a Limits,
) -> Result<Graph> {
    // Only a walk shows which buffers are written, since that may be done through views.
    let mut buffers = BTreeSet::new();
    for _ in 0..MOST_WALKS {
        let mut importer = Importer {
            memory: Memory::new(weights()?, limits),
            depth: 0,
            symbols: Symbols::default(),
            problems: Problems::default(),
            buffers: Buffers::default(),
        };
        let graph = walk(program, &mut importer, &buffers);
        if importer.memory.changed.is_empty() {
            return graph;
        }
        buffers.append(&mut importer.memory.changed);
    }
    Err(Error::unsupported(
        "it changes buffers in a way that cannot be followed; pass the state in and out",
    ))
}

/// The graph, in which `buffers` are state.
fn walk<'a>(
    program: &'a Program,
    importer: &mut Importer<'a>,
    buffers: &BTreeSet<&str>,
) -> Result<Graph> {
    let (module, limits) = (&program.graph_module, importer.memory.limits);
    let mut scope = Scope::new(&module.graph);
    importer.add_inputs(module, &mut scope)?;
    for spec in &module.signature.input_specs {
        if let InputSpec::Weight { arg, name } = spec
            && buffers.contains(name.as_str())
        {
            let slot = importer.buffers.add(name, &mut importer.memory)?;
            scope.bind(&arg.name, Binding::Tensor(slot));
        }
    }
    importer.memory.slices = Slices::new(&module.graph, &importer.symbols, limits);
    importer.memory.examples = importer.symbols.examples().clone();
    let natural =
        (program.range_constraints.iter()).filter(|(_, range)| range.min_val.as_i64() >= Some(0));
    importer.memory.natural = natural.map(|(symbol, _)| symbol.as_str()).collect();
    importer.run(&mut scope)?;
    take(&mut importer.problems).into_result()?;
    add_outputs(module, &scope, importer)?;
    nesting::record(module, &mut importer.memory.graph);
    let sizes = (&importer.symbols, &importer.memory.slices);
    guards::record(program, sizes, &mut importer.memory.graph, limits)?;
    let offsets = super::offsets::find(&scope, &mut importer.memory);
    let state = take(&mut importer.buffers).finish(&mut importer.memory)?;
    let mut graph = qgraph::prune(&crate::remainder::add(
        take(&mut importer.memory.graph),
        offsets,
    )?)?;
    if !state.is_empty() {
        graph = graph.with_state(state)?;
    }
    let has_subclass = (module.graph.nodes.iter())
        .any(|node| node.operator().starts_with("export.access_subclass"));
    Ok(qgraph::restate_quantization(graph, has_subclass)?)
}

pub(super) struct Importer<'a> {
    pub memory: Memory<'a>,
    /// The subgraphs around the present node.
    pub depth: usize,
    symbols: Symbols,
    problems: Problems,
    buffers: Buffers<'a>,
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
                    let slot = self.memory.weight(name);
                    let binding = match scope
                        .meta(&arg.name)
                        .is_ok_and(|meta| meta.dtype.is_complex())
                    {
                        true => complex::split(
                            &mut self.memory,
                            Place {
                                name: &arg.name,
                                module: "",
                            },
                            slot,
                        )?,
                        false => Binding::Tensor(slot),
                    };
                    scope.bind(&arg.name, binding);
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
                    if meta.dtype.is_complex() {
                        let problem = "it holds complex numbers; take `torch.view_as_real` of it";
                        return Err(Error::unsupported(problem).within(format!("input `{name}`")));
                    }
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
    pub fn run(&mut self, scope: &mut Scope<'a>) -> Result<()> {
        self.memory.limits.check_nodes(scope.source.nodes.len())?;
        let live = liveness::analyse(scope.source);
        scope.used = live.used;
        for node in live.nodes {
            let results: Vec<&str> = node.outputs.iter().flat_map(Argument::names).collect();
            let place = Place {
                name: results.first().copied().unwrap_or("node"),
                module: node.module(),
            };
            let made = if node.operator() == "higher_order.out_dtype" {
                Some(self.single(node, place, scope, |call, _| {
                    translation::simulated::out_dtype(call)
                }))
            } else if let Some(name) = node.operator().strip_prefix("higher_order.") {
                self.higher_order(name, node, place, scope).transpose()
            } else if let Some(translate) = own::find(node) {
                Some(self.single(node, place, scope, |call, _| translate(call)))
            } else if let Some(form) = translation::find(node.operator()) {
                Some(self.translate(node, form, place, scope))
            } else {
                custom::name(node).map(|name| {
                    self.single(node, place, scope, |call, symbols| {
                        custom::translate(call, &name, symbols)
                    })
                })
            };
            match made.map(|made| self.bind_results(&results, made?, scope)) {
                Some(Ok(())) => continue,
                None => problems::add(&mut self.problems, node, place.name, None),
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
            reading: Reading::AsTheyAre,
        };
        if complex::concerns(&call) {
            return complex::on_complex(&mut call, form, bindings);
        }
        let is_scalar = |name: &str| scope.meta(name).is_ok_and(|meta| meta.sizes.is_empty());
        let names_axis = ["dim", "dims"]
            .iter()
            .any(|name| node.inputs.iter().any(|input| input.name == *name))
            || form.becomes == "sort";
        match bindings(&mut call, form) {
            // PyTorch lets a scalar pass for a vector wherever an axis is named.
            Err(refusal)
                if names_axis
                    && !form.in_place
                    && node
                        .inputs
                        .iter()
                        .flat_map(|input| input.arg.names())
                        .any(is_scalar) =>
            {
                call.reading = Reading::AsVectors;
                let Ok(results) = bindings(&mut call, form) else {
                    return Err(refusal);
                };
                let restore = |(binding, name)| match binding {
                    Binding::Tensor(slot) if is_scalar(name) => call
                        .memory
                        .view(place, slot, (Op::Reshape { shape: Vec::new() }, None))
                        .map(Binding::Tensor),
                    other => Ok(other),
                };
                results
                    .into_iter()
                    .zip(node.outputs.iter().flat_map(Argument::names))
                    .map(restore)
                    .collect()
            }
            outcome => outcome,
        }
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
            reading: Reading::AsTheyAre,
        };
        let value = translate(&mut call, &self.symbols)?;
        Ok(vec![Binding::Tensor(self.memory.fresh(value))])
    }

    fn bind_results(
        &mut self,
        names: &[&'a str],
        made: Vec<Binding>,
        scope: &mut Scope<'a>,
    ) -> Result<()> {
        if names
            .iter()
            .skip(made.len())
            .any(|name| scope.used.contains(name))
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

/// Translates a node, and gives its results their memory.
fn bindings(call: &mut Call<'_, '_>, form: Form) -> Result<Vec<Binding>> {
    let (made, place) = ((form.translate)(call)?, call.place);
    let mut view = |steps: &mut dyn Iterator<Item = Step>| {
        let mut slot = call.input_slot()?;
        for step in steps {
            slot = call.memory.view(place, slot, step)?;
        }
        if form.copies {
            call.memory.copy(place, slot)
        } else {
            Ok(slot)
        }
    };
    let slots = match made {
        Made::Size(size) => return Ok(vec![Binding::Size(size)]),
        Made::Bindings(bindings) => return Ok(bindings),
        Made::Views(views) => views
            .into_iter()
            .map(|ops| view(&mut ops.into_iter().map(|op| (op, None))))
            .collect::<Result<_>>()?,
        Made::Picked(steps) => vec![view(&mut steps.into_iter())?],
        Made::Values(values) => values
            .into_iter()
            .map(|value| call.memory.fresh(value))
            .collect(),
        Made::Value(value) if form.in_place => {
            let (target, before) = (call.input_slot()?, call.input()?);
            let (value, shape) = (call.cast(value, call.dtype(before))?, call.shape(before));
            if shape.len() != call.shape(value).len() {
                return Err(Error::unsupported(
                    "in place, it would change the tensor's shape",
                ));
            }
            let value = call.reshape(value, shape)?;
            call.memory.write(place, target, value)?;
            vec![target]
        }
        Made::Value(value) => vec![call.memory.fresh(value)],
        Made::Frozen(value) => vec![call.memory.frozen(value)],
        Made::Copy => vec![call.memory.copy(place, call.input_slot()?)?],
    };
    Ok(slots.into_iter().map(Binding::Tensor).collect())
}

fn add_outputs<'a>(
    module: &'a schema::GraphModule,
    scope: &Scope<'_>,
    Importer {
        memory, buffers, ..
    }: &mut Importer<'a>,
) -> Result<()> {
    let (mut results, unread) = (Vec::new(), liveness::unread_state(module));
    for spec in &module.signature.output_specs {
        match spec {
            OutputSpec::UserOutput { arg } => results.push(arg),
            OutputSpec::StateMutation { name, .. } if unread.contains(name.as_str()) => {}
            // A frozen observer gives its state back.
            OutputSpec::StateMutation { arg, name }
                if memory.holds_weight(scope.slot(&arg.name)?, name) => {}
            OutputSpec::StateMutation { arg, name } => {
                if !buffers.replace(name, scope.slot(&arg.name)?) {
                    memory.changed.insert(name);
                }
            }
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
            _ => match result.names()[..] {
                [number] => {
                    let (mut graph, is_flag) = (
                        memory.graph.compose(name, ""),
                        matches!(result, Argument::Symbolic(_)),
                    );
                    match scope.get(number)? {
                        Binding::Size(size) => Some(graph.size(size).and_then(|size| {
                            graph.cast(size, if is_flag { DType::Bool } else { DType::I64 })
                        })?),
                        Binding::Real(real) => Some(real.value),
                        _ => None,
                    }
                }
                _ => None,
            },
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
