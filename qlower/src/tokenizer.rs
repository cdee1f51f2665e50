//! The tokenizer and the chat template that a language model's file carries.

mod chat;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use serde::{Deserialize, Serialize};

pub use self::chat::Message;
use crate::{Error, Model, Result};

/// A [`Source`] as JSON, deflated, in Base64.
const KEY: &str = "qlower.tokenizer";
/// The largest published tokenizers have about 35 MB.
const MOST_BYTES: u64 = 128 << 20;
/// Text that ends in this may yet become a character, with the next token's bytes.
const UNFINISHED: char = char::REPLACEMENT_CHARACTER;
/// The tokens before a new one that can change how it reads, as by whether it starts with a space.
const CONTEXT: usize = 4;

fn refusal(what: &str, cause: impl Display) -> Error {
    Error::Tokenizer {
        reason: format!("{what}: {cause}"),
    }
}

fn unreadable(cause: impl Display) -> Error {
    refusal("the tokenizer cannot be read", cause)
}

#[derive(Serialize, Deserialize)]
struct Source {
    tokenizer: String,
    chat_template: Option<String>,
    /// What a template knows, such as `bos_token`.
    special_tokens: BTreeMap<String, String>,
}

/// Turns text into a model's tokens and back, as the Hugging Face tokenizer that it was made from does.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    packed: String,
    chat_template: Option<String>,
    special_tokens: BTreeMap<String, String>,
}

impl Model {
    /// The tokenizer that the model carries. It is read anew at each call.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let packed = self.graph().metadata().get(KEY).ok_or_else(|| {
            refusal(
                "this model carries no tokenizer",
                "add one in Python, with `model.with_tokenizer(tokenizer)`",
            )
        })?;
        let (deflated, mut json) = (
            BASE64_STANDARD.decode(packed).map_err(unreadable)?,
            Vec::new(),
        );
        DeflateDecoder::new(&deflated[..])
            .take(MOST_BYTES)
            .read_to_end(&mut json)
            .map_err(unreadable)?;
        Tokenizer::of(
            serde_json::from_slice(&json).map_err(unreadable)?,
            packed.clone(),
        )
    }

    /// The same model with this tokenizer, which it keeps when it is quantized and saved.
    pub fn with_tokenizer(&self, tokenizer: &Tokenizer) -> Self {
        self.with_note(KEY, tokenizer.packed.clone())
    }
}

impl Tokenizer {
    /// From the text of a `tokenizer.json`, any Jinja chat template, and the special tokens that this may use by name,
    /// such as `bos_token`.
    pub fn new(
        json: &str,
        chat_template: Option<&str>,
        special_tokens: BTreeMap<String, String>,
    ) -> Result<Self> {
        let source = Source {
            tokenizer: json.into(),
            chat_template: chat_template.map(String::from),
            special_tokens,
        };
        let json = serde_json::to_vec(&source).map_err(unreadable)?;
        if json.len() as u64 > MOST_BYTES {
            return Err(unreadable("it is over 128 MiB"));
        }
        let mut deflated = Vec::new();
        io::copy(
            &mut DeflateEncoder::new(&json[..], Compression::best()),
            &mut deflated,
        )
        .map_err(unreadable)?;
        Self::of(source, BASE64_STANDARD.encode(deflated))
    }

    fn of(
        Source {
            tokenizer,
            chat_template,
            special_tokens,
        }: Source,
        packed: String,
    ) -> Result<Self> {
        let mut inner: tokenizers::Tokenizer = tokenizer.parse().map_err(unreadable)?;
        // It remembers these from its last use, and would cut a long prompt in silence.
        inner
            .with_truncation(None)
            .map_err(unreadable)?
            .with_padding(None);
        Ok(Self {
            inner,
            packed,
            chat_template,
            special_tokens,
        })
    }

    /// The tokens of a text, with those that the tokenizer puts around it.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.tokens(text, true)
    }

    /// Whether [`Tokenizer::encode_chat`] has a template to follow.
    pub fn has_chat_template(&self) -> bool {
        self.chat_template.is_some()
    }

    /// The tokens of a conversation, up to where the model's answer begins.
    pub fn encode_chat(&self, messages: &[Message<'_>]) -> Result<Vec<i64>> {
        let template = self.chat_template.as_ref();
        let template = template
            .ok_or_else(|| refusal("this model has no chat template", "give it plain text"))?;
        let text = chat::render(template, messages, &self.special_tokens);
        self.tokens(
            &text.map_err(|cause| refusal("the model's chat template failed", cause))?,
            false,
        )
    }

    fn tokens(&self, text: &str, surrounded: bool) -> Result<Vec<i64>> {
        let encoding = self.inner.encode_fast(text, surrounded);
        let encoding = encoding.map_err(|cause| refusal("the text cannot be tokenized", cause))?;
        Ok(encoding.get_ids().iter().map(|&id| id.into()).collect())
    }

    /// The text of these tokens, without the special ones.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let failed = |cause: &dyn Display| refusal("the tokens cannot be decoded", cause);
        let ids: Result<Vec<u32>, _> = tokens.iter().map(|&token| token.try_into()).collect();
        self.inner
            .decode(&ids.map_err(|cause| failed(&cause))?, true)
            .map_err(|cause| failed(&cause))
    }

    /// Decodes the tokens that follow `prompt`, one at a time.
    pub fn text_stream(&self, prompt: &[i64]) -> TextStream<'_> {
        let tokens = prompt[prompt.len().saturating_sub(CONTEXT)..].to_vec();
        TextStream {
            tokenizer: self,
            read: tokens.len(),
            tokens,
        }
    }
}

/// Gives text as soon as its characters are whole. From [`Tokenizer::text_stream`].
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    tokens: Vec<i64>,
    /// So many of them have been given as text.
    read: usize,
}

impl TextStream<'_> {
    /// The text that this token adds, which may be none yet.
    pub fn push(&mut self, token: i64) -> Result<String> {
        self.tokens.push(token);
        let text = self.rest()?;
        if text.is_empty() || text.ends_with(UNFINISHED) {
            return Ok(String::new());
        }
        self.tokens.drain(..self.read);
        self.read = self.tokens.len();
        Ok(text)
    }

    /// What is held back, for the end of a sequence.
    pub fn rest(&self) -> Result<String> {
        let (before, all) = (
            self.tokenizer.decode(&self.tokens[..self.read])?,
            self.tokenizer.decode(&self.tokens)?,
        );
        // A decoder may respell what came before, which it is too late to change.
        let shared = before
            .chars()
            .zip(all.chars())
            .take_while(|(a, b)| a == b)
            .count();
        Ok(all.chars().skip(shared).collect())
    }
}
