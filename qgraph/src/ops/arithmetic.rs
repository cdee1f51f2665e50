//! Arithmetic and logic on two operands.

use super::*;

family! {
    /// Two operands of one type, which broadcast as in NumPy: f32, i32 or i64, but only f32 for `prelu`,
    /// and bools or the bits of integers for `and` and `or`. Integers wrap around, and one divided by 0 gives 0.
    Binary "binary" (function: Binary),
}

const NAMES: [(Binary, &str); 11] = [
    (Binary::Add, "add"),
    (Binary::Sub, "sub"),
    (Binary::Mul, "mul"),
    (Binary::Div, "div"),
    (Binary::Remainder, "remainder"),
    (Binary::Min, "min"),
    (Binary::Max, "max"),
    (Binary::Pow, "pow"),
    (Binary::Prelu, "prelu"),
    (Binary::And, "and"),
    (Binary::Or, "or"),
];

impl Field for Binary {}

fn types_of(function: Binary) -> &'static [DType] {
    match function {
        Binary::And | Binary::Or => &[DType::Bool, DType::I32, DType::I64],
        Binary::Prelu => types::FLOATS,
        _ => types::NUMBERS,
    }
}

/// Integers of any width are computed in 64 bits, whose last bits wrap as theirs would.
pub(super) fn whole(function: Binary, a: i64, b: i64) -> i64 {
    match function {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::Remainder if b == 0 => 0,
        Binary::Div => a.wrapping_div(b),
        Binary::Remainder => match a.wrapping_rem(b) {
            rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
            rest => rest,
        },
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Pow if b < 0 && a.unsigned_abs() != 1 => 0,
        Binary::Pow => (0..i64::BITS).rev().fold(1, |power: i64, bit| {
            power
                .wrapping_mul(power)
                .wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
        }),
        _ => unreachable!("{function:?} takes no integers"),
    }
}

impl Operator for view::Binary<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [a, b] = takes(inputs, types_of(*self.function))?;
        Ok((a.dtype, broadcast(a.shape, b.shape)?))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (function, pairs) = (*self.function, result.pairing::<2>(inputs));
        match result.dtype {
            DType::F32 => kernel(move |x, y| pairs.apply(function, [x(0), x(1)], 0, y)),
            DType::I64 => {
                kernel(move |x, y| pairs.zip([x(0), x(1)], 0, y, |a, b| whole(function, a, b)))
            }
            DType::I32 => {
                let narrow = move |a: i32, b: i32| whole(function, a.into(), b.into()) as i32;
                kernel(move |x, y| pairs.zip([x(0), x(1)], 0, y, narrow))
            }
            _ if function == Binary::And => {
                kernel(move |x, y| pairs.zip([x(0), x(1)], 0, y, u8::min))
            }
            _ => kernel(move |x, y| pairs.zip([x(0), x(1)], 0, y, u8::max)),
        }
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn role(&self) -> Role {
        match self.function {
            Binary::And | Binary::Or => Role::Float,
            Binary::Pow | Binary::Remainder => Role::Delicate,
            _ => Role::Arithmetic,
        }
    }

    fn own_name(&self) -> Option<&'static str> {
        Some(NAMES.iter().find(|row| row.0 == *self.function)?.1)
    }

    fn examples() -> Vec<Example> {
        let binary = |function| example(Op::Binary(function));
        let of_each_type = |(function, _)| {
            let case = move |&dtype| {
                binary(function)
                    .on_type(dtype, &[2, 3, 5])
                    .on_type(dtype, &[3, 1])
            };
            types_of(function).iter().map(case)
        };
        let signs = |function| {
            binary(function)
                .given(&[3], &[-7i64, 7, 7])
                .given(&[3], &[2i64, -2, 0])
        };
        let known = [
            signs(Binary::Div).gives(&[3], &[-3i64, -3, 0]),
            signs(Binary::Pow).gives(&[3], &[49i64, 0, 1]),
            signs(Binary::Remainder).gives(&[3], &[1i64, -1, 0]),
            (binary(Binary::Max)
                .given(&[2], &[0f32, -0.])
                .given(&[2], &[-0f32, 0.]))
            .gives(&[2], &[0f32; 2]),
        ];
        NAMES
            .into_iter()
            .flat_map(of_each_type)
            .chain(known)
            .collect()
    }
}
