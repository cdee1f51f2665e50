//! How a translation adds to the graph.

use super::*;

impl Call<'_, '_> {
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
