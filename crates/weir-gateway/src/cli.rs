//! The command line.

use std::{
    env,
    ffi::OsString,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{Args, Parser, Subcommand};
use tower_weir::Quota;

use crate::{
    actions::{
        lists::USUAL_ENTRIES,
        order::{rate, reason, rule_duration},
    },
    config::{
        Flags,
        envoy::{EnvoyFlags, variables},
    },
    logging::LogFormat,
};

const AFTER_HELP: &str = "\
Examples:
  weir-gateway                   try it: buckets in memory, every path answers 200
  weir-gateway --redis redis://10.0.0.1:6379 --prefix shop --upstream http://127.0.0.1:3000 --rate 10/s --burst 20
  weir-gateway --config weir.toml

Environment:
  WEIR_REDIS_URL           Redis URLs, separated by commas; overrides the config file's
  WEIR_SECRET              keys the hash of client identities; the same on every instance
  WEIR_SENTINEL_PASSWORD   the Sentinels' password, if it is not the URL's
  WEIR_ADMIN_TOKEN         a token of admin_tokens, for the commands with --api
  RUST_LOG                 what to log (default: info)

Signals:
  SIGHUP reloads the limits, as a change to the file does. SIGTERM and SIGINT drain and exit.

Exit codes: 2 for wrong flags or config, 1 for any other failure.";

const AFTER_ENVOY_HELP: &str = "\
It reads envoyproxy/ratelimit's environment variables too, such as REDIS_URL, RUNTIME_ROOT and
SHADOW_MODE, and names those that it cannot honour. Flags and the config file go before them.";

const MOUNTED_CONFIG: &str = "/etc/weir/weir.toml";

/// The command line, with what an image's users type put into our own words.
pub(crate) fn arguments() -> Vec<OsString> {
    let mut words: Vec<OsString> = env::args_os().collect();
    let is_service = |word: &OsString| Path::new(word).ends_with("ratelimit");
    let (replaced, ours): (_, &[&str]) = match words.as_slice() {
        [program, ..] if is_service(program) => (1..1, &["envoy"]),
        // Compose's `command` comes after the entry point.
        [_, first, ..] if is_service(first) => (1..2, &["envoy"]),
        // The image's default. That of envoyproxy/ratelimit needs no command, so many manifests have none.
        [_, only] if only == "no-command" && variables::are_set() => (1..2, &["envoy"]),
        [_, only] if only == "no-command" && Path::new(MOUNTED_CONFIG).exists() => {
            (1..2, &["--config", MOUNTED_CONFIG])
        }
        [_, only] if only == "no-command" => {
            (1..2, &["--listen=0.0.0.0:8080", "--admin=0.0.0.0:9090"])
        }
        _ => return words,
    };
    words.splice(replaced, ours.iter().map(OsString::from));
    words
}

/// Puts a rate limit, shared through Redis, in front of an HTTP or gRPC service.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, args_conflicts_with_subcommands = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Mode>,
    #[command(flatten)]
    pub(crate) flags: Flags,
    /// How to write the log, which goes to standard error
    #[arg(
        long,
        value_name = "FORMAT",
        env = "WEIR_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub(crate) log_format: LogFormat,
}

#[derive(Subcommand)]
pub(crate) enum Mode {
    /// Serve Envoy's rate limit protocol, in place of envoyproxy/ratelimit
    #[command(after_help = AFTER_ENVOY_HELP)]
    Envoy(EnvoyArgs),
    #[command(flatten)]
    Command(Command),
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a config file, or Envoy rules, as they will be applied, or say what is wrong
    Check {
        /// The config file; or Envoy rules, as a .yaml file or a directory
        file: PathBuf,
    },
    /// Say which limits cover a request, and why the others do not; it takes no tokens
    Explain(ExplainArgs),
    /// Exit with 0 if the gateway in this container is serving; the image's health check
    Health,
    /// Print the config file's JSON Schema, for editors
    Schema,
    /// Say whom a config's limits would have denied, from access logs
    Replay(ReplayArgs),
    /// Show one client's bucket
    Inspect(ClientArgs),
    /// Fill one client's bucket
    Reset(ChangeArgs),
    /// List the clients that the fleet has denied most in the last five minutes
    Top(ListArgs),
    /// List each client's requests and settled use, under the limits with usage = true
    Usage(UsageArgs),
    /// Give one client another quota for a time, on every instance
    Override(OverrideArgs),
    /// Answer one client with 403 for a time, on every instance
    Block(BlockArgs),
    /// End one client's override, block or ban
    Clear(ChangeArgs),
    /// List the overrides and blocks in force, or export or import them
    Rules(RulesArgs),
    /// List who has overridden, blocked, cleared or reset which client, when and why
    Audit(AuditArgs),
}

#[derive(Args)]
pub(crate) struct EnvoyArgs {
    #[command(flatten)]
    pub(crate) flags: EnvoyFlags,
    /// How to write the log [default: $LOG_FORMAT, or text]
    #[arg(long, value_name = "FORMAT", env = "WEIR_LOG_FORMAT", ignore_case = true)]
    pub(crate) log_format: Option<LogFormat>,
}

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: PathBuf,
    /// Such as GET
    pub(crate) method: String,
    /// With its host and query, or a path alone
    pub(crate) url: String,
    /// A header of the request, such as 'User-Agent: Googlebot'; repeat for more
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    pub(crate) headers: Vec<String>,
    /// Its body, for limits with a meter or models
    #[arg(short, long, value_name = "JSON", default_value = "", hide_default_value = true)]
    pub(crate) data: String,
    /// The address that it comes from, which may be a trusted proxy's
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    pub(crate) ip: IpAddr,
}

#[derive(Args, Clone)]
pub(crate) struct FleetArgs {
    /// An instance's admin listener, to use in place of Redis, with the token in WEIR_ADMIN_TOKEN
    #[arg(long, value_name = "URL", conflicts_with_all = ["config", "rules", "redis", "prefix"])]
    pub(crate) api: Option<String>,
    /// The config file that the gateways run with
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// For the Envoy service: its rules, unless the environment names them
    #[arg(long, value_name = "FILE_OR_DIR")]
    pub(crate) rules: Option<PathBuf>,
    /// As given to the gateways, if it was
    #[arg(long, value_name = "URL")]
    pub(crate) redis: Vec<String>,
    /// As given to the gateways, if it was
    #[arg(long, value_name = "TEXT")]
    pub(crate) prefix: Option<String>,
}

#[derive(Args)]
pub(crate) struct ClientArgs {
    #[command(flatten)]
    pub(crate) fleet: FleetArgs,
    /// The limit's name
    pub(crate) limit: String,
    /// The client: an address, a key, sha256:HEX of a key, a path, or ip:ADDRESS for a
    /// client without a key. One for each part of a combined key, none for a global one. For the
    /// Envoy service, KEY=VALUE for each entry of the descriptor
    #[arg(value_name = "CLIENT")]
    pub(crate) identity: Vec<String>,
    /// The client's digest, as `top` and the log show it, in place of CLIENT
    #[arg(long, conflicts_with = "identity", allow_hyphen_values = true)]
    pub(crate) digest: Option<String>,
    /// Make a change though the prefix and the secret cannot be checked against the instances'
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Args)]
pub(crate) struct ListArgs {
    #[command(flatten)]
    pub(crate) fleet: FleetArgs,
    /// Print an array of objects
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct ChangeArgs {
    #[command(flatten)]
    pub(crate) client: ClientArgs,
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub(crate) reason: Option<String>,
}

#[derive(Args)]
pub(crate) struct RulesArgs {
    #[command(flatten)]
    pub(crate) fleet: FleetArgs,
    /// Print an array of objects, which --import reads
    #[arg(long, visible_alias = "export")]
    pub(crate) json: bool,
    /// Set the rules in this file, or in standard input for -, each until its end
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub(crate) import: Option<PathBuf>,
    /// Why they are imported, for the audit trail
    #[arg(long, value_name = "TEXT", requires = "import", value_parser = reason)]
    pub(crate) reason: Option<String>,
    /// Import them though no instance has used the prefix
    #[arg(long, requires = "import")]
    pub(crate) force: bool,
}

#[derive(Args)]
pub(crate) struct AuditArgs {
    #[command(flatten)]
    pub(crate) list: ListArgs,
    /// How many changes to list, the newest first
    #[arg(long, value_name = "COUNT", default_value_t = USUAL_ENTRIES)]
    pub(crate) last: usize,
}

#[derive(Args)]
pub(crate) struct ReplayArgs {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: PathBuf,
    /// Access logs, gzipped or not, in any order [default: standard input, as for -]
    #[arg(value_name = "LOG")]
    pub(crate) logs: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// Draw each limit's requests and denials over time into this SVG file
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct UsageArgs {
    #[command(flatten)]
    pub(crate) fleet: FleetArgs,
    /// The limit's name [default: all that keep usage]
    pub(crate) limit: Option<String>,
    /// The first day, such as 2026-01-01 [default: the first of the last day's month]
    #[arg(long, value_name = "DATE")]
    pub(crate) from: Option<String>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE")]
    pub(crate) to: Option<String>,
    /// Give each day a row of its own
    #[arg(long)]
    pub(crate) by_day: bool,
    /// Give each model a row of its own
    #[arg(long)]
    pub(crate) by_model: bool,
    /// Print an array of objects
    #[arg(long, conflicts_with = "csv")]
    pub(crate) json: bool,
    /// Print CSV
    #[arg(long)]
    pub(crate) csv: bool,
}

#[derive(Args)]
pub(crate) struct OverrideArgs {
    #[command(flatten)]
    pub(crate) change: ChangeArgs,
    /// The client's rate, such as 100/s, or 2.50/day under a limit on the price
    #[arg(long, required_unless_present = "concurrent", value_parser = rate)]
    pub(crate) rate: Option<Quota>,
    /// Requests that it may send at once [default: the count in --rate]
    #[arg(long)]
    pub(crate) burst: Option<u64>,
    /// Its requests in flight, under a concurrent limit
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["rate", "burst"])]
    pub(crate) concurrent: Option<u64>,
    /// How long it lasts, such as 24h
    #[arg(long = "for", value_name = "TIME", value_parser = rule_duration)]
    pub(crate) duration: Duration,
}

#[derive(Args)]
pub(crate) struct BlockArgs {
    #[command(flatten)]
    pub(crate) change: ChangeArgs,
    /// How long it lasts, such as 1h
    #[arg(long = "for", value_name = "TIME", value_parser = rule_duration)]
    pub(crate) duration: Duration,
}
