//! The textbook limiter: one `EVALSHA` a request on a shared multiplexed
//! connection, with the bucket in a two-field hash.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Result, ensure};
use redis::{
    IntoConnectionInfo, Script,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    io::tcp::TcpSettings,
};
use tower_weir::Quota;

use crate::load::Contender;

/// On Redis's clock, and with no write for a denial.
const SCRIPT: &str = r"
local rate, burst, cost = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local bucket = redis.call('HMGET', KEYS[1], 'tokens', 'ts')
local tokens = burst
if bucket[1] then tokens = math.min(burst, bucket[1] + math.max(0, now - bucket[2]) * rate) end
if tokens < cost then return {0, math.floor(tokens), math.ceil((cost - tokens) / rate)} end
tokens = tokens - cost
redis.call('HSET', KEYS[1], 'tokens', tokens, 'ts', now)
redis.call('PEXPIRE', KEYS[1], math.ceil((burst - tokens) / rate))
return {1, math.floor(tokens), 0}
";

pub(crate) fn address(client: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0xC612_0000 + client as u32)
}

#[derive(Clone)]
pub(crate) struct Plain<C> {
    connection: C,
    sha: Arc<str>,
    keys: Arc<[String]>,
    /// Tokens a millisecond, and the burst.
    quota: [String; 2],
    must_allow: bool,
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

pub(crate) async fn single(url: &str) -> Result<MultiplexedConnection> {
    let client = redis::Client::open(url.into_connection_info()?.set_tcp_settings(no_delay()))?;
    // The default is half a second, and the audit of 100,000 keys can take longer.
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(client.get_multiplexed_async_connection_with_config(&patient).await?)
}

pub(crate) async fn cluster(url: &str) -> Result<ClusterConnection> {
    Ok(ClusterClient::builder([url])
        .tcp_settings(no_delay())
        .build()?
        .get_async_connection()
        .await?)
}

impl<C: ConnectionLike> Plain<C> {
    pub(crate) async fn new(
        mut connection: C,
        quota: Quota,
        clients: usize,
        must_allow: bool,
    ) -> Result<Self> {
        let sha = Script::new(SCRIPT).load_async(&mut connection).await?.into();
        let keys = (0..clients).map(|client| format!("rate:{}", address(client))).collect();
        let rate = quota.tokens() as f64 / quota.period().as_millis() as f64;
        Ok(Self {
            connection,
            sha,
            keys,
            quota: [rate.to_string(), quota.capacity().to_string()],
            must_allow,
        })
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Contender for Plain<C> {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let mut call = redis::Cmd::with_capacity(7, 128);
        call.arg("EVALSHA").arg(&*self.sha).arg(1).arg(&self.keys[client]).arg(&self.quota).arg(1);
        let (allowed, _remaining, _wait): (bool, u64, u64) =
            call.query_async(&mut self.connection).await?;
        ensure!(allowed || !self.must_allow, "plain denied a request");
        Ok(true)
    }
}

/// Two buckets for each client, which are asked at the same time. It needs keys for twice the clients.
#[derive(Clone)]
pub(crate) struct Twice<C>(pub(crate) [Plain<C>; 2]);

impl<C: ConnectionLike + Clone + Send + 'static> Contender for Twice<C> {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let [first, second] = &mut self.0;
        tokio::try_join!(first.decide(2 * client), second.decide(2 * client + 1)).map(|_| true)
    }
}
