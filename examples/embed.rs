//! Prints how alike some sentences are, by the cosines of their embeddings.
//!
//! ```sh
//! embed model.onnx tokenizer.json "A cat sleeps." "The kitten is napping." "Rates rose."
//! ```

use anyhow::{Result, bail};
use knok_run::embed::{EmbedOptions, Pooling};
use knok_run::text::Tokenizer;
use knok_run::{Embedder, Options, Session, SideFiles};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, tokenizer, sentences @ ..] = &arguments[..] else {
        bail!("usage: embed MODEL TOKENIZER.json SENTENCE..");
    };
    let (session, tokenizer) =
        (Session::open(model, &Options::new())?, Tokenizer::open(tokenizer)?);
    let settings = EmbedOptions::new().pooling(Pooling::Mean).normalize(true);
    let embedder = Embedder::new(session, tokenizer, &SideFiles::of(model)?, &settings)?;

    let embeddings = embedder.embed(sentences)?;
    let vectors = embeddings.vectors.as_slice::<f32>()?.chunks(embedder.width());
    for (own, sentence) in vectors.clone().zip(sentences) {
        for other in vectors.clone() {
            print!("{:6.3} ", own.iter().zip(other).map(|(a, b)| a * b).sum::<f32>());
        }
        println!(" {sentence:?}");
    }
    Ok(())
}
