//! The `knok-run` command, which the binary and the Python package both run.

mod arguments;
mod commands;
mod compare;
mod console;
mod inputs;
mod outputs;
mod peak;
mod ranking;
mod summary;
mod timeout;
#[cfg(feature = "compile")]
mod weights;

use std::ffi::OsString;

use anyhow::{Context, Result};
use knok_run::Limit;

use arguments::{Arguments, Command};
use console::{Console, Report};

const DIFFERENCE: u8 = 1;
const WRONG_CALL: u8 = 2;
const MACHINE_FAULT: u8 = 3;

/// Everything that walks a model recurses, so the stack grows with the limit on nesting.
const STACK_BYTES_PER_LEVEL: usize = 256 << 10;

fn exit_code(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(knok_run::Error::Compiler(_) | knok_run::Error::Device(_)) => MACHINE_FAULT,
        _ => WRONG_CALL,
    }
}

/// Runs a command line, whose first word is the program, and returns its exit code. It may end the process.
pub fn run(words: Vec<OsString>) -> u8 {
    let arguments = Arguments::from_words(words);
    let console = Console::new(arguments.json);
    for &(limit, value) in arguments.compilation().iter().flat_map(|own| &own.limits) {
        limit.set(value);
    }
    let stack = Limit::Nesting.get().max(64).saturating_mul(STACK_BYTES_PER_LEVEL);
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(stack);
        let work = thread.spawn_scoped(scope, || perform(&arguments, &console));
        let work =
            work.with_context(|| format!("there is no room for the stack of {}", Limit::Nesting));
        work?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    console.conclude(outcome)
}

fn perform(arguments: &Arguments, console: &Console) -> Result<Report> {
    match &arguments.command {
        None => commands::run(&arguments.run, console),
        Some(Command::Run(run)) => commands::run(run, console),
        Some(Command::Generate(generate)) => commands::generate(generate, console),
        Some(Command::Embed(embed)) => commands::embed(embed, console),
        Some(Command::Compile(compile)) => commands::compile(compile, console),
        Some(Command::Inspect(inspect)) => commands::inspect(inspect, console),
        Some(Command::Bench(bench)) => commands::bench(bench, console),
        Some(Command::Test(test)) => commands::test(test, console),
        Some(Command::Verify(verify)) => commands::verify(verify, console),
        Some(Command::Setup) => commands::setup(console),
        Some(Command::Devices) => Ok(commands::devices()),
        Some(Command::Cache(cache)) => commands::cache(cache),
        Some(Command::Completions { shell }) => commands::completions(*shell),
    }
}
