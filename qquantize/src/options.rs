//! How to quantize, and the same as a TOML file.

mod settings;

use std::path::Path;

use qformats::text_file;
use qgraph::{Graph, Hint, Setting};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, Metric, RangeMethod, Result, SessionOptions};
use settings::Settings;

/// Far more than any file of options, and far less than a model given in its place.
const LARGEST_FILE: u64 = 1 << 20;

/// How to quantize. The defaults suit most models.
///
/// With serde the options have the names of the command's flags. [`QuantizeOptions::session`] and
/// [`QuantizeOptions::metric`] are left out.
///
/// ```
/// let mut options = qquantize::QuantizeOptions::from_toml("effort = 'high'")?;
/// options.range = qquantize::RangeMethod::Percentile(99.99);
/// options.keep_float.push("head".into());
/// # Ok::<(), qquantize::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// Whether every layer scales its input at run time. That needs [no data](crate::quantize_dynamic),
    /// but is measured and improved with it.
    pub dynamic: bool,
    /// The bits of the weights of linear layers and embeddings: 8, or 4 for blocks with a scale each. The search
    /// then gives 5, 6 or 8 to those that need them most. Convolutions keep 8.
    pub weights: u8,
    /// How the range of each activation is chosen. The default is the least squared error.
    pub range: RangeMethod,
    /// Whether each output channel's weights get their own scale, as they do by default.
    pub per_channel: bool,
    /// Whether channels are rescaled between layers where that lessens the noise. On by default.
    pub equalize: bool,
    /// Whether biases make up for the mean error that rounding causes. On by default.
    pub bias_correction: bool,
    /// How much time goes into rounding the weights.
    pub effort: Effort,
    /// Module paths whose layers stay in float, with those of their submodules. `*` stands for
    /// any text and `?` for one character. A pattern that matches nothing is an error.
    pub keep_float: Vec<String>,
    /// Whether the precision of layers is raised where the result misses its target. On by default.
    pub search: bool,
    /// A signal-to-noise ratio in decibels that every float output must reach on the data. This and
    /// the next two replace the default target.
    pub min_sqnr: Option<f64>,
    /// The most mean Kullback-Leibler divergence that any output of scores may have.
    pub max_kl: Option<f64>,
    /// The most that [`QuantizeOptions::metric`] may lose, in its own units. With no metric, the most
    /// points of top-1 accuracy, for which the data must have labels.
    pub max_drop: Option<f64>,
    /// The user's own measure of a model.
    pub metric: Option<Metric>,
    /// The names of the outputs that are measured and held to the target. With none, all are.
    pub outputs: Vec<String>,
    /// How the model is run on the data. It has no effect on the result.
    pub session: SessionOptions,
}

/// How much time goes into rounding the weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effort {
    /// Rounds so that the errors of each filter add up to nothing.
    #[default]
    Normal,
    /// Rounds so that they cancel on the data, from how each layer's inputs vary together.
    High,
}

impl Default for QuantizeOptions {
    fn default() -> Self {
        Self {
            dynamic: false,
            weights: 8,
            range: RangeMethod::SquaredError,
            per_channel: true,
            equalize: true,
            bias_correction: true,
            effort: Effort::Normal,
            keep_float: Vec::new(),
            search: true,
            min_sqnr: None,
            max_kl: None,
            max_drop: None,
            metric: None,
            outputs: Vec::new(),
            session: SessionOptions::default(),
        }
    }
}

impl QuantizeOptions {
    /// Reads a TOML file. What it does not mention keeps its default.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let text = text_file::read(path, LARGEST_FILE)?;
            toml::from_str(&text).map_err(|error| error.to_string().trim_end().to_owned())
        };
        read().map_err(|problem: String| Error::Options(format!("{}: {problem}", path.display())))
    }

    /// As [`QuantizeOptions::load`], from the file's text.
    pub fn from_toml(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| Error::Options(error.to_string().trim_end().into()))
    }

    /// The options that differ from their defaults, as [`QuantizeOptions::from_toml`] reads them.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).unwrap_or_default()
    }

    /// Sets the options that `changes` names, such as flags that override a file, and no others.
    #[doc(hidden)]
    pub fn update<'de>(&mut self, changes: impl Deserializer<'de>) -> Result<()> {
        let changes = Settings::deserialize(changes).map_err(|e| Error::Options(e.to_string()))?;
        *self = changes.applied_to(self.clone())?;
        Ok(())
    }

    /// Makes the change that a hint names. One that is about no option changes nothing.
    pub fn follow(&mut self, hint: &Hint) {
        let number = match *hint {
            Hint::Set(_, number) => Some(number),
            _ => None,
        };
        match (hint, hint.setting()) {
            (&Hint::Turn(Setting::Dynamic, on), _) => self.dynamic = on,
            (&Hint::Turn(Setting::Search, on), _) => self.search = on,
            (&Hint::Turn(Setting::PerTensor, on), _) => self.per_channel = !on,
            (&Hint::Turn(Setting::Equalize, on), _) => self.equalize = on,
            (&Hint::Turn(Setting::BiasCorrection, on), _) => self.bias_correction = on,
            (_, Some(Setting::MinSqnr)) => self.min_sqnr = number,
            (_, Some(Setting::MaxKl)) => self.max_kl = number,
            (_, Some(Setting::MaxDrop)) => self.max_drop = number,
            _ => {}
        }
    }

    /// Whether the weights that suit blocks get them.
    #[doc(hidden)]
    pub fn has_blocks(&self) -> bool {
        self.weights == 4
    }

    /// Whether nothing that is asked for can be had from [`quantize_dynamic`](crate::quantize_dynamic).
    #[doc(hidden)]
    pub fn needs_data(&self) -> bool {
        !self.dynamic && !self.has_blocks()
    }

    pub(crate) fn threads(&self) -> usize {
        self.session
            .threads
            .unwrap_or_else(qruntime::default_threads)
    }

    /// Refuses options that make no sense, so that it can be done before any long work.
    pub fn check(&self) -> Result<()> {
        self.range.check()?;
        let refuse = |problem: String| Err(Error::Options(problem));
        if !matches!(self.weights, 4 | 8) {
            return refuse(format!(
                "weights can have 4 or 8 bits, not {}",
                self.weights
            ));
        }
        for (name, value) in self.targets() {
            let (is_valid, valid) = match name {
                Setting::MaxKl => (value > 0.0, "above 0, such as 0.01"),
                Setting::MaxDrop => (
                    value >= 0.0,
                    "0 to 100 points, such as 0.5, or what a metric may lose",
                ),
                _ => (true, "decibels, such as 35"),
            };
            if !(is_valid && value.is_finite()) {
                return refuse(format!("{name} must be {valid}, not {value}"));
            }
            if !self.search {
                return refuse(format!(
                    "{name} is a target for the search, which is turned off; leave out one of the two"
                ));
            }
        }
        if self.dynamic && self.range != RangeMethod::SquaredError {
            return refuse(format!(
                "{} chooses fixed ranges, which dynamic quantization has none of; leave out one of the two",
                Setting::Observer
            ));
        }
        Ok(())
    }

    /// Refuses what means nothing without calibration data.
    #[doc(hidden)]
    pub fn check_without_data(&self) -> Result<()> {
        let name = match self.targets().next() {
            Some((target, _)) => target.to_string(),
            None if self.effort != Effort::Normal => format!("a high {}", Setting::Effort),
            None if self.metric.is_some() => Setting::Metric.to_string(),
            None if !self.outputs.is_empty() => Setting::Outputs.to_string(),
            None => return Ok(()),
        };
        let problem = format!("{name} needs calibration data; give some, or leave it out");
        Err(Error::Options(problem))
    }

    /// The targets that are given.
    #[doc(hidden)]
    pub fn targets(&self) -> impl Iterator<Item = (Setting, f64)> {
        let names = [Setting::MinSqnr, Setting::MaxKl, Setting::MaxDrop];
        let values = [self.min_sqnr, self.max_kl, self.max_drop];
        (names.into_iter().zip(values)).filter_map(|(name, value)| Some((name, value?)))
    }
}

/// The positions of the outputs with these names, in the graph's order; with no names, of all.
#[doc(hidden)]
pub fn named_outputs(graph: &Graph, names: &[String]) -> Result<Vec<usize>> {
    let outputs = Vec::from_iter(
        graph
            .shown_outputs()
            .iter()
            .map(|output| output.name.clone()),
    );
    if let Some(name) = names.iter().find(|name| !outputs.contains(name)) {
        let name = name.clone();
        return Err(Error::NoSuchOutput { name, outputs });
    }
    let is_named = |&at: &usize| names.is_empty() || names.contains(&outputs[at]);
    Ok((0..outputs.len()).filter(is_named).collect())
}
