//! The commands that do one thing and exit.

mod direct;
mod fleet;
mod remote;

use std::{io::Write, path::Path};

use anyhow::Result;
use weir_envoy::Rules;

use crate::{
    actions::order::{Action, Order},
    admin::{LimitRow, read_tokens},
    cli::{ChangeArgs, Command},
    config::{self, Config, envoy::variables},
    explain,
    failure::Failure,
    health,
    jwks::KeyServer,
    logging,
    proxy::Proxy,
    replay, table,
    webhook::Webhook,
};

/// Warnings go to standard error.
pub(crate) fn run(command: Command) -> Result<(), Failure> {
    logging::init_for_a_command();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let report =
        runtime.map_err(|error| Failure::Runtime(error.into()))?.block_on(report(command))?;
    fleet::is_printed(report.as_bytes()).map(drop)
}

async fn report(command: Command) -> Result<String, Failure> {
    let change = |action, ChangeArgs { client, reason }, terms| {
        fleet::carry_out(action, client, Order { reason: reason.unwrap_or_default(), ..terms })
    };
    match command {
        Command::Check { file } => check(&file).map_err(Failure::Input),
        Command::Explain(request) => explain::report(&request).map_err(Failure::Input),
        Command::Health => health::ask().await.map_err(Failure::Runtime),
        Command::Schema => Ok(config::schema()),
        Command::Replay(args) => replay::report(&args),
        Command::Inspect(client) => {
            fleet::carry_out(Action::Inspect, client, Order::default()).await
        }
        Command::Reset(args) => change(Action::Reset, args, Order::default()).await,
        Command::Override(args) => {
            let (rate, burst, concurrent, duration) =
                (args.rate, args.burst, args.concurrent, Some(args.duration));
            change(
                Action::Override,
                args.change,
                Order { rate, burst, concurrent, duration, ..Order::default() },
            )
            .await
        }
        Command::Block(args) => {
            change(
                Action::Block,
                args.change,
                Order { duration: Some(args.duration), ..Order::default() },
            )
            .await
        }
        Command::Clear(args) => change(Action::Clear, args, Order::default()).await,
        Command::Top(args) => fleet::top(&args).await,
        Command::Usage(args) => fleet::usage(args).await,
        Command::Rules(args) => fleet::rules(args).await,
        Command::Audit(args) => fleet::audit(&args).await,
    }
}

/// Writes to standard output, whose reader may have gone.
pub(crate) fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// Builds all that serving would, and connects to nothing.
fn check(file: &Path) -> Result<String> {
    let is_yaml = file
        .extension()
        .is_some_and(|ending| ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml)));
    if is_yaml || file.is_dir() {
        return check_rules(file);
    }
    let config = Config::from_file(file)?;
    Proxy::new(&config, config.build_policy()?)?;
    config.limiter()?;
    KeyServer::of(&config)?;
    config.alerts.as_ref().map(Webhook::new).transpose()?;
    config.admin_tokens.as_deref().map(read_tokens).transpose()?;
    config.effective()
}

fn check_rules(path: &Path) -> Result<String> {
    let rules = Rules::load(path, &variables::options()?)?;
    anyhow::ensure!(rules.iter().next().is_some(), "{} has no rule file", path.display());
    let rows = rules.iter().map(|rule| {
        let LimitRow { name, quota, shadow, .. } = LimitRow::of_rule(rule);
        vec![
            name,
            if shadow { format!("{quota} (shadow)") } else { quota },
            rule.origin().to_owned(),
        ]
    });
    Ok(table::table(&["LIMIT", "QUOTA", "RULE"], rows))
}
