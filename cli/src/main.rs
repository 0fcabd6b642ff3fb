//! The `knok-run` command.

mod arguments;
mod commands;
mod console;
mod files;
mod inputs;
mod peak;
mod summary;
#[cfg(feature = "compile")]
mod weights;

use std::process::ExitCode;

use serde_json::json;

use arguments::{Arguments, Command};
use console::{Console, Report};

const DIFFERENCE: u8 = 1;
const WRONG_CALL: u8 = 2;
const MACHINE_FAULT: u8 = 3;

fn exit_code(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(knok_run::Error::Compiler(_) | knok_run::Error::Device(_)) => MACHINE_FAULT,
        _ => WRONG_CALL,
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::from_process();
    let console = Console::new(arguments.json);
    let outcome = match &arguments.command {
        None => commands::run(&arguments.run, &console),
        Some(Command::Run(run)) => commands::run(run, &console),
        Some(Command::Compile(compile)) => commands::compile(compile, &console),
        Some(Command::Bench(bench)) => commands::bench(bench, &console),
        Some(Command::Test(test)) => commands::test(test, &console),
        Some(Command::Setup) => commands::setup(&console),
        Some(Command::Devices) => Ok(commands::devices()),
    };
    let report = outcome.unwrap_or_else(|error| {
        let (message, exit_code) = (format!("{error:#}"), exit_code(&error));
        console.say(&format!("error: {message}"));
        Report {
            text: String::new(),
            json: json!({ "error": message, "exit_code": exit_code }),
            exit_code,
        }
    });
    match console.finish(&report) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            console.say(&format!("error: cannot write to standard output: {error}"));
            WRONG_CALL.into()
        }
        _ => report.exit_code.into(),
    }
}
