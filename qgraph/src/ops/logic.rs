//! Comparison and choice.

use bytemuck::Pod;
use qkernels::float::Broadcast;

use super::*;

family! {
    /// Compares two operands of one type, which broadcast, and gives bools. They are f32, i32 or i64, or bools
    /// if they are to be equal or not.
    Compare "compare" (comparison: Compare),
    /// `condition`, `a` and `b`, which broadcast: `a` where the bool holds, and else `b`. Any type.
    Where "where",
}

/// A comparison of f32, i32 or i64; bools can be equal or not. "Greater" swaps the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    /// `a == b`.
    Equal,
    /// `a != b`, which alone holds for NaN.
    NotEqual,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
}

impl Field for Compare {}

fn compare<T: Pod + PartialOrd>(comparison: Compare, pairs: Broadcast<2>) -> Result<Kernel> {
    let holds = move |a: T, b: T| match comparison {
        Compare::Equal => a == b,
        Compare::NotEqual => a != b,
        Compare::Less => a < b,
        Compare::LessOrEqual => a <= b,
    };
    kernel(move |x, y| pairs.zip([x(0), x(1)], 0, y, |a, b| u8::from(holds(a, b))))
}

impl Operator for view::Compare<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [a, b] = match self.comparison {
            Compare::Equal | Compare::NotEqual => {
                takes(inputs, &[types::NUMBERS, &[DType::Bool]].concat())?
            }
            Compare::Less | Compare::LessOrEqual => takes(inputs, types::NUMBERS)?,
        };
        Ok((DType::Bool, broadcast(a.shape, b.shape)?))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        for_type!(inputs[0].dtype, compare)(*self.comparison, result.pairing(inputs))
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn own_name(&self) -> Option<&'static str> {
        Some(match self.comparison {
            Compare::Equal => "equal",
            Compare::NotEqual => "not_equal",
            Compare::Less => "less",
            Compare::LessOrEqual => "less_or_equal",
        })
    }

    fn examples() -> Vec<Example> {
        let case = |(comparison, holds): (_, [u8; 4])| {
            let pairs = example(Op::Compare(comparison)).given(&[4], &[0f32, 1., 2., f32::NAN]);
            pairs
                .given(&[], &[1f32])
                .gives(&[4], &holds.map(|one| one == 1))
        };
        let tables = [
            (Compare::Equal, [0, 1, 0, 0]),
            (Compare::NotEqual, [1, 0, 1, 1]),
            (Compare::Less, [1, 0, 0, 0]),
            (Compare::LessOrEqual, [1, 1, 0, 0]),
        ];
        tables.map(case).into()
    }
}

fn choose<T: Pod>(triples: Broadcast<3>) -> Kernel {
    Box::new(move |x, y| {
        triples.select::<T>(x[0], [elements(x[1]), elements(x[2])], 0, elements_mut(y));
        Ok(())
    })
}

impl Operator for view::Where<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let [condition, a, b] = exactly(inputs)?;
        types::alike(&[condition], &[DType::Bool]).and(types::alike(&[b], &[a.dtype]))?;
        Ok((
            a.dtype,
            broadcast(condition.shape, &broadcast(a.shape, b.shape)?)?,
        ))
    }

    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        Ok(for_type!(result.dtype, choose)(result.pairing(inputs)))
    }

    fn is_elementwise(&self) -> bool {
        true
    }

    fn examples() -> Vec<Example> {
        let chosen = example(Op::Where).given(&[2, 1], &[true, false]);
        vec![
            chosen
                .given(&[2], &[1i8, -2])
                .given(&[], &[9i8])
                .gives(&[2, 2], &[1i8, -2, 9, 9]),
        ]
    }
}
