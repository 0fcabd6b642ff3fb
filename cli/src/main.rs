//! The `knok-run` binary.

fn main() -> std::process::ExitCode {
    knok_run_cli::run(std::env::args_os().collect()).into()
}
