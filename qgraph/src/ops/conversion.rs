//! Operators that change the type of elements.

use bytemuck::Pod;

use super::*;
use crate::Rounding;

family! {
    /// Converts among f32, i8, u8, i32, i64 and bool. A float is truncated to i64 on its way to an integer,
    /// and integers wrap.
    Cast "cast" {
        /// The result's type.
        to: DType,
    },
    /// f32 to i8 or u8, or to i32 for a bias, with one scale or one for each position on an axis.
    Quantize "quantize" (grid: Quantization),
    /// The way back to f32.
    Dequantize "dequantize" (grid: Quantization),
    /// Quantizes f32 with scales that are chosen at run time, and dequantizes it. A layer after it takes it in.
    /// One scale for the whole tensor makes a sample's result depend on its batch.
    DynamicQuantize "dynamic_quantize" (dynamic: Dynamic),
}

/// An element that converts to and from any other.
trait Convertible: Pod {
    fn real(self) -> f32;
    fn whole(self) -> i64;
    fn of(other: impl Convertible) -> Self;
}

macro_rules! convertible {
    ($($type:ty: $through:ident),*) => {$(
        impl Convertible for $type {
            fn real(self) -> f32 {
                self as f32
            }

            fn whole(self) -> i64 {
                self as i64
            }

            fn of(other: impl Convertible) -> Self {
                other.$through() as Self
            }
        }
    )*};
}

convertible!(f32: real, i8: whole, u8: whole, i32: whole, i64: whole);

fn cast_from<X: Convertible>(to: DType) -> Result<Kernel> {
    fn each<X: Pod, Y: Pod>(convert: impl Fn(X) -> Y + Send + Sync + 'static) -> Result<Kernel> {
        kernel(move |x, y| y.iter_mut().zip(x(0)).for_each(|(y, &x)| *y = convert(x)))
    }
    match to {
        DType::F32 => each::<X, _>(f32::of),
        DType::I8 | DType::U8 => each::<X, _>(u8::of),
        DType::I32 => each::<X, _>(i32::of),
        DType::I64 => each::<X, _>(i64::of),
        DType::Bool => each(|x: X| u8::from(x.real() != 0.0)),
    }
}

impl Operator for view::Cast<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        exactly(inputs).map(|[x]| (*self.to, x.shape.to_vec()))
    }

    fn kernel(&self, inputs: &[Layout], _: &Layout) -> Result<Kernel> {
        for_type!(inputs[0].dtype, cast_from)(*self.to)
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        let cast = |to| example(Op::Cast { to }).given(&[3], &[-1.5f32, 0., 300.]);
        vec![
            cast(DType::I8).gives(&[3], &[-1i8, 0, 44]),
            cast(DType::Bool).gives(&[3], &[true, false, true]),
        ]
    }
}

impl Field for Quantization {
    fn settings(&self, _: &str) -> Settings {
        let (scale, zero_point) = match (self.axis, &self.scales[..], &self.zero_points[..]) {
            (None, &[scale], &[zero_point]) => (scale.into(), zero_point.into()),
            _ => (self.scales.clone().into(), self.zero_points.clone().into()),
        };
        let own = vec![("scale".into(), scale), ("zero_point".into(), zero_point)];
        [own, settings!(self => axis, qmin, qmax, dtype, rounding)].concat()
    }
}

/// Converts each element, given its channel.
fn by_channel<X: Pod, Y: Pod>(
    grid: &Quantization,
    result: &Layout,
    convert: impl Fn(&Quantization, usize, X) -> Y + Send + Sync + 'static,
) -> Result<Kernel> {
    let (run, grid) = (
        grid.axis.map_or(result.len(), |axis| result.strides[axis]),
        grid.clone(),
    );
    kernel(move |x, y| {
        for ((x, y), channel) in x(0)
            .chunks(run)
            .zip(y.chunks_mut(run))
            .zip((0..grid.scales.len()).cycle())
        {
            y.iter_mut()
                .zip(x)
                .for_each(|(y, &x)| *y = convert(&grid, channel, x));
        }
    })
}

fn quantize<T: Convertible>(grid: &Quantization, result: &Layout) -> Result<Kernel> {
    by_channel(grid, result, |grid, channel, real| {
        T::of(grid.code(channel, real))
    })
}

/// As [`quantize`], in a form that vectorizes, for one grid whose codes all lie near its zero point: a 16-bit one.
fn quantize_words(grid: &Quantization) -> Option<Result<Kernel>> {
    /// A sum with this has no fraction, and the other term in its last bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let (None, DType::I32) = (grid.axis, grid.dtype) else {
        return None;
    };
    let (scale, zero_point) = grid.channel(0);
    let steps =
        |code: i32| (code.abs_diff(zero_point) < 1 << 22).then(|| (code - zero_point) as f32);
    let (low, high) = (steps(grid.qmin)?, steps(grid.qmax)?);
    let (factor, divisor) = match grid.rounding {
        Rounding::PyTorch => ((1.0 / scale) as f32, 1.0),
        Rounding::Onnx => (1.0, scale as f32),
    };
    Some(kernel(move |x, y| {
        for (y, &x) in y.iter_mut().zip::<&[f32]>(x(0)) {
            let steps = f32::clamp(x * factor / divisor, low, high);
            let code = ((steps + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32)
                .wrapping_add(zero_point);
            *y = if steps.is_nan() { 0 } else { code };
        }
    }))
}

fn dequantize<T: Convertible>(grid: &Quantization, result: &Layout) -> Result<Kernel> {
    by_channel(grid, result, |grid, channel, code: T| {
        grid.real(channel, i32::of(code))
    })
}

impl Operator for view::Quantize<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, types::FLOATS)?;
        self.grid
            .check(x.shape)
            .map(|()| (self.grid.dtype, x.shape.to_vec()))
    }

    fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
        quantize_words(self.grid)
            .unwrap_or_else(|| for_type!(self.grid.dtype, quantize)(self.grid, result))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(self.grid.axis != Some(at.axis))
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        let grid = Quantization::per_channel(DType::I8, 1, vec![0.5, 0.01], vec![1, 0]);
        let ties = example(Op::Quantize(grid)).given(&[2, 2], &[0.25f32, -9., 0.75, 9.]);
        vec![ties.gives(&[2, 2], &[1i8, -128, 3, 127])]
    }
}

impl Operator for view::Dequantize<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = exactly(inputs)?;
        self.grid
            .check(x.shape)
            .and(types::alike(inputs, &[self.grid.dtype]))?;
        Ok((DType::F32, x.shape.to_vec()))
    }

    fn kernel(&self, _: &[Layout], result: &Layout) -> Result<Kernel> {
        for_type!(self.grid.dtype, dequantize)(self.grid, result)
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(self.grid.axis != Some(at.axis))
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        let dequantize =
            |dtype, scale| example(Op::Dequantize(Quantization::per_tensor(dtype, scale, 1)));
        vec![
            dequantize(DType::I8, 0.5)
                .given(&[2], &[-3i8, 4])
                .gives(&[2], &[-2f32, 1.5]),
            dequantize(DType::I32, 1.0)
                .given(&[1], &[(1 << 24) + 1])
                .gives(&[1], &[16_777_216f32]),
        ]
    }
}

impl Field for Dynamic {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => scope, rule)
    }
}

impl Operator for view::DynamicQuantize<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [x] = takes(inputs, types::FLOATS)?;
        self.dynamic.check(x.shape).map(|()| x.again())
    }

    fn kernel(&self, _: &[Layout], _: &Layout) -> Result<Kernel> {
        Err(invalid!("only a session chooses scales at run time"))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(!self.dynamic.scope.axes(at.shape().len()).contains(&at.axis))
    }

    fn role(&self) -> Role {
        Role::Conversion
    }

    fn examples() -> Vec<Example> {
        vec![example(Op::DynamicQuantize(Dynamic::WORD_ROWS)).on(&[2, 3, 19])]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_get_the_codes_that_the_grid_defines() {
        let odd = [f32::NAN, f32::INFINITY, f32::MIN, -0.0];
        let values = Vec::from_iter((-40_000..40_000).map(|step| step as f32 * 0.15).chain(odd));
        let x = Tensor::new([values.len()], values.clone()).unwrap();
        for rounding in [Rounding::PyTorch, Rounding::Onnx] {
            let grid = Quantization::per_tensor(DType::I32, 0.1, 30_000)
                .with_range(0, 65_535)
                .with_rounding(rounding);
            let wanted = Vec::from_iter(values.iter().map(|&value| grid.code(0, value)));
            assert_eq!(
                Op::Quantize(grid).evaluate(&[&x]).unwrap().as_slice(),
                Some(&wanted[..])
            );
        }
    }
}
