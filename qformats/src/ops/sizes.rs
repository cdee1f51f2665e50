//! Symbolic sizes, and arithmetic on them.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("range", "sym_size.int", size),
        ("range", "sym_numel", |call| {
            Ok(Made::Size(Dim::product(&call.input_shape()?)?))
        }),
    ];

    pub const PYTHON_TABLE: Table = &[
        ("range", "add", |call| combine(call, |a, b| Ok(a.add(b)?))),
        ("range", "sub", |call| combine(call, |a, b| Ok(a.sub(b)?))),
        ("range", "mul", |call| combine(call, |a, b| Ok(a.mul(b)?))),
        ("range", "floordiv", |call| combine(call, divide)),
        ("range", "mod", |call| {
            combine(call, |a, b| Ok(a.sub(&divide(a, b)?.mul(b)?)?))
        }),
        ("range", "pow", |call| combine(call, power)),
        ("range", "neg", |call| {
            Ok(Made::Size(Dim::number(0).sub(&operand(call, 0)?)?))
        }),
        ("range", "pos", |call| operand(call, 0).map(Made::Size)),
    ];

    fn size(call: &mut Call<'_, '_>) -> Result<Made> {
        let shape = call.input_shape()?;
        let axis = call.axis("dim", shape.len()).required()?;
        views::length(&shape, axis).map(Made::Size)
    }

    fn operand(call: &Call<'_, '_>, position: usize) -> Result<Dim> {
        call.node
            .inputs
            .get(position)
            .map(|input| call.size_of(&input.arg))
            .transpose()
            .required()
    }

    fn combine(call: &Call<'_, '_>, op: fn(&Dim, &Dim) -> Result<Dim>) -> Result<Made> {
        op(&operand(call, 0)?, &operand(call, 1)?).map(Made::Size)
    }

    /// `size // divisor`.
    pub fn divide(size: &Dim, divisor: &Dim) -> Result<Dim> {
        match divisor.as_number() {
            Some(number) => Ok(size.floor_div(number)?),
            None => size.exact_div(divisor).ok_or_else(|| {
                Error::unsupported(format!("the size {size} is not a multiple of {divisor}"))
            }),
        }
    }

    fn power(size: &Dim, exponent: &Dim) -> Result<Dim> {
        match exponent.size() {
            Some(exponent @ ..64) => Ok(Dim::product(&vec![size.clone(); exponent])?),
            _ => Err(Error::unsupported(format!("with the exponent {exponent}"))),
        }
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("Shape", "range", shape),
        ("Size", "range", |c| {
            let count = Dim::product(&c.shape(c.input(0)?))?;
            one(c.compose().size(&count))
        }),
    ];

    fn shape(call: &mut Call<'_, '_>) -> Made {
        let shape = call.shape(call.input(0)?);
        let rank = shape.len() as i64;
        let clamped =
            |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
        let (start, end) = (
            clamped(call.int("start", 0)?),
            clamped(call.int("end", rank)?),
        );
        let sizes = shape[start..end.max(start)].iter();
        let sizes = sizes.map(|size| call.compose().range(size.clone(), Dim::number(1), 1));
        match sizes.collect::<Result<Vec<_>, _>>()? {
            sizes if sizes.is_empty() => {
                Ok(vec![call.constant(Tensor::new::<i64>([0], Vec::new())?)])
            }
            sizes => one(call.emit(Op::Concat { axis: 0 }, &sizes)),
        }
    }
}
