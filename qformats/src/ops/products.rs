//! Linear layers and matrix products.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("matmul", "matmul linalg_matmul mm bmm mv", |call| {
            call.formula(
                [
                    call.first(),
                    call.node.inputs.get(1).map_or("", |input| &input.name),
                ],
                &|[a, b]| a.matmul(b),
            )
        }),
        ("mul sum", "dot vdot", |call| {
            call.formula(
                [
                    "self",
                    call.node.inputs.get(1).map_or("", |input| &input.name),
                ],
                &|[a, b]| Ok((a * b).sum([0], false)),
            )
        }),
        ("mul sum", "linalg_vecdot", |call| {
            let dim = call.int("dim")?.unwrap_or(-1);
            call.formula(["x", "y"], &|[a, b]| {
                Ok((a * b).sum([axis(dim, a.rank().max(b.rank()))?], false))
            })
        }),
        ("mul", "outer ger", |call| {
            call.formula(["self", "vec2"], &|[a, b]| Ok(a.between(0, 1)? * b))
        }),
        ("matmul", "addmm", |call| {
            add_product(call, ["mat1", "mat2"], &|[a, b]| a.matmul(b))
        }),
        ("matmul", "addmv", |call| {
            add_product(call, ["mat", "vec"], &|[a, b]| a.matmul(b))
        }),
        ("matmul", "baddbmm", |call| {
            add_product(call, ["batch1", "batch2"], &|[a, b]| a.matmul(b))
        }),
        ("matmul", "addbmm", |call| {
            add_product(call, ["batch1", "batch2"], &|[a, b]| {
                Ok(a.matmul(b)?.sum([0], false))
            })
        }),
        ("mul", "addr", |call| {
            add_product(call, ["vec1", "vec2"], &|[a, b]| Ok(a.between(0, 1)? * b))
        }),
        ("linear", "linear", |call| {
            let (operands, bias) = (
                [call.input()?, call.tensor("weight")?],
                call.optional_tensor("bias")?,
            );
            call.gives(operands, &|[x, weight]| match x.maybe(bias) {
                bias if weight.rank() == 1 => Ok(x.matmul(weight)?.plus(bias)),
                Some(bias) if bias.shape()? != [weight.len(0)?] => {
                    Ok(x.linear(weight, None) + bias)
                }
                bias => Ok(x.linear(weight, bias)),
            })
        }),
        ("linear matmul", "bilinear", |call| {
            let bias = call.optional_tensor("bias")?;
            call.formula(["input1", "input2", "weight"], &|[a, b, weight]| {
                let ([outputs, rows, _], last) = (weight.dims()?, b.last());
                let halves = b
                    .linear(weight.merge(0..2)?, None)
                    .recut(last..last + 1, dims![outputs, rows])?;
                Ok((halves * a.unsqueeze(last)?)
                    .sum([last + 1], false)
                    .plus(a.maybe(bias)))
            })
        }),
        ("slice matmul", "_grouped_mm", |call| {
            match call.optional_tensor("bias")? {
                Some(_) => refuse("with a bias"),
                None if call.optional_tensor("offs")?.is_none() => {
                    call.formula(["self", "mat2"], &|[a, b]| a.matmul(b))
                }
                None => grouped(call, ["self", "mat2", "offs"]),
            }
        }),
        ("matmul", "einsum", einsum),
        ("matmul", "inner", |call| {
            call.formula(arithmetic::PAIR, &|[a, b]| match a.rank().min(b.rank()) {
                0 => Ok(a * b),
                _ => contract([a, b], [vec![a.last()], vec![b.last()]]),
            })
        }),
        ("matmul", "tensordot", |call| {
            let operands = [call.operand("self")?, call.operand("other")?];
            let axes = |name, id| call.axes(name, call.shape(id).len()).required();
            let axes = [
                axes("dims_self", operands[0])?,
                axes("dims_other", operands[1])?,
            ];
            call.gives(operands, &|terms| contract(terms, axes.clone()))
        }),
        ("mul", "kron", |call| {
            call.formula(arithmetic::PAIR, &|[a, b]| {
                let rank = a.rank().max(b.rank());
                let (mut a, mut b) = (
                    a.between(rank - a.rank(), 0)?,
                    b.between(rank - b.rank(), 0)?,
                );
                for axis in 0..rank {
                    (a, b) = (
                        a.repeat_each(axis, &b.len(axis)?)?,
                        b.tile(axis, &a.len(axis)?)?,
                    );
                }
                Ok(a * b)
            })
        }),
        ("mul", "linalg_cross cross", |call| {
            let given = call.int("dim")?.or((call.name() != "cross").then_some(-1));
            call.formula(arithmetic::PAIR, &|[a, b]| {
                let first = a
                    .shape()?
                    .iter()
                    .position(|length| length.size() == Some(3));
                let axis = given.map_or(Ok(first.unwrap_or(0)), |dim| axis(dim, a.rank()))?;
                let [next, after] = [1, 2].map(|by| (a.range(3) + by) % 3);
                Ok(a.gather(axis, next) * b.gather(axis, after)
                    - a.gather(axis, after) * b.gather(axis, next))
            })
        }),
    ];

    pub const TRANSFORMERS_TABLE: Table = &[("slice matmul", "grouped_mm_fallback", |call| {
        grouped(call, ["input", "weight", "offs"])
    })];

    /// A mixture of experts: each matrix multiplies the rows up to its offset, and any further rows give 0.
    fn grouped(call: &mut Call<'_, '_>, names: [&str; 3]) -> Result<Made> {
        let operands = [
            call.tensor(names[0])?,
            call.tensor(names[1])?,
            call.tensor(names[2])?,
        ];
        call.gives(operands, &|[x, matrices, offsets]| {
            let ([rows, _], [groups, _, width]) = (x.dims()?, matrices.dims()?);
            let groups = groups
                .size()
                .map_or_else(|| refuse("with a free number of groups"), Ok)?;
            let mut ends = dims![0];
            for group in 0..groups {
                ends.push(offsets.at(0, group)?.long().measure()?);
            }
            let mut parts = Vec::new();
            for (group, span) in ends.windows(2).enumerate() {
                parts.push(
                    x.slice(0, &span[0], &span[1])
                        .matmul(matrices.at(0, group)?)?,
                );
            }
            parts.push(x.like(0).expand(dims![rows.sub(&ends[groups])?, width]));
            Term::concat(&parts, 0)
        })
    }

    fn add_product(call: &mut Call<'_, '_>, names: [&str; 2], build: Formula<2>) -> Result<Made> {
        let operands = [call.operand(names[0])?, call.operand(names[1])?];
        let product = call.term(operands, build)?;
        let product = arithmetic::scaled(call, product, "alpha")?;
        // PyTorch does not read the addend then, so a NaN in it must not show.
        if call.float("beta")? == Some(0.0) {
            return call.result(product);
        }
        let addend = call.operand("self")?;
        let addend = arithmetic::scaled(call, addend, "beta")?;
        call.gives([product, addend], &|[product, addend]| Ok(product + addend))
    }

    /// The product that sums over pairs of axes.
    fn contract<'t>(terms: [Term<'t>; 2], axes: [Vec<usize>; 2]) -> Result<Term<'t>> {
        let letter = |first: u8, at: usize| char::from(first + at.min(26) as u8);
        let left = String::from_iter((0..terms[0].rank()).map(|axis| letter(b'A', axis)));
        let shared = |axis| {
            axes[1]
                .iter()
                .zip(&axes[0])
                .find(|pair| *pair.0 == axis)
                .map(|pair| letter(b'A', *pair.1))
        };
        let right = String::from_iter(
            (0..terms[1].rank()).map(|axis| shared(axis).unwrap_or(letter(b'a', axis))),
        );
        Term::einsum(&format!("{left},{right}"), &terms)
    }

    fn einsum(call: &mut Call<'_, '_>) -> Result<Made> {
        let (operands, equation) = (
            call.tensors("tensors")?,
            call.text("equation").unwrap_or_default(),
        );
        let first = *operands
            .first()
            .ok_or_else(|| Error::damaged("it has no operand"))?;
        let result = call.term([first], &|[x]| Term::einsum(equation, &x.all(&operands)))?;
        // Of one operand, PyTorch gives a view unless it sums.
        Ok(match (call.memory.graph.producer(result), &operands[..]) {
            (_, [_]) if result == first => Made::same(),
            (Some(node), [_])
                if matches!(node.op, Op::Permute { .. }) && node.inputs == operands =>
            {
                Made::view(node.op.clone())
            }
            (Some(node), [_]) if !matches!(node.op, Op::Reduce { .. }) => Made::Frozen(result),
            _ => Made::Value(result),
        })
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
        ("Einsum", "matmul", |c| {
            let (equation, operands) = (c.text("equation")?.unwrap_or_default(), c.all_inputs()?);
            c.gives([operands[0]], &|[x]| {
                Term::einsum(&equation, &x.all(&operands))
            })
        }),
        ("GroupedMatMul", "gather matmul", |c| {
            let (by_rows, bias) = (c.flag("transB", false)?, c.optional(3));
            c.formula(&|[x, weights, groups]| {
                let chosen = if by_rows {
                    weights.transposed()
                } else {
                    weights
                }
                .gather(0, groups);
                Ok(x.recut(1..1, dims![1, 1])?
                    .matmul(chosen)?
                    .at(2, 0)?
                    .plus(x.maybe(bias).map(|bias| bias.gather(0, groups))))
            })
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

    pub fn gemm(call: &mut Call<'_, '_>) -> Made {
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
        call.term([a, b], &|[a, b]| a.matmul(b))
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
