//! How to quantize, and the same as a TOML file.

use std::path::Path;

use qformats::text_file;
use qgraph::Graph;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Metric, RangeMethod, Result, SessionOptions};

const DEFAULT_PERCENTILE: f64 = 99.99;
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

    pub(crate) fn threads(&self) -> usize {
        self.session
            .threads
            .unwrap_or_else(qruntime::default_threads)
    }

    /// Refuses options that make no sense, so that it can be done before any long work.
    pub fn check(&self) -> Result<()> {
        self.range.check()?;
        let refuse = |problem: String| Err(Error::Options(problem));
        if let Some(sqnr) = self.min_sqnr.filter(|sqnr| !sqnr.is_finite()) {
            return refuse(format!("min-sqnr must be decibels, such as 35, not {sqnr}"));
        }
        if let Some(most) = self
            .max_kl
            .filter(|most| !(most.is_finite() && *most > 0.0))
        {
            return refuse(format!("max-kl must be above 0, such as 0.01, not {most}"));
        }
        if let Some(drop) = self
            .max_drop
            .filter(|drop| !(drop.is_finite() && *drop >= 0.0))
        {
            return refuse(format!(
                "max-drop must be 0 to 100 points, such as 0.5, or what a metric may lose, not {drop}"
            ));
        }
        if self.dynamic && self.range != RangeMethod::SquaredError {
            return refuse(
                "observer chooses fixed ranges, which dynamic quantization has none of; leave out one \
                 of the two".into(),
            );
        }
        match self.targets().next().filter(|_| !self.search) {
            Some(name) => refuse(format!(
                "{name} is a target for the search, which is turned off; leave out one of the two"
            )),
            None => Ok(()),
        }
    }

    /// Refuses what means nothing without calibration data.
    #[doc(hidden)]
    pub fn check_without_data(&self) -> Result<()> {
        let others = [
            ("effort high", self.effort != Effort::Normal),
            ("metric", self.metric.is_some()),
            ("outputs", !self.outputs.is_empty()),
        ];
        match self.targets().chain(given(others)).next() {
            Some(name) => Err(Error::Options(format!(
                "{name} needs calibration data; give some, or leave it out"
            ))),
            None => Ok(()),
        }
    }

    /// The names of the targets that are given.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("min-sqnr", self.min_sqnr.is_some()),
            ("max-kl", self.max_kl.is_some()),
            ("max-drop", self.max_drop.is_some()),
        ])
    }
}

fn given<const N: usize>(options: [(&'static str, bool); N]) -> impl Iterator<Item = &'static str> {
    options
        .into_iter()
        .filter_map(|(name, given)| given.then_some(name))
}

/// The positions of the outputs with these names, in the graph's order; with no names, of all.
#[doc(hidden)]
pub fn named_outputs(graph: &Graph, names: &[String]) -> Result<Vec<usize>> {
    let outputs = Vec::from_iter(graph.outputs().iter().map(|output| output.name.clone()));
    if let Some(name) = names.iter().find(|name| !outputs.contains(name)) {
        let name = name.clone();
        return Err(Error::NoSuchOutput { name, outputs });
    }
    let is_named = |&at: &usize| names.is_empty() || names.contains(&outputs[at]);
    Ok((0..outputs.len()).filter(is_named).collect())
}

/// Options by the names of their flags. One that is absent stays as it is.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    observer: Option<Observer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    percentile: Option<f64>,
    #[serde(alias = "per_tensor", skip_serializing_if = "Option::is_none")]
    per_tensor: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    equalize: Option<bool>,
    #[serde(alias = "bias_correction", skip_serializing_if = "Option::is_none")]
    bias_correction: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<Effort>,
    #[serde(alias = "keep_float", skip_serializing_if = "Option::is_none")]
    keep_float: Option<Names>,
    #[serde(skip_serializing_if = "Option::is_none")]
    search: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<Names>,
    #[serde(alias = "max_kl", skip_serializing_if = "Option::is_none")]
    max_kl: Option<f64>,
    #[serde(alias = "min_sqnr", skip_serializing_if = "Option::is_none")]
    min_sqnr: Option<f64>,
    #[serde(alias = "max_drop", skip_serializing_if = "Option::is_none")]
    max_drop: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Observer {
    #[serde(alias = "min-max", alias = "min_max")]
    MinMax,
    #[serde(alias = "histogram")]
    Mse,
    Percentile,
    Entropy,
}

#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a module path or an output's name, or a list of them"
)]
enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    fn of(names: &[String]) -> Option<Self> {
        (!names.is_empty()).then(|| Self::Many(names.to_vec()))
    }

    fn into_list(self) -> Vec<String> {
        match self {
            Self::One(name) => vec![name],
            Self::Many(names) => names,
        }
    }
}

impl Settings {
    fn applied_to(self, old: QuantizeOptions) -> Result<QuantizeOptions> {
        let range = match (self.observer, self.percentile, old.range) {
            (None, None, old) => old,
            (Some(Observer::Percentile), None, old @ RangeMethod::Percentile(_)) => old,
            (None | Some(Observer::Percentile), percent, _) => {
                RangeMethod::Percentile(percent.unwrap_or(DEFAULT_PERCENTILE))
            }
            (_, Some(_), _) => {
                let problem = "percentile goes only with the observer `percentile`";
                return Err(Error::Options(problem.into()));
            }
            (Some(Observer::MinMax), ..) => RangeMethod::MinMax,
            (Some(Observer::Mse), ..) => RangeMethod::SquaredError,
            (Some(Observer::Entropy), ..) => RangeMethod::Entropy,
        };
        let new = QuantizeOptions {
            dynamic: self.dynamic.unwrap_or(old.dynamic),
            range,
            per_channel: self.per_tensor.map_or(old.per_channel, |one| !one),
            equalize: self.equalize.unwrap_or(old.equalize),
            bias_correction: self.bias_correction.unwrap_or(old.bias_correction),
            effort: self.effort.unwrap_or(old.effort),
            keep_float: self.keep_float.map_or(old.keep_float, Names::into_list),
            search: self.search.unwrap_or(old.search),
            outputs: self.outputs.map_or(old.outputs, Names::into_list),
            metric: old.metric,
            max_kl: self.max_kl.or(old.max_kl),
            min_sqnr: self.min_sqnr.or(old.min_sqnr),
            max_drop: self.max_drop.or(old.max_drop),
            session: old.session,
        };
        new.check().map(|()| new)
    }

    /// What differs from the defaults.
    fn of(options: &QuantizeOptions) -> Self {
        let (observer, percentile) = match options.range {
            RangeMethod::MinMax => (Some(Observer::MinMax), None),
            RangeMethod::Percentile(percent) => (Some(Observer::Percentile), Some(percent)),
            RangeMethod::Entropy => (Some(Observer::Entropy), None),
            _ => (None, None),
        };
        Self {
            dynamic: options.dynamic.then_some(true),
            observer,
            percentile,
            per_tensor: (!options.per_channel).then_some(true),
            equalize: (!options.equalize).then_some(false),
            bias_correction: (!options.bias_correction).then_some(false),
            effort: Some(options.effort).filter(|&effort| effort != Effort::Normal),
            keep_float: Names::of(&options.keep_float),
            search: (!options.search).then_some(false),
            outputs: Names::of(&options.outputs),
            max_kl: options.max_kl,
            min_sqnr: options.min_sqnr,
            max_drop: options.max_drop,
        }
    }
}

impl Serialize for QuantizeOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Settings::of(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for QuantizeOptions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let options = Settings::deserialize(deserializer)?.applied_to(Self::default());
        options.map_err(serde::de::Error::custom)
    }
}
