//! The Envoy service on Redis, against a tonic service that does nothing.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use http::{Request, Uri, header::CONTENT_TYPE};
use tokio::net::TcpStream;
use weir_testkit::{Port, Server};

use crate::{
    Plan,
    load::{self, Contender, IN_FLIGHT},
    plain,
    report::{Report, Target},
    running::{Running, built, decisions_from},
    store::MANY,
};

const RULES: &str = "domain: bench\ndescriptors:\n\
    - { key: remote_address, rate_limit: { unit: day, requests_per_unit: 100000000 } }";
const METHOD: &str = "http://weir/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
/// As from an Envoy with this many workers.
const CONNECTIONS: usize = 2;
/// An answer's first field, after gRPC's five bytes.
const OK: [u8; 2] = [8, 1];

/// Bare HTTP/2 with calls that are encoded ahead, so that the load takes little from the servers.
#[derive(Clone)]
struct Caller {
    connections: Vec<SendRequest<Bytes>>,
    calls: Arc<[Bytes]>,
    method: Uri,
}

impl Caller {
    async fn to(server: &Running) -> Result<Self> {
        let mut connections = Vec::new();
        for _ in 0..CONNECTIONS {
            let socket = TcpStream::connect(server.port.address()).await?;
            socket.set_nodelay(true)?;
            let (sender, connection) = h2::client::Builder::new()
                .initial_connection_window_size(16 << 20)
                .handshake(socket)
                .await?;
            tokio::spawn(connection);
            connections.push(sender);
        }
        Ok(Self {
            connections,
            calls: (0..MANY).map(call).collect(),
            method: Uri::from_static(METHOD),
        })
    }
}

fn call(client: usize) -> Bytes {
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let entry =
        [field(1, b"remote_address"), field(2, plain::address(client).to_string().as_bytes())]
            .concat();
    let call = [field(1, b"bench"), field(2, &field(1, &entry))].concat();
    [&[0, 0, 0, 0, call.len() as u8][..], &call].concat().into()
}

impl Contender for Caller {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let connection = &mut self.connections[client % CONNECTIONS];
        std::future::poll_fn(|cx| connection.poll_ready(cx)).await?;
        let request =
            Request::post(self.method.clone()).header(CONTENT_TYPE, "application/grpc").body(())?;
        let (response, mut body) = connection.send_request(request, false)?;
        body.send_data(self.calls[client].clone(), true)?;
        let mut body = response.await?.into_body();
        let answer = body.data().await.context("there is no answer")??;
        ensure!(answer.get(5..7) == Some(&OK), "the answer is {answer:?}");
        body.flow_control().release_capacity(answer.len())?;
        body.trailers().await?;
        Ok(true)
    }
}

pub(crate) async fn against_nothing(plan: Plan, report: &mut Report) -> Result<()> {
    let (redis, admin) = (Server::start(), Port::reserve());
    let (mut service, idler) =
        (built("weir-gateway", "weir-gateway")?, built("weir-bench", "always-ok")?);
    service.args([
        "envoy",
        "--rules",
        "config",
        "--http",
        "127.0.0.1:0",
        "--redis",
        &redis.url(),
        "--redis-timeout",
        "500ms",
        "--admin",
        &admin.address().to_string(),
        "--listen",
    ]);
    let (service, idler) =
        (Running::at_last_argument(service, RULES)?, Running::at_last_argument(idler, "")?);
    let (ours, theirs) = (Caller::to(&service).await?, Caller::to(&idler).await?);

    let title = "Envoy's service on Redis, 100,000 clients";
    let rounds = load::interleave(
        title,
        plan,
        || load::run(&ours, IN_FLIGHT, MANY, plan.turn),
        || load::run(&theirs, IN_FLIGHT, MANY, plan.turn),
    )
    .await?;
    let calls: u64 = rounds.iter().map(|[ours, _]| ours.decisions).sum();
    ensure!(
        decisions_from("fallback", &admin)? == 0 && decisions_from("redis", &admin)? >= calls,
        "not every call was decided by Redis"
    );
    report.compare(title, "idle tonic", Target::AtLeast(0.65), rounds);
    Ok(())
}
