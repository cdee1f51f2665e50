//! Tensors on their way into and out of a run.

use bytemuck::cast_slice_mut;
use qgraph::{DType, Data, Element, Tensor, ValueId};
use qkernels::Code;
use qkernels::float::{StridedCopy, unify_nans};

use crate::arena::zeroed;
use crate::layout::{Layout, row_major};
use crate::plan::{floats, floats_mut};
use crate::{Error, Result};

/// A borrowed row-major tensor. As an input, the first layer reads it where it lies.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

impl<'a> Input<'a> {
    /// A run refuses it unless `values` fills `shape` exactly.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Self {
        Self {
            dtype: T::DTYPE,
            shape,
            bytes: bytemuck::cast_slice(values),
        }
    }

    /// As [`Input::new`], where the type is known only at run time. The bytes must be aligned for it, and those of
    /// booleans 0 or 1.
    #[doc(hidden)]
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, String> {
        let size = dtype.size();
        if !bytes.len().is_multiple_of(size) {
            Err(format!(
                "{} bytes are no whole number of {dtype} elements",
                bytes.len()
            ))
        } else if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(size) {
            Err(format!(
                "the address of {dtype} elements must be a multiple of {size}"
            ))
        } else if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            Err("each boolean must be 0 or 1".into())
        } else if bytes.is_empty() {
            Ok(Self {
                dtype,
                shape,
                bytes: bytemuck::cast_slice::<i64, _>(&[]),
            })
        } else {
            Ok(Self {
                dtype,
                shape,
                bytes,
            })
        }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its elements, as they lie in memory.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The length of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements, if they are of this type.
    pub fn as_slice<T: Element + bytemuck::Pod>(&self) -> Option<&'a [T]> {
        (self.dtype == T::DTYPE).then(|| qgraph::ops::elements(self.bytes))
    }

    /// A copy that owns its elements.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(Tensor::from_le_bytes(self.dtype, self.shape, self.bytes)?)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self {
            dtype: tensor.dtype(),
            shape: tensor.shape(),
            bytes: tensor.bytes(),
        }
    }
}

impl std::fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The type of an output's elements, and its shape.
#[doc(hidden)]
pub type OutputType = (DType, Vec<usize>);

/// Gives, for all the outputs of a run, aligned memory of just their sizes. `None` cancels the run.
#[doc(hidden)]
pub type Places<'f, 'a> = dyn FnMut(&[OutputType]) -> Option<Vec<&'a mut [u8]>> + 'f;

/// Puts finished results into their places.
#[doc(hidden)]
pub fn copy_into(results: &[Tensor], places: &mut Places<'_, '_>) -> Result<()> {
    let types = Vec::from_iter(results.iter().map(|it| (it.dtype(), it.shape().to_vec())));
    for (place, result) in places(&types)
        .ok_or(Error::Cancelled)?
        .into_iter()
        .zip(results)
    {
        place.copy_from_slice(result.bytes());
    }
    Ok(())
}

/// A watched value for one slice of the batch, as it lies in memory.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Observation<'a> {
    /// Which value it is.
    pub value: ValueId,
    /// The type of its elements.
    pub dtype: DType,
    /// Its logical shape.
    pub shape: &'a [usize],
    /// The logical axes from the outermost in memory to the innermost. There are no gaps.
    pub order: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

impl<'a> Observation<'a> {
    /// The elements in memory order, if they are floats. Which NaN they hold is not specified.
    pub fn floats(&self) -> Option<&'a [f32]> {
        (self.dtype == DType::F32).then(|| floats(self.bytes))
    }

    /// The distance in elements between neighbours along a logical axis.
    ///
    /// # Panics
    /// If there is no such axis.
    pub fn stride(&self, axis: usize) -> usize {
        Layout::dense(self.shape, self.order).strides[axis]
    }

    /// A row-major copy, with the bits that the value would have as an output.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let from = Layout::dense(self.shape, self.order);
        let to = Layout::dense(self.shape, &row_major(self.shape.len()));
        let mut ordered = Output::new(self.dtype, self.shape.to_vec())?;
        let copy = StridedCopy::new(self.shape, &from.strides, &to.strides, self.dtype.size());
        crate::find_backend(None)?
            .vectors()
            .copy(&copy, self.bytes, ordered.bytes());
        let mut output = Output::new(self.dtype, self.shape.to_vec())?;
        export(self.dtype, ordered.bytes(), output.bytes());
        output.finish()
    }
}

impl std::fmt::Debug for Observation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:?}: {}{:?} in the order {:?}",
            self.value, self.dtype, self.shape, self.order
        )
    }
}

/// A result that is being written.
pub(crate) struct Output {
    shape: Vec<usize>,
    elements: Elements,
}

/// As [`Data`], but any bytes may be written to it.
enum Elements {
    F32(Vec<f32>),
    I8(Vec<i8>),
    U8(Vec<u8>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    Bool(Vec<u8>),
}

impl Output {
    pub fn new(dtype: DType, shape: Vec<usize>) -> Result<Self> {
        let len = shape
            .iter()
            .fold(1usize, |count, &len| count.saturating_mul(len));
        let elements = match dtype {
            DType::F32 => Elements::F32(zeroed(len)?),
            DType::I8 => Elements::I8(zeroed(len)?),
            DType::U8 => Elements::U8(zeroed(len)?),
            DType::I32 => Elements::I32(zeroed(len)?),
            DType::I64 => Elements::I64(zeroed(len)?),
            DType::Bool => Elements::Bool(zeroed(len)?),
        };
        Ok(Self { shape, elements })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        match &mut self.elements {
            Elements::F32(values) => cast_slice_mut(values),
            Elements::I8(values) => cast_slice_mut(values),
            Elements::I32(values) => cast_slice_mut(values),
            Elements::I64(values) => cast_slice_mut(values),
            Elements::U8(values) | Elements::Bool(values) => values,
        }
    }

    pub fn finish(self) -> Result<Tensor> {
        let data = match self.elements {
            Elements::F32(values) => Data::F32(values),
            Elements::I8(values) => Data::I8(values),
            Elements::U8(values) => Data::U8(values),
            Elements::I32(values) => Data::I32(values),
            Elements::I64(values) => Data::I64(values),
            Elements::Bool(values) => {
                Data::Bool(values.into_iter().map(|byte| byte != 0).collect())
            }
        };
        Ok(Tensor::from_data(self.shape, data)?)
    }
}

/// Copies elements from the form that steps use into the caller's.
pub(crate) fn export(dtype: DType, from: &[u8], to: &mut [u8]) {
    match dtype {
        DType::F32 => unify_nans(floats(from), floats_mut(to)),
        DType::I8 => flip_signed(from, to),
        DType::U8 | DType::I32 | DType::I64 | DType::Bool => to.copy_from_slice(from),
    }
}

/// [`unify_nans`] in place.
pub(crate) fn unify_nans_in(values: &mut [f32]) {
    let mut copy = [0.0; 256];
    for values in values.chunks_mut(copy.len()) {
        copy[..values.len()].copy_from_slice(values);
        unify_nans(&copy[..values.len()], values);
    }
}

/// Turns `i8` codes into the bytes that stand for them in kernels, or back.
pub(crate) fn flip_signed(from: &[u8], to: &mut [u8]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = from ^ i8::ZERO_BYTE;
    }
}
