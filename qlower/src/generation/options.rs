//! How tokens are chosen, and when to stop.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::refusal;
use crate::Result;

const NEW_TOKENS: usize = 256;

/// The settings of generation. Those that transformers has too have its names and meanings.
///
/// Start from [`Model::generation_options`](crate::Model::generation_options), which has the model's stop tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GenerationOptions {
    /// The most new tokens. Without it `max_length` decides, and without that it is 256.
    pub max_new_tokens: Option<usize>,
    /// The most tokens, with the prompt.
    pub max_length: Option<usize>,
    /// No stop token is chosen until there are so many new tokens.
    pub min_new_tokens: usize,
    /// Draws each token at random, rather than taking the likeliest.
    pub do_sample: bool,
    /// Decides the draws.
    pub seed: u64,
    /// Divides the logits before a draw. At 0 the likeliest token is taken.
    pub temperature: f32,
    /// Draws from only so many of the likeliest tokens, or from all at 0.
    pub top_k: usize,
    /// Then from only the fewest whose probabilities add up to this.
    pub top_p: f32,
    /// Then from only those that have this share of the likeliest one's probability.
    pub min_p: f32,
    /// Over 1, makes the tokens that have occurred less likely.
    pub repetition_penalty: f32,
    /// No run of so many tokens occurs twice, unless it is 0.
    pub no_repeat_ngram_size: usize,
    /// Each of these ends the sequence, and is its last token.
    pub eos_token_id: Vec<i64>,
    /// Fills the rows of a batch that end early.
    pub pad_token_id: Option<i64>,
    /// What an empty prompt stands for, as in a decoder. At a `None` the model chooses, as Whisper does its language.
    pub start_tokens: Vec<Option<i64>>,
    /// The second token of the sequence, if that is a new one.
    pub forced_bos_token_id: Option<i64>,
    /// The last token of a sequence that reaches its full length.
    pub forced_eos_token_id: Option<i64>,
    /// Never chosen.
    pub suppress_tokens: Vec<i64>,
    /// Not chosen as the first new token.
    pub begin_suppress_tokens: Vec<i64>,
}

impl Default for GenerationOptions {
    fn default() -> Self {
        Self {
            max_new_tokens: None,
            max_length: None,
            min_new_tokens: 0,
            do_sample: false,
            seed: 0,
            temperature: 1.0,
            top_k: 50,
            top_p: 1.0,
            min_p: 0.0,
            repetition_penalty: 1.0,
            no_repeat_ngram_size: 0,
            eos_token_id: Vec::new(),
            pad_token_id: None,
            start_tokens: Vec::new(),
            forced_bos_token_id: None,
            forced_eos_token_id: None,
            suppress_tokens: Vec::new(),
            begin_suppress_tokens: Vec::new(),
        }
    }
}

impl GenerationOptions {
    /// These options with what a user gave by name. A setting of the draws asks for them, unless `do_sample` is given.
    #[doc(hidden)]
    pub fn changed(&self, changes: Value) -> Result<Self> {
        let _environment = qruntime::FloatEnvironment::standard();
        let given = |name: &str| !changes[name].is_null();
        let mut options = self.clone();
        options.do_sample |= ["temperature", "top_k", "top_p", "min_p"]
            .into_iter()
            .any(given);
        options.max_new_tokens.take_if(|_| given("max_length"));
        for (name, value) in changes
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| given(name))
        {
            let mut all = serde_json::to_value(&options).expect("options are JSON");
            all[name] = value.clone();
            options =
                Self::deserialize(all).map_err(|cause| refusal(format!("{name}: {cause}")))?;
        }
        options.check().map(|()| options)
    }

    pub(super) fn check(&self) -> Result<()> {
        let rules = [
            ("temperature", self.temperature, 0.0..=f32::MAX, "0 or more"),
            ("top_p", self.top_p, 0.0..=1.0, "0 to 1"),
            ("min_p", self.min_p, 0.0..=1.0, "0 to 1"),
            (
                "repetition_penalty",
                self.repetition_penalty,
                f32::MIN_POSITIVE..=f32::MAX,
                "more than 0, such as 1.1",
            ),
        ];
        match rules
            .into_iter()
            .find(|(_, value, range, _)| !range.contains(value))
        {
            Some((name, value, _, wanted)) => {
                Err(refusal(format!("{name} is {value}; give {wanted}")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn new_tokens_after(&self, prompt: usize) -> Result<usize> {
        match (self.max_new_tokens, self.max_length) {
            (Some(new), _) => Ok(new),
            (None, None) => Ok(NEW_TOKENS),
            (None, Some(length)) if length > prompt => Ok(length - prompt),
            (None, Some(length)) => Err(refusal(format!(
                "the prompt has {prompt} tokens, and max_length is {length}; say how many new tokens you want"
            ))),
        }
    }
}
