//! `einsum`, as sums and matrix products.

use super::*;

/// A letter, or a number below 64 for an axis that `...` covers, counted from the last.
type Label = u8;

const ELLIPSIS_AXES: usize = 64;

struct Labelled<'t> {
    term: Term<'t>,
    labels: Vec<Label>,
}

impl<'t> Term<'t> {
    pub fn einsum(equation: &str, operands: &[Self]) -> Result<Self> {
        let equation = equation.replace(' ', "");
        let (left, right) = equation
            .split_once("->")
            .map_or((&equation[..], None), |(l, r)| (l, Some(r)));
        if operands.len() != left.split(',').count() || operands.len() > ELLIPSIS_AXES {
            return Err(unreadable());
        }
        let (mut terms, mut all) = (Vec::new(), Vec::<Label>::new());
        for (&term, text) in operands.iter().zip(left.split(',')) {
            let labels = parse(text, term.rank())?;
            all.extend(&labels);
            terms.push(Labelled { term, labels }.on_diagonals()?);
        }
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
            result = contract(
                result,
                next,
                &Vec::from_iter(wanted.iter().chain(later).copied()),
            )?;
        }
        result.keep(&wanted).arranged(&wanted)
    }
}

fn unreadable() -> Error {
    Error::unsupported("its equation does not fit its operands")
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
    spelled.then_some(labels).ok_or_else(unreadable)
}

/// The product of two terms, summed over what is not `kept`.
fn contract<'t>(a: Labelled<'t>, b: Labelled<'t>, kept: &[Label]) -> Result<Labelled<'t>> {
    let (a, b) = (a.without_broadcasts(&b)?, b.without_broadcasts(&a)?);
    let a = a.keep(&[kept, &b.labels].concat());
    let b = b.keep(&[kept, &a.labels].concat());
    let (shared, rows): (Vec<Label>, Vec<Label>) =
        a.labels.iter().partition(|label| b.labels.contains(label));
    let (batch, depth): (Vec<Label>, Vec<Label>) =
        shared.iter().partition(|label| kept.contains(label));
    let columns = Vec::from_iter(
        b.labels
            .iter()
            .copied()
            .filter(|label| !shared.contains(label)),
    );

    let matrices = |of: &Labelled<'t>, first: &[Label], second: &[Label]| -> Result<_> {
        let term = of.arranged(&[&batch, first, second].concat())?;
        let mut shape = term.shape()?;
        let second = shape.split_off(batch.len() + first.len());
        let first = shape.split_off(batch.len());
        shape.extend([Dim::product(&first)?, Dim::product(&second)?]);
        Ok((term.reshape(shape), first, second))
    };
    let ((left, row_sizes, _), (right, _, column_sizes)) = (
        matrices(&a, &rows, &depth)?,
        matrices(&b, &depth, &columns)?,
    );
    let term = left.matmul(right)?.recut(
        batch.len()..batch.len() + 2,
        [row_sizes, column_sizes].concat(),
    )?;
    Ok(Labelled {
        term,
        labels: [batch, rows, columns].concat(),
    })
}

impl<'t> Labelled<'t> {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// With each label once.
    fn on_diagonals(mut self) -> Result<Self> {
        while let Some(second) =
            (0..self.labels.len()).find(|&axis| self.axis(self.labels[axis]) != Some(axis))
        {
            let (label, length) = (self.labels.remove(second), self.term.len(second)?);
            let first = self.axis(label).ok_or_else(unreadable)?;
            let positions = self.term.diagonal_positions([&length; 2], 0)?;
            self.term = self
                .term
                .moved(second, first + 1)
                .recut(first..first + 2, vec![length.mul(&length)?])?
                .gather(first, positions);
        }
        Ok(self)
    }

    /// Without the axes of length 1 that are longer in `other`.
    fn without_broadcasts(&self, other: &Self) -> Result<Self> {
        let theirs = other.term.shape()?;
        let stays = |(label, length): &(Label, Dim)| {
            length.size() != Some(1)
                || other
                    .axis(*label)
                    .is_none_or(|axis| theirs[axis] == *length)
        };
        let (labels, shape) = self
            .labels
            .iter()
            .copied()
            .zip(self.term.shape()?)
            .filter(stays)
            .unzip();
        Ok(Self {
            term: self.term.reshape(shape),
            labels,
        })
    }

    /// Sums over all other labels.
    fn keep(mut self, kept: &[Label]) -> Self {
        self.term = self.term.sum(
            (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])),
            false,
        );
        self.labels.retain(|label| kept.contains(label));
        self
    }

    fn arranged(&self, order: &[Label]) -> Result<Term<'t>> {
        let axes: Option<Vec<usize>> = order.iter().map(|&label| self.axis(label)).collect();
        Ok(self.term.permute(axes.ok_or_else(unreadable)?))
    }
}
