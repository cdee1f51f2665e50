//! Tensors in the caller's memory.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

use qlower::qruntime::{OutputType, Places};
use qlower::{DType, Input, Port};

use crate::error::{Failure, Result};
use crate::{pointers, qlower_alloc, qlower_free, qlower_status};

/// The type of a tensor's elements: one of the constants from QLOWER_F32 to QLOWER_BOOL.
pub type qlower_dtype = u32;
/// `float`.
pub const QLOWER_F32: qlower_dtype = 1;
/// `int8_t`.
pub const QLOWER_I8: qlower_dtype = 2;
/// `uint8_t`.
pub const QLOWER_U8: qlower_dtype = 3;
/// `int32_t`.
pub const QLOWER_I32: qlower_dtype = 4;
/// `int64_t`.
pub const QLOWER_I64: qlower_dtype = 5;
/// `bool`: one byte, which is 0 or 1.
pub const QLOWER_BOOL: qlower_dtype = 6;

/// The most axes of a tensor.
pub const QLOWER_MAX_RANK: usize = 32;

/// A row-major array with no gaps.
///
/// For an input, set all but `capacity`; it is only read. For an output, set only `data` and `capacity`, and the call
/// sets the rest. Where `data` is NULL the library allocates it, and you free it with qlower_free().
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct qlower_tensor {
    /// The type of the elements.
    pub dtype: qlower_dtype,
    /// The number of axes.
    pub rank: usize,
    /// The length of each.
    pub shape: [usize; QLOWER_MAX_RANK],
    /// The elements, aligned for their type.
    pub data: *mut c_void,
    /// Their size in bytes.
    pub size: usize,
    /// The bytes that an output may take at `data`.
    pub capacity: usize,
}

pub(crate) fn code_of(dtype: DType) -> qlower_dtype {
    match dtype {
        DType::F32 => QLOWER_F32,
        DType::I8 => QLOWER_I8,
        DType::U8 => QLOWER_U8,
        DType::I32 => QLOWER_I32,
        DType::I64 => QLOWER_I64,
        DType::Bool => QLOWER_BOOL,
    }
}

impl qlower_tensor {
    pub(crate) fn describe(&mut self, dtype: DType, shape: &[usize]) {
        (self.dtype, self.rank) = (code_of(dtype), shape.len());
        self.shape[..shape.len()].copy_from_slice(shape);
        self.size = shape
            .iter()
            .fold(dtype.size(), |size, &len| size.saturating_mul(len));
    }

    /// Safe where `data` has `size` bytes.
    unsafe fn as_input(&self) -> Result<Input<'_>> {
        use DType::*;
        let dtype = [F32, I8, U8, I32, I64, Bool]
            .into_iter()
            .find(|&it| code_of(it) == self.dtype);
        let dtype = dtype.ok_or_else(|| {
            format!(
                "`dtype` is {}; set it to a constant such as QLOWER_F32",
                self.dtype
            )
        })?;
        let shape = self.shape.get(..self.rank);
        let shape = shape.ok_or_else(|| {
            format!(
                "it has {} axes, and the most is {QLOWER_MAX_RANK}",
                self.rank
            )
        })?;
        // SAFETY: the caller's promise.
        let bytes = unsafe { pointers::many("data", self.data.cast(), self.size) }?;
        Ok(Input::from_bytes(dtype, shape, bytes)?)
    }

    fn addresses(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.size)
    }
}

/// Safe where each tensor's `data` has `size` bytes. The session checks them against the model.
pub(crate) unsafe fn inputs<'a>(
    tensors: &'a [qlower_tensor],
    ports: &[Port],
) -> Result<Vec<Input<'a>>> {
    let convert = |(index, tensor): (usize, &'a qlower_tensor)| {
        // SAFETY: the caller's promise.
        unsafe { tensor.as_input() }.map_err(|Failure(status, problem)| {
            let name = ports
                .get(index)
                .map_or(index.to_string(), |port| format!("{:?}", port.name));
            Failure(status, format!("input {name}: {problem}"))
        })
    };
    tensors.iter().enumerate().map(convert).collect()
}

/// Has `work` write its results to `outputs`. If it fails, nothing stays allocated.
///
/// Safe where each output's `data` is NULL or has `capacity` bytes.
pub(crate) unsafe fn fill(
    outputs: &mut [qlower_tensor],
    inputs: &[qlower_tensor],
    work: impl FnOnce(&mut Places<'_, '_>) -> qlower::Result<()>,
) -> Result<()> {
    let mut filling = Filling {
        outputs,
        allocated: Vec::new(),
    };
    let mut refusal = None;
    let outcome = work(&mut |types| {
        // SAFETY: the caller's promise.
        unsafe { filling.places(types, inputs) }
            .map_err(|failure| refusal = Some(failure))
            .ok()
    });
    refusal.map_or(outcome.map_err(Failure::from), Err)?;
    filling.allocated.clear();
    Ok(())
}

struct Filling<'a> {
    outputs: &'a mut [qlower_tensor],
    /// The outputs whose memory goes with it, also in a panic.
    allocated: Vec<usize>,
}

impl Filling<'_> {
    unsafe fn places<'a>(
        &mut self,
        types: &[OutputType],
        inputs: &[qlower_tensor],
    ) -> Result<Vec<&'a mut [u8]>> {
        for (output, (dtype, shape)) in self.outputs.iter_mut().zip(types) {
            output.describe(*dtype, shape);
        }
        for (index, (output, (dtype, _))) in self.outputs.iter().zip(types).enumerate() {
            let (own, size, capacity) = (output.addresses(), output.size, output.capacity);
            let overlaps = |other: &qlower_tensor| {
                !other.data.is_null()
                    && own.start.max(other.addresses().start) < own.end.min(other.addresses().end)
            };
            if output.data.is_null() {
                continue;
            } else if size > capacity {
                let message = format!(
                    "output {index} needs {size} bytes, but its `capacity` is {capacity}; give more, or NULL as its `data`"
                );
                return Err(Failure(qlower_status::QLOWER_SMALL_BUFFER, message));
            } else if !own.start.is_multiple_of(dtype.size()) {
                return Err(
                    format!("the `data` of output {index} is not aligned for {dtype}").into(),
                );
            } else if inputs.iter().chain(&self.outputs[..index]).any(overlaps) {
                return Err(format!(
                    "output {index} overlaps an input or another output; give it memory of its own"
                )
                .into());
            }
        }
        let place = |(index, output): (usize, &mut qlower_tensor)| {
            if output.data.is_null() {
                output.data = qlower_alloc(output.size);
                if output.data.is_null() {
                    return Err(qlower::Error::Run(qlower::qruntime::Error::OutOfMemory {
                        bytes: output.size,
                    })
                    .into());
                }
                output.capacity = output.size;
                self.allocated.push(index);
            }
            // SAFETY: the memory is large enough, and apart from all other.
            Ok(unsafe { std::slice::from_raw_parts_mut(output.data.cast(), output.size) })
        };
        self.outputs.iter_mut().enumerate().map(place).collect()
    }
}

impl Drop for Filling<'_> {
    fn drop(&mut self) {
        for &index in &self.allocated {
            let output = &mut self.outputs[index];
            // SAFETY: `qlower_alloc` gave it, and the caller has not seen it.
            unsafe { qlower_free(output.data) };
            (output.data, output.capacity) = (null_mut(), 0);
        }
    }
}
