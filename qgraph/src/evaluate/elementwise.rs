//! Arithmetic, comparisons and choices on constants.

use super::{broadcast, convert, floats, whole_numbers};
use crate::{Binary, Compare, Data, Tensor};

fn pairs(a: &Tensor, b: &Tensor, shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    broadcast(a, shape).zip(broadcast(b, shape))
}

pub(super) fn binary(op: Binary, a: &Tensor, b: &Tensor, shape: &[usize]) -> Option<Data> {
    if let (Some(x), Some(y)) = (a.as_slice::<f32>(), b.as_slice::<f32>()) {
        let apply: fn(f32, f32) -> f32 = match op {
            Binary::Add => |x, y| x + y,
            Binary::Sub => |x, y| x - y,
            Binary::Mul => |x, y| x * y,
            Binary::Div => |x, y| x / y,
            Binary::Min => |x, y| if x < y || x.is_nan() { x } else { y },
            Binary::Max => |x, y| if x > y || x.is_nan() { x } else { y },
            _ => return None,
        };
        return Some(floats(pairs(a, b, shape).map(|(i, j)| apply(x[i], y[j]))));
    }
    let apply: fn(i64, i64) -> i64 = match op {
        Binary::Add => i64::wrapping_add,
        Binary::Sub => i64::wrapping_sub,
        Binary::Mul => i64::wrapping_mul,
        Binary::Div => |x, y| if y == 0 { 0 } else { x.wrapping_div(y) },
        Binary::Min | Binary::And => i64::min,
        Binary::Max | Binary::Or => i64::max,
        Binary::Remainder | Binary::Pow | Binary::Prelu => return None,
    };
    let (x, y) = (whole_numbers(a), whole_numbers(b));
    let results = pairs(a, b, shape).map(|(i, j)| apply(x[i], y[j]));
    Some(convert(results.collect(), a.dtype()))
}

pub(super) fn compare(op: Compare, a: &Tensor, b: &Tensor, shape: &[usize]) -> Data {
    fn holds<T: PartialOrd>(op: Compare, x: T, y: T) -> bool {
        match op {
            Compare::Equal => x == y,
            Compare::NotEqual => x != y,
            Compare::Less => x < y,
            Compare::LessOrEqual => x <= y,
        }
    }
    let pairs = pairs(a, b, shape);
    Data::Bool(match (a.as_slice::<f32>(), b.as_slice::<f32>()) {
        (Some(x), Some(y)) => pairs.map(|(i, j)| holds(op, x[i], y[j])).collect(),
        _ => {
            let (x, y) = (whole_numbers(a), whole_numbers(b));
            pairs.map(|(i, j)| holds(op, x[i], y[j])).collect()
        }
    })
}

pub(super) fn choose(condition: &Tensor, a: &Tensor, b: &Tensor, shape: &[usize]) -> Option<Data> {
    let holds = condition.as_slice::<bool>()?;
    let mut both = a.data().clone();
    both.append(b.data());
    let sources = broadcast(condition, shape).zip(pairs(a, b, shape));
    Some(both.gather(sources.map(|(c, (i, j))| if holds[c] { i } else { a.len() + j })))
}
