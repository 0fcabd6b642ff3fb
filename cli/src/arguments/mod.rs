//! The command line.

mod inputs;
mod options;
mod text;

use std::ffi::OsString;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum};
use knok_run::Backend;

pub use inputs::Inputs;
use options::backend;
pub use options::{Choice, Compilation, Execution};
pub use text::{Embed, Generate};

const MODEL: &str =
    "An .onnx, .mlir, .mlirbc, .kir or .knok file, or hf:OWNER/REPO[@REVISION][/FILE]";

/// Imports a model, compiles it with IREE (cached), runs it and summarises its outputs.
#[derive(Parser)]
#[command(name = "knok-run", version, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub run: Run,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

impl Arguments {
    pub fn from_words(mut words: Vec<OsString>) -> Self {
        // After any flag, clap would take the name of a command for the model.
        let is_command = |word: &OsString| word.to_str().is_some_and(Command::has_subcommand);
        if matches!(&words[..], [_, flag, next, ..] if flag == "--json" && is_command(next)) {
            words.swap(1, 2);
        }
        Self::parse_from(words)
    }

    /// Nothing for a command that takes no model.
    pub fn compilation(&self) -> Option<&Compilation> {
        Some(match &self.command {
            None => &self.run.execution.compilation,
            Some(Command::Run(run)) => &run.execution.compilation,
            Some(Command::Generate(generate)) => &generate.execution.compilation,
            Some(Command::Embed(embed)) => &embed.execution.compilation,
            Some(Command::Compile(compile)) => &compile.compilation,
            Some(Command::Inspect(inspect)) => &inspect.compilation,
            Some(Command::Bench(bench)) => &bench.execution.compilation,
            Some(Command::Test(test)) => &test.execution.compilation,
            Some(Command::Verify(verify)) => &verify.execution.compilation,
            Some(_) => return None,
        })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model (the default command)
    Run(Run),
    /// Answer a prompt, or chat, with a language model
    Generate(Generate),
    /// Write the embedding of each line of a file
    Embed(Embed),
    /// Write a .knok bundle, or an earlier stage of compilation
    Compile(Compile),
    /// Show a model's signature, operators, size and work, and what is not supported
    Inspect(Inspect),
    /// Time whole calls, from host inputs to host outputs
    Bench(Bench),
    /// Run case folders in ONNX's test layout
    Test(Test),
    /// Compare a backend with the evaluator, and name the first node that diverges
    Verify(Verify),
    /// Install the pinned IREE compiler for this user
    Setup,
    /// List the devices of each backend, and say why any cannot be used
    Devices,
    /// Show, clear or limit the cache of compiled programs
    Cache(Cache),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    #[arg(required = true, help = MODEL)]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// The names of the classes: one on each line, or JSON [default: id2label in config.json]
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// How many of the best classes are shown [default: 3]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: Option<u32>,
    /// Give this inner tensor, or the results of this node, in place of the model's outputs
    #[arg(long = "output", value_name = "NAME")]
    pub outputs: Vec<String>,
    /// Write output_0, output_1.. here, in the model's order
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// The format of the files in --output-dir
    #[arg(long, value_name = "FORMAT", default_value = "npy", requires = "output_dir")]
    pub output_format: OutputFormat,
    /// The sample rate of the WAV files that are written [default: the model's config, or that of a WAV input]
    #[arg(long, value_name = "HZ", requires = "output_dir")]
    pub sample_rate: Option<u32>,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OutputFormat {
    /// NumPy's array file
    Npy,
    /// ONNX's messages, which carry every element type, sequences and optionals
    Pb,
    /// Nested lists
    Json,
    /// A picture: floats from 0 to 1, or integers from 0 to 255
    Png,
    /// A sound: floats from -1 to 1, as 16-bit samples
    Wav,
}

#[derive(Args)]
pub struct Compile {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    /// The file to write [default: the model's name, in the current folder; a plan or MLIR is printed]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_name = "STAGE", default_value = "bundle")]
    pub emit: Stage,
    /// What to compile for. A bundle takes a comma list
    #[arg(long, value_name = "NAME", default_value = "llvm-cpu", value_delimiter = ',', value_parser = backend())]
    pub backend: Vec<Backend>,
    #[command(flatten)]
    pub compilation: Compilation,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Stage {
    /// A .knok file that runs without the model and the compiler
    Bundle,
    /// The graph as a runnable .kir file, with its weights beside it
    Ir,
    /// The same, with the tile and the algorithm that each GEMM and convolution gets
    Schedule,
    /// The kernel for each group of nodes, and why any node is left to plain linalg
    Plan,
    /// The MLIR that IREE is given
    Mlir,
    /// The module that IREE gives, without weights
    Vmfb,
}

#[derive(Args)]
pub struct Inspect {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    /// Print the graph in the DOT language of Graphviz
    #[arg(long)]
    pub dot: bool,
    #[command(flatten)]
    pub compilation: Compilation,
}

#[derive(Args)]
pub struct Bench {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    /// How many calls are timed
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    pub iterations: u32,
    /// How many calls come before them, besides the one that may compile
    #[arg(long, value_name = "N", default_value_t = 3)]
    pub warm_up: u32,
    /// Also give the time, the operations and the share of the peak rate for each node
    #[arg(long)]
    pub profile: bool,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Test {
    /// Case folders, or folders of them
    #[arg(value_name = "DIR", required = true)]
    pub folders: Vec<PathBuf>,
    #[command(flatten)]
    pub tolerances: Tolerances,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Verify {
    #[arg(help = MODEL)]
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
    #[command(flatten)]
    pub tolerances: Tolerances,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Tolerances {
    /// The relative tolerance. It is at least 2^-9 for f16 and 2^-6 for bf16 [default: 1e-3]
    #[arg(long, value_parser = tolerance)]
    pub rtol: Option<f64>,
    /// The absolute tolerance [default: 1e-5]
    #[arg(long, value_parser = tolerance)]
    pub atol: Option<f64>,
}

#[derive(Args)]
pub struct Cache {
    #[arg(value_parser = ["clear"], hide = true)]
    pub action: Option<String>,
    /// Remove all that it holds
    #[arg(long)]
    pub clear: bool,
    /// Keep it within this size from now on, such as 5GB. What was used longest ago goes first
    #[arg(long, value_name = "SIZE")]
    pub limit: Option<ByteSize>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value))
        .ok_or("expected a number that is not negative")
}
