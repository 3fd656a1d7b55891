//! A PostgreSQL server of this example's own.

use std::{
    error::Error,
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use deadpool_postgres::{Config, Pool, PoolConfig, tokio_postgres::NoTls};
use tempfile::TempDir;
use weir_testkit::{Port, Process};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub(crate) struct Postgres {
    _process: Process,
    port: Port,
    _data: TempDir,
}

impl Postgres {
    pub(crate) fn start() -> Result<Self, Box<dyn Error>> {
        let (data, port) = (TempDir::new()?, Port::reserve());
        let is_root = fs::metadata(&data)?.uid() == 0;
        if is_root {
            chown(&data, Some(NOBODY), None)?;
        }
        let command = |name| {
            let mut command = Command::new(program(name));
            command.arg("-D").arg(data.path()).current_dir(&data);
            if is_root {
                command.uid(NOBODY);
            }
            command
        };
        let made = command("initdb").args(["--no-sync", "--auth=trust", "--user=weir"]).output();
        let made = made.map_err(|error| format!("install PostgreSQL, for initdb: {error}"))?;
        if !made.status.success() {
            return Err(String::from_utf8_lossy(&made.stderr).into());
        }
        let mut server = command("postgres");
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).stderr(Stdio::null());
        Ok(Self { _process: Process::spawn(&mut server)?, port, _data: data })
    }

    pub(crate) fn pool(&self, connections: usize) -> Result<Pool, Box<dyn Error>> {
        let config = Config {
            url: Some(format!("postgres://weir@{}/postgres", self.port.address())),
            pool: Some(PoolConfig::new(connections)),
            ..Config::new()
        };
        Ok(config.create_pool(None, NoTls)?)
    }
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin").join(name));
    programs.filter(|program| program.exists()).max().unwrap_or_else(|| name.into())
}
