//! What an integer operator demands beyond its float form.

use crate::codes::{codes, type_range};
use crate::error::{Result, ensure, invalid};
use crate::ops::{Role, check_clamp};
use crate::{
    Dim, Dynamic, FloatReason, Integer, LARGEST_INT16, Op, Quantization, RangeRule, Tensor, Unary,
    Value,
};

/// A bias's scale is a product that its source rounded to f32, as it did the factors.
const BIAS_SCALE_TOLERANCE: f64 = 1e-6;

/// What it demands beyond its inference, which does not see constants.
pub(crate) fn check(integer: &Integer, inputs: &[&Value], result: &[Dim]) -> Result<()> {
    for (grid, input) in integer.inputs.iter().zip(inputs) {
        grid.iter().try_for_each(|grid| grid.check(&input.shape))?;
    }
    integer.clamp.iter().try_for_each(check_clamp)?;
    if let Some(grid) = &integer.output {
        grid.check(result)?;
        ensure!(
            grid.suits_activations(),
            "its result must have one 8-bit grid"
        );
    }
    ensure!(
        (integer.activation).is_none_or(|function| takes_activation(integer, function)),
        "only a layer with an unclamped f32 result takes an activation, and only SiLU or hardswish"
    );
    if let Some(dynamic) = &integer.dynamic {
        dynamic.check(&inputs[0].shape)?;
        let floats = if integer.op == Op::MatMul { 2 } else { 1 };
        ensure!(
            (inputs.get(1)).is_some_and(|weight| dynamic.suits(&integer.op, &weight.shape))
                && integer.inputs[..floats].iter().all(Option::is_none),
            "it cannot quantize its input at run time in this way"
        );
    }
    if integer.op.role() == Role::Layer {
        return check_weighted(integer, inputs);
    }
    ensure!(
        integer
            .inputs
            .iter()
            .flatten()
            .all(|grid| takes_grid(&integer.op, grid)),
        "each quantized input must have one 8-bit grid"
    );
    Ok(())
}

/// Whether an operator without weights can read codes on this grid.
pub(crate) fn takes_grid(op: &Op, grid: &Quantization) -> bool {
    match op {
        Op::Gather { axis } if grid.axis == Some(*axis) => grid.dtype.size() == 1,
        _ => grid.suits_activations(),
    }
}

/// Whether a layer can apply this function to its rescaled sums.
pub(crate) fn takes_activation(integer: &Integer, function: Unary) -> bool {
    integer.op.role() == Role::Layer
        && integer.clamp.is_none()
        && integer.output.is_none()
        && matches!(function, Unary::Silu | Unary::Hardswish)
}

fn check_weighted(integer: &Integer, inputs: &[&Value]) -> Result<()> {
    let refusal = |reason: FloatReason| invalid!("{reason}");
    let (grids, weight) = (&integer.inputs, inputs[1].constant.as_ref());
    let input = (integer.dynamic.as_ref().map(InputGrid::Dynamic))
        .or(grids[0].as_ref().map(InputGrid::Static));
    let product = Product::new(input, grids[1].as_ref(), weight).map_err(refusal)?;
    let (Some(bias), Some(grid)) = (inputs.get(2), grids.get(2)) else {
        return Ok(());
    };
    let bias = bias
        .constant
        .as_ref()
        .ok_or_else(|| refusal(FloatReason::BiasNotConstant))?;
    ensure!(
        grid.as_ref()
            .is_none_or(|grid| product.takes_bias(bias, grid)),
        "a quantized bias must be i32 on the grid of the products, and leave room for their sum"
    );
    Ok(())
}

/// How the input of a convolution or linear layer is quantized.
#[derive(Clone, Copy)]
pub(crate) enum InputGrid<'a> {
    Static(&'a Quantization),
    Dynamic(&'a Dynamic),
}

/// A quantized input and weight whose products can be summed exactly in 32 bits.
pub(crate) struct Product<'a> {
    input: InputGrid<'a>,
    pub weight: &'a Quantization,
    codes: &'a Tensor,
}

impl<'a> Product<'a> {
    pub fn new(
        input: Option<InputGrid<'a>>,
        weight: Option<&'a Quantization>,
        codes: Option<&'a Tensor>,
    ) -> Result<Self, FloatReason> {
        let codes = codes.ok_or(FloatReason::WeightNotConstant)?;
        let weight = weight.ok_or(FloatReason::WeightNotQuantized)?;
        let input = input.ok_or(FloatReason::InputNotQuantized)?;
        if matches!(input, InputGrid::Static(grid) if !grid.suits_activations()) {
            return Err(FloatReason::InputGrid);
        }
        let takes_int16 = matches!(input, InputGrid::Dynamic(dynamic) if matches!(dynamic.rule, RangeRule::Int16 { .. }));
        let is_int16 = || {
            let fits = |code: &i32| code.unsigned_abs() <= LARGEST_INT16.into();
            weight.zero_points.iter().all(|&zero| zero == 0)
                && codes.as_slice().is_some_and(|codes| codes.iter().all(fits))
        };
        if !(weight.dtype.size() == 1 || (takes_int16 && is_int16()))
            || weight.axis.is_some_and(|axis| axis != 0)
        {
            return Err(FloatReason::WeightGrid);
        }
        let product = Self {
            input,
            weight,
            codes,
        };
        if codes.is_empty() || (0..codes.shape()[0]).all(|channel| product.fits(channel, 0)) {
            Ok(product)
        } else {
            Err(FloatReason::Overflow {
                depth: product.depth(),
            })
        }
    }

    /// Whether these codes can start the sum as they are.
    pub(crate) fn takes_bias(&self, bias: &Tensor, grid: &Quantization) -> bool {
        let InputGrid::Static(input) = self.input else {
            return false;
        };
        let takes = |(channel, &code): (usize, &i32)| {
            let (scale, zero_point) = grid.channel(channel);
            let wanted = input.scales[0] * self.weight.channel(channel).0;
            zero_point == 0
                && (scale / wanted - 1.0).abs() <= BIAS_SCALE_TOLERANCE
                && self.fits(channel, code)
        };
        bias.as_slice()
            .is_some_and(|bias| bias.iter().enumerate().all(takes))
    }

    fn depth(&self) -> usize {
        self.codes.shape()[1..].iter().product()
    }

    /// Whether no input can take an output channel's sum beyond an i32.
    fn fits(&self, channel: usize, bias: i32) -> bool {
        let reach = u64::from(match self.input {
            InputGrid::Static(grid) => {
                let (range, zero) = (type_range(grid.dtype), grid.zero_points[0]);
                zero.abs_diff(*range.start())
                    .max(zero.abs_diff(*range.end()))
            }
            InputGrid::Dynamic(dynamic) => dynamic.rule.reach(),
        });
        let fits = |magnitude: u64| {
            reach
                .saturating_mul(magnitude)
                .saturating_add(bias.unsigned_abs().into())
                <= i32::MAX as u64
        };
        let (depth, zero) = (self.depth(), self.weight.channel(channel).1);
        let row = channel * depth..(channel + 1) * depth;
        let magnitude = || match self.codes.as_slice::<i8>() {
            Some(all) if zero == 0 => crate::magnitude(&all[row]),
            _ => codes(self.codes, row)
                .map(|code| u64::from(code.abs_diff(zero)))
                .sum(),
        };
        let largest = if self.weight.dtype.size() == 1 {
            255
        } else {
            LARGEST_INT16
        };
        fits((depth as u64).saturating_mul(largest.into())) || fits(magnitude())
    }
}
