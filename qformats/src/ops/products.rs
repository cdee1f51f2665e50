//! Linear layers and matrix products.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("matmul", "matmul", |call| {
            product(call, "self", "other").map(Made::Value)
        }),
        ("matmul", "mm bmm", |call| {
            product(call, "self", "mat2").map(Made::Value)
        }),
        ("matmul", "mv", |call| {
            product(call, "self", "vec").map(Made::Value)
        }),
        ("matmul", "addmm", |call| add_product(call, "mat1", "mat2")),
        ("matmul", "baddbmm", |call| {
            add_product(call, "batch1", "batch2")
        }),
        ("linear", "linear", linear),
    ];

    /// A matrix product in which a vector counts as a row on the left and as a column on the right.
    fn product(call: &mut Call<'_, '_>, left: &str, right: &str) -> Result<ValueId> {
        let (mut left, mut right) = (call.tensor(left)?, call.tensor(right)?);
        let (left_shape, right_shape) = (call.shape(left), call.shape(right));
        if let [depth] = &left_shape[..] {
            left = call.reshape(left, vec![Dim::number(1), depth.clone()])?;
        }
        if let [depth] = &right_shape[..] {
            right = call.reshape(right, vec![depth.clone(), Dim::number(1)])?;
        }
        let result = call.emit(Op::MatMul, &[left, right])?;
        let mut shape = call.shape(result);
        if left_shape.len() == 1 {
            shape.remove(shape.len() - 2);
        }
        if right_shape.len() == 1 {
            shape.pop();
        }
        call.reshape(result, shape)
    }

    fn add_product(call: &mut Call<'_, '_>, left: &str, right: &str) -> Result<Made> {
        let product = product(call, left, right)?;
        let product = arithmetic::scaled(call, product, "alpha")?;
        // PyTorch does not read the addend then, so a NaN in it must not show.
        if call.float("beta")? == Some(0.0) {
            return Ok(Made::Value(product));
        }
        let addend = call.tensor("self")?;
        let addend = arithmetic::scaled(call, addend, "beta")?;
        call.emit(Op::Binary(Binary::Add), &[product, addend])
            .map(Made::Value)
    }

    fn linear(call: &mut Call<'_, '_>) -> Result<Made> {
        let mut inputs = vec![call.input()?, call.tensor("weight")?];
        inputs.extend(call.optional_tensor("bias")?);
        call.emit(Op::Linear, &inputs).map(Made::Value)
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Gemm", "linear", gemm),
        ("MatMul", "matmul linear", |c| {
            one(matmul(c, c.input(0)?, c.input(1)?))
        }),
    ];

    /// `x` with its last two axes swapped, if it has two.
    pub fn transposed(call: &mut Call<'_, '_>, x: ValueId) -> Result<ValueId> {
        let mut axes: Vec<usize> = (0..call.rank(x)).collect();
        if let [.., rows, columns] = &mut axes[..] {
            std::mem::swap(rows, columns);
        }
        call.permute(x, axes)
    }

    fn gemm(call: &mut Call<'_, '_>) -> Made {
        let (alpha, beta) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?);
        let mut operands = vec![call.input(0)?, call.input(1)?];
        operands.extend(call.optional(2).filter(|_| beta != 0.0));
        let by_rows = call.flag("transB", false)?;
        one(product(call, &operands, by_rows, alpha, beta))
    }

    /// `alpha * x * weight + beta * bias`, where the weight may hold each output's row.
    pub fn product(
        call: &mut Call<'_, '_>,
        operands: &[ValueId],
        by_rows: bool,
        alpha: f32,
        beta: f32,
    ) -> Result<ValueId> {
        let (mut x, mut weight, bias) = (operands[0], operands[1], operands.get(2).copied());
        if call.flag("transA", false)? {
            x = transposed(call, x)?;
        }
        if !by_rows {
            weight = transposed(call, weight)?;
        }
        if let Some(bias) = bias
            && (alpha, beta) == (1.0, 1.0)
            && call.shape(weight).get(..1) == Some(&call.shape(bias))
        {
            return call.emit(Op::Linear, &[x, weight, bias]);
        }
        let product = call.emit(Op::Linear, &[x, weight])?;
        let mut scaled = |x, factor: f32| match factor {
            1.0 => Ok(x),
            _ => call.with_number(Binary::Mul, x, factor),
        };
        let product = scaled(product, alpha)?;
        match bias.map(|bias| scaled(bias, beta)) {
            Some(bias) => call.binary(Binary::Add, product, bias?),
            None => Ok(product),
        }
    }

    /// NumPy's product, in which a vector is a row on the left and a column on the right.
    pub fn matmul(call: &mut Call<'_, '_>, a: ValueId, b: ValueId) -> Result<ValueId> {
        let (mut left, mut right) = (call.shape(a), call.shape(b));
        if left.is_empty() || right.is_empty() {
            return refuse("an operand has no axes");
        }
        let (row, column) = (left.len() == 1, right.len() == 1);
        if row {
            left.insert(0, Dim::number(1));
        }
        if column {
            right.push(Dim::number(1));
        }
        let operands = [call.reshape(a, left)?, call.reshape(b, right)?];
        let product = call.emit(Op::MatMul, &operands)?;
        let mut shape = call.shape(product);
        if row {
            shape.remove(shape.len() - 2);
        }
        if column {
            shape.pop();
        }
        call.reshape(product, shape)
    }

    pub fn export(w: &mut Writer<'_>, at: Export<'_>) -> Result<Option<String>> {
        let Export {
            op, all, x, shape, ..
        } = at;
        Ok(Some(match op {
            Op::Linear if shape.len() == 2 => w.node("Gemm", all, vec![int("transB", 1)]),
            Op::Linear => {
                let weight = w.plain("Transpose", &[all[1]]);
                w.matmul_plus(x, &weight, all.get(2).copied())
            }
            Op::MatMul => w.plain("MatMul", all),
            _ => return Ok(None),
        }))
    }

    impl Writer<'_> {
        pub fn matmul_plus(&mut self, x: &str, weight: &str, bias: Option<&str>) -> String {
            let product = self.plain("MatMul", &[x, weight]);
            match bias {
                Some(bias) => self.plain("Add", &[&product, bias]),
                None => product,
            }
        }
    }
}
