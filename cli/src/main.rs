//! The `sluice` command.

mod chart;
mod commands;
mod envoy;
mod gateway;
mod load;
mod operate;
mod signals;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use commands::{check, demo, estimate, init, key, render, simulate, up};
use sluice_governor::Spec;

/// A quota governor for LLM traffic that runs inside Envoy.
#[derive(Parser)]
#[command(name = "sluice", version)]
enum Command {
    /// Show the same overload without and with Sluice. Needs no API key.
    Demo(demo::Args),
    /// Write a first policy for the provider keys in the environment.
    Init(init::Args),
    /// Validate a policy.
    Check(check::Args),
    /// Run Envoy with the filter on loopback, and reload the policy when it changes.
    Up(up::Args),
    /// Run the quota service that gives several Envoys one count.
    Sidecar(operate::sidecar::Args),
    /// Show a running sidecar's limits, cooldowns, queues and rollouts.
    Status(operate::status::Args),
    /// Refuse a caller's requests, or send none to a provider's account, on every proxy.
    Pause(operate::pause::Args),
    /// End a pause.
    Resume(operate::pause::Args),
    /// Print Envoy's configuration for a policy.
    Envoy(render::Args),
    /// Write the filter's WebAssembly module to a file.
    Module(render::ModuleArgs),
    /// Manage client keys.
    #[command(subcommand)]
    Key(key::Command),
    /// Estimate the request body on standard input as the filter would.
    Estimate(estimate::Args),
    /// Run a simulated provider that enforces its limits strictly.
    Simulate(simulate::Args),
    /// Print the policy's JSON Schema, for editors.
    Schema,
    /// Write the Helm chart's generated files.
    #[command(hide = true)]
    Chart(chart::Args),
    /// Print a shell's completion script.
    Completions { shell: clap_complete::Shell },
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Init(args) => init::run(args),
        Command::Check(args) => check::run(args),
        Command::Up(args) => up::run(args).await,
        Command::Sidecar(args) => operate::sidecar::run(args).await,
        Command::Status(args) => operate::status::run(args).await,
        Command::Pause(args) => operate::pause::run("pause", args).await,
        Command::Resume(args) => operate::pause::run("resume", args).await,
        Command::Envoy(args) => render::run(args),
        Command::Module(args) => render::write_module(args),
        Command::Key(command) => key::run(command),
        Command::Estimate(args) => estimate::run(args),
        Command::Simulate(args) => simulate::run(args).await,
        Command::Schema => print(format!("{:#}\n", schemars::schema_for!(Spec).as_value())),
        Command::Chart(args) => chart::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "sluice", &mut script);
            print(script)
        }
    }
}

/// Unlike `print!`, this lets a reader such as `head` stop early.
fn print(output: impl AsRef<[u8]>) -> Result<()> {
    match std::io::stdout().write_all(output.as_ref()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
