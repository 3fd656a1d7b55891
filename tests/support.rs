use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::Duration,
};

use axum::Router;
use reqwest::{Client, RequestBuilder};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use weir_testkit::{Port, Process, eventually, wait_until};

/// A limit that no test reaches.
pub(crate) const ROOMY: &str = "[[limit]]\nname = 'api'\nrate = '1000/day'\n";

pub(crate) const ADA: &str = "the-token-of-ada-0123456789";
pub(crate) const VIEWER: &str = "the-token-that-only-reads-0123";

/// A directory with the tokens and a plan's list, and a config that uses them. `more` follows its limit.
pub(crate) fn support_desk(redis: &str, more: &str) -> (TempDir, String) {
    let files = TempDir::new().unwrap();
    fs::write(files.path().join("tokens.txt"), format!("{ADA},Ada\n{VIEWER},Viewer,read-only\n"))
        .unwrap();
    fs::write(files.path().join("pro.csv"), "sk_live_customer_4242,Acme Books\n").unwrap();
    let config = format!(
        "admin_tokens = '{0}/tokens.txt'\nshow_clients = true\n{redis}\n\
         [[limit]]\nname = 'api'\nrate = '3/month'\nkey = 'header:key'\nusage = true\n\
         plans.pro = {{ rate = '5/month', clients = '{0}/pro.csv' }}\n{more}",
        files.path().display()
    );
    (files, config)
}

/// The repository's.
pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let found =
        entries.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The text of each of the manual's code blocks in this language.
pub(crate) fn manual_blocks(language: &str) -> Vec<String> {
    let pages = files(&root().join("docs"), "md").into_iter().chain([root().join("README.md")]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let start = format!("```{language}\n");
    text.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// Those in `deploy`, the example's, and those in the manual. One that is only a part gets a limit.
pub(crate) fn shipped_configs() -> Vec<String> {
    let paths = files(&root().join("deploy"), "toml").into_iter();
    let shipped = paths.chain([root().join("examples/site.toml")]);
    let whole = |part: String| if part.contains("[[limit]]") { part } else { part + ROOMY };
    let documented = manual_blocks("toml").into_iter().map(whole);
    shipped.map(|path| fs::read_to_string(path).unwrap()).chain(documented).collect()
}

/// A copy of the example site, which trusts the test's own address in place of its proxies.
pub(crate) fn example_site() -> TempDir {
    let (copy, examples) = (TempDir::new().unwrap(), root().join("examples"));
    let config = fs::read_to_string(examples.join("site.toml")).unwrap();
    fs::write(copy.path().join("site.toml"), config.replace("10.0.0.0/8", "127.0.0.1")).unwrap();
    symlink(examples.join("site"), copy.path().join("site")).unwrap();
    copy
}

/// Writes `app.yaml` as Kubernetes does: into a new directory, and then swaps a link.
pub(crate) fn mount_rules(mount: &Path, rules: &str) {
    let version = format!("..{}", fastrand::u64(..));
    fs::create_dir_all(mount.join(&version)).unwrap();
    fs::write(mount.join(&version).join("app.yaml"), rules).unwrap();
    symlink(version, mount.join("..next")).unwrap();
    fs::rename(mount.join("..next"), mount.join("..data")).unwrap();
    if !mount.join("app.yaml").exists() {
        symlink("..data/app.yaml", mount.join("app.yaml")).unwrap();
    }
}

pub(crate) fn binary() -> Command {
    binary_at(Path::new(env!("CARGO_BIN_EXE_weir-gateway")))
}

pub(crate) fn binary_at(program: &Path) -> Command {
    let mut command = Command::new(program);
    for variable in
        ["WEIR_REDIS_URL", "WEIR_SECRET", "WEIR_LOG_FORMAT", "RUST_LOG", "REDIS_URL", "LOG_LEVEL"]
    {
        command.env_remove(variable);
    }
    command
}

/// The exit code and all that was printed.
pub(crate) fn run(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

pub(crate) struct Gateway {
    pub(crate) process: Process,
    pub(crate) client: Client,
    port: Port,
    admin: Port,
    directory: TempDir,
    program: PathBuf,
}

impl Gateway {
    pub(crate) fn start(config: &str) -> Self {
        Self::start_with(Some(config), &[])
    }

    pub(crate) fn start_with(config: Option<&str>, flags: &[&str]) -> Self {
        Self::start_program(Path::new(env!("CARGO_BIN_EXE_weir-gateway")), config, flags)
    }

    /// Any build of the gateway. Its [commands](Self::command) are that build's too.
    pub(crate) fn start_program(program: &Path, config: Option<&str>, flags: &[&str]) -> Self {
        let (port, admin, directory) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        let mut command = binary_at(program);
        command.args([
            "--listen",
            &port.address().to_string(),
            "--admin",
            &admin.address().to_string(),
        ]);
        if let Some(config) = config {
            fs::write(directory.path().join("weir.toml"), config).unwrap();
            command.arg("--config").arg(directory.path().join("weir.toml"));
        }
        command.args(flags);
        Self::spawn(command, port, admin, directory)
    }

    /// The Envoy service, with `rules` in a mounted ConfigMap that `set_up` is given the path of.
    pub(crate) fn envoy_with(rules: &str, set_up: impl FnOnce(&mut Command, &Path, &Port)) -> Self {
        let (port, admin, directory) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        let (mut command, mount) = (binary(), directory.path().join("ratelimit/config"));
        mount_rules(&mount, rules);
        command.args(["envoy", "--admin", &admin.address().to_string()]);
        set_up(&mut command, &mount, &port);
        Self::spawn(command, port, admin, directory)
    }

    /// Its one port takes gRPC and JSON.
    pub(crate) fn envoy(rules: &str, flags: &[&str]) -> Self {
        Self::envoy_with(rules, |command, mount, port| {
            command.arg("--rules").arg(mount).args(flags);
            command.args(["--listen", &port.address().to_string(), "--http", "127.0.0.1:0"]);
        })
    }

    /// The Envoy service as a manifest starts it: as `ratelimit`, with only variables. Its port is that
    /// of `/json`. It may not be listening yet.
    pub(crate) fn ratelimit(variables: &[(&str, &str)]) -> Self {
        let (port, admin, directory) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        let link = directory.path().join("ratelimit");
        symlink(env!("CARGO_BIN_EXE_weir-gateway"), &link).unwrap();
        let mut command = binary_at(&link);
        command.envs([("HOST", "127.0.0.1"), ("GRPC_HOST", "127.0.0.1"), ("GRPC_PORT", "0")]);
        command.env("PORT", port.number().to_string()).env("USE_PROMETHEUS", "true");
        command.env("PROMETHEUS_ADDR", admin.address().to_string()).envs(variables.iter().copied());
        Self::launch(command, port, admin, directory)
    }

    pub(crate) fn rules_path(&self) -> PathBuf {
        self.directory.path().join("ratelimit/config")
    }

    fn spawn(command: Command, port: Port, admin: Port, directory: TempDir) -> Self {
        Self::launch(command, port, admin, directory).listening()
    }

    fn launch(mut command: Command, port: Port, admin: Port, directory: TempDir) -> Self {
        let log = File::create(directory.path().join("log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let client =
            Client::builder().no_proxy().timeout(Duration::from_secs(120)).build().unwrap();
        let (process, program) =
            (Process::spawn(&mut command).unwrap(), command.get_program().into());
        Self { process, client, port, admin, directory, program }
    }

    pub(crate) fn listening(mut self) -> Self {
        wait_until("the gateway listens", || {
            assert!(self.process.exit_status().is_none(), "{}", self.log());
            self.log().lines().any(|line| line.contains("listening") && line.contains("limits"))
        });
        self
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    pub(crate) fn config_path(&self) -> PathBuf {
        self.directory.path().join("weir.toml")
    }

    /// Runs one of the commands that take a config, with this gateway's.
    pub(crate) fn command(&self, line: &str) -> (i32, String) {
        let (action, rest) = line.split_once(' ').unwrap_or((line, ""));
        run(binary_at(&self.program)
            .args([action, "--config"])
            .arg(self.config_path())
            .args(rest.split_whitespace()))
    }

    /// The rows of `usage --json` with these further `flags`.
    pub(crate) fn usage(&self, flags: &str) -> Vec<serde_json::Value> {
        let (code, printed) = self.command(&format!("usage --json {flags}"));
        assert_eq!(code, 0, "{printed}");
        serde_json::from_str(&printed).unwrap()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    pub(crate) async fn until_logged(&self, text: &str, times: usize) {
        eventually(&format!("{text:?} is logged"), async || {
            self.log().matches(text).count() >= times
        })
        .await;
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(self.url(path))
    }

    /// The statuses of the same request, sent `times` over.
    pub(crate) async fn statuses(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        times: usize,
    ) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..times {
            let request = headers
                .iter()
                .fold(self.get(path), |request, (name, value)| request.header(*name, *value));
            statuses.push(status(request).await);
        }
        statuses
    }

    pub(crate) fn admin_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.admin.address())
    }

    pub(crate) async fn admin(&self, path: &str) -> String {
        let response = self.client.get(self.admin_url(path)).send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    }

    pub(crate) async fn health(&self) -> serde_json::Value {
        serde_json::from_str(&self.admin("/status").await).unwrap()
    }

    /// The sum of the series whose line contains `text`.
    pub(crate) async fn metric(&self, text: &str) -> f64 {
        let metrics = self.admin("/metrics").await;
        let lines = metrics.lines().filter(|line| !line.starts_with('#') && line.contains(text));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }

    /// Sends bytes as they are, and reads until the gateway closes.
    pub(crate) async fn raw(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(self.address()).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = Vec::new();
        let reading = stream.read_to_end(&mut response);
        // A reset after the answer is no failure.
        let _ = tokio::time::timeout(Duration::from_secs(60), reading)
            .await
            .expect("the gateway closes");
        String::from_utf8_lossy(&response).into_owned()
    }
}

pub(crate) async fn status(request: RequestBuilder) -> u16 {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    response.bytes().await.unwrap();
    status
}

/// Serves `app`, and gives the config line that forwards to it.
pub(crate) async fn upstream(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = format!("upstream = 'http://{}'\n", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    line
}
