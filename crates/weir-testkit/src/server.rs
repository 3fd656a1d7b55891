//! One `redis-server`.

use std::{
    ffi::OsString,
    fs,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{Port, Process, wait_until};

/// A server with no persistence.
#[derive(Debug)]
pub struct Server {
    process: Option<Process>,
    port: Port,
    directory: TempDir,
    sentinel: bool,
}

/// A server's data at one moment.
#[derive(Debug)]
pub struct Snapshot(Vec<u8>);

impl Server {
    /// Starts one with the default settings.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Starts one with more lines of configuration.
    pub fn start_with(config: &str) -> Self {
        let mut server = Self::stopped(config);
        server.restart();
        server
    }

    /// One that has its port, and does not run until [`restart`](Self::restart).
    pub fn stopped(config: &str) -> Self {
        Self::prepare(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}"), false)
    }

    pub(crate) fn prepare(config: &str, sentinel: bool) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        let ipv6 = if TcpListener::bind("[::1]:0").is_ok() { "::1" } else { "" };
        let config = format!("bind 127.0.0.1 {ipv6}\nlogfile log\n{config}\n");
        fs::write(directory.path().join("redis.conf"), config).expect("a config file");
        Self { process: None, port, directory, sentinel }
    }

    /// Kills it if it runs, and starts it empty. A Cluster node keeps its place.
    pub fn restart(&mut self) {
        self.kill();
        let _ = fs::remove_file(self.dump_path());
        self.launch();
    }

    /// Its data as it is now.
    pub fn snapshot(&self) -> Snapshot {
        self.run("SAVE");
        Snapshot(fs::read(self.dump_path()).expect("it has saved"))
    }

    /// Kills it if it runs, and starts it with the data of `snapshot`.
    pub fn restart_from(&mut self, snapshot: &Snapshot) {
        self.kill();
        fs::write(self.dump_path(), &snapshot.0).expect("the directory is ours");
        self.launch();
    }

    fn dump_path(&self) -> PathBuf {
        self.directory.path().join("dump.rdb")
    }

    fn launch(&mut self) {
        let binary =
            std::env::var_os("WEIR_REDIS_SERVER").unwrap_or_else(|| OsString::from("redis-server"));
        let mut command = Command::new(&binary);
        command.current_dir(&self.directory).stdout(Stdio::null()).arg("./redis.conf");
        command
            .args(self.sentinel.then_some("--sentinel"))
            .args(["--port", &self.port.to_string()]);
        let mut process = Process::spawn(&mut command).unwrap_or_else(|error| {
            panic!("cannot run {binary:?}: {error}; scripts/test installs redis-server")
        });
        wait_until("redis-server answers", || {
            let log = || fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
            assert!(process.exit_status().is_none(), "redis-server ended:\n{}", log());
            self.try_query::<()>(&["PING"])
                .map_or_else(|error| error.code() == Some("NOAUTH"), |()| true)
        });
        self.process = Some(process);
    }

    /// Restarts it with one more line of configuration.
    pub(crate) fn restart_with(&mut self, line: &str) {
        self.kill();
        let path = self.directory.path().join("redis.conf");
        let config = fs::read_to_string(&path).expect("the config file");
        let kept = config.lines().filter(|line| !line.starts_with("user default"));
        fs::write(path, kept.chain([line]).collect::<Vec<_>>().join("\n")).expect("it is ours");
        self.restart();
    }

    /// `SIGKILL`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Its process, to freeze or thaw.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server runs")
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// A new connection as the default user.
    pub fn connection(&self) -> RedisResult<redis::Connection> {
        let within = Duration::from_secs(10);
        let connection = redis::Client::open(self.url())?.get_connection_with_timeout(within)?;
        connection.set_read_timeout(Some(within))?;
        Ok(connection)
    }

    /// Runs one command.
    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection()?)
    }

    /// Runs one command, which must succeed.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_query(words) {
            Ok(value) => value,
            Err(error) => panic!("{words:?}: {error}"),
        }
    }

    /// Runs the command that `line` spells, and ignores its reply.
    #[track_caller]
    pub fn run(&self, line: &str) {
        self.query::<redis::Value>(&line.split_whitespace().collect::<Vec<_>>());
    }

    /// The keys of the limit with this name.
    pub fn buckets(&self, limit: &str) -> Vec<String> {
        self.query(&["KEYS", &format!("*}}*:{limit}~2")])
    }

    /// One field of `INFO everything`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "everything"]).ok()?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often it has run `command`, in lower case.
    pub fn calls(&self, command: &str) -> u64 {
        let stats = self.info(&format!("cmdstat_{command}")).unwrap_or_default();
        stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().expect("a count"))
    }

    /// Its major and minor version.
    pub fn version(&self) -> (u32, u32) {
        let version = self.info("redis_version").expect("it answers INFO");
        let mut numbers = version.split('.').map(|number| number.parse().expect("a number"));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// Whether it says that it is a primary.
    pub fn is_primary(&self) -> bool {
        self.info("role").is_some_and(|role| role == "master")
    }

    pub(crate) fn wait_until_synced(&self) {
        wait_until("the replica is in sync", || {
            self.info("master_link_status").is_some_and(|link| link == "up")
        });
    }
}
