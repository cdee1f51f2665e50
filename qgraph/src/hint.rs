//! What a user can do about something, as data that each interface spells in its own way.
//!
//! A message names an option or an action only by printing a [`Setting`] or a [`Hint`]. Those follow the
//! thread's [`Interface`] as numbers follow a locale, so no finished text is ever rewritten.

use std::cell::Cell;
use std::fmt;

thread_local! {
    static CURRENT: Cell<Interface> = const { Cell::new(Interface::Rust) };
}

/// Where a user's options come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// The flags of the `qlower` command.
    Command,
    /// The keywords of the Python package.
    Python,
    /// The fields of Rust's options. Every thread starts with this.
    Rust,
    /// The fields of `qlower_options`. It only runs models, so all else is a flag of the command.
    C,
    /// The options of the npm package's `load`, and likewise the command's flags.
    JavaScript,
}

impl Interface {
    /// Calls `work`, and spells for this interface whatever this thread words meanwhile.
    pub fn scope<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Interface);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _outer = Restore(CURRENT.replace(self));
        work()
    }
}

/// One change to a call, or another call.
///
/// ```
/// use qgraph::{Hint, Interface, Setting};
///
/// let text = || Hint::Set(Setting::MaxKl, 0.005).to_string();
/// assert_eq!(text(), "options.max_kl = Some(0.005)");
/// assert_eq!(Interface::Command.scope(text), "--max-kl 0.005");
/// assert_eq!(Interface::Python.scope(text), "max_kl=0.005");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Hint {
    /// Turn a setting on or off.
    Turn(Setting, bool),
    /// Give a setting a number.
    Set(Setting, f64),
    /// Give it a number for each channel.
    SetEach(Setting, Vec<f32>),
    /// Give it a word, or a size such as `20x30`.
    Choose(Setting, String),
    /// Take its value away, which leaves the default.
    Unset(Setting),
    /// Use an action that has this name everywhere, such as `quantize`.
    Call(&'static str),
    /// Quantize with calibration data.
    Calibrate,
    /// Run a fixed batch as often as the samples need.
    Loop,
    /// Start a sequence.
    NewState,
    /// Export with the bodies of users' operators in their place.
    ExportInlined,
    /// Time each layer.
    Profile,
    /// Raise the limit on files that has this name.
    RaiseLimit(&'static str),
    /// Raise the limit on a run's working memory.
    RaiseArenaLimit,
}

/// An option that a message can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the option of that name")]
pub enum Setting {
    BiasCorrection,
    Crop,
    Dynamic,
    Effort,
    Equalize,
    Interpolation,
    Labels,
    MaxDrop,
    MaxKl,
    Mean,
    Metric,
    MinSqnr,
    Observer,
    Outputs,
    PerTensor,
    Preprocess,
    RawPixels,
    Resize,
    Search,
    Std,
}

impl Setting {
    fn is_on_by_default(self) -> bool {
        matches!(self, Self::Search | Self::Equalize | Self::BiasCorrection)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{self:?}");
        let words = name.char_indices().flat_map(|(at, letter)| {
            let gap = (at > 0 && letter.is_uppercase()).then_some('_');
            gap.into_iter().chain(letter.to_lowercase())
        });
        let keyword = String::from_iter(words);
        match (CURRENT.get(), self) {
            (Interface::Command | Interface::C | Interface::JavaScript, _) => {
                let negation = if self.is_on_by_default() { "no-" } else { "" };
                write!(f, "--{negation}{}", keyword.replace('_', "-"))
            }
            (Interface::Python, _) => f.write_str(&keyword),
            (Interface::Rust, Self::Observer) => f.write_str("options.range"),
            (Interface::Rust, Self::PerTensor) => f.write_str("options.per_channel"),
            (Interface::Rust, _) => write!(f, "options.{keyword}"),
        }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match CURRENT.get() {
            Interface::Command => self.for_command(),
            Interface::Python => self.for_python(),
            Interface::Rust => self.for_rust(),
            Interface::C => self.for_c(),
            Interface::JavaScript => self.for_javascript(),
        })
    }
}

impl Hint {
    /// The setting that it changes, if any.
    pub fn setting(&self) -> Option<Setting> {
        match *self {
            Self::Turn(setting, _)
            | Self::Set(setting, _)
            | Self::SetEach(setting, _)
            | Self::Choose(setting, _)
            | Self::Unset(setting) => Some(setting),
            _ => None,
        }
    }

    /// Several that go together, as they are typed.
    pub fn join(hints: &[Self]) -> String {
        let mut hints = hints.to_vec();
        let separator = match CURRENT.get() {
            Interface::Command | Interface::C | Interface::JavaScript => {
                // No flag may seem to fall under a `without`.
                hints.sort_by_key(|hint| !hint.for_command().starts_with("--"));
                " "
            }
            Interface::Python => ", ",
            Interface::Rust => {
                // The call comes after its options.
                hints.sort_by_key(|hint| *hint == Self::Calibrate);
                "; "
            }
        };
        list(&hints, separator)
    }

    fn for_command(&self) -> String {
        match self {
            Self::Turn(flag, on) if *on != flag.is_on_by_default() => flag.to_string(),
            Self::Turn(flag, _) | Self::Unset(flag) => format!("without {flag}"),
            Self::Set(flag, number) => format!("{flag} {number}"),
            Self::SetEach(flag, numbers) => format!("{flag} {}", list(numbers, ",")),
            Self::Choose(flag, word) => format!("{flag} {word}"),
            Self::Call(name) => format!("qlower {name}"),
            Self::Calibrate => "--calib DATA".into(),
            Self::Loop => "--loop".into(),
            Self::NewState => "qlower run".into(),
            Self::ExportInlined => "export --inline".into(),
            Self::Profile => "qlower bench --profile".into(),
            Self::RaiseLimit(name) => format!("--limit {name}=N"),
            Self::RaiseArenaLimit => "--limit arena_bytes=N".into(),
        }
    }

    fn for_python(&self) -> String {
        match self {
            Self::Turn(key, true) => format!("{key}=True"),
            Self::Turn(key, false) => format!("{key}=False"),
            Self::Set(key, number) => format!("{key}={number}"),
            Self::SetEach(key, numbers) => match numbers[..] {
                [number] => format!("{key}={number}"),
                _ => format!("{key}=({})", list(numbers, ",")),
            },
            Self::Choose(key @ (Setting::Resize | Setting::Crop), size) => {
                match size.split_once('x') {
                    Some((height, width)) => format!("{key}=({height},{width})"),
                    None => format!("{key}={size}"),
                }
            }
            Self::Choose(key, word) => format!("{key}={word:?}"),
            Self::Unset(key) => format!("{key}=None"),
            Self::Call(name) => format!("qlower.{name}"),
            Self::Calibrate => "data=samples".into(),
            Self::Loop => "qlower.load(model, loop=True)".into(),
            Self::NewState => "new_state".into(),
            Self::ExportInlined => "inline().export(path)".into(),
            // The package installs the command, and has no profile of its own.
            Self::Profile => self.for_command(),
            Self::RaiseLimit(name) => format!("limits={{{name:?}: N}}"),
            Self::RaiseArenaLimit => Self::RaiseLimit("max_arena_bytes").for_python(),
        }
    }

    fn for_c(&self) -> String {
        match self {
            Self::Loop => "options.looping = true".into(),
            Self::NewState => "qlower_state_new".into(),
            Self::RaiseLimit(name) => format!("options.limits = &(qlower_limit){{{name:?}, N}}"),
            Self::RaiseArenaLimit => Self::RaiseLimit("max_arena_bytes").for_c(),
            _ => self.for_command(),
        }
    }

    fn for_javascript(&self) -> String {
        match self {
            Self::Loop => "load(model, { loop: true })".into(),
            Self::NewState => "newState".into(),
            Self::RaiseLimit(name) => format!("load(model, {{ limits: {{ {name}: N }} }})"),
            Self::RaiseArenaLimit => Self::RaiseLimit("max_arena_bytes").for_javascript(),
            _ => self.for_command(),
        }
    }

    fn for_rust(&self) -> String {
        match self {
            Self::Turn(field @ Setting::PerTensor, on) => format!("{field} = {}", !on),
            Self::Turn(field, on) => format!("{field} = {on}"),
            Self::Set(field, number) => format!("{field} = Some({number:?})"),
            Self::SetEach(field, numbers) => format!("{field} = Some(vec!{numbers:?})"),
            Self::Choose(field @ Setting::Preprocess, name) => {
                format!("{field} = Some(Preprocessing::named({name:?})?)")
            }
            Self::Choose(field, word) => format!("{field} = Some({word:?}.parse()?)"),
            Self::Unset(field) => format!("{field} = None"),
            Self::Call(name) => format!("Model::{name}"),
            Self::Calibrate => "float.quantize(&data, &options)".into(),
            Self::Loop => "Session::looping".into(),
            Self::NewState => "Session::new_state".into(),
            Self::ExportInlined => "inline(None)?.export(path)".into(),
            Self::Profile => "session.runtime().profile".into(),
            Self::RaiseLimit(name) => format!("Limits::{name}"),
            Self::RaiseArenaLimit => "options.max_arena_bytes".into(),
        }
    }
}

fn list(items: &[impl ToString], separator: &str) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(separator)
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
            Hint::Choose(Setting::Crop, "2x3".into()),
        ];
        assert_eq!(
            Interface::Command.scope(|| Hint::join(&hints)),
            "--calib DATA --crop 2x3 without --no-bias-correction without --per-tensor \
             without --max-kl"
        );
        assert_eq!(
            Interface::Python.scope(|| Hint::join(&hints)),
            "data=samples, bias_correction=True, per_tensor=False, max_kl=None, crop=(2,3)"
        );
        assert_eq!(
            Hint::join(&hints),
            "options.bias_correction = true; options.per_channel = true; options.max_kl = None; \
             options.crop = Some(\"2x3\".parse()?); float.quantize(&data, &options)"
        );
    }
}
