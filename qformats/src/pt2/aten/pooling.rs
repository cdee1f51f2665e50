//! Pooling.

use qgraph::{Dim, Op, Pool, Reduction};

use super::{Made, Table, batched};
use crate::pt2::call::{Call, Required};
use crate::{Error, Result};

pub(super) const TABLE: Table = &[
    ("max_pool", "max_pool1d max_pool1d_with_indices", |call| {
        max_pool(call, 1)
    }),
    ("max_pool", "max_pool2d max_pool2d_with_indices", |call| {
        max_pool(call, 2)
    }),
    ("avg_pool", "avg_pool1d", |call| avg_pool(call, 1)),
    ("avg_pool", "avg_pool2d", |call| avg_pool(call, 2)),
    ("adaptive_avg_pool", "adaptive_avg_pool1d", |call| {
        adaptive_avg_pool(call, 1)
    }),
    (
        "adaptive_avg_pool",
        "adaptive_avg_pool2d _adaptive_avg_pool2d",
        |call| adaptive_avg_pool(call, 2),
    ),
    ("max_pool", "adaptive_max_pool1d", |call| {
        adaptive_max_pool(call, 1)
    }),
    ("max_pool", "adaptive_max_pool2d", |call| {
        adaptive_max_pool(call, 2)
    }),
];

fn windows(call: &Call<'_, '_>, axes: usize) -> Result<Pool> {
    let kernel = call.per_axis("kernel_size", axes).required()?;
    let padding = call.per_axis("padding", axes)?.unwrap_or(vec![0; axes]);
    Ok(Pool {
        stride: call.per_axis("stride", axes)?.unwrap_or(kernel.clone()),
        kernel,
        dilation: call.per_axis("dilation", axes)?.unwrap_or(vec![1; axes]),
        pad_before: padding.clone(),
        pad_after: padding,
        ceil_mode: call.flag("ceil_mode")?.unwrap_or(false),
    })
}

fn pool(call: &mut Call<'_, '_>, axes: usize, op: Op) -> Result<Made> {
    batched(call, axes, |call, input| call.emit(op, &[input]))
}

fn max_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
    pool(call, axes, Op::MaxPool(windows(call, axes)?))
}

fn avg_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
    if call.argument("divisor_override").is_some() {
        return Err(Error::unsupported("with `divisor_override`"));
    }
    let count_include_pad = call.flag("count_include_pad")?.unwrap_or(true);
    pool(
        call,
        axes,
        Op::AvgPool {
            pool: windows(call, axes)?,
            count_include_pad,
        },
    )
}

fn adaptive_avg_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
    pool(
        call,
        axes,
        Op::AdaptiveAvgPool {
            size: call.per_axis("output_size", axes).required()?,
        },
    )
}

/// An ordinary max pool, where the windows are all alike.
fn adaptive_max_pool(call: &mut Call<'_, '_>, axes: usize) -> Result<Made> {
    let shape = call.input_shape()?;
    let spatial = shape.len().saturating_sub(axes)..shape.len();
    if shape[spatial.clone()]
        .iter()
        .any(|length| length.size().is_none())
        && call.per_axis("output_size", axes)? == Some(vec![1; axes])
    {
        return super::apply(
            call,
            Op::Reduce {
                reduction: Reduction::Max,
                axes: spatial.collect(),
                keep_dims: true,
            },
        );
    }
    let lengths = shape[spatial].iter().map(Dim::size);
    let window = |(length, count): (Option<usize>, usize)| {
        length
            .filter(|length| length.is_multiple_of(count))?
            .checked_div(count)
    };
    let kernel: Option<Vec<usize>> = lengths
        .zip(call.per_axis("output_size", axes).required()?)
        .map(window)
        .collect();
    let kernel = kernel.ok_or_else(|| {
        Error::unsupported("where the input's size is not a fixed multiple of the output's")
    })?;
    pool(
        call,
        axes,
        Op::MaxPool(Pool {
            stride: kernel.clone(),
            kernel,
            ..Pool::uniform(axes, 1, 1, 0)
        }),
    )
}
