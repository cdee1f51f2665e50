//! How the outputs of the two models agree, summed over samples.

mod sums;

use qgraph::{DType, Tensor};

use super::codes::floats;
use super::pair::{Pair, not_comparable};
use super::{Comparison, Grade, OutputReport, Top1};
use crate::data::{self, Batch, Source};
use crate::mixing::run_sizes;
use crate::record::Record;
use crate::scores::stray_label;
use crate::text::shape;
use crate::{OutputKind, Port, Result, Session, SessionOptions};
use sums::Output;
pub(super) use sums::Score;

pub(super) struct Agreement {
    samples: usize,
    outputs: Vec<Output>,
    has_labels: bool,
    /// The positions of those among all the model's.
    judged: Vec<usize>,
    /// The quantizer's, which decides the grade.
    measure: qquantize::Agreement,
}

impl Agreement {
    /// For the outputs with these names, or else for all.
    pub fn new(pair: &Pair, names: &[String]) -> Result<Self> {
        let (ports, judged) = (
            pair.float.outputs(),
            qquantize::named_outputs(pair.float.graph(), names)?,
        );
        let output = |port: &Port| Output {
            is_float: port.dtype == DType::F32,
            name: port.name.clone(),
            ..Output::default()
        };
        let outputs = Vec::from_iter(judged.iter().map(|&at| output(&ports[at])));
        let recorded = Record::of(pair.quantized.graph()).accuracy;
        let kind = |output: &Output| {
            let mut known = recorded.as_ref()?.outputs.iter();
            Some(known.find(|it| it.output == output.name)?.kind)
        };
        Ok(Self {
            samples: 0,
            measure: qquantize::Agreement::expecting(outputs.iter().map(kind)),
            outputs,
            judged,
            has_labels: false,
        })
    }

    /// For measuring the same outputs in the same way, on other samples.
    pub fn emptied(&self) -> Self {
        let output = |output: &Output| Output {
            is_float: output.is_float,
            name: output.name.clone(),
            ..Output::default()
        };
        Self {
            samples: 0,
            measure: qquantize::Agreement::expecting(self.measure.kinds().into_iter().map(Some)),
            outputs: self.outputs.iter().map(output).collect(),
            judged: self.judged.clone(),
            has_labels: false,
        }
    }

    /// Runs the pair's sessions on all of `data`, and hands each batch to `after` once it is counted.
    pub fn run(
        &mut self,
        pair: &Pair,
        [float, quantized]: &[Session; 2],
        data: &dyn Source,
        options: &SessionOptions,
        after: &mut dyn FnMut(&Self, Batch) -> Result<()>,
    ) -> Result<()> {
        let sizes = run_sizes(data, &pair.same_inputs(), options);
        let mut streams = [None, None];
        let trimmer = qquantize::Trimmer::new(pair.batching(), options)?;
        for batch in data::batches_of(data, pair.batching(), sizes) {
            let mut batch = batch?;
            if batch.names.len() < pair.fixed_samples() {
                continue;
            }
            trimmer.trim(&mut batch.inputs)?;
            let mut expected = float.run_next(&mut streams[0], &batch.inputs)?;
            let actual =
                quantized.run_next(&mut streams[1], &pair.quantized_inputs(&batch.inputs))?;
            let mut actual = pair.in_float_order(&actual);
            for (a, b) in expected
                .iter_mut()
                .zip(&mut actual)
                .filter(|_| pair.float_graph.finds_sizes())
            {
                [*a, *b] = qquantize::Agreement::aligned([a, b]);
            }
            self.add(&batch, &expected, &actual)?;
            after(self, batch)?;
        }
        Ok(())
    }

    fn add(&mut self, batch: &Batch, expected: &[Tensor], actual: &[Tensor]) -> Result<()> {
        self.samples += batch.names.len();
        self.has_labels |= batch.labels.iter().any(Option::is_some);
        let judged = |all: &[Tensor]| Vec::from_iter(self.judged.iter().map(|&at| all[at].clone()));
        let (expected, actual) = (judged(expected), judged(actual));
        for (output, (expected, actual)) in
            self.outputs.iter_mut().zip(expected.iter().zip(&actual))
        {
            if expected.shape() != actual.shape() {
                return Err(not_comparable(format!(
                    "they are not a pair: for {}, the output {:?} has the shape {} in the float one \
                     and {} in the quantized one",
                    batch.names[0],
                    output.name,
                    shape(expected.shape()),
                    shape(actual.shape()),
                )));
            }
            match batch.has_rows(expected) {
                true => output.add_samples(expected, actual, batch),
                false => output.add_elements(&floats(expected), &floats(actual)),
            }
        }
        self.measure.add(&expected, &actual, &batch.labels);
        Ok(())
    }

    pub fn samples(&self) -> usize {
        self.samples
    }

    pub fn measure(&self) -> &qquantize::Agreement {
        &self.measure
    }

    /// For each output, how many times its target's noise it has.
    fn excesses(&self) -> impl Iterator<Item = f64> {
        let outputs = self.outputs.iter().zip(self.measure.excesses());
        outputs.map(|(output, excess)| {
            if output.non_finite > 0 {
                f64::INFINITY
            } else {
                excess
            }
        })
    }

    /// The position of the output that is furthest from its target, and its excess.
    pub fn worst(&self) -> Option<(usize, f64)> {
        self.excesses()
            .enumerate()
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The distance between two class numbers or indices means little, so floats decide.
    pub fn sqnr_db(&self) -> f64 {
        let any_float = self.outputs.iter().any(|output| output.is_float);
        let deciding = self.outputs.iter().filter(|o| o.is_float == any_float);
        deciding.fold(Comparison::EXACT_DB, |least, o| {
            least.min(o.noise.decibels())
        })
    }

    /// Of the first output whose classes include every label.
    pub fn score(&self) -> Option<Score> {
        let mut scores = self.outputs.iter().map(|output| output.score);
        scores.find(|score| score.labelled > 0 && score.stray.is_none())
    }

    pub fn top1(&self) -> Option<Top1> {
        let score = self.score()?;
        let share = |alone| (score.both + alone) as f64 / score.labelled as f64;
        Some(Top1 {
            float: share(score.only_float),
            quantized: share(score.only_quantized),
            labelled: score.labelled,
        })
    }

    pub fn outputs(&self) -> Vec<OutputReport> {
        let report = |((output, fidelity), excess): ((&Output, _), _)| OutputReport {
            grade: Grade::of(excess),
            fidelity,
            name: output.name.clone(),
            sqnr_db: output.noise.decibels(),
            max_error: output.max_error,
            cosine: output.cosine.value(),
            top1_agreement: output.same_class.value(),
            equal_share: output.equal.value(),
            non_finite: output.non_finite,
        };
        let names = self.outputs.iter().map(|output| output.name.as_str());
        self.outputs
            .iter()
            .zip(self.measure.fidelities(names))
            .zip(self.excesses())
            .map(report)
            .collect()
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        const RUINED_DB: f64 = 10.0;
        // No single sample decides the grade, so one that is ruined must not go unseen behind it.
        let ruined = |((output, kind), excess): ((&Output, _), _)| {
            let (sample, ratio) = output.furthest.as_ref()?;
            let counts = !matches!(kind, OutputKind::Integers | OutputKind::Boxes)
                && Grade::of(excess) < Grade::Poor;
            (counts && *ratio < RUINED_DB).then(|| {
                format!(
                    "{:?} has its largest error for {sample:?}, which gets {ratio:.1} dB",
                    output.name
                )
            })
        };
        let outputs = self
            .outputs
            .iter()
            .zip(self.measure.kinds())
            .zip(self.excesses());
        outputs.filter_map(ruined).chain(self.notice_on_labels())
    }

    fn notice_on_labels(&self) -> Option<String> {
        const SUSPECT_ACCURACY: f64 = 0.2;
        if let Some(top1) = self.top1() {
            return (top1.float < SUSPECT_ACCURACY).then(|| {
                "the float model gets few labels right; check that they are numbered as its \
                 classes are, and that the data is prepared as in training"
                    .into()
            });
        }
        let stray = self.outputs.iter().find_map(|output| output.score.stray);
        let stray = stray.and_then(|(label, classes)| stray_label(label, classes));
        self.has_labels.then(|| match stray {
            Some(reason) => format!("the labels are not used: {reason}"),
            None => "the labels are not used: no output is a class or a row of scores".into(),
        })
    }
}
