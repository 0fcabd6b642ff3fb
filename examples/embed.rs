//! Prints how alike some sentences are, by the cosines of their embeddings.
//!
//! ```sh
//! embed model.onnx tokenizer.json "A cat sleeps." "The kitten is napping." "Rates rose."
//! ```
//!
//! The model is a sentence encoder such as all-MiniLM-L6-v2, or a bundle of one.

use anyhow::{Result, anyhow, bail};
use knok_run::{Backend, Session, Tensor};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, tokenizer, sentences @ ..] = &arguments[..] else {
        bail!("usage: embed MODEL TOKENIZER.json SENTENCE..");
    };
    let mut tokenizer = Tokenizer::from_file(tokenizer)
        .map_err(|error| anyhow!("cannot read {tokenizer:?}: {error}"))?;
    // One compile serves every shape, so a batch is padded only to its own longest sentence.
    tokenizer.with_padding(Some(PaddingParams::default()));
    let session = if model.ends_with(".knok") {
        Session::load(model)?
    } else {
        knok_run::import_onnx(model)?.compile(Backend::LlvmCpu)?
    };

    let batch = tokenizer.encode_batch(sentences.to_vec(), true).map_err(anyhow::Error::msg)?;
    let embeddings = embed(&session, &batch)?;
    for (own, sentence) in embeddings.iter().zip(sentences) {
        for other in &embeddings {
            print!("{:6.3} ", dot(own, other));
        }
        println!(" {sentence:?}");
    }
    Ok(())
}

/// For each sentence, the mean state of its tokens, scaled to a length of one.
fn embed(session: &Session, batch: &[Encoding]) -> Result<Vec<Vec<f32>>> {
    let length = batch.first().map_or(0, Encoding::len);
    let mut inputs = Vec::new();
    for port in session.inputs() {
        let column = match port.name.as_str() {
            "input_ids" => Encoding::get_ids,
            "attention_mask" => Encoding::get_attention_mask,
            "token_type_ids" => Encoding::get_type_ids,
            other => bail!("the input {other:?} is not an encoder's"),
        };
        let values: Vec<i64> = batch.iter().flat_map(column).map(|&value| value.into()).collect();
        inputs.push(Tensor::new([batch.len(), length], values)?);
    }
    let outputs = session.run_in_order(inputs)?;
    let &[_, _, width] = outputs[0].shape() else {
        bail!("the model gives no state for each token")
    };

    let mut states = outputs[0].as_slice::<f32>()?.chunks(width);
    let pooled = batch.iter().map(|encoding| {
        let mut sum = vec![0.0; width];
        for (&visible, state) in encoding.get_attention_mask().iter().zip(&mut states) {
            sum.iter_mut().zip(state).for_each(|(sum, x)| *sum += visible as f32 * x);
        }
        let norm = dot(&sum, &sum).sqrt();
        sum.into_iter().map(|x| x / norm).collect()
    });
    Ok(pooled.collect())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
