//! `knok-run generate`.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use knok_run::CancelToken;
use knok_run::generate::{Finish, GenerateOptions, Generation, Generator, Message};
use serde_json::{Value, json};

use crate::arguments::Generate;
use crate::console::{Console, Report};
use crate::{inputs, timeout};

struct Conversation<'a> {
    flags: &'a Generate,
    console: &'a Console,
    generator: Generator,
    /// Nothing if each prompt is continued as it is.
    messages: Option<Vec<Message>>,
}

pub fn generate(flags: &Generate, console: &Console) -> Result<Report> {
    let (path, execution) = (super::locate(&flags.model, console)?, &flags.execution);
    if super::is_bundle(&path) {
        super::refuse_compiler_flags(&execution.compilation)?;
    }
    let tokenizer = inputs::tokenizer(flags.tokenizer.as_deref(), &super::side_files(&path)?)?;
    let open = || Generator::open_with(&path, tokenizer, &execution.options());
    let generator = console
        .during(super::preparing(&path), open)
        .with_context(|| format!("cannot load {path:?}"))?;
    super::announce(generator.session(), execution, console);
    if !generator.ignored_settings().is_empty() {
        console.note(&format!(
            "the model's {} is not followed",
            generator.ignored_settings().join(", ")
        ));
    }
    let is_chat = !flags.raw && generator.has_chat_template();
    ensure!(
        is_chat || flags.system.is_none(),
        "--system needs a chat template, and the model has none"
    );
    if !is_chat && !flags.raw {
        console.note("the model has no chat template, so it continues the text as it is");
    }
    let messages = is_chat.then(|| flags.system.iter().map(Message::system).collect());
    let mut conversation = Conversation { flags, console, generator, messages };
    let json = match &flags.prompt {
        Some(prompt) => conversation.answer(prompt)?.unwrap_or_default(),
        None => conversation.chat()?,
    };
    Ok(Report::done(String::new(), json))
}

impl Conversation<'_> {
    /// The last answer, with all of them as `turns`.
    fn chat(&mut self) -> Result<Value> {
        let (is_interactive, mut turns) = (io::stdin().is_terminal(), Vec::new());
        if is_interactive {
            self.console.note("type a message, or Ctrl-D to end");
        }
        loop {
            if is_interactive {
                eprint!("> ");
            }
            let Some(line) = io::stdin().lines().next() else { break };
            let line = line.context("cannot read standard input")?;
            let line = line.trim_start_matches('\u{feff}');
            if line.trim().is_empty() {
                continue;
            }
            let Some(turn) = self.answer(line)? else { break };
            turns.push(turn);
        }
        let mut json = turns.last().cloned().unwrap_or_else(|| json!({}));
        json["turns"] = turns.into();
        Ok(json)
    }

    /// Streams the answer, and gives it as JSON. Nothing if its reader has gone.
    fn answer(&mut self, prompt: &str) -> Result<Option<Value>> {
        let (console, abandoned, mut failure) = (self.console, CancelToken::new(), None);
        let (is_terminal, mut has_text) = (io::stdout().is_terminal(), false);
        let mut print = |text: &str| {
            // A model's text must not steer the terminal.
            let steers = |own: char| is_terminal && own.is_control() && !matches!(own, '\n' | '\t');
            let mut out = io::stdout().lock();
            if !console.is_json()
                && let Err(error) =
                    write!(out, "{}", text.replace(steers, "\u{fffd}")).and_then(|()| out.flush())
            {
                failure = Some(error);
                abandoned.cancel();
            }
        };
        let outcome =
            timeout::within(self.flags.execution.compilation.timeout, console, |bounds| {
                let options =
                    options(self.flags).run_options(&bounds.clone().cancel_token(&abandoned));
                let on_text = |text: &str| {
                    has_text = true;
                    print(text)
                };
                let Some(messages) = &mut self.messages else {
                    return self.generator.complete(prompt, &options, on_text);
                };
                messages.push(Message::user(prompt));
                let reply = self.generator.chat(messages, &options, on_text)?;
                messages.push(Message::assistant(&reply.text));
                Ok(reply)
            });
        if has_text || outcome.is_ok() {
            print("\n");
        }
        match failure {
            Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(None),
            Some(error) => Err(error).context("cannot write to standard output"),
            None => outcome.map(|reply| Some(self.report(&reply))),
        }
    }

    fn report(&self, reply: &Generation) -> Value {
        let Generation { tokens_per_second, prompt_tokens_per_second, .. } = reply;
        let (tokens, read) = (reply.tokens.len(), reply.prompt_tokens - reply.cached_tokens);
        let cut = if reply.finish == Finish::Length { "; stopped by --max-tokens" } else { "" };
        self.console.note(&format!(
            "{tokens} tokens at {tokens_per_second:.1} a second, after reading {read} at {prompt_tokens_per_second:.0}{cut}"
        ));
        json!({
            "text": reply.text,
            "tokens": tokens,
            "token_ids": reply.tokens,
            "finish_reason": reply.finish.name(),
            "prompt_tokens": reply.prompt_tokens,
            "cached_tokens": reply.cached_tokens,
            "tokens_per_second": tokens_per_second,
            "prompt_tokens_per_second": prompt_tokens_per_second,
        })
    }
}

fn options(flags: &Generate) -> GenerateOptions {
    let mut options = flags.stop.iter().fold(GenerateOptions::new(), GenerateOptions::stop);
    options = flags.max_tokens.into_iter().fold(options, GenerateOptions::max_tokens);
    options = flags.temperature.into_iter().fold(options, GenerateOptions::temperature);
    options = flags.top_k.into_iter().fold(options, GenerateOptions::top_k);
    options = flags.top_p.into_iter().fold(options, GenerateOptions::top_p);
    options =
        flags.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty);
    flags.seed.into_iter().fold(options, GenerateOptions::seed)
}
