//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use knok_run::{Backend, Options};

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
    pub fn from_process() -> Self {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        // After any flag, clap would take the name of a command for the model.
        let is_command = |word: &OsString| word.to_str().is_some_and(Command::has_subcommand);
        if matches!(&words[..], [_, flag, next, ..] if flag == "--json" && is_command(next)) {
            words.swap(1, 2);
        }
        Self::parse_from(words)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model (the default command)
    Run(Run),
    /// Write a .knok bundle, or an earlier stage of compilation
    Compile(Compile),
    /// Time whole calls, from host inputs to host outputs
    Bench(Bench),
    /// Run case folders in ONNX's test layout
    Test(Test),
    /// Install the pinned IREE compiler for this user
    Setup,
    /// List the devices of each backend, and say why any cannot be used
    Devices,
}

#[derive(Args)]
pub struct Run {
    /// An .onnx, .mlir, .mlirbc, .kir or .knok file
    #[arg(required = true)]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Write output_0, output_1.. here, in the model's order
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// The format of the files in --output-dir
    #[arg(long, value_name = "FORMAT", default_value = "npy", requires = "output_dir")]
    pub output_format: OutputFormat,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OutputFormat {
    /// NumPy's array file
    Npy,
    /// ONNX's messages, which carry every element type, sequences and optionals
    Pb,
}

#[derive(Args)]
pub struct Compile {
    /// An .onnx, .mlir, .mlirbc, .kir or .knok file
    pub model: PathBuf,
    /// The file to write [default: the model's name, in the current folder; MLIR is printed]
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
    /// The same, with the tile and the algorithm that each product gets
    Schedule,
    /// The MLIR that IREE is given
    Mlir,
    /// The module that IREE gives, without weights
    Vmfb,
}

#[derive(Args)]
pub struct Bench {
    /// An .onnx, .mlir, .mlirbc, .kir or .knok file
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
    /// The relative tolerance. It is at least 2^-9 for f16 and 2^-6 for bf16 [default: 1e-3]
    #[arg(long, value_parser = tolerance)]
    pub rtol: Option<f64>,
    /// The absolute tolerance [default: 1e-5]
    #[arg(long, value_parser = tolerance)]
    pub atol: Option<f64>,
    #[command(flatten)]
    pub execution: Execution,
}

#[derive(Args)]
pub struct Inputs {
    /// An .npy, .pb, .png, .jpg or .webp file. Unnamed ones fill the inputs in order
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    pub files: Vec<OsString>,
    /// The seed of the inputs that are made when none is given
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args)]
pub struct Execution {
    /// What to run on. `auto` takes the best that is usable [default: llvm-cpu, or a bundle's first usable]
    #[arg(long, value_name = "NAME", value_parser = choice())]
    pub backend: Option<Choice>,
    /// One of the backend's devices: its number in `knok-run devices`, or a part of its name
    #[arg(long, value_name = "DEVICE")]
    pub device: Option<String>,
    /// CPU worker threads [default: the cores that this process may use]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// Refuse what one compile for all sizes cannot serve, and never compile for a shape
    #[arg(long)]
    pub symbolic: bool,
    /// Compile for each shape, and not once for all sizes
    #[arg(long, conflicts_with = "symbolic")]
    pub per_shape: bool,
    #[command(flatten)]
    pub compilation: Compilation,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Best,
    Named(Backend),
}

#[derive(Args)]
pub struct Compilation {
    /// The function of an MLIR module [default: main, or the only public one]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// An .npz or .safetensors file whose tensors are bound to a StableHLO function's arguments
    #[arg(long, value_name = "FILE")]
    pub weights: Vec<PathBuf>,
    /// Pin a symbolic dimension
    #[arg(long = "dim", value_name = "NAME=N", value_parser = pinned_size)]
    pub dims: Vec<(String, usize)>,
    /// The architecture: x86-64-v2, x86-64-v3, x86-64-v4, x86-64-v4-vnni, aarch64, or a GPU's such as
    /// sm_80, rdna3 or portable. A bundle takes a comma list
    #[arg(long, value_name = "[BACKEND=]NAME")]
    pub target: Vec<String>,
    /// Let a backend that lacks f64 compute it as f32
    #[arg(long)]
    pub demote_f64: bool,
    /// Pass a flag on to IREE's compiler
    #[arg(long = "compiler-flag", value_name = "FLAG", allow_hyphen_values = true)]
    pub compiler_flags: Vec<String>,
    /// Use plain linalg in place of the generated kernels
    #[arg(long)]
    pub no_kernels: bool,
    /// Keep weights at their own size, at the cost of more multiplications
    #[arg(long)]
    pub no_winograd: bool,
}

impl Compilation {
    pub fn options(&self) -> Options {
        let options =
            self.dims.iter().fold(Options::new(), |options, (name, size)| options.dim(name, *size));
        let options =
            if self.target.is_empty() { options } else { options.target(&self.target.join(",")) };
        self.compiler_flags
            .iter()
            .fold(options, |options, flag| options.compiler_flag(flag))
            .demote_f64(self.demote_f64)
            .kernels(!self.no_kernels)
            .winograd(!self.no_winograd)
    }
}

impl Execution {
    pub fn options(&self) -> Options {
        let options = self.backend.into_iter().fold(
            self.compilation.options(),
            |options, choice| match choice {
                Choice::Best => options.best_backend(),
                Choice::Named(backend) => options.backend(backend),
            },
        );
        let options = self.device.iter().fold(options, |options, device| options.device(device));
        let symbolic = (self.symbolic || self.per_shape).then_some(self.symbolic);
        let options = symbolic.into_iter().fold(options, Options::symbolic);
        self.threads.into_iter().fold(options, Options::threads)
    }
}

fn backend() -> impl TypedValueParser<Value = Backend> {
    PossibleValuesParser::new(Backend::ALL.iter().map(|backend| backend.name()))
        .try_map(|name| Backend::named(&name).ok_or("no such backend"))
}

fn choice() -> impl TypedValueParser<Value = Choice> {
    PossibleValuesParser::new(Backend::ALL.iter().map(|backend| backend.name()).chain(["auto"]))
        .map(|name| Backend::named(&name).map_or(Choice::Best, Choice::Named))
}

fn pinned_size(text: &str) -> Result<(String, usize), &'static str> {
    let pair =
        text.rsplit_once('=').and_then(|(name, size)| Some((name.to_owned(), size.parse().ok()?)));
    pair.ok_or("expected a name, `=` and a size that is not negative")
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value))
        .ok_or("expected a number that is not negative")
}
