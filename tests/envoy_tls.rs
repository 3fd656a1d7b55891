//! The Envoy service's gRPC listener: its TLS, and the age of its connections.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ClientConfig, crypto::aws_lc_rs::default_provider};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use weir_testkit::{Certificates, Port, eventually};

use crate::{
    support::*,
    xds_server::{key_pair, roots},
};

type Connection = SendRequest<Full<Bytes>>;

fn service(port: &Port, own: &Certificates, more: &[(&str, &str)]) -> Gateway {
    let [cert, key] = ["cert", "key"].map(|name| own.path(name).display().to_string());
    let variables = [
        ("GRPC_PORT", &*port.number().to_string()),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &cert),
        ("GRPC_SERVER_TLS_KEY", &key),
        ("RUNTIME_ROOT", "/nonexistent"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
    ];
    Gateway::ratelimit(&[&variables, more].concat()).listening()
}

/// One that has been answered once.
async fn connect(
    port: &Port,
    trusted: &Certificates,
    own: Option<&Certificates>,
) -> Result<Connection> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(trusted.directory()));
    let mut config = match own.map(|own| key_pair(own.directory())) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    let tcp = TcpStream::connect(port.address()).await?;
    let tls = TlsConnector::from(Arc::new(config)).connect("limiter".try_into()?, tcp).await?;
    assert_eq!(tls.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut connection, task) = handshake(TokioExecutor::new(), TokioIo::new(tls)).await?;
    tokio::spawn(task);
    ask(&mut connection).await.map(|()| connection)
}

async fn ask(connection: &mut Connection) -> Result<()> {
    let request = Request::get("https://limiter/healthcheck").body(Full::default())?;
    ensure!(connection.send_request(request).await?.status() == 200);
    Ok(())
}

#[tokio::test]
async fn a_replaced_certificate_is_used_once_its_key_is_there_too() {
    let (port, [old, new, mounted]) =
        (Port::reserve(), [(); 3].map(|()| Certificates::issue(&["limiter"])));
    let mount = |from: &Certificates, name| fs::write(mounted.path(name), from.pem(name)).unwrap();
    mount(&old, "cert");
    mount(&old, "key");
    let service = service(&port, &mounted, &[]);
    let mut first = connect(&port, &old, None).await.unwrap();
    assert!(
        service.client.get(format!("http://{}/healthcheck", port.address())).send().await.is_err()
    );
    assert_eq!(status(service.get("/healthcheck")).await, 200);

    mount(&new, "cert");
    connect(&port, &old, None).await.unwrap();
    service.until_logged("the old one stays", 1).await;
    mount(&new, "key");
    connect(&port, &new, None).await.unwrap();
    connect(&port, &old, None).await.unwrap_err();
    ask(&mut first).await.unwrap();
}

#[tokio::test]
async fn clients_are_checked_only_when_their_ca_is_named() {
    let [own, envoy, stranger] =
        ["limiter", "envoy", "envoy"].map(|name| Certificates::issue(&[name]));
    let ca = envoy.path("ca").display().to_string();
    let with_ca = ("GRPC_CLIENT_TLS_CACERT", &*ca);
    for (more, expected) in [
        (&[("GRPC_SERVER_TLS_CA_CERT", &*ca)][..], [true, true, true]),
        (&[with_ca], [true, false, false]),
        (&[with_ca, ("GRPC_CLIENT_TLS_SAN", "envoy")], [true, false, false]),
        (&[with_ca, ("GRPC_CLIENT_TLS_SAN", "another")], [false, false, false]),
    ] {
        let port = Port::reserve();
        let _service = service(&port, &own, more);
        for (client, is_served) in [Some(&envoy), Some(&stranger), None].into_iter().zip(expected) {
            assert_eq!(connect(&port, &own, client).await.is_ok(), is_served, "{more:?}");
        }
    }
}

#[tokio::test]
async fn an_old_connection_is_asked_to_close_and_a_call_that_goes_on_is_cut_after_the_grace() {
    let (port, own) = (Port::reserve(), Certificates::issue(&["limiter"]));
    let ages = [("GRPC_MAX_CONNECTION_AGE", "3s"), ("GRPC_MAX_CONNECTION_AGE_GRACE", "2s")];
    let _service = service(&port, &own, &ages);
    let start = Instant::now();
    let mut connection = connect(&port, &own, None).await.unwrap();
    let watch = Request::post("https://limiter/grpc.health.v1.Health/Watch")
        .header("content-type", "application/grpc")
        .body(Full::from(vec![0; 5]));
    let watch = connection.send_request(watch.unwrap()).await.unwrap();

    eventually("it takes no more calls", async || ask(&mut connection).await.is_err()).await;
    assert!(start.elapsed() >= Duration::from_millis(2_700));
    let ending = http_body_util::BodyExt::collect(watch.into_body());
    tokio::time::timeout(Duration::from_secs(60), ending).await.unwrap().unwrap_err();
    assert!(start.elapsed() >= Duration::from_millis(4_700));
    connect(&port, &own, None).await.unwrap();
}

#[tokio::test]
async fn a_client_that_never_shakes_hands_holds_up_no_stop() {
    let (port, own) = (Port::reserve(), Certificates::issue(&["limiter"]));
    let mut service = service(&port, &own, &[]);
    let _silent = TcpStream::connect(port.address()).await.unwrap();
    let _idle = connect(&port, &own, None).await.unwrap();
    service.process.terminate();
    eventually("it exits", async || service.process.exit_status().is_some()).await;
    assert!(!service.log().contains("drain timeout"), "{}", service.log());
}
