//! `generate`: a language model's text, as it comes.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use qlower::qformats::text_file;
use qlower::{Message, Stop, Tokenizer, text};

use crate::args::Generate;
use crate::console;
use crate::limits::Bounds;

const MOST_PROMPT_BYTES: u64 = 16 << 20;

pub fn generate(args: &Generate, bounds: &Bounds) -> Result<String> {
    let model = bounds.load(&args.model)?;
    model.check_generates()?;
    let options = model
        .generation_options()
        .changed(serde_json::to_value(&args.decoding)?)?;
    let tokenizer = model.tokenizer()?;
    let input_ids = encode(args, &tokenizer)?;

    let session = model.into_session(&args.engine.options(bounds))?;
    let (mut state, prompt) = session.start(&input_ids)?;
    let mut tokens = session.stream(&mut state, prompt, &options)?;
    let mut pieces = tokenizer.text_stream(prompt);
    for token in &mut tokens {
        let token = token?;
        if !options.eos_token_id.contains(&token) && !show(&pieces.push(token)?)? {
            return Ok(String::new());
        }
    }
    show(&(pieces.rest()? + "\n"))?;
    if tokens.stop() == Some(Stop::Context) {
        console::note("the text ends here because the model's context is full");
    }
    Ok(String::new())
}

/// Editors end a file with a line break, which would change the answer.
fn read_prompt(file: &Path) -> Result<String> {
    let text = text_file::read(file, MOST_PROMPT_BYTES).map_err(|problem| anyhow!("{problem}"))?;
    ensure!(
        !text.trim_end().is_empty(),
        "it has no text; write the prompt into it"
    );
    Ok(text.trim_end().into())
}

fn encode(args: &Generate, tokenizer: &Tokenizer) -> Result<Vec<i64>> {
    let prompt = match &args.prompt_file {
        Some(file) => {
            read_prompt(file).map_err(|problem| anyhow!("{}: {problem}", file.display()))?
        }
        None => args.prompt.clone().unwrap_or_default(),
    };
    if args.raw || !tokenizer.has_chat_template() {
        ensure!(
            args.system.is_none(),
            "this model has no chat template, so put the text of `--system` into the prompt"
        );
        return Ok(tokenizer.encode(&prompt)?);
    }
    let system = args.system.as_deref().map(|content| Message {
        role: "system",
        content,
    });
    let messages = Vec::from_iter(system.into_iter().chain([Message {
        role: "user",
        content: &prompt,
    }]));
    tokenizer
        .encode_chat(&messages)
        .map_err(|cause| anyhow!("{cause}; `--raw` does without it"))
}

/// Whether anyone still reads. What a model writes must not steer the terminal, so only lines and tabs stay as they are.
fn show(piece: &str) -> Result<bool> {
    let harmless = |c: char| match c {
        '\n' | '\t' => c.to_string(),
        _ => text::plain(&c.to_string()),
    };
    console::offer(String::from_iter(piece.chars().map(harmless)).as_bytes())
}
