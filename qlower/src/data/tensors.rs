//! Cutting, joining and converting tensors of any element type.

use std::ops::Range;

use qgraph::{DType, Data, Element, Tensor};

/// Evaluates `$body` with `$values` bound to the elements of `$tensor`, whatever their type.
macro_rules! with_elements {
    ($tensor:expr, $values:ident => $body:expr) => {
        match $tensor.data() {
            Data::F32($values) => $body,
            Data::I8($values) => $body,
            Data::U8($values) => $body,
            Data::I32($values) => $body,
            Data::I64($values) => $body,
            Data::Bool($values) => $body,
        }
    };
}

/// Joins tensors along their first axis. `None` unless there is one, and all are otherwise alike.
pub(crate) fn concatenate(parts: &[Tensor]) -> Option<Tensor> {
    fn join<T: Element>(_: &[T], parts: &[Tensor], shape: Vec<usize>) -> Option<Tensor> {
        let slices: Option<Vec<&[T]>> = parts.iter().map(Tensor::as_slice).collect();
        Tensor::new(shape, slices?.concat()).ok()
    }
    let first = match parts {
        [only] => return Some(only.clone()),
        _ => parts.first()?,
    };
    let inner = first.shape().get(1..)?;
    let rows = parts.iter().try_fold(0usize, |rows, part| {
        let (&length, rest) = part.shape().split_first()?;
        rows.checked_add(length).filter(|_| rest == inner)
    })?;
    with_elements!(first, values => join(values, parts, [&[rows], inner].concat()))
}

/// A run of elements under a new shape; `None` if it is out of range or does not fill the shape.
pub(super) fn cut(tensor: &Tensor, elements: Range<usize>, shape: Vec<usize>) -> Option<Tensor> {
    if elements == (0..tensor.len()) {
        return tensor.reshape(shape).ok();
    }
    with_elements!(tensor, values => Tensor::new(shape, values.get(elements)?.to_vec()).ok())
}

/// `count` steps of the first axis from `first` on; `None` if there are not so many.
pub(crate) fn rows(tensor: &Tensor, first: usize, count: usize) -> Option<Tensor> {
    let (&rows, inner) = tensor.shape().split_first()?;
    let length = tensor.len().checked_div(rows)?;
    let elements = first * length..(first + count) * length;
    cut(tensor, elements, [&[count], inner].concat())
}

/// Transposes the elements, seen as a matrix of `rows` rows, into a tensor of `shape`.
pub(super) fn transpose(tensor: &Tensor, rows: usize, shape: Vec<usize>) -> Option<Tensor> {
    let columns = tensor.len().checked_div(rows)?;
    with_elements!(tensor, values => {
        let column = |column| values.iter().skip(column).step_by(columns).copied();
        Tensor::new(shape, (0..columns).flat_map(column).collect()).ok()
    })
}

/// Converts the elements, or gives the first one that an integer type cannot hold exactly.
pub(super) fn convert(tensor: Tensor, dtype: DType) -> Result<Tensor, String> {
    fn narrow<T: Element>(wide: &[i64], cast: impl Fn(i64) -> Option<T>) -> Result<Data, String> {
        let values = wide.iter().map(|&v| cast(v).ok_or_else(|| v.to_string()));
        values.collect::<Result<_, _>>().map(T::wrap)
    }
    if tensor.dtype() == dtype {
        return Ok(tensor);
    }
    let wide = whole_numbers(&tensor)?;
    let data = match dtype {
        DType::F32 => narrow(&wide, |v| Some(v as f32)),
        DType::I8 => narrow(&wide, |v| i8::try_from(v).ok()),
        DType::U8 => narrow(&wide, |v| u8::try_from(v).ok()),
        DType::I32 => narrow(&wide, |v| i32::try_from(v).ok()),
        DType::I64 => Ok(Data::I64(wide)),
        DType::Bool => narrow(&wide, |v| matches!(v, 0 | 1).then_some(v == 1)),
    }?;
    Ok(Tensor::from_data(tensor.shape(), data).expect("the number of elements is the same"))
}

/// The elements as integers, or the first one that is none.
pub(super) fn whole_numbers(tensor: &Tensor) -> Result<Vec<i64>, String> {
    fn widen<T: Copy + Into<i64>>(values: &[T]) -> Result<Vec<i64>, String> {
        Ok(values.iter().map(|&value| value.into()).collect())
    }
    // Beyond this, reading a float64 as a float32 may have changed the number.
    const EXACT: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    let whole = |&value: &f32| match value.abs() < EXACT && value == (value as i64) as f32 {
        true => Ok(value as i64),
        false => Err(value.to_string()),
    };
    match tensor.data() {
        Data::F32(values) => values.iter().map(whole).collect(),
        Data::I8(values) => widen(values),
        Data::U8(values) => widen(values),
        Data::I32(values) => widen(values),
        Data::I64(values) => widen(values),
        Data::Bool(values) => widen(values),
    }
}
