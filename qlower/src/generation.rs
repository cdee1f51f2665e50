//! Generating tokens with a language model that has a cache.

mod options;
mod sampler;

use qgraph::{DType, Dim, Graph, ValueId};
use qruntime::Input;

pub use self::options::GenerationOptions;
use self::sampler::Sampler;
use crate::{Error, Model, Result, Session, SessionState, record};

const OPTIONS: &str = "qlower.generation";
/// Why a language model was captured without its cache.
const NO_CACHE: &str = "qlower.generation.refusal";
/// The most tokens that an encoder takes.
const ENCODER_CONTEXT: &str = "qlower.generation.encoder_context";
/// The new tokens that a cache makes room for at the start.
const MOST_RESERVED: usize = 512;

pub(crate) fn refusal(reason: impl Into<String>) -> Error {
    Error::Generation {
        reason: reason.into(),
    }
}

impl Model {
    /// How the model generates unless it is told otherwise. Those from Hugging Face bring their own.
    pub fn generation_options(&self) -> GenerationOptions {
        record::read(self.graph(), OPTIONS)
    }

    /// The same model with these defaults, which it keeps when it is quantized and saved.
    pub fn with_generation_options(&self, options: &GenerationOptions) -> Result<Self> {
        options.check()?;
        self.noting(OPTIONS, options)
    }

    /// Gives the error that generating would, for a model that cannot.
    pub fn check_generates(&self) -> Result<()> {
        Decoder::of(self.graph()).map(drop).map_err(refusal)
    }
}

/// What a session knows of a model that can generate.
#[derive(Debug)]
pub(crate) struct Decoder {
    context: usize,
    vocabulary: usize,
    /// The number of fixed inputs, and whether that is one of tokens.
    encoder_inputs: usize,
    encodes_tokens: bool,
    encoder_context: Option<usize>,
}

impl Decoder {
    pub(crate) fn of(graph: &Graph) -> Result<Self, String> {
        if let Some(reason) = graph.metadata().get(NO_CACHE) {
            return Err(format!(
                "this model cannot generate, as it has no cache: {reason}"
            ));
        }
        let context = graph.state().context.as_ref().ok_or(
            "this model cannot generate, as it has no cache; quantize a causal or encoder-decoder model of \
             transformers with the Python package, or declare the model's state and its context",
        )?;
        let is_tokens = |id: &ValueId| {
            let value = graph.value(*id);
            value.dtype == DType::I64
                && matches!(&value.shape[..], [_, length] if length.size().is_none())
        };
        let is_fixed = |id: &&ValueId| graph.state().fixed.contains(&graph.value(**id).name);
        let (fixed, varying): (Vec<ValueId>, Vec<_>) =
            graph.given_inputs().iter().partition(is_fixed);
        let logits = graph
            .shown_outputs()
            .first()
            .map(|it| graph.value(it.value));
        let logits = logits.filter(|it| it.dtype == DType::F32);
        match logits.and_then(|it| it.shape.last()).and_then(Dim::size) {
            Some(vocabulary @ 1..) if matches!(&varying[..], [one] if is_tokens(one)) && context.axis == 1 => Ok(Self {
                context: context.limit,
                vocabulary,
                encoder_inputs: fixed.len(),
encoder_context: record::read(graph, ENCODER_CONTEXT),
                encodes_tokens: matches!(&fixed[..], [one] if is_tokens(one)),
            }),
            _ => Err("to generate, a model must take only int64 tokens of shape [1, any length] at each step, \
                      and give logits as its first output"
                .into()),
        }
    }

    fn check_tokens(&self, what: &str, tokens: impl IntoIterator<Item = i64>) -> Result<()> {
        let last = self.vocabulary - 1;
        match tokens
            .into_iter()
            .find(|token| !(0..=last as i64).contains(token))
        {
            Some(token) => Err(refusal(format!(
                "{what} has the token {token}, but this model's go from 0 to {last}; use the model's own tokenizer"
            ))),
            None => Ok(()),
        }
    }
}

impl Session {
    fn decoder(&self) -> Result<&Decoder> {
        self.decoder.as_ref().map_err(refusal)
    }

    /// As [`Session::new_state`], which asks between layers whether it is `cancelled`.
    #[doc(hidden)]
    pub fn new_state_unless(
        &self,
        fixed: &[Input<'_>],
        cancelled: &(dyn Fn() -> bool + Sync),
    ) -> Result<SessionState> {
        // The model's guard would refuse it too, but in the terms of its export.
        if let Ok(Decoder {
            encoder_context: Some(context),
            ..
        }) = &self.decoder
            && let Some([_, length]) = fixed.first().map(Input::shape)
            && length > context
        {
            return Err(refusal(format!(
                "the prompt has {length} tokens, but the context of this model's encoder holds {context}; shorten the prompt"
            )));
        }
        Ok(self.runtime().new_state_unless(fixed, cancelled)?)
    }

    /// Gives the prompt and the tokens that follow it. An encoder-decoder encodes `input_ids`, and gives its decoder's
    /// tokens. The same model, prompt and options give the same tokens on every CPU.
    pub fn generate(&self, input_ids: &[i64], options: &GenerationOptions) -> Result<Vec<i64>> {
        let (mut state, prompt) = self.start(input_ids)?;
        let mut stream = self.stream(&mut state, prompt, options)?;
        stream.try_for_each(|token| token.map(drop))?;
        Ok(stream.tokens)
    }

    /// A new state and the prompt for [`Session::stream`]. The prompt is `input_ids`, unless an encoder takes those.
    pub fn start<'a>(&self, input_ids: &'a [i64]) -> Result<(SessionState, &'a [i64])> {
        match self.decoder()? {
            Decoder {
                encoder_inputs: 0, ..
            } => Ok((self.new_state(&[])?, input_ids)),
            Decoder {
                encodes_tokens: true,
                ..
            } if input_ids.is_empty() => Err(refusal("the prompt is empty")),
            Decoder {
                encodes_tokens: true,
                ..
            } => Ok((
                self.new_state(&[Input::new(&[1, input_ids.len()], input_ids)])?,
                &[],
            )),
            _ => Err(refusal(
                "this model's encoder takes something other than tokens, such as sound or an image; \
                 give that to `generate` in Python, or to `Session::new_state` in Rust",
            )),
        }
    }

    /// The tokens that follow `prompt`, each computed when it is asked for. Drop the stream to stop.
    ///
    /// The prompt goes on from whatever `state` has taken. An empty one stands for the model's
    /// [`start_tokens`](GenerationOptions::start_tokens). The state never takes the last token, so to go on later, begin
    /// the next prompt with it.
    pub fn stream<'a>(
        &'a self,
        state: &'a mut SessionState,
        prompt: &[i64],
        options: &'a GenerationOptions,
    ) -> Result<TokenStream<'a>> {
        let decoder = self.decoder()?;
        options.check()?;
        decoder.check_tokens("the prompt", prompt.iter().copied())?;
        let start = if prompt.is_empty() && state.position() == 0 {
            &options.start_tokens[..]
        } else {
            &[]
        };
        let forced = [options.forced_bos_token_id, options.forced_eos_token_id];
        decoder.check_tokens("an option", start.iter().chain(&forced).flatten().copied())?;
        let mut tokens = Vec::from_iter(
            prompt
                .iter()
                .copied()
                .chain(start.iter().map_while(|&token| token)),
        );
        if tokens.is_empty() {
            return Err(refusal(
                "the prompt is empty, and the model has no token to start with; give at least one",
            ));
        }

        let (prompt, context) = (tokens.len().max(start.len()), decoder.context);
        let length = state.position() + prompt;
        if length >= context {
            return Err(refusal(format!(
                "the prompt has {length} tokens, but this model's context holds {context}, with the new ones; \
                 shorten the prompt"
            )));
        }
        let wanted = options.new_tokens_after(length)?;
        let new = wanted.min(context - length);
        state.reserve(length + new.min(MOST_RESERVED) - 1);
        tokens.reserve(prompt + new.min(MOST_RESERVED));
        Ok(TokenStream {
            session: self,
            offset: state.position(),
            state,
            options,
            sampler: Sampler::new(decoder.vocabulary, options.seed),
            start,
            tokens,
            prompt,
            end: (
                prompt + new,
                if new < wanted {
                    Stop::Context
                } else {
                    Stop::Length
                },
            ),
            stop: None,
        })
    }
}

/// Why a [`TokenStream`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The last token is one of [`GenerationOptions::eos_token_id`].
    Token,
    /// There are as many tokens as were asked for.
    Length,
    /// The model's context was full before that.
    Context,
    /// The last item was an error.
    Error,
}

/// The new tokens of one sequence, from [`Session::stream`].
pub struct TokenStream<'a> {
    session: &'a Session,
    state: &'a mut SessionState,
    options: &'a GenerationOptions,
    sampler: Sampler,
    /// The start tokens, if they are the prompt.
    start: &'a [Option<i64>],
    /// The positions before the first of `tokens`.
    offset: usize,
    tokens: Vec<i64>,
    /// Where in `tokens` the new ones begin, and where they end at the latest.
    prompt: usize,
    end: (usize, Stop),
    stop: Option<Stop>,
}

impl TokenStream<'_> {
    /// The prompt and the new tokens so far.
    pub fn tokens(&self) -> &[i64] {
        &self.tokens
    }

    /// `None` until it has ended.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
            .or((self.tokens.len() >= self.end.0).then_some(self.end.1))
    }

    /// As `next`. Between the layers of a long call `cancelled` is asked whether to end with [`Error::Cancelled`].
    pub fn next_unless(&mut self, cancelled: &(dyn Fn() -> bool + Sync)) -> Option<Result<i64>> {
        if self.stop().is_some() {
            return None;
        }
        let token = self.advance(cancelled);
        self.stop = match &token {
            Ok(token) => self
                .options
                .eos_token_id
                .contains(token)
                .then_some(Stop::Token),
            Err(_) => Some(Stop::Error),
        };
        Some(token)
    }

    fn advance(&mut self, cancelled: &(dyn Fn() -> bool + Sync)) -> Result<i64> {
        loop {
            let token = match self.forced() {
                Some(token) => token,
                None => self.choose(cancelled)?,
            };
            self.tokens.push(token);
            if self.tokens.len() > self.prompt {
                return Ok(token);
            }
        }
    }

    fn forced(&self) -> Option<i64> {
        let at = self.tokens.len();
        match self.start.get(at) {
            Some(&token) => token,
            None => (self
                .options
                .forced_eos_token_id
                .filter(|_| at + 1 == self.end.0))
            .or(self
                .options
                .forced_bos_token_id
                .filter(|_| self.offset + at == 1)),
        }
    }

    fn choose(&mut self, cancelled: &(dyn Fn() -> bool + Sync)) -> Result<i64> {
        let unread = &self.tokens[self.state.position() - self.offset..];
        let (runtime, shape) = (self.session.runtime(), [1, unread.len()]);
        match runtime.step_unless(self.state, &[Input::new(&shape, unread)], true, cancelled) {
            Err(qruntime::Error::Cancelled) => return Err(Error::Cancelled),
            outcome => outcome?,
        }
        let logits = self
            .state
            .output(0)
            .as_slice::<f32>()
            .expect("a decoder gives floats");
        let new = self.tokens.len().checked_sub(self.prompt);
        self.sampler.choose(logits, &self.tokens, new, self.options)
    }
}

impl Iterator for TokenStream<'_> {
    type Item = Result<i64>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_unless(&|| false)
    }
}
