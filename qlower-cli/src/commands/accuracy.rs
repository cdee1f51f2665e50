//! The top-1 accuracy that `run` prints for labelled data.

use qlower::Tensor;
use qlower::scores::{best_class, is_row, stray_label};

#[derive(Default)]
pub struct Accuracy {
    right: usize,
    labelled: usize,
    /// Why the labels cannot be scored.
    pub unused: Option<String>,
}

impl Accuracy {
    /// Scores the first output that has a row of scores for each sample.
    pub fn add(&mut self, results: &[Tensor], labels: &[Option<i64>]) {
        let scores = results.iter().find_map(|result| {
            let (&rows, row) = result.shape().split_first()?;
            result
                .as_slice::<f32>()
                .filter(|_| is_row(row) && rows == labels.len())
        });
        for (sample, label) in labels.iter().enumerate() {
            let Some(label) = *label else { continue };
            let Some(scores) = scores else {
                self.unused = Some("no output is a row of scores".into());
                return;
            };
            let classes = scores.len() / labels.len();
            self.unused = self.unused.take().or_else(|| stray_label(label, classes));
            let row = &scores[sample * classes..][..classes];
            self.labelled += 1;
            self.right += usize::from(best_class(row) == Some(label));
        }
    }

    pub fn report(&self) -> String {
        let Self {
            right, labelled, ..
        } = *self;
        if labelled == 0 || self.unused.is_some() {
            return String::new();
        }
        let percent = 100.0 * right as f64 / labelled as f64;
        format!("Top-1 accuracy: {percent:.2}% ({right} of {labelled})\n")
    }
}
