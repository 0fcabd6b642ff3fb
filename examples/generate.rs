//! Streams a language model's greedy continuation of a prompt.
//!
//! ```sh
//! generate model.onnx tokenizer.json "The history of the printing press begins in" 64
//! ```

use anyhow::{Result, bail};
use knok_run::generate::GenerateOptions;
use knok_run::text::Tokenizer;
use knok_run::{Generator, Options};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, tokenizer, prompt, tokens @ ..] = &arguments[..] else {
        bail!("usage: generate MODEL TOKENIZER.json PROMPT [TOKENS]");
    };
    let tokens = tokens.first().map_or(Ok(64), |count| count.parse())?;
    let mut generator = Generator::open_with(model, Tokenizer::open(tokenizer)?, &Options::new())?;
    let greedy = GenerateOptions::new().temperature(0.0).max_tokens(tokens);
    generator.complete(prompt, &greedy, |text| print!("{text}"))?;
    println!();
    Ok(())
}
