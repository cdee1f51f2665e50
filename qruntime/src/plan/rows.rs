//! Steps that take a few rows at a time through one layer or a chain of them.

use qgraph::RangeRule;
use qkernels::float::{Binary, Broadcast, LayerNorm, Softmax, Unary};
use qkernels::{Backend, Quantizer, Scratch, Serial, Workers};

use super::builder::{Builder, View};
use super::dynamic::Quantized;
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, innermost};
use crate::pool::share;
use crate::program::{Kind, Layer, SlotId};

/// The floats that go from stage to stage. Two such blocks fill half of a first cache.
const BLOCK: usize = 2048;
/// The fewest blocks that are worth handing to another thread.
const BLOCKS_IN_A_TASK: usize = 4;

/// One of the step's operands, or else the block that the stage before has left.
type Source = Option<usize>;

enum Stage {
    Unary(Unary, Source),
    Binary(Binary, Broadcast<2>, [Source; 2]),
    Where(Broadcast<3>, [Source; 3]),
    Softmax(Softmax, Source),
    /// The weight and bias are operands, if there are any.
    LayerNorm(f64, Source, Option<[usize; 2]>),
}

/// What becomes of the last stage's floats.
#[derive(Clone, Copy)]
enum End {
    Floats,
    Quantize(Quantizer),
    QuantizeRows(RangeRule),
}

/// Some rows' part of the result.
enum Sink<'a> {
    Floats(&'a mut [f32]),
    Bytes(Quantizer, &'a mut [u8]),
    Rows(RangeRule, Quantized<'a>),
}

impl Sink<'_> {
    /// Takes the first `rows` of `len` elements.
    fn split_off(&mut self, rows: usize, len: usize) -> Self {
        const FITS: &str = "the parts add up to the result";
        match self {
            Self::Floats(all) => Self::Floats(all.split_off_mut(..rows * len).expect(FITS)),
            Self::Bytes(quantizer, all) => {
                Self::Bytes(*quantizer, all.split_off_mut(..rows * len).expect(FITS))
            }
            Self::Rows(rule, all) => Self::Rows(*rule, all.split_off(rows, len)),
        }
    }
}

struct Chain {
    stages: Vec<Stage>,
    end: End,
    rows: usize,
    len: usize,
}

impl Chain {
    fn run(
        &self,
        backend: &dyn Backend,
        operands: &[&[u8]],
        result: &mut [u8],
        workers: &mut dyn Workers,
    ) {
        let mut sink = match self.end {
            End::Floats => Sink::Floats(floats_mut(result)),
            End::Quantize(quantizer) => Sink::Bytes(quantizer, result),
            End::QuantizeRows(rule) => Sink::Rows(rule, Quantized::new(result, self.rows)),
        };
        let (rows, block) = (self.rows, (BLOCK / self.len).max(1));
        let each = rows
            .div_ceil(2 * workers.threads())
            .max(BLOCKS_IN_A_TASK * block);
        let tasks = (0..rows).step_by(each).map(|first| {
            let count = each.min(rows - first);
            (first..first + count, sink.split_off(count, self.len))
        });
        share(workers, tasks, |(rows, mut sink), _, scratch| {
            for first in rows.clone().step_by(block) {
                let count = block.min(rows.end - first);
                let part = sink.split_off(count, self.len);
                self.run_block(
                    backend,
                    operands,
                    [first, count].map(|rows| rows * self.len),
                    part,
                    scratch,
                );
            }
        });
    }

    /// Computes `count` elements from number `first` on.
    fn run_block(
        &self,
        backend: &dyn Backend,
        operands: &[&[u8]],
        [first, count]: [usize; 2],
        mut sink: Sink<'_>,
        scratch: &mut Scratch,
    ) {
        let [mut block, mut next] = scratch.take([4 * count; 2]).map(floats_mut);
        let vectors = backend.vectors();
        for (index, stage) in self.stages.iter().enumerate() {
            let y = match &mut sink {
                Sink::Floats(result) if index + 1 == self.stages.len() => &mut **result,
                _ => &mut *next,
            };
            let strided = |source: Source| source.map_or(&*block, |index| floats(operands[index]));
            let dense = |source: Source| &strided(source)[source.map_or(0, |_| first)..][..count];
            match *stage {
                Stage::Unary(function, x) => vectors.unary(function, dense(x), y),
                Stage::Binary(op, ref pairing, sources) => {
                    vectors.binary(op, pairing, sources.map(strided), first, y);
                }
                Stage::Where(ref pairing, [conditions, sources @ ..]) => {
                    let conditions = conditions.map_or(&[][..], |index| operands[index]);
                    pairing.select(conditions, sources.map(strided), first, y);
                }
                Stage::Softmax(form, x) => vectors.softmax(form, self.len, dense(x), y),
                Stage::LayerNorm(epsilon, x, affine) => {
                    let affine = affine.map(|indices| indices.map(|index| floats(operands[index])));
                    vectors.layer_norm(&LayerNorm { affine, epsilon }, self.len, dense(x), y);
                }
            }
            std::mem::swap(&mut block, &mut next);
        }
        match sink {
            Sink::Floats(_) => {}
            Sink::Bytes(quantizer, bytes) => {
                backend.quantize(&quantizer, block, bytes, &mut Serial::default())
            }
            Sink::Rows(rule, result) => result.fill(backend, rule, block, &mut Serial::default()),
        }
    }
}

/// A chain's operands so far, and what its next stage needs to know.
struct Linker {
    shape: Vec<usize>,
    order: Vec<usize>,
    operands: Vec<View>,
    /// The result of the stage before.
    streamed: Option<SlotId>,
}

impl Linker {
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

impl Builder<'_> {
    /// `links` do the work of `layer`, on rows along `axis` or else the last one.
    pub(super) fn chain(
        &mut self,
        layer: &Layer,
        links: &[Layer],
        axis: Option<usize>,
    ) -> Result<View> {
        let shape = self.shape(layer.output)?;
        let axis = axis.unwrap_or(shape.len() - 1);
        let mut linker = Linker {
            order: innermost(shape.len(), axis),
            shape,
            operands: Vec::new(),
            streamed: None,
        };
        let mut stages = Vec::new();
        for link in links {
            stages.extend(linker.stage(self, link)?);
        }
        let (end, written, result) = match links[links.len() - 1].kind {
            Kind::QuantizeDynamic(groups) => {
                let (whole, bytes, _) = self.room_for_grids(&linker.shape, groups);
                (End::QuantizeRows(groups.dynamic.rule), whole, bytes)
            }
            ref kind => {
                let result = self.result(layer, &linker.order)?;
                match *kind {
                    Kind::Quantize(quantizer) => (End::Quantize(quantizer), result.clone(), result),
                    _ => (End::Floats, result.clone(), result),
                }
            }
        };
        let len = linker.shape[axis];
        let rows = result.layout.len() / len;
        let (backend, chain) = (
            self.backend(),
            Chain {
                stages,
                end,
                rows,
                len,
            },
        );
        let run = move |operands: &[&[u8]], result: &mut [u8], workers: &mut dyn Workers| {
            chain.run(&*backend, operands, result, workers);
            Ok(())
        };
        self.add_step(
            "rows",
            &Vec::from_iter(&linker.operands),
            &written,
            Box::new(run),
        );
        Ok(result)
    }
}
