//! What a user can do about something, as data that each interface spells in its own way.
//!
//! It is in this crate so that every other can give hints, with or without the quantizer.

/// Where a user's options come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// The flags of the `qlower` command.
    Command,
    /// The keywords of the Python package.
    Python,
    /// The fields of Rust's options.
    #[default]
    Rust,
}

/// One change to a call.
///
/// ```
/// use qgraph::{Hint, Interface, Setting};
///
/// let hint = Hint::Set(Setting::MaxKl, 0.005);
/// assert_eq!(hint.spelled(Interface::Command), "--max-kl 0.005");
/// assert_eq!(hint.spelled(Interface::Python), "max_kl=0.005");
/// assert_eq!(hint.spelled(Interface::Rust), "options.max_kl = Some(0.005)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Hint {
    /// Quantize with calibration data.
    Calibrate,
    /// Turn a setting on or off.
    Turn(Setting, bool),
    /// Give a setting a number.
    Set(Setting, f64),
    /// Take a setting's value away, which leaves its default.
    Unset(Setting),
}

/// An option that a [`Hint`] can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the option of that name")]
pub enum Setting {
    Dynamic,
    Search,
    PerTensor,
    Equalize,
    BiasCorrection,
    MinSqnr,
    MaxKl,
    MaxDrop,
}

impl Setting {
    /// Its key in a file of options, which is also its keyword in Python.
    pub fn key(self) -> &'static str {
        match self {
            Self::Dynamic => "dynamic",
            Self::Search => "search",
            Self::PerTensor => "per_tensor",
            Self::Equalize => "equalize",
            Self::BiasCorrection => "bias_correction",
            Self::MinSqnr => "min_sqnr",
            Self::MaxKl => "max_kl",
            Self::MaxDrop => "max_drop",
        }
    }

    fn is_on_by_default(self) -> bool {
        matches!(self, Self::Search | Self::Equalize | Self::BiasCorrection)
    }

    /// The flag that moves it off its default.
    fn flag(self) -> String {
        let negation = if self.is_on_by_default() { "no-" } else { "" };
        format!("--{negation}{}", self.key().replace('_', "-"))
    }
}

impl Hint {
    /// The setting that it changes, if any.
    pub fn setting(self) -> Option<Setting> {
        match self {
            Self::Calibrate => None,
            Self::Turn(setting, _) | Self::Set(setting, _) | Self::Unset(setting) => Some(setting),
        }
    }

    /// As it is typed there.
    pub fn spelled(self, interface: Interface) -> String {
        match interface {
            Interface::Command => self.as_flag(),
            Interface::Python => self.as_keyword(),
            Interface::Rust => self.as_field(),
        }
    }

    fn as_flag(self) -> String {
        match self {
            Self::Calibrate => "--calib DATA".into(),
            Self::Set(setting, number) => format!("{} {number}", setting.flag()),
            Self::Turn(setting, on) if on != setting.is_on_by_default() => setting.flag(),
            Self::Turn(setting, _) | Self::Unset(setting) => format!("without {}", setting.flag()),
        }
    }

    fn as_keyword(self) -> String {
        match self {
            Self::Calibrate => "data=samples".into(),
            Self::Set(setting, number) => format!("{}={number}", setting.key()),
            Self::Turn(setting, true) => format!("{}=True", setting.key()),
            Self::Turn(setting, false) => format!("{}=False", setting.key()),
            Self::Unset(setting) => format!("{}=None", setting.key()),
        }
    }

    fn as_field(self) -> String {
        match self {
            Self::Calibrate => "float.quantize(&data, &options)".into(),
            Self::Set(setting, number) => format!("options.{} = Some({number:?})", setting.key()),
            Self::Turn(Setting::PerTensor, on) => format!("options.per_channel = {}", !on),
            Self::Turn(setting, on) => format!("options.{} = {on}", setting.key()),
            Self::Unset(setting) => format!("options.{} = None", setting.key()),
        }
    }
}

impl Interface {
    /// Several hints that go together.
    pub fn spell(self, hints: &[Hint]) -> String {
        let mut hints = hints.to_vec();
        let separator = match self {
            Self::Command => " ",
            Self::Python => ", ",
            Self::Rust => "; ",
        };
        match self {
            // No flag may seem to fall under a `without`.
            Self::Command => hints.sort_by_key(|hint| !hint.as_flag().starts_with("--")),
            Self::Python => {}
            // The call comes after its options.
            Self::Rust => hints.sort_by_key(|&hint| hint == Hint::Calibrate),
        }
        Vec::from_iter(hints.iter().map(|hint| hint.spelled(self))).join(separator)
    }

    /// The name there of an action such as `quantize`.
    pub fn action(self, name: &str) -> String {
        match self {
            Self::Command => format!("qlower {name}"),
            Self::Python => format!("qlower.{name}"),
            Self::Rust => format!("Model::{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_are_spelled_together_for_each_interface() {
        let hints = [
            Hint::Calibrate,
            Hint::Turn(Setting::BiasCorrection, true),
            Hint::Turn(Setting::PerTensor, false),
            Hint::Unset(Setting::MaxKl),
            Hint::Set(Setting::MinSqnr, 33.0),
        ];
        assert_eq!(
            Interface::Command.spell(&hints),
            "--calib DATA --min-sqnr 33 without --no-bias-correction without --per-tensor \
             without --max-kl"
        );
        assert_eq!(
            Interface::Python.spell(&hints),
            "data=samples, bias_correction=True, per_tensor=False, max_kl=None, min_sqnr=33"
        );
        assert_eq!(
            Interface::Rust.spell(&hints),
            "options.bias_correction = true; options.per_channel = true; options.max_kl = None; \
             options.min_sqnr = Some(33.0); float.quantize(&data, &options)"
        );
    }
}
