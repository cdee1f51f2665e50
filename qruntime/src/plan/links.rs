//! The layers of a chain, as stages that each take a block of rows from the one before.

use qkernels::VectorKernels;
use qkernels::float::{Binary, Broadcast, LayerNorm, RmsNorm, Softmax, Unary};

use super::builder::{Builder, View};
use super::floats;
use crate::Result;
use crate::layout::{Layout, innermost};
use crate::program::{Kind, Layer, SlotId};

/// One of the step's operands, or else the block that the stage before has left.
type Source = Option<usize>;

pub(super) enum Stage {
    Unary(Unary, Source),
    Binary(Binary, Broadcast<2>, [Source; 2]),
    Where(Broadcast<3>, [Source; 3]),
    Softmax(Softmax, Source),
    /// The weight and bias are operands, if there are any.
    LayerNorm(f64, Source, Option<[usize; 2]>),
    RmsNorm(RmsNorm, Source),
}

impl Stage {
    /// Fills `y` with rows of `len` elements, from element number `first` on.
    pub fn run(
        &self,
        vectors: &dyn VectorKernels,
        operands: &[&[u8]],
        [first, len]: [usize; 2],
        block: &[f32],
        y: &mut [f32],
    ) {
        let count = y.len();
        let strided = |source: Source| source.map_or(block, |index| floats(operands[index]));
        let dense = |source: Source| &strided(source)[source.map_or(0, |_| first)..][..count];
        match *self {
            Stage::Unary(function, x) => vectors.unary(function, dense(x), y),
            Stage::Binary(op, ref pairing, sources) => {
                vectors.binary(op, pairing, sources.map(strided), first, y);
            }
            Stage::Where(ref pairing, [conditions, sources @ ..]) => {
                let conditions = conditions.map_or(&[][..], |index| operands[index]);
                pairing.select(conditions, sources.map(strided), first, y);
            }
            Stage::Softmax(form, x) => vectors.softmax(form, len, dense(x), y),
            Stage::RmsNorm(norm, x) => norm.apply(len, dense(x), y),
            Stage::LayerNorm(epsilon, x, affine) => {
                let affine = affine.map(|indices| indices.map(|index| floats(operands[index])));
                vectors.layer_norm(&LayerNorm { affine, epsilon }, len, dense(x), y);
            }
        }
    }
}

/// A chain's operands so far, and what its next stage needs to know.
pub(super) struct Linker {
    pub shape: Vec<usize>,
    pub order: Vec<usize>,
    pub operands: Vec<View>,
    /// The result of the stage before.
    streamed: Option<SlotId>,
}

impl Linker {
    /// For values of this shape, whose rows lie along `axis`.
    pub fn new(shape: Vec<usize>, axis: usize, streamed: Option<SlotId>) -> Self {
        Self {
            order: innermost(shape.len(), axis),
            shape,
            operands: Vec::new(),
            streamed,
        }
    }

    pub fn stages(&mut self, builder: &mut Builder<'_>, links: &[Layer]) -> Result<Vec<Stage>> {
        links
            .iter()
            .filter_map(|link| self.stage(builder, link).transpose())
            .collect()
    }

    fn add(&mut self, view: View) -> usize {
        self.operands.push(view);
        self.operands.len() - 1
    }

    fn dense(&mut self, builder: &mut Builder<'_>, slot: SlotId) -> Result<Source> {
        if self.streamed == Some(slot) {
            return Ok(None);
        }
        Ok(Some(self.add(builder.dense(slot, &self.order)?)))
    }

    fn strided<const N: usize>(
        &mut self,
        builder: &mut Builder<'_>,
        slots: &[SlotId],
    ) -> Result<(Broadcast<N>, [Source; N])> {
        let mut layouts = [(); N].map(|()| Layout::dense(&self.shape, &self.order));
        let mut sources = [None; N];
        for (index, &slot) in slots.iter().enumerate() {
            if self.streamed != Some(slot) {
                let view = builder.view(slot)?;
                layouts[index] = view.layout.broadcast(&self.shape);
                sources[index] = Some(self.add(view));
            }
        }
        let layouts = layouts.map(|layout| layout.permuted(&self.order));
        let pairing = Broadcast::new(
            &layouts[0].shape,
            layouts.each_ref().map(|layout| &layout.strides[..]),
        );
        Ok(match sources.iter().position(Option::is_none) {
            Some(operand) => (pairing.streaming(operand), sources),
            None => (pairing, sources),
        })
    }

    /// `None` for a link that is no stage but the chain's end.
    fn stage(&mut self, builder: &mut Builder<'_>, link: &Layer) -> Result<Option<Stage>> {
        let x = link.inputs[0];
        let stage = match link.kind {
            Kind::Unary(function) => Stage::Unary(function, self.dense(builder, x)?),
            Kind::Binary(op) => {
                let (pairing, sources) = self.strided(builder, &link.inputs)?;
                Stage::Binary(op, pairing, sources)
            }
            Kind::Where => {
                let (pairing, sources) = self.strided(builder, &link.inputs)?;
                Stage::Where(pairing, sources)
            }
            Kind::Softmax { form, .. } => Stage::Softmax(form, self.dense(builder, x)?),
            Kind::RmsNorm(norm) => Stage::RmsNorm(norm, self.dense(builder, x)?),
            Kind::LayerNorm { epsilon } => {
                let mut affine = None;
                if let [_, weight, bias] = link.inputs[..] {
                    let views = [builder.dense(weight, &[0])?, builder.dense(bias, &[0])?];
                    affine = Some(views.map(|view| self.add(view)));
                }
                Stage::LayerNorm(epsilon, self.dense(builder, x)?, affine)
            }
            _ => return Ok(None),
        };
        self.streamed = Some(link.output);
        Ok(Some(stage))
    }
}
