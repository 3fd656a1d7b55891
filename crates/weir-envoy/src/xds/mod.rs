//! Rules from an xDS server, such as Envoy Gateway.
//!
//! One stream carries them. Each response is the whole set, and is answered with its nonce: with its
//! version to accept it, or with the last good version and a cause to refuse it. A new stream names no
//! version, since a server that has restarted uses its old numbers for new rules.

mod proto;

use std::{error::Error, time::Duration};

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::{Uri, uri::PathAndQuery};
use prost_types::Struct;
use tokio::{sync::mpsc, task::spawn_blocking, time::sleep};
use tonic::{
    Code, Status, Streaming,
    body::Body,
    client::{Grpc, GrpcService},
};
use tonic_prost::ProstCodec;

use crate::{Options, Rules, RulesError, rules::RESOURCE_TYPE};
use proto::{DiscoveryRequest, DiscoveryResponse, ErrorDetail, Node};

const METHOD: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
/// Servers answer a refusal at once with the same rules, so each further one waits this long.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

/// What a [`RuleStream`] asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subscription {
    /// The name under which the server keeps these rules.
    pub node_id: String,
    /// Keys and values that the server is told with it.
    pub node_metadata: Vec<(String, String)>,
    /// A larger response ends the stream. By default 16 MiB.
    pub max_bytes: usize,
    /// How the rules are read.
    pub options: Options,
}

impl Subscription {
    /// One with no metadata.
    pub fn new(node_id: impl Into<String>, options: Options) -> Self {
        Self { node_id: node_id.into(), node_metadata: Vec::new(), max_bytes: 16 << 20, options }
    }
}

/// Each set of rules that an xDS server sends on one connection.
#[derive(Debug)]
pub struct RuleStream {
    responses: Streaming<DiscoveryResponse>,
    requests: mpsc::Sender<DiscoveryRequest>,
    options: Options,
    accepted_version: String,
    /// Why the last response was refused, if it was.
    refusal: Option<RulesError>,
}

impl RuleStream {
    /// Subscribes through `connection`, an HTTP/2 client of the server at `origin`. Most servers
    /// answer only once they have rules for the node.
    ///
    /// # Errors
    ///
    /// If the connection fails, or the server refuses the call.
    pub async fn open<C>(
        connection: C,
        origin: Uri,
        subscription: &Subscription,
    ) -> Result<Self, Status>
    where
        C: GrpcService<Body>,
        C::ResponseBody: http_body::Body<Data = Bytes> + Send + 'static,
        <C::ResponseBody as http_body::Body>::Error: Into<Box<dyn Error + Send + Sync>>,
    {
        let Subscription { node_id, node_metadata, max_bytes, options } = subscription.clone();
        let fields = node_metadata.into_iter().map(|(key, value)| (key, value.into())).collect();
        let node = Node { id: node_id, metadata: Some(Struct { fields }) };
        let (requests, mut unsent) = mpsc::channel(1);
        send(&requests, DiscoveryRequest { node: Some(node), ..request() }).await;

        let mut client = Grpc::with_origin(connection, origin).max_decoding_message_size(max_bytes);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let call = tonic::Request::new(poll_fn(move |cx| unsent.poll_recv(cx)));
        let answer = client.streaming(call, PathAndQuery::from_static(METHOD), ProstCodec::new());
        let responses = answer.await?.into_inner();
        Ok(Self { responses, requests, options, accepted_version: String::new(), refusal: None })
    }

    /// The next set of rules, or why it was refused. The server is told which. A refusal that
    /// only repeats the last is not returned again.
    ///
    /// # Errors
    ///
    /// If the stream has ended. Keep the last rules, and open another.
    pub async fn next(&mut self) -> Result<Result<Rules, RulesError>, Status> {
        loop {
            let DiscoveryResponse { version_info, resources, type_url, nonce } = self
                .responses
                .message()
                .await?
                .ok_or_else(|| Status::unavailable("the server has ended the stream"))?;
            // An empty set of another type must not lift the limits.
            if type_url != RESOURCE_TYPE {
                return Err(Status::internal("the server sent a type that was not asked for"));
            }
            let options = self.options.clone();
            let rules = spawn_blocking(move || Rules::of_resources(&resources, &options))
                .await
                .map_err(|error| Status::from_error(error.into()))?;

            let refusal = rules.as_ref().err().cloned();
            let is_repeated = refusal.is_some() && refusal == self.refusal;
            if refusal.is_some() && self.refusal.is_some() {
                sleep(REFUSAL_PAUSE).await;
            }
            if refusal.is_none() {
                self.accepted_version = version_info;
            }
            self.refusal = refusal;
            self.answer(nonce).await;
            if !is_repeated {
                return Ok(rules);
            }
        }
    }

    async fn answer(&mut self, response_nonce: String) {
        let error_detail = self.refusal.as_ref().map(|cause| ErrorDetail {
            code: Code::InvalidArgument.into(),
            message: cause.to_string(),
        });
        let version_info = self.accepted_version.clone();
        let answer = DiscoveryRequest { version_info, response_nonce, error_detail, ..request() };
        send(&self.requests, answer).await;
    }
}

fn request() -> DiscoveryRequest {
    DiscoveryRequest { type_url: RESOURCE_TYPE.to_owned(), ..DiscoveryRequest::default() }
}

/// If the stream has ended, the next read says why.
async fn send(requests: &mpsc::Sender<DiscoveryRequest>, request: DiscoveryRequest) {
    let _ = requests.send(request).await;
}
