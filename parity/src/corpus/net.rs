//! Builds a case: a graph with seeded weights, and its data.

use anyhow::{Context, Result};
use qlower::qgraph::{Clamp, Conv, DType, Dim, Graph, Op, ValueId};
use qlower::{RangeMethod, Tensor};

use super::{Case, Random, Source};
use crate::form::Form;

/// Draws the elements of one sample.
pub type Draw = fn(&mut Random) -> f32;

pub struct Net {
    name: &'static str,
    pub graph: Graph,
    pub random: Random,
    /// The samples that the model is run on.
    pub samples: &'static [Draw],
    pub calibration_samples: &'static [Draw],
    inputs: Vec<Tensor>,
    calibration: Vec<Tensor>,
}

impl Net {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            graph: Graph::new(),
            random: Random::new(name),
            samples: &[Random::ordinary, Random::tiny, Random::wild],
            calibration_samples: &[Random::ordinary, Random::tiny],
            inputs: Vec::new(),
            calibration: Vec::new(),
        }
    }

    /// A float input with samples of this shape.
    pub fn input(&mut self, sample: &[usize]) -> Result<ValueId> {
        let [run, calibration] = [self.samples, self.calibration_samples].map(|draws| {
            let elements = draws
                .iter()
                .flat_map(|draw| vec![draw; sample.iter().product()]);
            let values = elements.map(|draw| draw(&mut self.random)).collect();
            Tensor::new([&[draws.len()], sample].concat(), values)
        });
        self.input_of(run?, calibration?)
    }

    /// An input with given samples, to run and to calibrate on.
    pub fn input_of(&mut self, run: Tensor, calibration: Tensor) -> Result<ValueId> {
        let name = format!("x{}", self.inputs.len());
        let input = self
            .graph
            .add_input(&name, run.dtype(), batch_of(&run.shape()[1..]))?;
        self.inputs.push(run);
        self.calibration.push(calibration);
        Ok(input)
    }

    pub fn constant(
        &mut self,
        shape: &[usize],
        mut draw: impl FnMut(&mut Random) -> f32,
    ) -> Result<ValueId> {
        let values = (0..shape.iter().product()).map(|_| draw(&mut self.random));
        let tensor = Tensor::new(shape, values.collect())?;
        Ok(self.graph.add_constant("constant", tensor))
    }

    /// Weights that keep the size of the values, with a bell's shape like trained ones.
    pub fn weight(&mut self, shape: &[usize]) -> Result<ValueId> {
        let gain = 1.2 / (shape[1..].iter().product::<usize>() as f32).sqrt();
        self.constant(shape, |random| {
            gain * random.ordinary() * random.between(0.0, 1.0)
        })
    }

    pub fn node(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.graph.add_node(op.name(), "", op.clone(), inputs)?)
    }

    pub fn size(&self, value: ValueId, axis: usize) -> Result<usize> {
        let size = self.graph.value(value).shape[axis].size();
        size.context("the axis has no fixed size")
    }

    pub fn conv(
        &mut self,
        x: ValueId,
        outputs: usize,
        kernel: &[usize],
        conv: Conv,
    ) -> Result<ValueId> {
        let inputs = self.size(x, 1)? / conv.groups;
        let weight = self.weight(&[&[outputs, inputs], kernel].concat())?;
        let bias = self.constant(&[outputs], |random| random.between(-0.3, 0.3))?;
        self.node(Op::Conv(conv), &[x, weight, bias])
    }

    /// A square convolution, padded by half its window.
    pub fn square(
        &mut self,
        x: ValueId,
        outputs: usize,
        kernel: usize,
        stride: usize,
    ) -> Result<ValueId> {
        self.conv(
            x,
            outputs,
            &[kernel; 2],
            Conv::uniform(2, stride, kernel / 2),
        )
    }

    pub fn depthwise(&mut self, x: ValueId, kernel: usize, stride: usize) -> Result<ValueId> {
        let groups = self.size(x, 1)?;
        let conv = Conv {
            groups,
            ..Conv::uniform(2, stride, kernel / 2)
        };
        self.conv(x, groups, &[kernel; 2], conv)
    }

    pub fn linear(&mut self, x: ValueId, outputs: usize) -> Result<ValueId> {
        let inputs = self.size(x, self.graph.value(x).shape.len() - 1)?;
        let weight = self.weight(&[outputs, inputs])?;
        let bias = self.constant(&[outputs], |random| random.between(-0.3, 0.3))?;
        self.node(Op::Linear, &[x, weight, bias])
    }

    pub fn relu(&mut self, x: ValueId) -> Result<ValueId> {
        self.node(Op::Clamp(Clamp::RELU), &[x])
    }

    pub fn reshape(&mut self, x: ValueId, sample: &[usize]) -> Result<ValueId> {
        let shape = batch_of(sample);
        self.node(Op::Reshape { shape }, &[x])
    }

    pub fn batch_norm(&mut self, x: ValueId) -> Result<ValueId> {
        let (channels, mut operands) = (self.size(x, 1)?, vec![x]);
        for (low, high) in [(-1.5, 1.5), (-0.3, 0.3), (-0.3, 0.3), (0.5, 2.0)] {
            operands.push(self.constant(&[channels], |random| random.between(low, high))?);
        }
        self.node(Op::BatchNorm { epsilon: 1e-5 }, &operands)
    }

    pub fn cast(&mut self, x: ValueId, to: DType) -> Result<ValueId> {
        self.node(Op::Cast { to }, &[x])
    }

    /// Makes an output of every result that no node reads.
    pub fn finish(mut self, forms: &'static [Form], range: RangeMethod) -> Result<Case> {
        for (id, readers) in self.graph.value_ids().zip(self.graph.consumers()) {
            if readers.is_empty() && self.graph.producer(id).is_some() {
                let name = self.graph.value(id).name.clone();
                self.graph.add_output(&name, id)?;
            }
        }
        Ok(Case {
            name: self.name.into(),
            source: Source::Graph(self.graph),
            forms,
            range,
            calibration: self.calibration,
            inputs: self.inputs,
        })
    }
}

/// The shape of any number of such samples.
pub fn batch_of(sample: &[usize]) -> Vec<Dim> {
    [vec![Dim::symbol("batch")], Dim::shape(sample)].concat()
}
