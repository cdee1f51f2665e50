//! Windows, and operators that change an image's size.

use qgraph::{Conv, Coordinates, Dim, Op, Pool, Resize, Sampling};

use super::too_new;
use super::writer::{Writer, int, ints, text};
use crate::Result;
use crate::onnx::proto::Attribute;

pub(super) fn conv_attributes(conv: &Conv, kernel: &[usize]) -> Vec<Attribute> {
    vec![
        ints("kernel_shape", kernel),
        ints("strides", &conv.stride),
        ints("dilations", &conv.dilation),
        ints("pads", &[&conv.pad_before[..], &conv.pad_after].concat()),
        int("group", conv.groups),
    ]
}

pub(super) fn pool_attributes(pool: &Pool) -> Vec<Attribute> {
    let mut attributes = vec![
        ints("kernel_shape", &pool.kernel),
        ints("strides", &pool.stride),
        ints("pads", &[&pool.pad_before[..], &pool.pad_after].concat()),
        int("ceil_mode", pool.ceil_mode),
    ];
    // ONNX Runtime's int8 average does not know this attribute.
    if pool.dilation.iter().any(|&dilation| dilation > 1) {
        attributes.push(ints("dilations", &pool.dilation));
    }
    attributes
}

/// Whether `ceil_mode` could start a window in the padding behind. Such a window does not count,
/// which ONNX's shape inference knows only from opset 22 on.
pub(super) fn may_drop_a_window(op: &Op) -> bool {
    let (Op::MaxPool(pool) | Op::AvgPool { pool, .. }) = op.inner() else {
        return false;
    };
    let drops = |axis: usize| {
        let reach = (pool.kernel[axis] - 1).saturating_mul(pool.dilation[axis]);
        pool.pad_after[axis] + pool.stride[axis] - 1 > reach
    };
    pool.ceil_mode && (0..pool.kernel.len()).any(drops)
}

impl Writer<'_> {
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

    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn resize(&mut self, x: &str, resize: &Resize, result: &[Dim]) -> Result<String> {
        let coordinates = match resize.coordinates {
            Coordinates::Asymmetric => "asymmetric",
            Coordinates::HalfPixel => "half_pixel",
            Coordinates::HalfPixelOrFirst => "pytorch_half_pixel",
            Coordinates::HalfPixelSymmetric => "half_pixel_symmetric",
            Coordinates::AlignCorners => "align_corners",
            other => return Err(too_new(other)),
        };
        let sampling = match resize.sampling {
            Sampling::Floor => text("nearest_mode", "floor"),
            Sampling::Ceil => text("nearest_mode", "ceil"),
            Sampling::RoundDown => text("nearest_mode", "round_prefer_floor"),
            Sampling::RoundUp => text("nearest_mode", "round_prefer_ceil"),
            Sampling::Linear => text("mode", "linear"),
            other => return Err(too_new(other)),
        };
        let attributes = vec![
            text("coordinate_transformation_mode", coordinates),
            sampling,
        ];
        let (scales, sizes) = match &resize.factors {
            Some(factors) => {
                let scales = [1.0, 1.0]
                    .iter()
                    .chain(factors)
                    .map(|&factor| factor as f32);
                (self.list(scales.collect()), String::new())
            }
            None => (String::new(), self.sizes(result)?),
        };
        let inputs = [x, "", &scales, &sizes];
        Ok(self.node(
            "Resize",
            &inputs[..if sizes.is_empty() { 3 } else { 4 }],
            attributes,
        ))
    }

    pub fn depth_to_space(
        &mut self,
        x: &str,
        block: &[usize],
        shape: &[Dim],
        result: &[Dim],
    ) -> Result<String> {
        let order: &[usize] = match *block {
            [rows, columns] if rows == columns => {
                return Ok(self.node("DepthToSpace", &[x], vec![int("blocksize", rows)]));
            }
            [_, _] => &[0, 3, 4, 1, 5, 2],
            _ => &[0, 2, 3, 1],
        };
        let split = [&shape[..1], &Dim::shape(block), &result[1..2], &shape[2..]].concat();
        let split = self.reshape(x, &split)?;
        let spread = self.node("Transpose", &[&split], vec![ints("perm", order)]);
        self.reshape(&spread, result)
    }
}
