//! One node as a translation sees it: its arguments by name, and a way to add to the graph.
//!
//! PyTorch leaves out arguments that have their default, so most getters give an `Option`.

mod operands;

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{DType, Dim, ValueId};

use super::memory::{Memory, Place, SlotId};
use super::schema::{self, Argument, Node, SizeArgument, TensorMeta};
use crate::element::Element;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) enum Binding {
    Tensor(SlotId),
    /// Its real and imaginary parts.
    Complex([SlotId; 2]),
    /// A Python integer, or a bool as 0 or 1.
    Size(Dim),
    Real(Real),
    /// A tensor subclass within a weight, by its name.
    Subclass(String),
}

/// A Python float that varies from run to run.
#[derive(Clone)]
pub(crate) struct Real {
    /// Its value in f32.
    pub value: ValueId,
    /// Its exact value, as one size over another.
    pub ratio: Option<[Dim; 2]>,
    /// Whether that f32 rounds to the whole numbers that Python's float does.
    pub rounds_alike: bool,
}

/// What the names in one of the file's graphs stand for.
pub(crate) struct Scope<'a> {
    pub source: &'a schema::Graph,
    bindings: BTreeMap<&'a str, Binding>,
    /// The names that a node or an output reads.
    pub used: BTreeSet<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a schema::Graph) -> Self {
        Self {
            source,
            bindings: BTreeMap::new(),
            used: BTreeSet::new(),
        }
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding) {
        self.bindings.insert(name, binding);
    }

    pub fn get(&self, name: &str) -> Result<&Binding> {
        self.bindings
            .get(name)
            .ok_or_else(|| Error::damaged(format!("`{name}` is used before it is defined")))
    }

    pub fn slot(&self, name: &str) -> Result<SlotId> {
        match self.get(name)? {
            Binding::Tensor(slot) => Ok(*slot),
            Binding::Complex(_) => Err(Error::unsupported(
                "on complex numbers; use `torch.view_as_real`",
            )),
            Binding::Size(_) | Binding::Real(_) => {
                Err(Error::damaged(format!("`{name}` is not a tensor")))
            }
            Binding::Subclass(_) => Err(Error::unsupported(
                "on a tensor subclass; call `run_decompositions()` on the program before saving it",
            )),
        }
    }

    fn size(&self, size: &SizeArgument) -> Result<Dim> {
        match size {
            SizeArgument::Int(number) => Ok(Dim::number(*number)),
            SizeArgument::Name(name) => match self.get(name)? {
                Binding::Size(size) => Ok(size.clone()),
                Binding::Real(_) => Err(Error::unsupported(
                    "with a float that varies, where it takes a fixed one",
                )),
                _ => Err(Error::damaged(format!("`{name}` is not a size"))),
            },
            SizeArgument::Other(_) => Err(Error::unsupported("an argument is not a size")),
        }
    }

    pub fn meta(&self, name: &str) -> Result<&'a TensorMeta> {
        self.source
            .tensor_values
            .get(name)
            .ok_or_else(|| Error::damaged(format!("`{name}` has no recorded type")))
    }
}

pub(crate) struct Call<'c, 'a> {
    pub node: &'a Node,
    pub place: Place<'a>,
    pub scope: &'c Scope<'a>,
    pub memory: &'c mut Memory<'a>,
    pub reading: Reading,
}

/// How a translation is given its tensors.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    AsTheyAre,
    /// One without axes gets one.
    AsVectors,
    /// Of a complex one, only this part.
    Part(usize),
}

/// Turns an absent argument into an error.
pub(crate) trait Required<T> {
    fn required(self) -> Result<T>;
}

impl<T> Required<T> for Result<Option<T>> {
    fn required(self) -> Result<T> {
        self?.ok_or_else(|| Error::damaged("an argument is missing"))
    }
}

fn expected(name: &str, what: &str) -> Error {
    Error::unsupported(format!("`{name}` must be {what}"))
}

/// An axis counted from the front. As in PyTorch, a scalar has axis 0.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    if !(-count..count).contains(&axis) {
        return Err(Error::damaged(format!(
            "there is no axis {axis} among {rank}"
        )));
    }
    Ok(axis.rem_euclid(count) as usize)
}

impl<'a> Call<'_, 'a> {
    pub fn argument(&self, name: &str) -> Option<&'a Argument> {
        let found = self.node.inputs.iter().find(|input| input.name == name)?;
        Some(&found.arg).filter(|argument| !matches!(argument, Argument::None(_)))
    }

    /// The first argument's name, which is `self` for some operators and `input` for others.
    pub fn first(&self) -> &'a str {
        self.node.inputs.first().map_or("self", |input| &input.name)
    }

    fn tensor_name(&self, name: &str) -> Result<&'a str> {
        match self.argument(name) {
            Some(Argument::Tensor(tensor)) => Ok(&tensor.name),
            _ => Err(expected(name, "a tensor")),
        }
    }

    pub fn input_slot(&self) -> Result<SlotId> {
        match self
            .node
            .inputs
            .iter()
            .find_map(|input| input.arg.names().first().copied())
        {
            Some(first) => self.slot(first),
            None => Err(expected(self.first(), "a tensor")),
        }
    }

    pub fn slot(&self, name: &str) -> Result<SlotId> {
        match (self.scope.get(name)?, self.reading) {
            (Binding::Complex(parts), Reading::Part(part)) => Ok(parts[part]),
            _ => self.scope.slot(name),
        }
    }

    fn read(&mut self, name: &str) -> Result<ValueId> {
        let value = self.memory.read(self.place, self.slot(name)?)?;
        match self.reading == Reading::AsVectors && self.shape(value).is_empty() {
            true => self.reshape(value, vec![1.into()]),
            false => Ok(value),
        }
    }

    /// Whether anything reads one of its results from this position on.
    pub fn needs(&self, first: usize) -> bool {
        let mut results = self
            .node
            .outputs
            .iter()
            .flat_map(Argument::names)
            .skip(first);
        results.any(|name| self.scope.used.contains(name))
    }

    /// The operator's name, without its namespace and overload.
    pub fn name(&self) -> &'a str {
        self.node.operator().split('.').nth(1).unwrap_or_default()
    }

    pub fn input(&mut self) -> Result<ValueId> {
        self.tensor(self.first())
    }

    pub fn input_shape(&mut self) -> Result<Vec<Dim>> {
        self.input().map(|input| self.shape(input))
    }

    /// What PyTorch recorded of the first argument and of the first result.
    pub fn recorded(&self) -> Result<(&'a TensorMeta, &'a TensorMeta)> {
        Ok((self.recorded_input()?, self.scope.meta(self.place.name)?))
    }

    pub fn recorded_input(&self) -> Result<&'a TensorMeta> {
        self.scope.meta(self.tensor_name(self.first())?)
    }

    /// A result that is a size, in PyTorch's own symbols.
    pub fn recorded_size(&self) -> Option<Dim> {
        super::sizes::parse(
            self.scope.source.sym_int_values.get(self.place.name)?,
            self.memory.limits,
        )
        .ok()
    }

    pub fn result_dtype(&self) -> Result<DType> {
        Ok(self.scope.meta(self.place.name)?.dtype.element()?.dtype())
    }

    /// The axis that `dim` names in `x`, or this one.
    pub fn dim(&self, x: ValueId, default: i64) -> Result<usize> {
        axis(self.int("dim")?.unwrap_or(default), self.shape(x).len())
    }

    /// Whether a flag is given and set.
    pub fn is(&self, name: &str) -> Result<bool> {
        Ok(self.flag(name)? == Some(true))
    }

    pub fn tensor(&mut self, name: &str) -> Result<ValueId> {
        self.read(self.tensor_name(name)?)
    }

    pub fn optional_tensor(&mut self, name: &str) -> Result<Option<ValueId>> {
        self.argument(name).map(|_| self.tensor(name)).transpose()
    }

    pub fn tensors(&mut self, name: &str) -> Result<Vec<ValueId>> {
        let Some(Argument::Tensors(tensors)) = self.argument(name) else {
            return Err(expected(name, "a list of tensors"));
        };
        tensors
            .iter()
            .map(|tensor| self.read(&tensor.name))
            .collect()
    }

    pub fn optional_tensors(&mut self, name: &str) -> Result<Vec<Option<ValueId>>> {
        let Some(Argument::OptionalTensors(items)) = self.argument(name) else {
            return Ok(self.tensors(name)?.into_iter().map(Some).collect());
        };
        let read = |item: &Argument| match item {
            Argument::Tensor(tensor) => self.read(&tensor.name).map(Some),
            _ => Ok(None),
        };
        items.iter().map(read).collect()
    }

    /// What a tensor argument stands for.
    pub fn binding(&self, name: &str) -> Option<&Binding> {
        self.scope.get(self.tensor_name(name).ok()?).ok()
    }

    /// The float that varies, if an argument is one.
    pub fn real(&self, argument: &Argument) -> Option<&Real> {
        match self.scope.get(argument.names().first()?) {
            Ok(Binding::Real(real)) => Some(real),
            _ => None,
        }
    }

    /// The elements of a constant tensor, or one number.
    pub fn numbers(&mut self, name: &str) -> Result<Option<Vec<f64>>> {
        let Some(Argument::Tensor(tensor)) = self.argument(name) else {
            return Ok(self.float(name)?.map(|number| vec![number]));
        };
        let numbers = self
            .memory
            .numbers(self.place, self.scope.slot(&tensor.name)?)?;
        numbers.map(Some).ok_or_else(|| {
            expected(
                name,
                "a constant, and here it is computed as the model runs",
            )
        })
    }

    pub fn float(&self, name: &str) -> Result<Option<f64>> {
        match self.argument(name) {
            Some(Argument::Float(number)) => number
                .value()
                .map(Some)
                .ok_or_else(|| expected(name, "a number")),
            Some(Argument::Bool(flag)) => Ok(Some(f64::from(*flag))),
            _ => Ok(self.int(name)?.map(|number| number as f64)),
        }
    }

    /// A list of numbers; none if it is absent.
    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        match self.argument(name) {
            Some(Argument::Floats(numbers)) => numbers
                .iter()
                .map(|number| number.value().ok_or_else(|| expected(name, "numbers")))
                .collect(),
            _ => Ok(self
                .ints(name)?
                .into_iter()
                .flatten()
                .map(|number| number as f64)
                .collect()),
        }
    }

    pub fn size_of(&self, argument: &Argument) -> Result<Dim> {
        match argument {
            Argument::Int(number) => Ok(Dim::number(*number)),
            Argument::Bool(flag) => Ok(Dim::number((*flag).into())),
            Argument::Size(size) | Argument::Symbolic(size) => self.scope.size(size),
            _ => Err(Error::unsupported(
                "an argument is not a whole number or a size",
            )),
        }
    }

    pub fn size(&self, name: &str) -> Result<Option<Dim>> {
        self.argument(name)
            .map(|argument| self.size_of(argument))
            .transpose()
    }

    /// A list of sizes, or one size as a list.
    pub fn sizes(&self, name: &str) -> Result<Option<Vec<Dim>>> {
        Ok(match self.argument(name) {
            Some(Argument::Ints(numbers)) => {
                Some(numbers.iter().copied().map(Dim::number).collect())
            }
            Some(Argument::Sizes(sizes)) => Some(
                sizes
                    .iter()
                    .map(|size| self.scope.size(size))
                    .collect::<Result<_>>()?,
            ),
            _ => self.size(name)?.map(|size| vec![size]),
        })
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        self.size(name)?.map(|size| fixed(&size, name)).transpose()
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        self.sizes(name)?
            .map(|sizes| sizes.iter().map(|size| fixed(size, name)).collect())
            .transpose()
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        self.int(name)?
            .map(|number| count(number, name))
            .transpose()
    }

    /// One count for each of `axes` axes; PyTorch repeats a single one, and takes none as absent.
    pub fn per_axis(&self, name: &str, axes: usize) -> Result<Option<Vec<usize>>> {
        match self.ints(name)?.as_deref() {
            None | Some([]) => Ok(None),
            Some(&[number]) => Ok(Some(vec![count(number, name)?; axes])),
            Some(numbers) if numbers.len() == axes => numbers
                .iter()
                .map(|&number| count(number, name).map(Some))
                .collect(),
            Some(_) => Err(expected(name, "one number for each spatial axis")),
        }
    }

    pub fn axis(&self, name: &str, rank: usize) -> Result<Option<usize>> {
        self.int(name)?.map(|number| axis(number, rank)).transpose()
    }

    pub fn axes(&self, name: &str, rank: usize) -> Result<Option<Vec<usize>>> {
        self.ints(name)?
            .map(|numbers| {
                numbers
                    .into_iter()
                    .map(|number| axis(number, rank))
                    .collect()
            })
            .transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.float(name)?.map(|number| number != 0.0))
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        match self.argument(name)? {
            Argument::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn element(&self, name: &str) -> Result<Element> {
        match self.argument(name) {
            Some(Argument::ScalarType(code)) => code.element(),
            _ => Err(expected(name, "an element type")),
        }
    }
}

fn fixed(size: &Dim, name: &str) -> Result<i64> {
    size.as_number()
        .ok_or_else(|| expected(name, "fixed, and here it depends on a dynamic size"))
}

fn count(number: i64, name: &str) -> Result<usize> {
    usize::try_from(number).map_err(|_| expected(name, "zero or more"))
}
