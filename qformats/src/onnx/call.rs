//! What a translation sees of its node, and how it adds to the graph.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use qgraph::{Binary, Composer, DType, Dim, Element, Graph, Op, Tensor, Unary, ValueId};

use super::known::{self, Elements, Known, Number};
use super::nodes::Node;
use super::proto::{self, Attribute};
use super::tensors::Reader;
use super::translation::dynamic::Origin;
use super::translation::{Made, Translate};
pub(crate) use crate::compose::refuse;
use crate::compose::{Formula, Formulas, Term, trace};
use crate::{Limits, Result};

/// The graph so far, and what is known about its values.
pub(crate) struct Builder<'a> {
    pub graph: Graph,
    pub tensors: Reader<'a>,
    pub limits: &'a Limits,
    pub known: Known,
    pub origins: BTreeMap<ValueId, Origin>,
}

impl<'a> Builder<'a> {
    pub fn new(tensors: Reader<'a>, limits: &'a Limits) -> Self {
        Self {
            graph: Graph::new(),
            tensors,
            limits,
            known: Known::default(),
            origins: BTreeMap::new(),
        }
    }

    /// The size that a value of one element holds.
    pub fn size_in(&mut self, id: ValueId) -> Option<Dim> {
        match &self
            .known
            .get(&self.graph, id)
            .filter(|it| it.assumed.is_empty())?
            .numbers[..]
        {
            [Number::Whole(size)] => Some(size.clone()),
            _ => None,
        }
    }

    /// The elements of an i64 value that follows from the inputs' sizes alone.
    pub fn sizes_in(&mut self, id: ValueId) -> Option<Vec<Dim>> {
        let known = self
            .known
            .get(&self.graph, id)
            .filter(|it| it.assumed.is_empty())?;
        let is_plain = self.graph.value(id).dtype == DType::I64 && !known.numbers.is_empty();
        is_plain.then(|| {
            known
                .numbers
                .iter()
                .map(|number| number.whole().cloned())
                .collect()
        })?
    }

    /// Goes on with another graph.
    pub fn set_aside(&mut self, graph: Graph) -> SetAside {
        SetAside(
            replace(&mut self.graph, graph),
            take(&mut self.known),
            take(&mut self.origins),
        )
    }

    /// Takes up the graph that was set aside, and gives the one that was built meanwhile.
    pub fn resume(&mut self, SetAside(graph, known, origins): SetAside) -> Graph {
        (self.known, self.origins) = (known, origins);
        replace(&mut self.graph, graph)
    }
}

/// A graph that waits while a body is built.
pub(crate) struct SetAside(Graph, Known, BTreeMap<ValueId, Origin>);

pub(crate) struct Call<'c, 'a> {
    pub builder: &'c mut Builder<'a>,
    pub opset: i64,
    pub outputs: usize,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub node: &'c Node,
    /// Those that the translation has not asked for yet.
    attributes: BTreeMap<&'c str, &'c Attribute>,
    name: &'c str,
    module: String,
}

impl<'c, 'a> Call<'c, 'a> {
    pub fn new(builder: &'c mut Builder<'a>, node: &'c Node, inputs: Vec<Option<ValueId>>) -> Self {
        let stored = &node.stored;
        Self {
            builder,
            opset: node.opset,
            outputs: stored.output.len(),
            inputs,
            node,
            attributes: stored.attribute.iter().map(|a| (&*a.name, a)).collect(),
            name: stored.output.first().map_or("", String::as_str),
            module: node.module(),
        }
    }

    pub fn run(mut self, translate: Translate) -> Result<Vec<ValueId>> {
        let takes_sequences =
            self.node.stored.op_type.contains("Sequence") || self.node.operator() == "Identity";
        if !takes_sequences
            && self
                .inputs
                .iter()
                .flatten()
                .any(|id| self.builder.known.sequences.contains_key(id))
        {
            return refuse("it takes a sequence");
        }
        let first = self.builder.graph.nodes().len();
        let mut results = translate(&mut self)?;
        self.wrap_around(&mut results, first)?;
        // An attribute that nothing asked for may change what the operator means.
        if let Some(name) = self.attributes.keys().find(|name| !name.starts_with('_')) {
            return refuse(format!("its attribute `{name}` is not supported"));
        }
        let limits = self.builder.limits;
        limits.check_nodes(self.builder.graph.nodes().len())?;
        let settle = |id| {
            limits
                .check_rank(self.rank(id))
                .and_then(|()| self.settle(id))
        };
        results.into_iter().map(settle).collect()
    }

    /// A result whose elements are known, stated without the steps that led to it.
    fn settle(&mut self, id: ValueId) -> Result<ValueId> {
        let Builder { graph, known, .. } = &mut *self.builder;
        let value = graph.value(id);
        let (Some(_), Some(shape)) = (value.producer, value.sizes()) else {
            return Ok(id);
        };
        let Some(Elements { numbers, .. }) =
            known.get(graph, id).filter(|it| it.assumed.is_empty())
        else {
            return Ok(id);
        };
        if let Some(tensor) = known::tensor(&numbers, value.dtype, &shape) {
            return Ok(self.constant(tensor));
        }
        match &numbers[..] {
            [Number::Whole(size)] if value.dtype == DType::I64 => {
                let size = self.compose().size(size)?;
                self.reshape(size, Dim::shape(&shape))
            }
            _ => Ok(id),
        }
    }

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

    pub fn attribute(&mut self, name: &str, kind: i32) -> Result<Option<&'c Attribute>> {
        match self.attributes.remove(name) {
            Some(found) if found.kind != kind => refuse(format!("its `{name}` has the wrong type")),
            found => Ok(found),
        }
    }

    /// Accepts attributes, separated by spaces, that change nothing here.
    pub fn ignore(&mut self, names: &str) {
        for name in names.split(' ') {
            self.attributes.remove(name);
        }
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Attribute::INT)?.map(Attribute::i))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Refuses any value of an attribute but its default.
    pub fn require(&mut self, name: &str, default: i64) -> Result<()> {
        match self.int(name, default)? {
            value if value == default => Ok(()),
            value => refuse(format!("{name} = {value} is not supported")),
        }
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok((self.attribute(name, Attribute::INTS)?).map(|found| found.ints.clone()))
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Attribute::FLOAT)?.map(Attribute::f))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn float_list(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok((self.attribute(name, Attribute::FLOATS)?).map(|found| found.floats.clone()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok((self.attribute(name, Attribute::STRING)?)
            .map(|found| String::from_utf8_lossy(found.s()).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let all = self
            .attribute(name, Attribute::STRINGS)?
            .into_iter()
            .flat_map(|found| &found.strings);
        Ok(all
            .map(|text| String::from_utf8_lossy(text).into())
            .collect())
    }

    /// What a text attribute stands for; the first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else {
            return Ok(choices[0].1);
        };
        match choices.iter().find(|choice| choice.0 == text) {
            Some(choice) => Ok(choice.1),
            None => refuse(format!("{name} = `{text}` is not supported")),
        }
    }

    pub fn stored_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let found = self.attribute(name, Attribute::TENSOR)?;
        (found.and_then(|found| found.t.as_ref()))
            .map(|bytes| self.builder.tensors.read(&proto::decode(bytes)?))
            .transpose()
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&mut self, x: ValueId, default: i64) -> Result<usize> {
        resolve_axis(self.int("axis", default)?, self.rank(x))
    }

    pub fn compose(&mut self) -> Composer<'_> {
        self.builder.graph.compose(self.name, &self.module)
    }

    pub fn gives_all<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        build: Formulas<N>,
    ) -> Made {
        let Builder { graph, limits, .. } = &mut *self.builder;
        trace(
            graph,
            ([self.name, &self.module], limits),
            operands[0],
            &mut |x| build(operands.map(|id| x.of(id))),
        )
    }

    pub fn gives<const N: usize>(&mut self, operands: [ValueId; N], build: Formula<N>) -> Made {
        self.gives_all(operands, &|terms| Ok(vec![build(terms)?]))
    }

    pub fn term<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        build: Formula<N>,
    ) -> Result<ValueId> {
        Ok(self.gives(operands, build)?[0])
    }

    /// [`Call::gives`] on the first inputs, [widened](Call::widened).
    pub fn formula<const N: usize>(&mut self, build: Formula<N>) -> Made {
        let inputs = (0..N)
            .map(|at| self.input(at))
            .collect::<Result<Vec<_>>>()?;
        Ok(vec![self.widened(&inputs, |call, inputs| {
            call.term(std::array::from_fn(|at| inputs[at]), build)
        })?])
    }

    /// A value that stands for a sequence.
    pub fn sequence(&mut self, items: Vec<ValueId>) -> Made {
        let token = self.constant(Tensor::new::<u8>([0], Vec::new())?);
        self.builder.known.sequences.insert(token, items);
        Ok(vec![token])
    }

    /// Those of the first input.
    pub fn items(&self) -> Result<Vec<ValueId>> {
        (self.builder.known.sequences.get(&self.input(0)?).cloned())
            .map_or_else(|| refuse("its sequence is not made in the model"), Ok)
    }

    pub fn emit(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.compose().node(op, inputs)?)
    }

    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.builder.graph.add_constant(self.name, tensor)
    }

    pub fn scalar<T: Element>(&mut self, value: T) -> ValueId {
        let name = format!("{}.constant", self.name);
        self.builder
            .graph
            .add_constant(&name, Tensor::scalar(value))
    }

    pub fn unary(&mut self, op: Unary, x: ValueId) -> Result<ValueId> {
        self.emit(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.emit(Op::Binary(op), &[a, b])
    }

    /// `x` combined with a number, which takes the type of `x`.
    pub fn with_number(&mut self, op: Binary, x: ValueId, number: f32) -> Result<ValueId> {
        let number = self.number_like(x, number)?;
        self.binary(op, x, number)
    }

    pub fn number_like(&mut self, x: ValueId, number: f32) -> Result<ValueId> {
        let number = self.scalar(number);
        self.cast(number, self.dtype(x))
    }

    pub fn cast(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        Ok(self.compose().cast(x, to)?)
    }

    pub fn reshape(&mut self, x: ValueId, shape: impl Into<Vec<Dim>>) -> Result<ValueId> {
        let shape = shape.into();
        if shape == self.shape(x) {
            return Ok(x);
        }
        self.emit(Op::Reshape { shape }, &[x])
    }

    pub fn permute(&mut self, x: ValueId, axes: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.emit(Op::Permute { axes: axes.into() }, &[x])
    }

    /// Runs `build` on i32 in place of 8-bit integers, which have no arithmetic of their own.
    pub fn widened(
        &mut self,
        inputs: &[ValueId],
        build: impl FnOnce(&mut Self, &[ValueId]) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let dtype = self.dtype(inputs[0]);
        if !matches!(dtype, DType::I8 | DType::U8) {
            return build(self, inputs);
        }
        let wide = inputs.iter().map(|&id| {
            if self.dtype(id) == dtype {
                self.cast(id, DType::I32)
            } else {
                Ok(id)
            }
        });
        let wide = wide.collect::<Result<Vec<_>>>()?;
        let result = build(self, &wide)?;
        match self.dtype(result) {
            DType::I32 => self.cast(result, dtype),
            _ => Ok(result),
        }
    }
}

pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    if !(-count..count).contains(&axis) {
        return refuse(format!("a tensor of {rank} axes has no axis {axis}"));
    }
    Ok(axis.rem_euclid(count) as usize)
}

/// Axes in the order given, none of them twice.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let resolve = |&axis: &i64| match resolve_axis(axis, rank)? {
        axis if std::mem::replace(&mut seen[axis], true) => {
            refuse(format!("axis {axis} is named twice"))
        }
        axis => Ok(axis),
    };
    axes.iter().map(resolve).collect()
}

pub(crate) fn size(number: i64, what: &str) -> Result<usize> {
    usize::try_from(number).or_else(|_| refuse(format!("its {what} cannot be {number}")))
}
