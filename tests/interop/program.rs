//! Servers that are not ours, each in a directory of its own.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, process::Command};

use tempfile::TempDir;
use weir_testkit::{Port, Process, wait_until};

pub(crate) struct Program {
    _process: Process,
    pub(crate) port: Port,
    directory: TempDir,
}

impl Program {
    /// Runs `command` beside a file named `config`, and waits until it listens on `port`.
    /// It is to log to a file named `log`.
    pub(crate) fn start(command: Command, port: Port, config: &str) -> Self {
        Self::beside(&[("config", config)], command, port)
    }

    /// The same beside any files. What it prints goes to the log too.
    pub(crate) fn beside(files: &[(&str, &str)], mut command: Command, port: Port) -> Self {
        let directory = TempDir::new().unwrap();
        // Started by root, nginx's workers run as nobody.
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(directory.path().join("log"))
            .unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log).env("HOME", directory.path());
        let mut process = Process::spawn(command.current_dir(&directory))
            .unwrap_or_else(|error| panic!("{command:?}: {error}; run scripts/interop"));
        wait_until("it listens", || {
            let log = || fs::read_to_string(directory.path().join("log")).unwrap_or_default();
            assert!(process.exit_status().is_none(), "{command:?} ended: {}", log());
            TcpStream::connect(port.address()).is_ok()
        });
        Self { _process: process, port, directory }
    }

    /// nginx, with what `http` makes of its port as the `http` block.
    pub(crate) fn nginx(http: impl FnOnce(&Port) -> String) -> Self {
        let port = Port::reserve();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; pid pid; error_log log warn; events {{}}\n\
             http {{ access_log off; {}\n{} }}",
            temporary.concat(),
            http(&port)
        );
        let mut command = Command::new("nginx");
        command.args(["-p", ".", "-e", "log", "-c", "config"]);
        Self::start(command, port, &config)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/", self.port.address())
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }
}
