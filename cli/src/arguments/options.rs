//! The flags that say how a model is compiled and run.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use knok_run::{Backend, Engine, EngineOptions, Limit, Options};

#[derive(Args, Clone)]
#[command(next_help_heading = "Compiling and running")]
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

#[derive(Args, Clone)]
#[command(next_help_heading = "Compiling and running")]
pub struct Compilation {
    /// The function of an MLIR module [default: main, or the only public one]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// An .npz or .safetensors file whose tensors are bound to a StableHLO function's arguments
    #[arg(long, value_name = "FILE")]
    pub weights: Vec<PathBuf>,
    /// Keep an ONNX input that has an initializer as an input, so that a bundle takes it
    #[arg(long = "keep-input", value_name = "NAME")]
    pub kept_inputs: Vec<String>,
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
    /// Move a limit: tensor-bytes, nesting, nodes, folded-elements or pixels. N may be such as 80GB
    #[arg(long = "limit", value_name = "NAME=N", value_parser = limit)]
    pub limits: Vec<(Limit, usize)>,
    /// End a compile or a call that takes longer [default: ten minutes for a compile]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

/// The command has the process to itself, so it pins its workers.
static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(EngineOptions::new().pin_threads(true)));

impl Compilation {
    pub fn options(&self) -> Options {
        let options = self
            .dims
            .iter()
            .fold(Options::new().engine(&ENGINE), |options, (name, size)| options.dim(name, *size));
        let options =
            if self.target.is_empty() { options } else { options.target(&self.target.join(",")) };
        let options = self.timeout.into_iter().fold(options, Options::compile_time_limit);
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

pub fn backend() -> impl TypedValueParser<Value = Backend> {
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

fn limit(text: &str) -> Result<(Limit, usize), String> {
    let pair = text.split_once('=').and_then(|(name, value)| {
        let limit = Limit::ALL.iter().find(|limit| limit.name() == name)?;
        Some((*limit, value.parse::<ByteSize>().ok()?.0.try_into().ok()?))
    });
    let names = Vec::from_iter(Limit::ALL.iter().map(|limit| limit.name()));
    pair.ok_or_else(|| format!("expected one of {}, then `=` and a number", names.join(", ")))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1e-3..1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a positive number of seconds")
}
