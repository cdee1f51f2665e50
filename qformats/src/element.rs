//! Element types as files store them, and their conversion to those of a [`Tensor`].

use std::borrow::Cow;
use std::io::Read;

use qgraph::{DType, Data, Tensor};

use crate::region::reserved;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// The type that it is read as.
    pub fn dtype(self) -> DType {
        match self {
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => DType::F32,
            Self::I8 => DType::I8,
            Self::U8 => DType::U8,
            Self::I16 | Self::U16 | Self::I32 => DType::I32,
            Self::U32 | Self::I64 | Self::U64 => DType::I64,
            Self::Bool => DType::Bool,
        }
    }

    /// The name that NumPy and PyTorch give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::Bool => "bool",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoding {
    pub element: Element,
    pub big_endian: bool,
}

impl Encoding {
    /// Reads a row-major tensor piece by piece, so that it is never held twice. Memory is taken up
    /// front only for the `present` bytes that are known to exist.
    pub fn read(self, reader: &mut impl Read, shape: &[usize], present: u64) -> Result<Tensor> {
        self.read_showing(reader, shape, present, saturated, &mut |_| {})
    }

    /// The same, where `narrow` rounds a float64, and `show` gets each piece as little-endian bytes.
    pub fn read_showing(
        self,
        reader: &mut impl Read,
        shape: &[usize],
        present: u64,
        narrow: fn(f64) -> f32,
        show: &mut dyn FnMut(&[u8]),
    ) -> Result<Tensor> {
        const PIECE: u64 = 1 << 16;
        let size = self.element.size();
        let mut left = byte_count(shape, size)?;
        let mut data = empty(self.element.dtype(), left.min(present) / size as u64)?;
        let mut buffer = vec![0; left.min(PIECE) as usize];
        while left > 0 {
            let piece = &mut buffer[..left.min(PIECE) as usize];
            reader.read_exact(piece)?;
            if self.big_endian {
                piece.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            show(piece);
            self.decode(piece, narrow, &mut data)?;
            left -= piece.len() as u64;
        }
        Ok(Tensor::from_data(shape, data)?)
    }

    /// The same from bytes in memory.
    pub fn tensor(self, mut bytes: &[u8], shape: &[usize]) -> Result<Tensor> {
        let present = bytes.len() as u64;
        self.read(&mut bytes, shape, present)
    }

    fn decode(self, bytes: &[u8], narrow: fn(f64) -> f32, data: &mut Data) -> Result<()> {
        fn push<T, const N: usize>(
            values: &mut Vec<T>,
            bytes: &[u8],
            decode: impl Fn([u8; N]) -> T,
        ) {
            values.extend(bytes.as_chunks().0.iter().map(|&chunk| decode(chunk)));
        }
        match (data, self.element) {
            (Data::F32(to), Element::F16) => push(to, bytes, widen_f16),
            (Data::F32(to), Element::BF16) => {
                push(to, bytes, |[a, b]| f32::from_le_bytes([0, 0, a, b]))
            }
            (Data::F32(to), Element::F64) => push(to, bytes, |b| narrow(f64::from_le_bytes(b))),
            (Data::F32(to), _) if cfg!(target_endian = "little") => {
                let start = to.len();
                to.resize(start + bytes.len() / 4, 0.0);
                bytemuck::cast_slice_mut(&mut to[start..]).copy_from_slice(bytes);
            }
            (Data::F32(to), _) => push(to, bytes, f32::from_le_bytes),
            (Data::I8(to), _) => to.extend_from_slice(bytemuck::cast_slice(bytes)),
            (Data::U8(to), _) => to.extend_from_slice(bytes),
            (Data::I32(to), Element::I16) => push(to, bytes, |b| i16::from_le_bytes(b).into()),
            (Data::I32(to), Element::U16) => push(to, bytes, |b| u16::from_le_bytes(b).into()),
            (Data::I32(to), _) => push(to, bytes, i32::from_le_bytes),
            (Data::I64(to), Element::U32) => push(to, bytes, |b| u32::from_le_bytes(b).into()),
            (Data::I64(_), Element::U64) if bytes.chunks_exact(8).any(|b| b[7] >= 0x80) => {
                return Err(Error::unsupported(
                    "a uint64 value does not fit in int64; convert the array first",
                ));
            }
            (Data::I64(to), _) => push(to, bytes, i64::from_le_bytes),
            (Data::Bool(to), _) => push(to, bytes, |[byte]| byte != 0),
        }
        Ok(())
    }

    /// The larger of what a tensor takes in the file and in memory.
    pub fn unpacked_bytes(self, shape: &[usize]) -> Result<u64> {
        byte_count(shape, self.element.size().max(self.element.dtype().size()))
    }
}

/// The nearest f32 that is finite if `value` is, so that a mask of zeros times the least float64 is not NaN.
pub(crate) fn saturated(value: f64) -> f32 {
    match value.is_finite() {
        true => (value as f32).clamp(f32::MIN, f32::MAX),
        false => value as f32,
    }
}

/// The `half` crate would add 7 CPU seconds to a build for this one function.
pub(crate) fn widen_f16(bytes: [u8; 2]) -> f32 {
    let bits = u32::from(u16::from_le_bytes(bytes));
    let magnitude = match bits & 0x7fff {
        subnormal @ ..0x400 => (subnormal as f32 / (1 << 24) as f32).to_bits(),
        not_finite @ 0x7c00.. => not_finite << 13 | 0xff << 23,
        normal => (normal << 13) + ((127 - 15) << 23),
    };
    f32::from_bits(bits >> 15 << 31 | magnitude)
}

fn empty(dtype: DType, capacity: u64) -> Result<Data> {
    Ok(match dtype {
        DType::F32 => Data::F32(reserved(capacity)?),
        DType::I8 => Data::I8(reserved(capacity)?),
        DType::U8 => Data::U8(reserved(capacity)?),
        DType::I32 => Data::I32(reserved(capacity)?),
        DType::I64 => Data::I64(reserved(capacity)?),
        DType::Bool => Data::Bool(reserved(capacity)?),
    })
}

/// The bytes in a tensor. If this succeeds, no product of its sizes overflows either.
pub(crate) fn byte_count(shape: &[usize], element_size: usize) -> Result<u64> {
    let bytes = shape.iter().try_fold(element_size, |bytes, &length| {
        bytes.checked_mul(length.max(1))
    });
    let bytes = bytes.ok_or_else(|| Error::damaged(format!("the shape {shape:?} is too large")))?;
    Ok(if shape.contains(&0) { 0 } else { bytes as u64 })
}

/// Copies a strided view, which must lie within `source`, into row-major order.
pub(crate) fn gather(
    source: &[u8],
    size: usize,
    shape: &[usize],
    strides: &[usize],
) -> Result<Vec<u8>> {
    let total = byte_count(shape, size)?;
    let mut gathered = reserved(total)?;
    let mut position = vec![0; shape.len()];
    let mut offset = 0;
    while (gathered.len() as u64) < total {
        gathered.extend_from_slice(&source[offset * size..][..size]);
        for axis in (0..shape.len()).rev() {
            if position[axis] + 1 < shape[axis] {
                position[axis] += 1;
                offset += strides[axis];
                break;
            }
            offset -= position[axis] * strides[axis];
            position[axis] = 0;
        }
    }
    Ok(gathered)
}

pub(crate) fn little_endian_bytes(tensor: &Tensor) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(tensor.bytes());
    if cfg!(target_endian = "big") {
        bytes
            .to_mut()
            .chunks_exact_mut(tensor.dtype().size())
            .for_each(<[u8]>::reverse);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float16_widens_exactly_at_the_ends_of_each_range() {
        let least = 2f32.powi(-24);
        for (bits, value) in [
            (0x8000u16, -0.0),
            (0x0001, least),
            (0x03ff, 1023.0 * least),
            (0x0400, 1024.0 * least),
            (0x7bff, 65504.0),
            (0xfc00, f32::NEG_INFINITY),
            (0x7e00, f32::NAN),
        ] {
            assert_eq!(widen_f16(bits.to_le_bytes()).to_bits(), value.to_bits());
        }
    }
}
