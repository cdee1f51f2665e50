//! The transposed convolution, as a plain one whose channels are then spread over the image.
//!
//! Output `j * stride + phase` reads only the taps `phase + t * stride`, at the inputs `j - t`.
//! So each phase is a convolution of stride 1, and no product is spent on inserted zeros.

use super::Composer;
use crate::error::{Result, ensure, invalid};
use crate::{Conv, Dim, Op, Tensor, ValueId};

/// Bounds the tables of taps and channels that a file can ask for.
const MAX_ATTRIBUTE: usize = 1 << 10;
const MAX_TABLE: usize = 1 << 22;

/// A transposed convolution's geometry. Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct ConvTranspose {
    /// The distance in the result between neighbouring inputs.
    pub stride: Vec<usize>,
    /// The distance between taps.
    pub dilation: Vec<usize>,
    /// Positions dropped from the front of the full result: the frameworks' padding.
    pub crop_before: Vec<i64>,
    /// Positions dropped from its end: the padding less the output padding.
    pub crop_after: Vec<i64>,
    /// The number of independent groups of channels.
    pub groups: usize,
}

impl Composer<'_> {
    /// The transposed convolution of `x[n, c, ..]` with `weight[c, out / groups, ..]`.
    ///
    /// [`simplify`](crate::simplify) rearranges a constant weight ahead of time. A quantized one
    /// stays in its codes, and scales on its axis 1 follow their output channels.
    pub fn conv_transpose(
        &mut self,
        x: ValueId,
        weight: ValueId,
        bias: Option<ValueId>,
        geometry: &ConvTranspose,
    ) -> Result<ValueId> {
        let ConvTranspose { stride, groups, .. } = geometry;
        let (shape, sizes) = (self.shape(x), self.graph.value(weight).sizes());
        let Some(&[inputs, width, ref kernel @ ..]) = sizes.as_deref() else {
            return Err(invalid!(
                "{:?} is not the shape of a transposed convolution's weight",
                self.shape(weight)
            ));
        };
        geometry.check(&shape, inputs, kernel)?;
        let (axes, phases) = (kernel.len(), stride.iter().product::<usize>());
        let outputs = groups.saturating_mul(width);
        ensure!(
            outputs.saturating_mul(phases) <= MAX_TABLE,
            "{outputs} channels are too many for the stride {stride:?}"
        );

        let mut conv = Conv {
            groups: *groups,
            ..Conv::uniform(axes, 1, 0)
        };
        let (mut weight, mut spans, mut windows) = (weight, Vec::new(), Vec::new());
        for axis in 0..axes {
            let (step, extent) = (
                stride[axis],
                (kernel[axis] - 1) * geometry.dilation[axis] + 1,
            );
            let taps = extent.div_ceil(step);
            weight = self.split_taps(weight, 2 + 2 * axis, step, geometry.dilation[axis], taps)?;
            windows.push(taps);

            let (step, before) = (step as i64, geometry.crop_before[axis]);
            let skipped = before.div_euclid(step).min(taps as i64 - 1);
            let overhang = extent as i64 - step - geometry.crop_after[axis];
            conv.pad_before[axis] = (taps as i64 - 1 - skipped) as usize;
            conv.pad_after[axis] = (overhang.max(0) as usize).div_ceil(stride[axis]);
            let end = shape[2 + axis].plus(-skipped)?.mul(&Dim::number(step))?;
            spans.push((Dim::number(before - skipped * step), end.plus(overhang)?));
        }

        // From [group, in, out, (phase, tap)..] to [group, phase.., out, in, tap..].
        let mut split = vec![*groups, inputs / groups, width];
        split.extend((0..axes).flat_map(|axis| [stride[axis], windows[axis]]));
        let weight = self.reshape(weight, Dim::shape(&split))?;
        let of_axes = |first: usize| (0..axes).map(move |axis| first + 2 * axis);
        let order = [0].into_iter().chain(of_axes(3)).chain([2, 1]);
        let order = order.chain(of_axes(4)).collect();
        let weight = self.node(Op::Permute { axes: order }, &[weight])?;
        let merged = [&[outputs * phases, inputs / groups], &windows[..]].concat();
        let mut operands = vec![x, self.reshape(weight, Dim::shape(&merged))?];
        if let Some(bias) = bias {
            ensure!(
                self.shape(bias) == [outputs.into()],
                "the bias {:?} does not fit {outputs} channels",
                self.shape(bias)
            );
            let channel = |row: usize| row / (phases * width) * width + row % width;
            operands.push(self.pick(bias, 0, &[outputs * phases], channel)?);
        }

        let mut y = self.conv(conv, &operands)?;
        if phases > 1 {
            if *groups > 1 {
                let row =
                    |i: usize| (i % outputs / width * phases + i / outputs) * width + i % width;
                y = self.pick(y, 1, &[outputs * phases], row)?;
            }
            y = self.spread(y, stride)?;
        }
        for (axis, (start, end)) in spans.into_iter().enumerate() {
            y = self.slice(y, 2 + axis, start, end)?;
        }
        Ok(y)
    }

    /// [`Op::DepthToSpace`], on up to three spatial axes.
    fn spread(&mut self, x: ValueId, block: &[usize]) -> Result<ValueId> {
        if block.len() < 3 {
            return self.node(
                Op::DepthToSpace {
                    block: block.into(),
                },
                &[x],
            );
        }
        let (shape, block) = (self.shape(x), Dim::shape(block));
        let mut result = vec![shape[0].clone(), shape[1].over(&Dim::product(&block)?)?];
        let split = self.reshape(
            x,
            [&result[..1], &block, &result[1..], &shape[2..]].concat(),
        )?;
        let paired = self.node(
            Op::Permute {
                axes: vec![0, 4, 5, 1, 6, 2, 7, 3],
            },
            &[split],
        )?;
        for (length, factor) in shape[2..].iter().zip(&block) {
            result.push(length.mul(factor)?);
        }
        self.reshape(paired, result)
    }

    /// Replaces a kernel's axis by two: the phase, and that phase's taps in a convolution's order.
    fn split_taps(
        &mut self,
        mut weight: ValueId,
        axis: usize,
        stride: usize,
        dilation: usize,
        taps: usize,
    ) -> Result<ValueId> {
        let shape = self.shape(weight);
        let kernel = shape[axis].size().unwrap_or_default();
        if stride * taps > kernel {
            let mut after = vec![0; shape.len()];
            after[axis] = 1;
            let zero_tap = Op::Pad {
                before: vec![0; shape.len()],
                after,
                value: 0.0,
            };
            weight = self.node(zero_tap, &[weight])?;
        }
        self.pick(weight, axis, &[stride, taps], |i| {
            let offset = i / taps + (taps - 1 - i % taps) * stride;
            match offset % dilation {
                0 => (offset / dilation).min(kernel),
                _ => kernel,
            }
        })
    }

    fn pick(
        &mut self,
        x: ValueId,
        axis: usize,
        shape: &[usize],
        position: impl Fn(usize) -> usize,
    ) -> Result<ValueId> {
        let positions = (0..shape.iter().product()).map(|i| position(i) as i64);
        let positions = self.constant(Tensor::new(shape, positions.collect())?);
        self.node(Op::Gather { axis }, &[x, positions])
    }
}

impl ConvTranspose {
    fn check(&self, x: &[Dim], inputs: usize, kernel: &[usize]) -> Result<()> {
        let axes = kernel.len();
        ensure!(
            matches!(axes, 1..=3),
            "it has {axes} spatial axes, and only 1 to 3 are supported"
        );
        ensure!(
            x.len() == axes + 2 && self.groups > 0 && inputs.is_multiple_of(self.groups),
            "the input {x:?} does not fit a weight for {inputs} channels in {} groups",
            self.groups
        );
        for (name, list) in [("stride", &self.stride), ("dilation", &self.dilation)] {
            ensure!(
                list.len() == axes && list.iter().all(|n| (1..=MAX_ATTRIBUTE).contains(n)),
                "the {name} {list:?} is not valid for {axes} spatial axes"
            );
        }
        for list in [&self.crop_before, &self.crop_after] {
            ensure!(
                list.len() == axes && list.iter().all(|n| n.unsigned_abs() <= MAX_TABLE as u64),
                "the padding {list:?} is not valid for {axes} spatial axes"
            );
        }
        let fits = |(taps, &dilation): (&usize, _)| {
            (1..=MAX_TABLE).contains(&taps.saturating_mul(dilation))
        };
        ensure!(
            kernel.iter().zip(&self.dilation).all(fits),
            "the kernel {kernel:?} is empty or too wide"
        );
        Ok(())
    }
}
