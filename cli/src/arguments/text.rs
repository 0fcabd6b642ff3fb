//! The flags of `generate` and `embed`.

use std::path::PathBuf;

use clap::Args;

use super::{Execution, MODEL};

#[derive(Args)]
pub struct Generate {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    /// What to answer. Without it, each line of standard input is a turn of a chat
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// An instruction that comes before the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "raw")]
    pub system: Option<String>,
    /// Continue the prompt as it is, with no chat template
    #[arg(long)]
    pub raw: bool,
    /// The most tokens of an answer [default: the model's max_new_tokens, or 512]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<usize>,
    /// 0 is greedy [default: the model's, or 0]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f64>,
    /// Sample among the K likeliest tokens
    #[arg(long, value_name = "K")]
    pub top_k: Option<usize>,
    /// Sample among the fewest likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    pub top_p: Option<f64>,
    /// Make the tokens so far less likely by this factor [default: the model's, or 1]
    #[arg(long, value_name = "F", allow_negative_numbers = true)]
    pub repetition_penalty: Option<f64>,
    /// Make sampling repeatable
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// End the answer before this text. It may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// [default: the model's tokenizer.json]
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Embed {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    /// A text on each line. `-` is standard input
    pub file: PathBuf,
    /// The .npy file to write, with a row for each line
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Which token states make a vector [default: as sentence-transformers' configs say]
    #[arg(long, value_name = "KIND", value_parser = ["mean", "cls", "last", "max"])]
    pub pooling: Option<String>,
    /// Scale each vector to a length of one [default: as those configs say, or not]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub normalize: Option<bool>,
    /// Cut each text to this many tokens [default: as those configs say, or what the model takes]
    #[arg(long, value_name = "N")]
    pub max_length: Option<usize>,
    /// [default: the model's tokenizer.json]
    #[arg(long, value_name = "FILE")]
    pub tokenizer: Option<PathBuf>,
    #[command(flatten)]
    pub execution: Execution,
}
