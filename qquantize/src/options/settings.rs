//! Options as a file, a record or a set of flags has them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Effort, Error, QuantizeOptions, RangeMethod, Result};

const DEFAULT_PERCENTILE: f64 = 99.99;

/// Options by the names of their flags. One that is absent stays as it is.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Settings {
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weights: Option<u8>,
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
    MinMax,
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
    pub(super) fn applied_to(self, old: QuantizeOptions) -> Result<QuantizeOptions> {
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
            weights: self.weights.unwrap_or(old.weights),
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
            weights: options.has_blocks().then_some(options.weights),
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
