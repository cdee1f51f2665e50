//! Shapes of convolution, pooling and resampling.

use crate::error::{Result, ensure, invalid};
use crate::{Conv, Dim, Pool, Resize};

/// Keeps the products below within an i64.
const MAX_ATTRIBUTE: usize = 1 << 30;

pub(super) fn conv(conv: &Conv, x: &[Dim], weight: &[Dim]) -> Result<Vec<Dim>> {
    let Conv {
        stride,
        dilation,
        pad_before,
        pad_after,
        groups,
    } = conv.clone();
    let sizes: Option<Vec<usize>> = weight.iter().map(Dim::size).collect();
    let Some(&[outputs, depth, ref kernel @ ..]) = sizes.as_deref() else {
        return Err(invalid!(
            "{weight:?} is not the shape of a convolution's weight"
        ));
    };
    let window = Pool {
        kernel: kernel.to_vec(),
        stride,
        dilation,
        pad_before,
        pad_after,
        ceil_mode: false,
    };
    let mut shape = slide(&window, x)?;
    ensure!(
        groups > 0 && outputs.is_multiple_of(groups) && x[1] == depth.saturating_mul(groups).into(),
        "the input {x:?} does not fit the weight {weight:?} with groups = {groups}"
    );
    shape[1] = outputs.into();
    Ok(shape)
}

pub(super) fn pool(pool: &Pool, x: &[Dim]) -> Result<Vec<Dim>> {
    let shape = slide(pool, x)?;
    for (axis, &kernel) in pool.kernel.iter().enumerate() {
        let pad = pool.pad_before[axis].max(pool.pad_after[axis]);
        ensure!(
            pad <= (kernel - 1).saturating_mul(pool.dilation[axis]),
            "a padding of {pad} leaves a window of {kernel} empty"
        );
    }
    Ok(shape)
}

pub(super) fn adaptive(size: &[usize], x: &[Dim]) -> Result<Vec<Dim>> {
    check_rank(size.len(), x)?;
    ensure!(
        x[2..].iter().all(|dim| dim.size() != Some(0)),
        "the image {x:?} is empty"
    );
    Ok([&x[..2], &Dim::shape(size)].concat())
}

pub(super) fn resize(resize: &Resize, x: &[Dim]) -> Result<Vec<Dim>> {
    let Resize { size, factors, .. } = resize;
    check_rank(size.len(), x)?;
    ensure!(
        x[2..].iter().all(|dim| dim.size() != Some(0)),
        "the image {x:?} is empty"
    );
    if let Some(factors) = factors {
        ensure!(
            factors.len() == size.len() && factors.iter().all(|&f| f.is_finite() && f > 0.0),
            "the factors {factors:?} are not valid for {} spatial axes",
            size.len()
        );
    }
    Ok([&x[..2], size].concat())
}

pub(super) fn depth_to_space(block: &[usize], x: &[Dim]) -> Result<Vec<Dim>> {
    check_rank(block.len(), x)?;
    let block = Dim::shape(block);
    let channels = x[1]
        .exact_div(&Dim::product(&block)?)
        .ok_or_else(|| invalid!("the channels of {x:?} do not fill blocks of {block:?}"))?;
    let image = x[2..].iter().zip(&block).map(|(dim, by)| dim.mul(by));
    [Ok(x[0].clone()), Ok(channels)]
        .into_iter()
        .chain(image)
        .collect()
}

fn check_rank(spatial: usize, x: &[Dim]) -> Result<()> {
    ensure!(
        matches!(spatial, 1 | 2),
        "it has {spatial} spatial axes, and only 1 or 2 are supported"
    );
    ensure!(
        x.len() == spatial + 2,
        "it takes a batch, channels and {spatial} spatial axes, not {x:?}"
    );
    Ok(())
}

fn slide(window: &Pool, x: &[Dim]) -> Result<Vec<Dim>> {
    let Pool {
        kernel,
        stride,
        dilation,
        pad_before,
        pad_after,
        ceil_mode,
    } = window;
    check_rank(kernel.len(), x)?;
    let attributes = [
        ("kernel", kernel, 1),
        ("stride", stride, 1),
        ("dilation", dilation, 1),
        ("padding", pad_before, 0),
        ("padding", pad_after, 0),
    ];
    for (name, list, least) in attributes {
        ensure!(
            list.len() == kernel.len() && list.iter().all(|n| (least..=MAX_ATTRIBUTE).contains(n)),
            "the {name} {list:?} is not valid for {} spatial axes",
            kernel.len()
        );
    }
    let mut shape = x.to_vec();
    for (axis, dim) in shape[2..].iter_mut().enumerate() {
        let [kernel, stride, dilation, before, after] =
            attributes.map(|(_, list, _)| list[axis] as i64);
        let extent = (kernel - 1) * dilation + 1;
        // The last position at which a window may start, counted from the input's end.
        let last_start = if *ceil_mode {
            (after - extent + stride - 1).min(-1)
        } else {
            after - extent
        };
        *dim = dim.plus(before + last_start)?.floor_div(stride)?.plus(1)?;
        ensure!(
            dim.as_number().is_none_or(|count| count > 0),
            "the input {x:?} is smaller than a window of {extent}"
        );
    }
    Ok(shape)
}
