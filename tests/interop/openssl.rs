//! Certificates as the usual `openssl` commands make them.

use std::{path::Path, process::Command, time::Duration};

use tower_weir::{Limiter, StoreError};
use weir_testkit::{Port, Server};

const SELF_SIGNED: &str = "req -x509 -newkey rsa:2048 -nodes -days 2";

pub(crate) fn openssl(directory: &Path, words: &str) {
    let output =
        Command::new("openssl").args(words.split(' ')).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Connects to a server that shows `cert.pem`, and asks to be shown it too.
async fn connect(directory: &Path, protocol: &str, trusted: &str) -> Result<(), StoreError> {
    let (port, [cert, key]) =
        (Port::reserve(), ["cert.pem", "cert.key"].map(|name| directory.join(name)));
    let read = |name| std::fs::read(directory.join(name)).unwrap();
    let of_clients = directory.join("clients.pem");
    std::fs::write(&of_clients, [read("ca.pem"), read("cert.pem")].concat()).unwrap();
    let _server = Server::start_with(&format!(
        "tls-port {port}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n\
         tls-ca-cert-file {of_clients:?}\ntls-protocols {protocol}"
    ));
    let limiter =
        Limiter::builder().redis([format!("rediss://localhost:{port}")]).ca_pem(read(trusted));
    let limiter = limiter.client_certificate_pem(read("cert.pem"), read("cert.key"));
    let limiter = limiter.timeout(Duration::from_secs(5)).build().unwrap();
    loop {
        let health = limiter.health_changed().await;
        if health.is_healthy() || health.error().is_some() {
            return health.error().cloned().map_or(Ok(()), Err);
        }
    }
}

#[tokio::test]
async fn each_works_when_it_is_itself_trusted_and_else_the_error_has_the_cure() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    std::fs::write(directory.join("v3.ext"), "basicConstraints=CA:FALSE").unwrap();
    openssl(directory, &format!("{SELF_SIGNED} -subj /CN=ca -keyout ca.key -out ca.pem"));
    openssl(
        directory,
        "req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout cert.key -out cert.csr",
    );
    let from_ca =
        "x509 -req -in cert.csr -CA ca.pem -CAkey ca.key -CAcreateserial -days 2 -out cert.pem";
    for (command, cure) in [
        // Of version 1, before OpenSSL 3.2.
        (from_ca.to_owned(), "subjectAltName"),
        (format!("{from_ca} -extfile v3.ext"), "a common name does not count"),
        (
            format!("{SELF_SIGNED} -subj /CN=localhost -keyout cert.key -out cert.pem"),
            "self-signed",
        ),
    ] {
        openssl(directory, &command);
        for protocol in ["TLSv1.2", "TLSv1.3"] {
            assert_eq!(connect(directory, protocol, "cert.pem").await, Ok(()), "{command}");
        }
        let error = connect(directory, "TLSv1.3", "ca.pem").await.unwrap_err().to_string();
        assert!(error.contains(cure) && error.contains("ca_file"), "{command}: {error}");
    }
}
