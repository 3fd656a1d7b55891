//! A reverse proxy that puts tower-weir's limits in front of any HTTP service.

mod access_log;
mod admin;
mod cli;
mod commands;
mod config;
mod cors;
mod envoy;
mod explain;
mod failure;
mod forward_auth;
mod gateway;
mod hop_by_hop;
mod logging;
mod process;
mod proxy;
mod reload;
mod response;
mod rows;
mod rpc;
mod send;
mod server;

use std::process::ExitCode;

use clap::Parser;

use cli::{Cli, Mode};
use failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => gateway::run(cli.flags, cli.log_format),
        Some(Mode::Envoy(args)) => envoy::run(&args),
        Some(Mode::Command(command)) => commands::run(command),
    };
    let (code, error) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Input(error)) => (2, error),
        Err(Failure::Runtime(error)) => (1, error),
    };
    eprintln!("error: {error:#}");
    ExitCode::from(code)
}
