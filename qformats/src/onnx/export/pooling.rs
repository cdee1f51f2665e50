//! Pooling. ONNX Runtime and OpenVINO each mishandle some uses of `ceil_mode`, `count_include_pad` and
//! `dilations`, so the first is never written and the others only where both are right.

use qgraph::{DType, Dim, Node, Op, Pool, Quantization};

use super::grids::unsigned;
use super::writer::{Writer, int, ints};
use crate::Result;
use crate::onnx::proto::Attribute;

/// Padding that is 0 for any sum, but that runtimes do not fold back into the pool.
const NEARLY_ZERO: f32 = f32::MIN_POSITIVE;

/// The same windows without `ceil_mode`: the padding behind grows to hold the last one.
fn floored(pool: &Pool, image: &[Dim]) -> Pool {
    let mut floored = Pool {
        ceil_mode: false,
        ..pool.clone()
    };
    for (axis, length) in image.iter().enumerate().filter(|_| pool.ceil_mode) {
        let (stride, after) = (pool.stride[axis], pool.pad_after[axis]);
        let reach = (pool.kernel[axis] - 1).saturating_mul(pool.dilation[axis]);
        let most = (after + stride - 1).min(reach);
        let last_start = |length: usize| length + pool.pad_before[axis] + most - reach - 1;
        let unused = length
            .size()
            .map_or(0, |length| last_start(length) % stride);
        floored.pad_after[axis] = most.saturating_sub(unused).max(after);
    }
    floored
}

fn pads(pool: &Pool) -> Vec<usize> {
    [&pool.pad_before[..], &pool.pad_after].concat()
}

fn is_padded(pool: &Pool) -> bool {
    pads(pool).iter().any(|&pad| pad > 0)
}

fn is_dilated(pool: &Pool) -> bool {
    pool.dilation.iter().any(|&dilation| dilation > 1)
}

fn has_zero_at_code_0(node: &Node) -> bool {
    let is_zero = |grid: &Quantization| unsigned(grid).zero_points.iter().all(|&point| point == 0);
    matches!(&node.op, Op::Integer(integer) if integer.inputs.iter().flatten().all(is_zero))
}

impl Writer<'_> {
    pub fn max_pool(&mut self, x: &str, pool: &Pool, shape: &[Dim]) -> String {
        let (x, attributes) = self.windows(x, floored(pool, &shape[2..]), f32::NEG_INFINITY);
        self.node("MaxPool", &[&x], attributes)
    }

    pub fn average_pool(
        &mut self,
        node: &Node,
        x: &str,
        stated: &Pool,
        count_include_pad: bool,
    ) -> Result<String> {
        let image = &self.shape(node.inputs[0])[2..];
        let pool = floored(stated, image);
        let counts_pads = count_include_pad && is_padded(stated);
        // OpenVINO pads codes with code 0, whatever that stands for, and ONNX Runtime's int8 average
        // knows no dilations.
        let x = match is_dilated(&pool) || counts_pads && !has_zero_at_code_0(node) {
            true => self.kept_in_float(x),
            false => x.into(),
        };
        let divides_by_taps = counts_pads || is_dilated(&pool);
        let (x, mut attributes) = self.windows(&x, pool.clone(), NEARLY_ZERO);
        attributes.push(int("count_include_pad", divides_by_taps));
        let mut mean = self.node("AveragePool", &[&x], attributes);

        let windows = &self.shape(node.output())[2..];
        for axis in (0..image.len()).filter(|_| divides_by_taps) {
            let (before, after) = (stated.pad_before[axis], stated.pad_after[axis]);
            let (start, beyond) = if counts_pads { (0, after) } else { (before, 0) };
            if (start, beyond) != (0, pool.pad_after[axis]) {
                let counted = [start.into(), image[axis].plus((before + beyond) as i64)?];
                let share = self.share_of_taps(&pool, axis, &windows[axis], counted)?;
                mean = self.plain("Div", &[&mean, &share]);
            }
        }
        Ok(mean)
    }

    /// For each of `count` windows along `axis`, the share of its taps that lie in `start..end` of the
    /// padded image.
    fn share_of_taps(
        &mut self,
        pool: &Pool,
        axis: usize,
        count: &Dim,
        [start, end]: [Dim; 2],
    ) -> Result<String> {
        let starts = self.range(&Dim::number(0), count, pool.stride[axis] as i64)?;
        let second_axis = self.axes(&[1]);
        let starts = self.plain("Unsqueeze", &[&starts, &second_axis]);
        let offsets = self.range(
            &Dim::number(0),
            &pool.kernel[axis].into(),
            pool.dilation[axis] as i64,
        )?;
        let taps = self.plain("Add", &[&starts, &offsets]);
        let (start, end) = (self.sizes(&[start])?, self.sizes(&[end])?);
        let after_start = self.plain("LessOrEqual", &[&start, &taps]);
        let before_end = self.plain("Less", &[&taps, &end]);
        let inside = self.plain("And", &[&after_start, &before_end]);
        let inside = self.cast(&inside, DType::F32);
        Ok(self.reduce("ReduceMean", &inside, &[1], axis + 1 < pool.kernel.len()))
    }

    /// A pool's input and attributes. ONNX Runtime wants less padding than taps, however far those
    /// reach, so for more the input is padded with `fill`.
    fn windows(&mut self, x: &str, pool: Pool, fill: f32) -> (String, Vec<Attribute>) {
        let mut attributes = vec![
            ints("kernel_shape", &pool.kernel),
            ints("strides", &pool.stride),
        ];
        attributes.extend(is_dilated(&pool).then(|| ints("dilations", &pool.dilation)));
        let (pads, taps) = (pads(&pool), pool.kernel.iter().cycle());
        if pads.iter().zip(taps).all(|(pad, taps)| pad < taps) {
            attributes.push(ints("pads", &pads));
            return (x.into(), attributes);
        }
        let [before, after] =
            [pool.pad_before, pool.pad_after].map(|pads| [vec![0; 2], pads].concat());
        (self.pad(x, [&before, &after], fill, DType::F32), attributes)
    }

    pub fn adaptive_pool(&mut self, x: &str, shape: &[Dim], size: &[usize]) -> Result<String> {
        if size.iter().all(|&count| count == 1) {
            return Ok(self.plain("GlobalAveragePool", &[x]));
        }
        let even = |(length, &count): (&Dim, &usize)| length.exact_div(&count.into())?.size();
        if let Some(kernel) = shape[2..]
            .iter()
            .zip(size)
            .map(even)
            .collect::<Option<Vec<_>>>()
        {
            let attributes = vec![ints("kernel_shape", &kernel), ints("strides", &kernel)];
            return Ok(self.node("AveragePool", &[x], attributes));
        }
        // Each window becomes several nodes.
        const MOST_WINDOWS: usize = 1024;
        if size.iter().any(|&count| count > MOST_WINDOWS) {
            return Err(crate::Error::unsupported(format!(
                "ONNX has no adaptive pooling, and {size:?} uneven windows are too many to spell \
                 out; use a size that divides the image's, or at most {MOST_WINDOWS}"
            )));
        }
        let mut x = x.to_owned();
        for (axis, &count) in (2..).zip(size) {
            let mut means = Vec::new();
            for i in 0..count {
                let [start, end] = [(i, 0), (i + 1, count - 1)].map(|(i, rounding)| {
                    shape[axis]
                        .mul(&i.into())?
                        .add(&rounding.into())?
                        .floor_div(count as i64)
                });
                let window = self.slice(&x, axis, [&start?, &end?], 1)?;
                means.push(self.reduce("ReduceMean", &window, &[axis], true));
            }
            let means: Vec<&str> = means.iter().map(String::as_str).collect();
            x = self.node("Concat", &means, vec![int("axis", axis)]);
        }
        Ok(x)
    }
}
