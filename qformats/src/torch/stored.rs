//! Tensors as PyTorch stores them: a strided view of a storage that others may share.

use std::io::Read;

use qgraph::Tensor;

use crate::archive::Member;
use crate::element::{Element, Encoding};
use crate::region::reserved;
use crate::{Error, Limits, Result};

/// Where a tensor's elements lie. Nothing is read until it is asked for.
#[derive(Clone)]
pub(crate) struct StoredTensor<'a> {
    pub storage: Member<'a>,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    /// In elements, as is the offset.
    pub strides: Vec<usize>,
    pub offset: usize,
}

impl StoredTensor<'_> {
    /// The bytes that reading it goes through, which are charged against the limit.
    pub fn cost(&self) -> Result<u64> {
        let skipped = if self.storage.deflated {
            self.storage.len
        } else {
            0
        };
        Ok(self
            .encoding
            .unpacked_bytes(&self.shape)?
            .max(self.span()?.1)
            .max(skipped))
    }

    pub fn read(&self, limits: &Limits) -> Result<Tensor> {
        if self.storage.deflated || !is_row_major(&self.shape, &self.strides) {
            return (self.encoding).tensor(&self.row_major_bytes(limits)?, &self.shape);
        }
        let (mut reader, len) = self.open(limits)?;
        self.encoding.read(&mut reader, &self.shape, len)
    }

    /// The elements of a float64 tensor, which `read` would round.
    pub fn read_doubles(&self, limits: &Limits) -> Result<Option<Vec<f64>>> {
        if self.encoding.element != Element::F64 {
            return Ok(None);
        }
        let decode = if self.encoding.big_endian {
            f64::from_be_bytes
        } else {
            f64::from_le_bytes
        };
        Ok(Some(
            self.row_major_bytes(limits)?
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| decode(bytes))
                .collect(),
        ))
    }

    /// The start and length of the storage's bytes that the view touches.
    fn span(&self) -> Result<(u64, u64)> {
        if self.shape.contains(&0) {
            return Ok((0, 0));
        }
        let size = self.encoding.element.size();
        let within_storage = || {
            let elements = self
                .shape
                .iter()
                .zip(&self.strides)
                .try_fold(1usize, |sum, (&length, &stride)| {
                    sum.checked_add((length - 1).checked_mul(stride)?)
                })?;
            let (start, len) = (
                self.offset.checked_mul(size)? as u64,
                elements.checked_mul(size)? as u64,
            );
            (self.strides.len() == self.shape.len() && start.checked_add(len)? <= self.storage.len)
                .then_some((start, len))
        };
        within_storage().ok_or_else(|| Error::damaged("the tensor reaches beyond its storage"))
    }

    /// A reader of the span, and its length.
    fn open(&self, limits: &Limits) -> Result<(impl Read, u64)> {
        limits.check_rank(self.shape.len())?;
        limits.check_unpacked(self.cost()?)?;
        let (start, len) = self.span()?;
        let mut reader = self.storage.reader();
        reader.move_to(start)?;
        Ok((reader.take(len), len))
    }

    fn row_major_bytes(&self, limits: &Limits) -> Result<Vec<u8>> {
        let (mut reader, len) = self.open(limits)?;
        let mut span = reserved(if self.storage.deflated { 0 } else { len })?;
        reader.read_to_end(&mut span)?;
        if len == 0 || is_row_major(&self.shape, &self.strides) {
            return Ok(span);
        }
        crate::element::gather(
            &span,
            self.encoding.element.size(),
            &self.shape,
            &self.strides,
        )
    }
}

/// Whether the strides are those of a dense array whose last axis is innermost.
pub(crate) fn is_row_major(shape: &[usize], strides: &[usize]) -> bool {
    let mut expected = 1usize;
    shape.iter().zip(strides).rev().all(|(&length, &stride)| {
        let fits = length == 1 || stride == expected;
        expected = expected.saturating_mul(length);
        fits
    })
}
