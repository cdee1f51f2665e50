//! A node's arguments as values of the graph, and short ways to add to it.

use qgraph::{Binary, Composer, DType, Dim, Op, Tensor, ValueId};

use super::{Call, Required};
use crate::Result;
use crate::compose::{Formula, Formulas, Term};
use crate::element::{Element, saturated};
use crate::pt2::schema::Argument;
use crate::pt2::translation::Made;

impl Call<'_, '_> {
    /// The type in which the result is computed: its own, or i32 for a narrower integer or a bool.
    pub fn working_dtype(&self) -> Result<DType> {
        Ok(match self.result_dtype()? {
            DType::I8 | DType::U8 | DType::Bool => DType::I32,
            dtype => dtype,
        })
    }

    /// A tensor, a number or a size, promoted to the working type.
    pub fn operand(&mut self, name: &str) -> Result<ValueId> {
        self.operand_as(name, self.working_dtype()?)
    }

    pub fn operand_as(&mut self, name: &str, dtype: DType) -> Result<ValueId> {
        if let Some(real) = self.argument(name).and_then(|argument| self.real(argument)) {
            return self.cast(real.value, dtype);
        }
        match self.argument(name) {
            Some(Argument::Tensor(_)) => {
                let tensor = self.tensor(name)?;
                self.cast(tensor, dtype)
            }
            Some(size @ (Argument::Int(_) | Argument::Size(_) | Argument::Symbolic(_))) => {
                self.size_as(&self.size_of(size)?, dtype)
            }
            _ => self.number(self.float(name).required()?, dtype),
        }
    }

    /// The type of a tensor or a number, before any promotion.
    pub fn dtype_of(&mut self, name: &str) -> Result<DType> {
        Ok(match self.argument(name) {
            Some(Argument::Tensor(_)) => {
                let tensor = self.tensor(name)?;
                self.dtype(tensor)
            }
            Some(Argument::Int(_) | Argument::Size(_)) => DType::I64,
            Some(Argument::Bool(_)) => DType::Bool,
            Some(flag @ Argument::Symbolic(_)) if self.real(flag).is_none() => DType::Bool,
            _ => DType::F32,
        })
    }

    /// `value`, back from the working type.
    pub fn result(&mut self, value: ValueId) -> Result<Made> {
        self.cast(value, self.result_dtype()?).map(Made::Value)
    }

    pub fn size_as(&mut self, size: &Dim, dtype: DType) -> Result<ValueId> {
        if let (Some(number), DType::F32) = (size.as_number(), dtype) {
            return Ok(self.scalar(number as f64));
        }
        self.compose(|graph| {
            let size = graph.size(size)?;
            graph.cast(size, dtype)
        })
    }

    pub fn number(&mut self, number: f64, dtype: DType) -> Result<ValueId> {
        let number = match dtype {
            DType::F32 | DType::Bool => self.scalar(number),
            _ => self.constant(Tensor::scalar(number as i64)),
        };
        self.cast(number, dtype)
    }

    /// The values that `build` gives. It reaches the graph through the term for `seed`.
    pub fn trace(
        &mut self,
        seed: ValueId,
        build: &mut dyn for<'t> FnMut(Term<'t>) -> Result<Vec<Term<'t>>>,
    ) -> Result<Vec<ValueId>> {
        self.memory.trace(self.place, seed, build)
    }

    pub fn term<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        build: Formula<N>,
    ) -> Result<ValueId> {
        Ok(self.trace(operands[0], &mut |x| {
            Ok(vec![build(operands.map(|id| x.of(id)))?])
        })?[0])
    }

    /// The one result, in the type that PyTorch recorded.
    pub fn gives<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        build: Formula<N>,
    ) -> Result<Made> {
        self.term(operands, build)
            .and_then(|value| self.result(value))
    }

    pub fn gives_all<const N: usize>(
        &mut self,
        operands: [ValueId; N],
        build: Formulas<N>,
    ) -> Result<Made> {
        self.trace(operands[0], &mut |x| build(operands.map(|id| x.of(id))))
            .map(Made::Values)
    }

    /// [`Call::gives`] on arguments of the working type.
    pub fn formula<const N: usize>(&mut self, names: [&str; N], build: Formula<N>) -> Result<Made> {
        let operands = self.operands(&names, self.working_dtype()?)?;
        self.gives(std::array::from_fn(|at| operands[at]), build)
    }

    pub fn operands(&mut self, names: &[&str], dtype: DType) -> Result<Vec<ValueId>> {
        names
            .iter()
            .map(|name| self.operand_as(name, dtype))
            .collect()
    }

    /// [`Call::gives`] for a result that needs no tensor. `build` gets an f32.
    pub fn creates(&mut self, build: Formula<1>) -> Result<Made> {
        let seed = self.scalar(0.0);
        self.gives([seed], build)
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.memory.graph.value(value).dtype
    }

    pub fn compose(
        &mut self,
        build: impl FnOnce(&mut Composer<'_>) -> qgraph::Result<ValueId>,
    ) -> Result<ValueId> {
        self.memory.compose(self.place, build)
    }

    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.emit(Op::Binary(op), &[a, b])
    }

    pub fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.memory.graph.value(value).shape.clone()
    }

    pub fn emit(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.memory.emit(self.place, op, inputs)
    }

    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.memory
            .graph
            .add_constant(&format!("{}.constant", self.place.name), tensor)
    }

    pub fn scalar(&mut self, number: f64) -> ValueId {
        let result = self.scope.meta(self.place.name);
        let number = match result.and_then(|result| result.dtype.element()) {
            Ok(Element::F64) => saturated(number),
            _ => number as f32,
        };
        self.constant(Tensor::scalar(number))
    }

    pub fn reshape(&mut self, value: ValueId, shape: Vec<Dim>) -> Result<ValueId> {
        if self.shape(value) == shape {
            Ok(value)
        } else {
            self.emit(Op::Reshape { shape }, &[value])
        }
    }

    pub fn expand(&mut self, value: ValueId, shape: Vec<Dim>) -> Result<ValueId> {
        if self.shape(value) == shape {
            Ok(value)
        } else {
            self.emit(Op::Expand { shape }, &[value])
        }
    }

    pub fn cast(&mut self, value: ValueId, to: DType) -> Result<ValueId> {
        if self.memory.graph.value(value).dtype == to {
            Ok(value)
        } else {
            self.emit(Op::Cast { to }, &[value])
        }
    }
}
