//! What stands in for Envoy Gateway's xDS server. As go-control-plane's cache does, it answers every
//! request that names another version than its own, and so repeats rules that were refused.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::Path,
    sync::{Arc, Mutex},
};

use futures_util::stream;
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tokio::{net::TcpSocket, sync::watch, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tonic::{Status, Streaming, server::Grpc};
use tonic_prost::ProstCodec;

pub(crate) const TYPE: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";
pub(crate) const NODE: &str = "envoy-ratelimit";
pub(crate) const DAY: i32 = 4;
const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Asked {
    #[prost(string, tag = "1")]
    pub(crate) version: String,
    #[prost(message, optional, tag = "2")]
    node: Option<Node>,
    #[prost(string, repeated, tag = "3")]
    names: Vec<String>,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    pub(crate) nonce: String,
    #[prost(message, optional, tag = "6")]
    pub(crate) error: Option<Refusal>,
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Refusal {
    #[prost(string, tag = "2")]
    pub(crate) message: String,
}

#[derive(Clone, Message)]
struct Snapshot {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(message, repeated, tag = "2")]
    resources: Vec<Any>,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    nonce: String,
}

#[derive(Clone, Message)]
pub(crate) struct Any {
    #[prost(string, tag = "1")]
    pub(crate) type_url: String,
    #[prost(bytes, tag = "2")]
    pub(crate) value: Vec<u8>,
}

#[derive(Message)]
struct Config {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    domain: String,
    #[prost(message, repeated, tag = "3")]
    descriptors: Vec<Descriptor>,
}

#[derive(Clone, Message)]
pub(crate) struct Descriptor {
    #[prost(string, tag = "1")]
    pub(crate) key: String,
    #[prost(string, tag = "2")]
    pub(crate) value: String,
    #[prost(message, optional, tag = "3")]
    pub(crate) limit: Option<Limit>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) descriptors: Vec<Descriptor>,
    #[prost(bool, tag = "5")]
    pub(crate) shadow_mode: bool,
}

#[derive(Clone, Message)]
pub(crate) struct Limit {
    #[prost(int32, tag = "1")]
    pub(crate) unit: i32,
    #[prost(uint32, tag = "2")]
    pub(crate) requests: u32,
    #[prost(string, tag = "4")]
    pub(crate) name: String,
}

pub(crate) fn resource(domain: &str, descriptors: Vec<Descriptor>) -> Any {
    let config = Config { name: domain.to_owned(), domain: domain.to_owned(), descriptors };
    Any { type_url: TYPE.to_owned(), value: config.encode_to_vec() }
}

/// Dropping it cuts its connections.
pub(crate) struct XdsServer {
    shared: Shared,
    _task: JoinSet<()>,
}

#[derive(Clone, Default)]
struct Shared {
    snapshot: watch::Sender<Option<Snapshot>>,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl XdsServer {
    /// With `certificates`, it shows their `cert.pem`, and wants one from their `ca.pem`.
    pub(crate) fn start(address: SocketAddr, certificates: Option<&Path>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        let (listener, tls) = (socket.listen(16).unwrap(), certificates.map(acceptor));
        let (shared, mut task) = (Shared::default(), JoinSet::new());
        let serving = shared.clone();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                let (shared, tls) = (serving.clone(), tls.clone());
                connections.spawn(async move {
                    let service = hyper::service::service_fn(|call| shared.clone().answer(call));
                    let http = http2::Builder::new(TokioExecutor::new());
                    let Some(tls) = tls else {
                        return http.serve_connection(TokioIo::new(tcp), service).await.ok();
                    };
                    let stream = tls.accept(tcp).await.ok()?;
                    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
                    http.serve_connection(TokioIo::new(stream), service).await.ok()
                });
            }
        });
        Self { shared, _task: task }
    }

    pub(crate) fn set(&self, version: &str, resources: Vec<Any>) {
        let (version, type_url) = (version.to_owned(), TYPE.to_owned());
        let snapshot = Snapshot { version, resources, type_url, nonce: String::new() };
        self.shared.snapshot.send_replace(Some(snapshot));
    }

    /// Every request so far.
    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.shared.asked.lock().unwrap().clone()
    }

    /// Returns once so many subscribers have accepted it.
    pub(crate) async fn push(&self, version: &str, resources: Vec<Any>, subscribers: usize) {
        self.set(version, resources);
        let accepts = |asked: &&Asked| asked.version == version && asked.error.is_none();
        let all_have = async || self.asked().iter().filter(accepts).count() >= subscribers;
        weir_testkit::eventually("the rules are accepted", all_have).await;
    }
}

impl Shared {
    async fn answer(
        self,
        call: http::Request<Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        assert_eq!(call.uri().path(), METHOD);
        let method = tower::service_fn(|call: tonic::Request<Streaming<Asked>>| {
            let state = (self.clone(), call.into_inner(), 0);
            let responses = stream::unfold(state, async |(shared, mut requests, sent)| {
                let snapshot = shared.respond(requests.message().await.ok()??, sent).await?;
                Some((Ok::<_, Status>(snapshot), (shared, requests, sent + 1)))
            });
            std::future::ready(Ok(tonic::Response::new(responses)))
        });
        Ok(Grpc::new(ProstCodec::new()).streaming(method, call).await)
    }

    /// `sent` is how many responses the stream has had, and the last one's nonce.
    async fn respond(&self, asked: Asked, sent: u32) -> Option<Snapshot> {
        assert!(asked.type_url == TYPE && asked.names.is_empty(), "{asked:?}");
        match sent {
            0 => assert!(asked.node.as_ref().unwrap().id == NODE && asked.nonce.is_empty()),
            _ => assert_eq!(asked.nonce, sent.to_string()),
        }
        self.asked.lock().unwrap().push(asked.clone());
        let is_new =
            |it: &Option<Snapshot>| it.as_ref().is_some_and(|it| it.version != asked.version);
        let snapshot = self.snapshot.subscribe().wait_for(is_new).await.ok()?.clone()?;
        Some(Snapshot { nonce: (sent + 1).to_string(), ..snapshot })
    }
}

pub(crate) fn roots(directory: &Path) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(directory.join("ca.pem")).unwrap()).unwrap();
    roots.into()
}

pub(crate) fn key_pair(directory: &Path) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let certificate = CertificateDer::from_pem_file(directory.join("cert.pem")).unwrap();
    (vec![certificate], PrivateKeyDer::from_pem_file(directory.join("key.pem")).unwrap())
}

fn acceptor(directory: &Path) -> TlsAcceptor {
    let ((chain, key), provider) = (key_pair(directory), Arc::new(default_provider()));
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots(directory), provider)
                .build()
                .unwrap(),
        )
        .with_single_cert(chain, key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config).into()
}
