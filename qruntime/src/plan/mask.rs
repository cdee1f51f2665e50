//! The keys that attention's mask leaves open.

use std::ops::Range;

use qgraph::DType;
use qkernels::float::Binary;
use qkernels::{CACHE_BLOCK, LARGEST_SCORE};

use super::builder::{Builder, View};
use super::links::{Linker, Stage};
use super::{elements, elements_mut, floats};
use crate::layout::{Layout, row_major};
use crate::padding::{CLOSED, OPEN};

/// What the scores may be multiplied by on their way to the mask.
const LARGEST_GAIN: f32 = -OPEN / 10.0 / LARGEST_SCORE;

/// A mask that is the last stage before the softmax, and that only scalar factors precede.
pub(super) struct Mask {
    keys: usize,
    /// Its place among the operands.
    operand: usize,
    /// Where its own rows start, and which of those each row of the scores has.
    starts: Layout,
    rows: Layout,
    /// Unless it is added: the condition under which a score stays, and the scalar operand that otherwise replaces it.
    selection: Option<(bool, usize)>,
    factors: Vec<(Binary, usize)>,
}

impl Mask {
    /// `None` too if there are so few keys that none would be left out.
    pub fn of(stages: &[Stage], linker: &Linker) -> Option<Self> {
        let scalar =
            |operand: usize| (linker.operands[operand].layout.span() == 1).then_some(operand);
        let [scalings @ .., masking, Stage::Softmax(form, _)] = stages else {
            return None;
        };
        let (operand, selection) = match *masking {
            Stage::Binary(Binary::Add, _, [None, Some(mask)] | [Some(mask), None]) => (mask, None),
            Stage::Where(_, [Some(mask), None, Some(fill)]) => (mask, Some((true, scalar(fill)?))),
            Stage::Where(_, [Some(mask), Some(fill), None]) => (mask, Some((false, scalar(fill)?))),
            _ => return None,
        };
        let factor = |stage: &Stage| match *stage {
            Stage::Binary(op @ (Binary::Mul | Binary::Div), _, [None, Some(factor)])
            | Stage::Binary(op @ Binary::Mul, _, [Some(factor), None]) => {
                Some((op, scalar(factor)?))
            }
            _ => None,
        };
        let layout = linker.operands[operand].layout.broadcast(&linker.shape);
        let factors = scalings.iter().map(factor).collect::<Option<_>>()?;
        let fits = layout.strides.last() == Some(&1) && *form != qkernels::float::Softmax::Log;
        let order = row_major(layout.rank() - 1);
        let mut starts = layout.permuted(&order);
        for (len, _) in starts
            .shape
            .iter_mut()
            .zip(&starts.strides)
            .filter(|(_, stride)| **stride == 0)
        {
            *len = 1;
        }
        let rows = Layout::dense(&starts.shape, &order).broadcast(&linker.shape[..order.len()]);
        let keys = linker.shape[order.len()];
        (fits && keys > 2 * CACHE_BLOCK).then_some(Self {
            keys,
            operand,
            starts,
            rows,
            selection,
            factors,
        })
    }

    /// Adds a step that finds, for each of its own rows, the keys that may have any weight.
    pub fn scan(&self, builder: &mut Builder<'_>, linker: &Linker) -> View {
        let (starts, keys) = (self.starts.clone(), self.keys);
        let (entries, selection) = (
            &linker.operands[self.operand],
            self.selection.map(|(stays, _)| stays),
        );
        let mask = (entries.clone(), selection);
        if let Some((_, known)) = builder.last_scan.as_ref().filter(|(last, _)| *last == mask) {
            return known.clone();
        }
        let ranges = builder.allocate(DType::I64, &[starts.len(), 2], &[0, 1]);
        builder.step(
            "open keys",
            [entries],
            &ranges,
            move |[entries], ranges, _| {
                for (row, range) in elements_mut::<[u64; 2]>(ranges).iter_mut().enumerate() {
                    let start = starts.offset(row);
                    let open = match selection {
                        None => open_range(
                            &floats(entries)[start..][..keys],
                            |x| x <= CLOSED,
                            |x| x >= OPEN,
                        ),
                        Some(stays) => {
                            let is_open = |condition: u8| (condition != 0) == stays;
                            open_range(&entries[start..][..keys], |x| !is_open(x), is_open)
                        }
                    };
                    *range = open
                        .map_or([0, keys], |open| [open.start, open.end])
                        .map(|key| key as u64);
                }
            },
        );
        builder.last_scan = Some((mask, ranges.clone()));
        ranges
    }

    /// The keys that some rows of the scores may weigh, from what [`Mask::scan`] gave.
    pub fn open_keys(&self, ranges: &[u8], rows: Range<usize>) -> Option<Range<usize>> {
        let ranges = rows.map(|row| elements::<[u64; 2]>(ranges)[self.rows.offset(row)]);
        let [start, end] = ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
        Some(start as usize..end as usize)
    }

    /// Whether its scalars leave a closed key no weight.
    pub fn closes(&self, operands: &[&[u8]]) -> bool {
        let scalar = |operand: usize| floats(operands[operand])[0];
        let gain = |&(op, factor): &(Binary, usize)| op.apply(1.0, scalar(factor)).abs().max(1.0);
        self.factors
            .iter()
            .all(|&(_, factor)| scalar(factor).is_finite())
            && self.factors.iter().map(gain).product::<f32>() <= LARGEST_GAIN
            && self
                .selection
                .is_none_or(|(_, fill)| scalar(fill) <= CLOSED)
    }
}

/// A range that holds all of `row` that is not closed, unless none of it is open.
fn open_range<T: Copy>(
    row: &[T],
    is_closed: impl Fn(T) -> bool,
    is_open: impl Fn(T) -> bool,
) -> Option<Range<usize>> {
    const RUN: usize = 32;
    let matters = |run: &[T]| !run.iter().fold(true, |all, &entry| all & is_closed(entry));
    let start = RUN * row.chunks(RUN).position(matters)?;
    let end = row
        .len()
        .min(RUN * (row.chunks(RUN).rposition(matters)? + 1));
    row[start..end]
        .iter()
        .any(|&entry| is_open(entry))
        .then_some(start..end)
}
