//! The commands that do one thing and exit.

mod bucket;
mod fleet;
mod rules;
mod table;
mod top;

use std::{io::Write, path::Path};

use anyhow::Result;

use crate::{
    cli::Command,
    config::{self, Config},
    explain,
    failure::Failure,
    logging,
    proxy::Proxy,
};

/// Warnings go to standard error.
pub(crate) fn run(command: Command) -> Result<(), Failure> {
    logging::init_for_a_command();
    let report = match command {
        Command::Check { file } => check(&file).map_err(Failure::Input),
        Command::Explain(request) => explain::report(&request).map_err(Failure::Input),
        Command::Schema => Ok(config::schema()),
        Command::Inspect(client) => bucket::inspect(&client),
        Command::Reset(client) => bucket::reset(&client),
        Command::Top(list) => top::report(&list),
        Command::Override(args) => rules::set_override(&args),
        Command::Block(args) => rules::block(&args),
        Command::Clear(client) => rules::clear(&client),
        Command::Rules(list) => rules::report(&list),
    };
    print(&report?);
    Ok(())
}

/// Writes to standard output, whose reader may have gone.
pub(crate) fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// Builds all that serving would, and connects to nothing.
fn check(file: &Path) -> Result<String> {
    let config = Config::from_file(file)?;
    Proxy::new(&config, config.build_policy()?, config.limiter()?)?;
    config.effective()
}
