//! Feeding a float64 input that comes in two parts: see [`qformats::remainder`].

use qformats::remainder;
use qgraph::{Data, Graph, Tensor};

/// Which part of an array an input takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub is_remainder: bool,
    /// Whether the array is float64, read as the i64 that have its bits.
    pub from_bits: bool,
}

impl Part {
    pub(super) fn of(self, stored: &Tensor) -> Tensor {
        let wide = match stored.data() {
            Data::I64(bits) if self.from_bits => {
                bits.iter().map(|&it| f64::from_bits(it as u64)).collect()
            }
            _ => stored.to_f64_vec(),
        };
        let part = wide.into_iter().map(|value| match self.is_remainder {
            true => remainder::of(value),
            false => value as f32,
        });
        Tensor::new::<f32>(stored.shape(), part.collect())
            .expect("the number of elements is the same")
    }
}

/// For each remainder, the position of its input. The remainders are the last inputs.
pub(super) fn owners<'a>(names: impl DoubleEndedIterator<Item = &'a str> + Clone) -> Vec<usize> {
    let from_the_last = names
        .clone()
        .rev()
        .map_while(|name| remainder::owner(name, names.clone()));
    let mut owners = Vec::from_iter(from_the_last);
    owners.reverse();
    // A file could name one input as the remainder of another remainder.
    let others = names.count() - owners.len();
    if owners.iter().any(|&owner| owner >= others) {
        owners.clear();
    }
    owners
}

/// `inputs` and a zero for each remainder, if only those are missing.
pub(crate) fn with_zero_remainders(inputs: &[Tensor], graph: &Graph) -> Option<Vec<Tensor>> {
    let missing = graph
        .inputs()
        .len()
        .checked_sub(inputs.len())
        .filter(|&missing| missing > 0)?;
    let owners = owners(
        graph
            .inputs()
            .iter()
            .map(|&id| graph.value(id).name.as_str()),
    );
    if owners.len() != missing {
        return None;
    }
    let zeros = |like: &Tensor| Tensor::new(like.shape(), vec![0f32; like.len()]).ok();
    let remainders = owners.iter().map(|&owner| zeros(&inputs[owner]));
    inputs.iter().cloned().map(Some).chain(remainders).collect()
}
