//! Steps that take a few rows at a time through one layer or a chain of them.

use qgraph::RangeRule;
use qkernels::{Backend, Quantizer, Scratch, Serial, Workers};

use super::builder::{Builder, View};
use super::dynamic::Quantized;
use super::floats_mut;
use super::links::{Linker, Stage};
use crate::Result;
use crate::pool::share;
use crate::program::{Kind, Layer};

/// The floats that go from stage to stage. Two such blocks fill half of a first cache.
const BLOCK: usize = 2048;
/// The fewest blocks that are worth handing to another thread.
const BLOCKS_IN_A_TASK: usize = 4;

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
            stage.run(vectors, operands, [first, self.len], block, y);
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
        let mut linker = Linker::new(shape, axis, None);
        let stages = linker.stages(self, links)?;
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
