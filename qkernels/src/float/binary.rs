//! Arithmetic on two tensors that broadcast.

use super::walk::{self, Axis};

/// Arithmetic on two operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`.
    Div,
}

/// How two strided operands pair up into a dense result; prepared once and run without allocating.
#[derive(Clone, Debug)]
pub struct Broadcast {
    outer: Vec<Axis<2>>,
    inner: Axis<2>,
}

impl Broadcast {
    /// `shape` is the result's, outermost axis first. An operand's stride of 0 repeats it.
    ///
    /// # Panics
    /// If the three slices differ in length.
    pub fn new(shape: &[usize], [a, b]: [&[usize]; 2]) -> Self {
        assert!(shape.len() == a.len() && shape.len() == b.len());
        let mut outer = walk::merge((0..shape.len()).map(|axis| Axis {
            len: shape[axis],
            strides: [a[axis], b[axis]],
        }));
        let inner = outer.pop().unwrap_or(Axis::SINGLE);
        Self { outer, inner }
    }

    /// Computes the elements of the result from number `first` on, as many as `output` holds.
    ///
    /// # Panics
    /// If that passes the result's end, or an operand is shorter than its strides reach.
    pub fn apply(&self, op: Binary, operands: [&[f32]; 2], first: usize, output: &mut [f32]) {
        match op {
            Binary::Add => self.zip(operands, first, output, |a, b| a + b),
            Binary::Sub => self.zip(operands, first, output, |a, b| a - b),
            Binary::Mul => self.zip(operands, first, output, |a, b| a * b),
            Binary::Div => self.zip(operands, first, output, |a, b| a / b),
        }
    }

    fn zip(
        &self,
        [a, b]: [&[f32]; 2],
        first: usize,
        mut output: &mut [f32],
        op: impl Fn(f32, f32) -> f32,
    ) {
        let Axis { len, strides } = self.inner;
        assert!(first + output.len() <= walk::turns(&self.outer) * len);
        let (mut row, mut column) = (first / len.max(1), first % len.max(1));
        while !output.is_empty() {
            let (run, rest) = output.split_at_mut(output.len().min(len - column));
            let [at_a, at_b] = walk::offsets(&self.outer, row);
            let (a, b) = (
                &a[at_a + column * strides[0]..],
                &b[at_b + column * strides[1]..],
            );
            let count = run.len();
            let results = run.iter_mut();
            match strides {
                [1, 1] => (results.zip(&a[..count]).zip(&b[..count]))
                    .for_each(|((y, &a), &b)| *y = op(a, b)),
                [1, 0] => (results.zip(&a[..count])).for_each(|(y, &a)| *y = op(a, b[0])),
                [0, 1] => (results.zip(&b[..count])).for_each(|(y, &b)| *y = op(a[0], b)),
                [step_a, step_b] => {
                    (results.enumerate()).for_each(|(i, y)| *y = op(a[i * step_a], b[i * step_b]))
                }
            }
            (output, row, column) = (rest, row + 1, 0);
        }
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
