//! Arithmetic on two tensors that broadcast.

use super::math::maximum;
use super::walk::{self, Axis};

/// A function of two operands of one type: f32, i32 or i64 unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`; integers round towards 0.
    Div,
    /// `a - floor(a / b) * b`, exactly, which has the sign of `b`.
    Remainder,
    /// The smaller, with -0 below +0; NaN if either is.
    Min,
    /// The larger, likewise.
    Max,
    /// `a` to the power `b`; squares and cubes are products.
    Pow,
    /// `a` where it is positive, and else `a * b`, in f32.
    Prelu,
    /// Both, of bools or of the bits of integers.
    And,
    /// Either, likewise.
    Or,
}

impl Binary {
    /// The result for one pair of floats.
    #[inline(always)]
    pub fn apply(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Remainder => match libm::fmodf(a, b) {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            Self::Min | Self::And => -maximum(-a, -b),
            Self::Max | Self::Or => maximum(a, b),
            Self::Pow if b == 2.0 => a * a,
            Self::Pow if b == 3.0 => a * a * a,
            Self::Pow => libm::powf(a, b),
            Self::Prelu if a > 0.0 => a,
            Self::Prelu => a * b,
        }
    }
}

/// How `N` strided operands line up with a dense result; prepared once and run without allocating.
///
/// Its methods compute the elements of the result from number `first` on, as many as `output` holds.
/// They panic if that passes the result's end, or an operand is shorter than its strides reach.
#[derive(Clone, Debug)]
pub struct Broadcast<const N: usize> {
    outer: Vec<Axis<N>>,
    rows: Axis<N>,
    columns: Axis<N>,
    streamed: Option<usize>,
}

impl<const N: usize> Broadcast<N> {
    /// `shape` is the result's, outermost axis first. An operand's stride of 0 repeats it.
    ///
    /// # Panics
    /// If the slices differ in length.
    pub fn new(shape: &[usize], strides: [&[usize]; N]) -> Self {
        assert!(strides.iter().all(|strides| strides.len() == shape.len()));
        let mut outer = walk::merge((0..shape.len()).map(|axis| Axis {
            len: shape[axis],
            strides: strides.map(|strides| strides[axis]),
        }));
        let [columns, rows] = [(); 2].map(|()| outer.pop().unwrap_or(Axis::SINGLE));
        Self {
            outer,
            rows,
            columns,
            streamed: None,
        }
    }

    /// Lets one operand, which is dense like the result, be given from element `first` on as well.
    pub fn streaming(self, operand: usize) -> Self {
        Self {
            streamed: Some(operand),
            ..self
        }
    }

    /// Where each operand has its part of the result's element `index`, in a call that starts at `first`.
    pub(crate) fn offsets(&self, first: usize, index: usize) -> [usize; N] {
        let plane = self.rows.len * self.columns.len;
        let outer = walk::offsets(&self.outer, index / plane);
        let inner = walk::offsets(&[self.rows, self.columns], index % plane);
        std::array::from_fn(|operand| match self.streamed {
            Some(streamed) if streamed == operand => index - first,
            _ => outer[operand] + inner[operand],
        })
    }

    /// Calls `run` on each row's part of `output`, with the operands' offsets at its start.
    #[inline(always)]
    fn for_each_row<Y>(
        &self,
        mut first: usize,
        mut output: &mut [Y],
        mut run: impl FnMut([usize; N], &mut [Y]),
    ) {
        let (rows, len, start) = (self.rows, self.columns.len, first);
        assert!(first + output.len() <= walk::turns(&self.outer) * rows.len * len);
        while !output.is_empty() {
            // Divisions are slow beside a short row, so whole rows of one plane share them.
            let mut count = match first % len {
                0 => rows.len - first / len % rows.len,
                _ => 1,
            };
            let (mut offsets, width) = (self.offsets(start, first), len - first % len);
            while count > 0 && !output.is_empty() {
                let (row, rest) = output.split_at_mut(output.len().min(width));
                run(offsets, row);
                for (offset, stride) in offsets.iter_mut().zip(rows.strides) {
                    *offset += stride;
                }
                (output, first, count) = (rest, first + width, count - 1);
            }
        }
    }
}

impl Broadcast<2> {
    /// Arithmetic on floats.
    pub fn apply(&self, op: Binary, operands: [&[f32]; 2], first: usize, output: &mut [f32]) {
        self.apply_inline(op, operands, first, output);
    }

    /// The same, compiled for the caller's instruction set.
    #[inline(always)]
    pub(crate) fn apply_inline(
        &self,
        op: Binary,
        operands: [&[f32]; 2],
        first: usize,
        output: &mut [f32],
    ) {
        match op {
            Binary::Add => self.zip(operands, first, output, |a, b| a + b),
            Binary::Sub => self.zip(operands, first, output, |a, b| a - b),
            Binary::Mul => self.zip(operands, first, output, |a, b| a * b),
            Binary::Div => self.zip(operands, first, output, |a, b| a / b),
            Binary::Prelu => self.zip(operands, first, output, |a, b| Binary::Prelu.apply(a, b)),
            _ => self.apply_rare(op, operands, first, output),
        }
    }

    /// These are not worth a copy for each instruction set.
    #[inline(never)]
    fn apply_rare(&self, op: Binary, operands: [&[f32]; 2], first: usize, output: &mut [f32]) {
        match op {
            Binary::Min => self.zip(operands, first, output, |a, b| Binary::Min.apply(a, b)),
            Binary::Max => self.zip(operands, first, output, |a, b| Binary::Max.apply(a, b)),
            Binary::Pow => self.zip(operands, first, output, |a, b| Binary::Pow.apply(a, b)),
            _ => self.zip(operands, first, output, |a, b| op.apply(a, b)),
        }
    }

    /// Any function of two elements.
    #[inline(always)]
    pub fn zip<T: Copy, Y>(
        &self,
        [a, b]: [&[T]; 2],
        first: usize,
        output: &mut [Y],
        op: impl Fn(T, T) -> Y,
    ) {
        self.for_each_row(
            first,
            output,
            #[inline(always)]
            |[at_a, at_b], row| {
                let (a, b, len) = (&a[at_a..], &b[at_b..], row.len());
                match self.columns.strides {
                    [1, 1] => {
                        for ((y, &a), &b) in row.iter_mut().zip(&a[..len]).zip(&b[..len]) {
                            *y = op(a, b);
                        }
                    }
                    [1, 0] => {
                        let b = b[0];
                        for (y, &a) in row.iter_mut().zip(&a[..len]) {
                            *y = op(a, b);
                        }
                    }
                    [0, 1] => {
                        let a = a[0];
                        for (y, &b) in row.iter_mut().zip(&b[..len]) {
                            *y = op(a, b);
                        }
                    }
                    [step_a, step_b] => {
                        for (index, y) in row.iter_mut().enumerate() {
                            *y = op(a[index * step_a], b[index * step_b]);
                        }
                    }
                }
            },
        );
    }
}

impl Broadcast<3> {
    /// The element of `a` where the condition is not 0, and else that of `b`.
    pub fn select<T: Copy>(
        &self,
        conditions: &[u8],
        [a, b]: [&[T]; 2],
        first: usize,
        output: &mut [T],
    ) {
        #[inline(always)]
        fn choose<'a, T: Copy + 'a>(
            row: &mut [T],
            conditions: &[u8],
            a: impl Iterator<Item = &'a T>,
            b: impl Iterator<Item = &'a T>,
        ) {
            for (((y, &condition), &a), &b) in row.iter_mut().zip(conditions).zip(a).zip(b) {
                *y = if condition != 0 { a } else { b };
            }
        }
        self.for_each_row(first, output, |[at, at_a, at_b], row| {
            let (conditions, a, b, len) = (&conditions[at..], &a[at_a..], &b[at_b..], row.len());
            let same = |value| (0..len).map(move |_| value);
            match self.columns.strides {
                [1, 1, 1] => choose(row, &conditions[..len], a[..len].iter(), b[..len].iter()),
                [1, 0, 1] => choose(row, &conditions[..len], same(&a[0]), b[..len].iter()),
                [1, 1, 0] => choose(row, &conditions[..len], a[..len].iter(), same(&b[0])),
                [1, 0, 0] => choose(row, &conditions[..len], same(&a[0]), same(&b[0])),
                [step, step_a, step_b] => {
                    for (index, y) in row.iter_mut().enumerate() {
                        *y = match conditions[index * step] {
                            0 => b[index * step_b],
                            _ => a[index * step_a],
                        };
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_any_pairing_matches_indexing() {
        let values: Vec<f32> = (1..=12).map(|i| (i * i) as f32).collect();
        let layouts = [[4, 1], [1, 3], [0, 1], [1, 0], [0, 0]];
        for a in layouts {
            for b in layouts {
                let at =
                    |strides: [usize; 2], i: usize| values[i / 4 * strides[0] + i % 4 * strides[1]];
                for part in [0..12, 3..10, 5..5] {
                    let mut got = vec![0.0; part.len()];
                    Broadcast::new(&[3, 4], [&a, &b]).apply(
                        Binary::Sub,
                        [&values; 2],
                        part.start,
                        &mut got,
                    );
                    assert_eq!(got, part.map(|i| at(a, i) - at(b, i)).collect::<Vec<_>>());
                }
            }
        }
    }
}
