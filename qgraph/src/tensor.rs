use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, ensure};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit {}
}

/// A Rust type that a [`Tensor`] can hold: one for each [`DType`], and no others.
pub trait Element: sealed::Sealed + Copy + Default + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
    /// Wraps a vector of this type.
    fn wrap(values: Vec<Self>) -> Data;
    /// The elements, if they are of this type.
    fn slice(data: &Data) -> Option<&[Self]>;
}

macro_rules! element_types {
    ($($variant:ident $type:ident),*) => {
        /// The type of a tensor's elements. Readers convert other floats and integers to these.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($type), "`.")] $variant,)*
        }

        /// A tensor's elements, in row-major order.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Data {
            $(#[doc = concat!("`", stringify!($type), "` elements.")] $variant(Vec<$type>),)*
        }

        impl DType {
            /// The bytes in one element.
            pub fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }

            /// The type's name, as Rust spells it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($type),)* }
            }
        }

        impl Data {
            fn dtype(&self) -> DType {
                match self { $(Self::$variant(_) => DType::$variant,)* }
            }

            fn bytes(&self) -> &[u8] {
                match self { $(Self::$variant(values) => bytemuck::cast_slice(values),)* }
            }

            /// The elements at `indices`, which must be in range.
            #[doc(hidden)]
            pub fn gather(&self, indices: impl Iterator<Item = usize>) -> Self {
                match self {
                    $(Self::$variant(values) => Self::$variant(indices.map(|i| values[i]).collect()),)*
                }
            }
        }

        $(impl sealed::Sealed for $type {})*

        $(impl Element for $type {
            const DTYPE: DType = DType::$variant;

            fn wrap(values: Vec<Self>) -> Data {
                Data::$variant(values)
            }

            fn slice(data: &Data) -> Option<&[Self]> {
                match data {
                    Data::$variant(values) => Some(values),
                    _ => None,
                }
            }
        })*
    };
}

element_types!(F32 f32, I8 i8, U8 u8, I32 i32, I64 i64, Bool bool);

impl Data {
    /// `len` elements, whose bytes start as zeros and are then written.
    pub(crate) fn written(
        dtype: DType,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        fn of<T: Element + bytemuck::Pod>(
            len: usize,
            write: impl FnOnce(&mut [u8]) -> Result<()>,
        ) -> Result<Data> {
            let mut values = vec![T::default(); len];
            write(bytemuck::cast_slice_mut(&mut values)).map(|()| T::wrap(values))
        }
        match dtype {
            DType::F32 => of::<f32>(len, write),
            DType::I8 => of::<i8>(len, write),
            DType::U8 => of::<u8>(len, write),
            DType::I32 => of::<i32>(len, write),
            DType::I64 => of::<i64>(len, write),
            DType::Bool => of::<u8>(len, write)
                .map(|data| Self::Bool(data.bytes().iter().map(|&byte| byte != 0).collect())),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A dense row-major array. Clones share their elements.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    data: Arc<Data>,
}

impl Tensor {
    /// A tensor of `shape`; refused unless `values` fills it exactly.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Result<Self> {
        Self::from_data(shape, T::wrap(values))
    }

    /// As [`Tensor::new`], for elements whose type is known only at run time.
    pub fn from_data(shape: impl Into<Vec<usize>>, data: Data) -> Result<Self> {
        Self::shared(shape.into(), Arc::new(data))
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self {
            shape: Vec::new(),
            data: Arc::new(T::wrap(vec![value])),
        }
    }

    /// The elements as doubles, whatever their type. An `i64` beyond 2^53 is rounded.
    pub fn to_f64_vec(&self) -> Vec<f64> {
        fn widen<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
            values.iter().map(|&value| value.into()).collect()
        }
        match self.data() {
            Data::F32(values) => widen(values),
            Data::I8(values) => widen(values),
            Data::U8(values) => widen(values),
            Data::I32(values) => widen(values),
            Data::I64(values) => values.iter().map(|&value| value as f64).collect(),
            Data::Bool(values) => widen(values),
        }
    }

    /// All zeros; refused if the system cannot supply the memory.
    pub(crate) fn zeros(dtype: DType, shape: Vec<usize>) -> Result<Self> {
        let len = element_count(shape.iter().copied())?;
        let room = Vec::<u8>::new().try_reserve_exact(len.saturating_mul(dtype.size()));
        ensure!(
            room.is_ok(),
            "the system has no memory for {dtype}{shape:?}"
        );
        Self::from_data(shape, Data::written(dtype, len, |_| Ok(()))?)
    }

    /// Decodes little-endian elements; refused unless they fill `shape` exactly.
    pub fn from_le_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: &[u8]) -> Result<Self> {
        fn decode<T, const N: usize>(bytes: &[u8], element: impl Fn([u8; N]) -> T) -> Vec<T> {
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&chunk| element(chunk))
                .collect()
        }
        ensure!(
            bytes.len().is_multiple_of(dtype.size()),
            "{} bytes are not a whole number of {dtype} elements",
            bytes.len()
        );
        let data = match dtype {
            DType::F32 => Data::F32(decode(bytes, f32::from_le_bytes)),
            DType::I8 => Data::I8(decode(bytes, i8::from_le_bytes)),
            DType::U8 => Data::U8(bytes.to_vec()),
            DType::I32 => Data::I32(decode(bytes, i32::from_le_bytes)),
            DType::I64 => Data::I64(decode(bytes, i64::from_le_bytes)),
            DType::Bool => Data::Bool(decode(bytes, |[byte]| byte != 0)),
        };
        Self::from_data(shape, data)
    }

    fn shared(shape: Vec<usize>, data: Arc<Data>) -> Result<Self> {
        let count = element_count(shape.iter().copied())?;
        let tensor = Self { shape, data };
        ensure!(
            count == tensor.len(),
            "the shape {:?} holds {count} elements, but there are {}",
            tensor.shape,
            tensor.len()
        );
        Ok(tensor)
    }

    /// The same elements under another shape, without a copy.
    pub fn reshape(&self, shape: impl Into<Vec<usize>>) -> Result<Self> {
        Self::shared(shape.into(), self.data.clone())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.data.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes().len() / self.dtype().size()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    /// The elements, for matching on their type.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        T::slice(&self.data)
    }

    /// The elements' bytes, in this machine's order.
    pub fn bytes(&self) -> &[u8] {
        self.data.bytes()
    }

    /// Whether the two have the same type, shape and bits.
    pub(crate) fn is(&self, other: &Self) -> bool {
        (self.dtype(), &self.shape) == (other.dtype(), &other.shape)
            && (Arc::ptr_eq(&self.data, &other.data) || self.bytes() == other.bytes())
    }

    /// Takes the elements, copying them only if they are shared.
    pub fn into_data(self) -> Data {
        Arc::unwrap_or_clone(self.data)
    }

    /// Whether another tensor has the same elements, so that [`Tensor::into_data`] would copy them.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.data) > 1
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape)?;
        if self.len() <= 64 {
            write!(f, " {:?}", self.data)?;
        }
        Ok(())
    }
}

/// The product of `sizes`. Refused unless every partial product, in bytes, fits an `isize`.
pub(crate) fn element_count(sizes: impl IntoIterator<Item = usize>) -> Result<usize> {
    let (mut count, mut empty) = (1usize, false);
    for size in sizes {
        empty |= size == 0;
        count = count
            .checked_mul(size.max(1))
            .filter(|&count| count <= isize::MAX as usize / size_of::<i64>())
            .ok_or(Error::TooLarge)?;
    }
    Ok(if empty { 0 } else { count })
}
