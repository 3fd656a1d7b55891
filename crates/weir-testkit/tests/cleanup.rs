//! No server outlives its test.

use std::{env, fs, net::TcpStream, panic, process::Command, thread};

use weir_testkit::{Process, Server, wait_until};

const REPORT_TO: &str = "WEIR_TESTKIT_REPORT_TO";

#[test]
fn a_panic_ends_the_server_even_a_frozen_one() {
    let server = Server::start();
    let address = server.address();
    let test = panic::AssertUnwindSafe(move || {
        server.process().freeze();
        panic::resume_unwind(Box::new(server.url()))
    });
    assert!(panic::catch_unwind(test).is_err());
    assert!(TcpStream::connect(address).is_err());
}

/// It runs itself as the process to be killed.
#[test]
fn a_killed_test_process_takes_its_server_along() {
    if let Some(report) = env::var_os(REPORT_TO) {
        let server = Server::start();
        fs::write(report, server.address().to_string()).unwrap();
        loop {
            thread::park();
        }
    }
    let (report, scratch) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::TempDir::new().unwrap());
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .arg("a_killed_test_process")
        .env(REPORT_TO, report.path())
        .env("TMPDIR", scratch.path());
    let victim = Process::spawn(command.stdout(std::process::Stdio::null())).unwrap();
    let is_up = || TcpStream::connect(fs::read_to_string(&report).unwrap()).is_ok();
    wait_until("its server is up", is_up);
    drop(victim);
    wait_until("its server is gone", || !is_up());
}
