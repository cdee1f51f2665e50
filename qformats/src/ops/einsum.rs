//! `einsum`, as sums and matrix products.

pub(crate) mod aten {
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[("matmul", "einsum", einsum)];

    /// A letter, or a number below 64 for an axis that `...` covers, counted from the last.
    type Label = u8;

    const ELLIPSIS_AXES: usize = 64;

    struct Term {
        value: ValueId,
        labels: Vec<Label>,
    }

    fn einsum(call: &mut Call<'_, '_>) -> Result<Made> {
        let equation = call.text("equation").unwrap_or_default().replace(' ', "");
        let (left, right) = equation
            .split_once("->")
            .map_or((&equation[..], None), |(l, r)| (l, Some(r)));
        let values = call.tensors("tensors")?;
        if values.len() != left.split(',').count() || values.len() > ELLIPSIS_AXES {
            return Err(unreadable());
        }
        let mut terms = Vec::new();
        for (value, text) in values.into_iter().zip(left.split(',')) {
            let labels = parse(text, call.shape(value).len())?;
            terms.push(Term { value, labels });
        }
        let all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
        let covered = all
            .iter()
            .filter(|label| !label.is_ascii_alphabetic())
            .max()
            .map_or(0, |&last| last + 1);
        let wanted = match right {
            Some(text) if text.contains("...") => {
                parse(text, text.len() - 3 + usize::from(covered))?
            }
            Some(text) => parse(text, text.len())?,
            None => {
                let once = |label: &Label| all.iter().filter(|&other| other == label).count() == 1;
                (0..covered)
                    .rev()
                    .chain((b'A'..=b'z').filter(once))
                    .collect()
            }
        };

        let mut result = terms.remove(0);
        while !terms.is_empty() {
            let next = terms.remove(0);
            let later = terms.iter().flat_map(|term| &term.labels);
            let kept: Vec<Label> = wanted.iter().chain(later).copied().collect();
            result = contract(call, result, next, &kept)?;
        }
        let result = result.keep(call, &wanted)?;
        result.arranged(call, &wanted).map(Made::Value)
    }

    fn unreadable() -> Error {
        Error::unsupported("with a repeated index, or an equation that does not fit its operands")
    }

    fn parse(text: &str, rank: usize) -> Result<Vec<Label>> {
        let (front, back) = text.split_once("...").unwrap_or((text, ""));
        let letters = front.len() + back.len();
        let covered = rank
            .checked_sub(letters)
            .filter(|&count| count < ELLIPSIS_AXES && (count == 0 || letters < text.len()));
        let covered = (0..covered.ok_or_else(unreadable)? as Label).rev();
        let labels: Vec<Label> = front.bytes().chain(covered).chain(back.bytes()).collect();
        let spelled = front
            .bytes()
            .chain(back.bytes())
            .all(|byte| byte.is_ascii_alphabetic());
        let valid = spelled && (0..rank).all(|i| !labels[..i].contains(&labels[i]));
        valid.then_some(labels).ok_or_else(unreadable)
    }

    /// The product of two terms, summed over what is not `kept`.
    fn contract(call: &mut Call<'_, '_>, a: Term, b: Term, kept: &[Label]) -> Result<Term> {
        let a = a.keep(call, &[kept, &b.labels].concat())?;
        let b = b.keep(call, &[kept, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, depth): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| kept.contains(label));
        let columns: Vec<Label> = b
            .labels
            .iter()
            .copied()
            .filter(|label| !shared.contains(label))
            .collect();

        let mut matrices = |term: &Term, first: &[Label], second: &[Label]| -> Result<_> {
            let value = term.arranged(call, &[&batch, first, second].concat())?;
            let mut shape = call.shape(value);
            let second = shape.split_off(batch.len() + first.len());
            let first = shape.split_off(batch.len());
            shape.extend([Dim::product(&first)?, Dim::product(&second)?]);
            Ok((call.reshape(value, shape)?, first, second))
        };
        let (left, row_sizes, _) = matrices(&a, &rows, &depth)?;
        let (right, _, column_sizes) = matrices(&b, &depth, &columns)?;
        let product = call.emit(Op::MatMul, &[left, right])?;
        let shape = [
            &call.shape(product)[..batch.len()],
            &row_sizes,
            &column_sizes,
        ]
        .concat();
        Ok(Term {
            value: call.reshape(product, shape)?,
            labels: [batch, rows, columns].concat(),
        })
    }

    impl Term {
        /// Sums over all other labels.
        fn keep(mut self, call: &mut Call<'_, '_>, kept: &[Label]) -> Result<Self> {
            let axes: Vec<usize> = (0..self.labels.len())
                .filter(|&axis| !kept.contains(&self.labels[axis]))
                .collect();
            if !axes.is_empty() {
                let sum = Op::Reduce {
                    reduction: Reduction::Sum,
                    axes,
                    keep_dims: false,
                };
                self.value = call.emit(sum, &[self.value])?;
                self.labels.retain(|label| kept.contains(label));
            }
            Ok(self)
        }

        fn arranged(&self, call: &mut Call<'_, '_>, order: &[Label]) -> Result<ValueId> {
            let axis = |label| {
                self.labels
                    .iter()
                    .position(|own| own == label)
                    .ok_or_else(unreadable)
            };
            let axes = order.iter().map(axis).collect::<Result<_>>()?;
            call.emit(Op::Permute { axes }, &[self.value])
        }
    }
}
