//! What `run` prints of its results.

use qlower::qgraph::Data;
use qlower::{Prediction, Tensor};

use crate::text::{self, percent, plain, row, table};

/// A line for each class of each sample.
pub fn lines(samples: &[String], best: &[Vec<Prediction<'_>>]) -> String {
    let mut rows = Vec::new();
    for (sample, best) in samples.iter().zip(best) {
        for (
            rank,
            Prediction {
                class,
                name,
                probability,
                ..
            },
        ) in best.iter().enumerate()
        {
            let name = name.map_or_else(|| format!("class {class}"), String::from);
            let share = percent(f64::from(*probability));
            rows.push(row![if rank == 0 { sample } else { "" }, name, share]);
        }
        if best.is_empty() {
            rows.push(row![sample, "no class, since a score is NaN", ""]);
        }
    }
    table(2, rows)
}

/// An element as text, which reads back as the same number.
pub fn element(tensor: &Tensor, index: usize) -> String {
    match tensor.data() {
        Data::F32(values) => format!("{:?}", values[index]),
        Data::I8(values) => values[index].to_string(),
        Data::U8(values) => values[index].to_string(),
        Data::I32(values) => values[index].to_string(),
        Data::I64(values) => values[index].to_string(),
        Data::Bool(values) => u8::from(values[index]).to_string(),
    }
}

/// An output's name and `shape`, and the elements that `first` starts with.
pub fn preview(name: &str, shape: &[usize], first: &Tensor) -> String {
    const SHOWN: usize = 6;
    let shown = Vec::from_iter((0..first.len().min(SHOWN)).map(|index| element(first, index)));
    let more = if shape.iter().product::<usize>() > shown.len() {
        ", ..."
    } else {
        ""
    };
    format!(
        "{} {}: {}{more}\n",
        plain(name),
        text::shape(shape),
        shown.join(", ")
    )
}
