//! Matrix products.

use qkernels::{Backend, ConvShape, Operands, Reference, Serial, Strides};

use super::*;

family! {
    /// `x[.., in]`, `weight[out, in]` and optionally `bias[out]`.
    Linear "linear",
    /// `a[.., m, k]` times `b[.., k, n]`; the leading axes broadcast. With a constant matrix it becomes
    /// `linear`. The quantizer gives two computed matrices 16 bits, which are scaled at run time.
    #[serde(rename = "matmul")]
    MatMul "matmul",
}

impl Operator for view::Linear<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x, weight] = types::weighted(inputs)?;
        let misfit = format_args!("the input {x:?} does not fit the weight {weight:?}");
        let ([rows @ .., depth], [outputs, weight_depth]) = (x, weight) else {
            return Err(invalid!("{misfit}"));
        };
        types::equal(depth, weight_depth, misfit)?;
        Ok((DType::F32, rows.iter().chain([outputs]).cloned().collect()))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let [outputs, depth] = [0, 1].map(|axis| inputs[1].shape[axis]);
        let image = kernel::image(&[1, depth, result.len() / outputs, 1]);
        Ok(convolution::convolve(
            ConvShape::linear(depth, outputs),
            image,
            inputs.len() == 3,
        ))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(!at.is_last())
    }

    fn role(&self) -> Role {
        Role::Layer
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::Linear)
                .on(&[2, 3, 5])
                .on(&[4, 5])
                .fixed()
                .on(&[4])
                .fixed(),
        ]
    }
}

impl Operator for view::MatMul<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [a, b] = takes(inputs, types::FLOATS)?.map(|it| it.shape);
        let misfit = format_args!("{a:?} and {b:?} are not matrices that can be multiplied");
        let ([a @ .., rows, depth], [b @ .., b_depth, columns]) = (a, b) else {
            return Err(invalid!("{misfit}"));
        };
        types::equal(depth, b_depth, misfit)?;
        Ok((
            DType::F32,
            [broadcast(a, b)?, vec![rows.clone(), columns.clone()]].concat(),
        ))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (batch, &[rows, columns]) = result
            .shape
            .split_last_chunk()
            .expect("the result is matrices");
        let depth = inputs[0].shape[inputs[0].shape.len() - 1];
        let [left, right] = [depth, columns].map(|row| Strides {
            batch: [0; 2],
            row,
            column: 1,
        });
        let (operands, interleaved) = (Operands::Floats, false);
        let product = qkernels::MatMul {
            batch: [1; 2],
            rows,
            depth,
            columns,
            left,
            right,
            interleaved,
            operands,
        };
        let (batch, strides) = (
            batch.to_vec(),
            [0, 1].map(|at| inputs[at].spread(&result.shape)),
        );
        kernel(move |x, y| {
            for (item, y) in y.chunks_mut(rows * columns).enumerate() {
                let matrices = [0, 1].map(|at| {
                    let axes = batch.iter().zip(&strides[at]).rev();
                    let step =
                        |(rest, start), (len, stride)| (rest / len, start + rest % len * stride);
                    &x(at)[axes.fold((item, 0), step).1..]
                });
                Reference.matmul(&product, matrices, y, &mut Serial::default());
            }
        })
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        match (at.shape().len() - at.axis, at.input) {
            (3.., _) => at.broadcast(),
            (behind @ 2, 0) | (behind @ 1, 1) => Axis::Kept(at.result.len() - behind),
            _ => Axis::Mixed,
        }
    }

    fn examples() -> Vec<Example> {
        vec![
            example(Op::MatMul).on(&[2, 1, 3, 5]).on(&[4, 5, 6]),
            (example(Op::MatMul)
                .given(&[1, 2], &[1f32, 2.])
                .given(&[2, 2], &[3f32, 4., 5., 6.]))
            .gives(&[1, 2], &[13f32, 16.]),
        ]
    }
}
