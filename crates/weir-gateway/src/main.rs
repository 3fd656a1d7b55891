//! A reverse proxy that puts tower-weir's limits in front of any HTTP service.

mod access_log;
mod actions;
mod admin;
mod cli;
mod client;
mod commands;
mod config;
mod cors;
mod envoy;
mod explain;
mod failure;
mod forward_auth;
mod gateway;
mod health;
mod hop_by_hop;
mod jwks;
mod logging;
mod pem;
mod process;
mod proxy;
mod reload;
mod replay;
mod response;
mod rpc;
mod secrets;
mod send;
mod server;
mod stamp;
mod table;
mod webhook;
mod xds;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Mode};
use failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = match Cli::try_parse_from(cli::arguments()) {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            eprint!("{}", secrets::of_usage(&error));
            return ExitCode::from(2);
        }
    };
    let outcome = match cli.command {
        None => gateway::run(cli.flags, cli.log_format),
        Some(Mode::Envoy(args)) => envoy::run(&args),
        Some(Mode::Command(command)) => commands::run(command),
    };
    let (code, error) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Input(error)) => (2, secrets::of_input(&error)),
        Err(Failure::Runtime(error)) => (1, format!("{error:#}")),
    };
    eprintln!("error: {error}");
    ExitCode::from(code)
}
