//! Normalizations, made of the layer norm over one axis.

use super::Composer;
use crate::error::{Result, ensure};
use crate::{Binary, Dim, Op, Tensor, ValueId};

impl Composer<'_> {
    /// Layer norm over all axes from `axis` on. The weight and bias broadcast against `x`.
    pub fn layer_norm(
        &mut self,
        x: ValueId,
        axis: usize,
        [weight, bias]: [Option<ValueId>; 2],
        epsilon: f64,
    ) -> Result<ValueId> {
        let shape = self.shape(x);
        self.length(x, axis)?;
        let fits = |id: ValueId| self.shape(id) == shape[axis..];
        if let (Some(weight), Some(bias)) = (weight, bias)
            && axis + 1 == shape.len()
            && fits(weight)
            && fits(bias)
        {
            return self.node(Op::LayerNorm { epsilon }, &[x, weight, bias]);
        }
        let rows = [&shape[..axis], &[Dim::product(&shape[axis..])?]].concat();
        let normal = self.normalize(x, rows, epsilon)?;
        self.scale_and_shift(normal, [weight, bias])
    }

    /// Group norm of `x[n, c, ..]`, with a weight and bias for each channel. As many groups as
    /// channels make an instance norm.
    pub fn group_norm(
        &mut self,
        x: ValueId,
        groups: usize,
        mut parameters: [Option<ValueId>; 2],
        epsilon: f64,
    ) -> Result<ValueId> {
        let (shape, channels) = (self.shape(x), self.length(x, 1)?);
        ensure!(
            groups > 0 && channels.size().is_some_and(|c| c.is_multiple_of(groups)),
            "{channels} channels do not make {groups} equal groups"
        );
        let length = Dim::product(&shape[2..])?.mul(&channels.floor_div(groups as i64)?)?;
        let normal = self.normalize(x, vec![shape[0].clone(), groups.into(), length], epsilon)?;
        let mut column = vec![Dim::number(1); shape.len() - 1];
        column[0] = channels;
        for parameter in parameters.iter_mut().flatten() {
            *parameter = self.reshape(*parameter, column.clone())?;
        }
        self.scale_and_shift(normal, parameters)
    }

    /// `x` with mean 0 and variance 1 along the last axis of `rows`, another shape for it.
    fn normalize(&mut self, x: ValueId, rows: Vec<Dim>, epsilon: f64) -> Result<ValueId> {
        let rows = self.reshape(x, rows)?;
        let normal = self.node(Op::LayerNorm { epsilon }, &[rows])?;
        self.reshape(normal, self.shape(x))
    }

    fn scale_and_shift(&mut self, mut x: ValueId, with: [Option<ValueId>; 2]) -> Result<ValueId> {
        for (op, parameter) in [Binary::Mul, Binary::Add].into_iter().zip(with) {
            if let Some(parameter) = parameter {
                x = self.binary(op, x, parameter)?;
            }
        }
        Ok(x)
    }

    /// `x / sqrt(mean(x * x) + epsilon)` over all axes from `axis` on, times the weight.
    pub fn rms_norm(
        &mut self,
        x: ValueId,
        axis: usize,
        weight: Option<ValueId>,
        epsilon: f64,
    ) -> Result<ValueId> {
        let squares = self.binary(Binary::Mul, x, x)?;
        let mean = Op::Mean {
            axes: (axis..self.shape(x).len()).collect(),
            keep_dims: true,
        };
        let mean = self.node(mean, &[squares])?;
        let epsilon = self.constant(Tensor::scalar(epsilon as f32));
        let padded = self.binary(Binary::Add, mean, epsilon)?;
        let root = self.node(Op::Unary(crate::Unary::Sqrt), &[padded])?;
        let normal = self.binary(Binary::Div, x, root)?;
        self.scale_and_shift(normal, [weight, None])
    }
}
