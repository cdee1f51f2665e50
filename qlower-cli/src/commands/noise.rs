//! Made-up inputs for timing a model without data.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use qlower::qgraph::{Dim, Graph, Value};
use qlower::{DType, Tensor};

use crate::{console, text};

/// More than any real input, and little enough to allocate.
const MAX_ELEMENTS: usize = 1 << 29;

/// A value of `--shape`: `1x3x224x224` or `image=1x3x224x224`.
#[derive(Clone)]
pub struct ShapeArg {
    input: Option<String>,
    sizes: Vec<usize>,
}

impl FromStr for ShapeArg {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (input, sizes) = match text.rsplit_once('=') {
            Some((input, sizes)) => (Some(input.to_owned()), sizes),
            None => (None, text),
        };
        let size = |size: &str| size.trim().parse().ok().filter(|&size| size > 0);
        let sizes = sizes.trim_matches(['[', ']']).split(['x', 'X', ',']);
        let sizes: Option<_> = sizes.map(size).collect();
        let sizes = sizes.ok_or("expected sizes such as 1x3x224x224, or NAME=1x3x224x224")?;
        Ok(Self { input, sizes })
    }
}

/// An input of seeded noise for each of the model's, with the shapes given or else usual ones.
pub fn inputs(graph: &Graph, batch: usize, given: &[ShapeArg]) -> Result<Vec<Tensor>> {
    let inputs: Vec<_> = graph
        .given_inputs()
        .iter()
        .map(|&id| graph.value(id))
        .collect();
    let mut shapes = vec![None; inputs.len()];
    let mut symbols = BTreeMap::new();
    for shape in given {
        let index = position(&inputs, shape)?;
        shapes[index] = Some(shape.sizes.clone());
        let axes = inputs[index].shape.iter().zip(&shape.sizes);
        symbols.extend(axes.filter_map(|(dim, &size)| Some((dim.as_symbol()?, size))));
    }
    let mut random = Random::new();
    let mut tensors = Vec::new();
    for (input, shape) in inputs.iter().zip(shapes) {
        let shape = match shape {
            Some(shape) => shape,
            None => usual_shape(input, batch, &mut symbols)?,
        };
        tensors.push(random.tensor(input.dtype, shape)?);
    }
    Ok(tensors)
}

fn position(inputs: &[&Value], shape: &ShapeArg) -> Result<usize> {
    let found = match &shape.input {
        Some(name) => inputs.iter().position(|input| input.name == *name),
        None => (inputs.len() == 1).then_some(0),
    };
    found.ok_or_else(|| {
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        let names = names.join(", ");
        anyhow!("--shape needs the form NAME=SHAPE with one of the model's inputs: {names}")
    })
}

fn usual_shape<'a>(
    input: &'a Value,
    batch: usize,
    symbols: &mut BTreeMap<&'a str, usize>,
) -> Result<Vec<usize>> {
    let usual_length = if input.shape.len() == 4 { 224 } else { 128 };
    let mut assumed = false;
    let mut shape = Vec::new();
    for (axis, dim) in input.shape.iter().enumerate() {
        // An axis such as `32*s` is to come near the usual length; its symbol is not.
        let size_with = |value: usize| dim.substitute(&|_| Some(value.into())).ok()?.size();
        let reaching = (1..usual_length).find(|&value| size_with(value) >= Some(usual_length));
        for symbol in dim.symbols() {
            symbols.entry(symbol).or_insert_with(|| match axis {
                0 => batch,
                _ => {
                    assumed = true;
                    reaching.unwrap_or(usual_length)
                }
            });
        }
        match dim
            .substitute(&|symbol| symbols.get(symbol).map(|&size| Dim::from(size)))?
            .size()
        {
            Some(size) => shape.push(size),
            None => bail!("give the shape of {:?} with --shape", input.name),
        }
    }
    if assumed {
        let (name, shape) = (&input.name, text::shape(&shape));
        console::note(&format!(
            "{name:?} takes any size, and is timed at {shape}; --shape sets another"
        ));
    }
    Ok(shape)
}

struct Random(fastrand::Rng);

impl Random {
    fn new() -> Self {
        Self(fastrand::Rng::with_seed(0))
    }

    /// Twelve uniform values sum to a close likeness of the standard normal distribution.
    fn normal(&mut self) -> f32 {
        (0..12).map(|_| self.0.f32()).sum::<f32>() - 6.0
    }

    /// Unit-variance noise at every scale, the coarser the stronger.
    fn plane(&mut self, height: usize, width: usize) -> Vec<f32> {
        let cells = (0..=height.max(width).ilog2()).map(|octave| 1usize << octave);
        let total: f32 = cells.clone().map(|cell| (cell as f32).sqrt()).sum();
        let mut pixels = vec![0.0; height * width];
        for cell in cells {
            let (across, amplitude) = (width.div_ceil(cell), ((cell as f32).sqrt() / total).sqrt());
            let values: Vec<f32> = (0..height.div_ceil(cell) * across)
                .map(|_| amplitude * self.normal())
                .collect();
            for (index, pixel) in pixels.iter_mut().enumerate() {
                *pixel += values[index / width / cell * across + index % width / cell];
            }
        }
        pixels
    }

    /// Noise whose neighbouring pixels and whose channels correlate by about 0.9, as in photographs. White
    /// noise drives activations beyond their calibrated ranges, where some kernels take a slower path.
    fn picture(&mut self, channels: usize, height: usize, width: usize) -> Vec<f32> {
        let brightness = self.plane(height, width);
        let channel = |_| {
            let own = self.plane(height, width).into_iter().zip(&brightness);
            own.map(|(own, shared)| 0.1f32.sqrt() * own + 0.9f32.sqrt() * shared)
        };
        (0..channels).flat_map(channel).collect()
    }

    fn tensor(&mut self, dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
        let too_large = || format!("an input of shape {} is too large", text::shape(&shape));
        let len = shape
            .iter()
            .try_fold(1usize, |len, &size| len.checked_mul(size));
        let len = len.with_context(too_large)?;
        ensure!(len <= MAX_ELEMENTS, too_large());
        Ok(match dtype {
            DType::F32 if shape.len() == 4 && len > 0 => {
                let pictures =
                    (0..shape[0]).flat_map(|_| self.picture(shape[1], shape[2], shape[3]));
                Tensor::new(shape.clone(), pictures.collect())
            }
            DType::F32 => Tensor::new(shape, (0..len).map(|_| self.normal()).collect()),
            DType::U8 => Tensor::new(shape, (0..len).map(|_| self.0.u8(..)).collect()),
            DType::I8 => Tensor::new(shape, (0..len).map(|_| self.0.i8(..)).collect()),
            // These are indices or masks, and 1 is valid as either.
            DType::I32 => Tensor::new(shape, vec![1i32; len]),
            DType::I64 => Tensor::new(shape, vec![1i64; len]),
            DType::Bool => Tensor::new(shape, vec![true; len]),
        }?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_standard_normal() {
        let noise = Random::new().tensor(DType::F32, vec![10_000]).unwrap();
        let values = noise.as_slice::<f32>().unwrap();
        let mean = values.iter().sum::<f32>() / 1e4;
        let variance = values.iter().map(|v| v * v).sum::<f32>() / 1e4;
        assert!(mean.abs() < 0.05 && (variance - 1.0).abs() < 0.05);
    }

    #[test]
    fn pictures_have_unit_variance_and_similar_neighbours() {
        let noise = Random::new()
            .tensor(DType::F32, vec![1000, 1, 16, 16])
            .unwrap();
        let values = noise.as_slice::<f32>().unwrap();
        let mean_product = |shift: usize| {
            values
                .iter()
                .zip(&values[shift..])
                .map(|(a, b)| a * b)
                .sum::<f32>()
                / values.len() as f32
        };
        assert!((mean_product(0) - 1.0).abs() < 0.1);
        assert!(mean_product(1) > 0.5);
    }

    #[test]
    fn a_given_shape_sets_the_symbols_of_other_inputs() {
        let mut graph = Graph::new();
        let shape = || vec![Dim::symbol("batch"), Dim::symbol("length")];
        graph.add_input("ids", DType::I64, shape()).unwrap();
        graph.add_input("mask", DType::Bool, shape()).unwrap();
        let made = inputs(&graph, 1, &["mask=2x7".parse().unwrap()]).unwrap();
        assert_eq!([made[0].shape(), made[1].shape()], [[2, 7]; 2]);
        assert_eq!(inputs(&graph, 3, &[]).unwrap()[1].shape(), [3, 128]);
        assert!(inputs(&graph, 1, &["2x7".parse().unwrap()]).is_err());
    }
}
