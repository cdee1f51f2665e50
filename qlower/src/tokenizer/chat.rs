//! Chat templates, in the dialect of Jinja that transformers runs.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, context};
use serde::Serialize;

/// The steps that a template may take, and those that each message adds. It comes from a file, and must end.
const FUEL: u64 = 1_000_000;
const FUEL_PER_MESSAGE: u64 = 10_000;

/// One turn of a conversation.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Message<'a> {
    /// `"system"`, `"user"` or `"assistant"`.
    pub role: &'a str,
    /// What was said.
    pub content: &'a str,
}

pub(super) fn render(
    template: &str,
    messages: &[Message<'_>],
    special_tokens: &BTreeMap<String, String>,
) -> Result<String, Error> {
    let failure = |cause: String| Error::new(ErrorKind::InvalidOperation, cause);
    let mut jinja = Environment::new();
    jinja.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    jinja.set_fuel(Some(FUEL + FUEL_PER_MESSAGE * messages.len() as u64));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", move |cause: String| {
        Err::<String, _>(failure(cause))
    });
    jinja.add_function("strftime_now", move |format: String| {
        jiff::fmt::strtime::format(format, jiff::Timestamp::now())
            .map_err(|cause| failure(cause.to_string()))
    });
    for (name, token) in special_tokens {
        jinja.add_global(name.clone(), token.clone());
    }
    let variables = context! { messages => Serde(messages), add_generation_prompt => true, tools => (), documents => () };
    jinja.render_str(&without_generation_tags(template), variables)
}

/// Such a block only marks the assistant's text, for training.
fn without_generation_tags(template: &str) -> String {
    let tags = template.split("{%").map(|part| {
        let tag = part
            .split_once("%}")
            .map(|(tag, _)| tag.trim_matches([' ', '-', '+']));
        match tag {
            Some("generation") => part.replacen("generation", "if true", 1),
            Some("endgeneration") => part.replacen("endgeneration", "endif", 1),
            _ => part.to_owned(),
        }
    });
    Vec::from_iter(tags).join("{%")
}
