//! From the graph's windows to the kernels'. One spatial axis is the width of an image of height 1.

use qgraph::{Conv, Pool};
use qkernels::{Pooling, Window};

/// The kernels' bound on every size of a window.
const LIMIT: usize = 1 << 24;

fn pair(sizes: &[usize], missing: usize) -> [usize; 2] {
    match *sizes {
        [height, width] => [height, width],
        _ => [missing, sizes[0]],
    }
}

fn window(lists: [&[usize]; 5]) -> Result<Window, String> {
    if let Some(size) = lists.into_iter().flatten().find(|&&size| size >= LIMIT) {
        return Err(format!(
            "its window has a size of {size}, and sizes must be below {LIMIT}"
        ));
    }
    let [size, stride, dilation, before, after] = lists;
    Ok(Window {
        size: pair(size, 1),
        stride: pair(stride, 1),
        dilation: pair(dilation, 1),
        pad_before: pair(before, 0),
        pad_after: pair(after, 0),
    })
}

pub(super) fn convolution(conv: &Conv, kernel: &[usize]) -> Result<Window, String> {
    let mut window = window([
        kernel,
        &conv.stride,
        &conv.dilation,
        &conv.pad_before,
        &conv.pad_after,
    ])?;
    // One tap is the same at any dilation, and kernels know a 1x1 layer by its window.
    if window.size == [1, 1] {
        window.dilation = [1, 1];
    }
    Ok(window)
}

pub(super) fn sliding(pool: &Pool, count_padding: bool) -> Result<Pooling, String> {
    Ok(Pooling::Sliding {
        window: window([
            &pool.kernel,
            &pool.stride,
            &pool.dilation,
            &pool.pad_before,
            &pool.pad_after,
        ])?,
        ceil_mode: pool.ceil_mode,
        count_padding,
    })
}

pub(super) fn adaptive(size: &[usize]) -> Pooling {
    Pooling::Adaptive(pair(size, 1))
}
