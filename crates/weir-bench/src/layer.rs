//! The layer on the memory store against `tower_governor`, each around an axum route.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    num::NonZero,
    thread,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Body, extract::ConnectInfo, routing::get};
use http::{Request, Response};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_governor::{GovernorLayer, governor::GovernorConfigBuilder};
use tower_weir::{HeaderStyle, Limit, Limiter, Policy, Quota, RateLimitLayer};

use crate::{
    Plan,
    load::{self, Contender},
    plain,
    report::{Report, Target},
};

pub(crate) const CLIENTS: usize = 10_000;
const BURST: u32 = 100_000_000;

#[derive(Clone)]
pub(crate) struct Served<S>(pub(crate) S);

impl<S, B> Contender for Served<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(ConnectInfo(SocketAddr::from((plain::address(client), 1))));
        let Ok(service) = self.0.ready().await;
        let Ok(response) = service.call(request).await;
        ensure!(response.status() == 200, "{}", response.status());
        Ok(false)
    }
}

pub(crate) async fn empty(_: Request<Body>) -> Result<Response<Body>, Infallible> {
    Ok(Response::default())
}

pub(crate) async fn against_governor(plan: Plan, report: &mut Report) -> Result<()> {
    let weir = |headers| {
        let limit = Limit::new("api", Quota::per_second(1).burst(BURST.into()));
        anyhow::Ok(RateLimitLayer::new(
            Limiter::in_memory(),
            Policy::builder().limit(limit).headers(headers).build()?,
        ))
    };
    let mut config = GovernorConfigBuilder::default();
    config.per_second(1).burst_size(BURST);
    let quiet = GovernorLayer::new(config.finish().context("a valid quota")?);
    let telling = GovernorLayer::new(config.use_headers().finish().context("a valid quota")?);
    let (route, bare) = (|| Router::new().route("/", get(())), service_fn(empty));

    let mut compare = |title, target, rounds| {
        report.compare(title, "tower_governor", Target::AtLeast(target), rounds)
    };
    let title = "The layer in an axum router, with headers";
    let (ours, theirs) = (route().layer(weir(HeaderStyle::Ietf)?), route().layer(telling.clone()));
    compare(
        title,
        1.1,
        race(title, plan, Served(ours.with_state(())), Served(theirs.with_state(()))).await?,
    );
    let title = "The layer alone, with headers";
    compare(
        title,
        1.0,
        race(
            title,
            plan,
            Served(weir(HeaderStyle::Ietf)?.layer(bare)),
            Served(telling.layer(bare)),
        )
        .await?,
    );
    let title = "The layer alone, without headers";
    compare(
        title,
        1.0,
        race(title, plan, Served(weir(HeaderStyle::None)?.layer(bare)), Served(quiet.layer(bare)))
            .await?,
    );
    Ok(())
}

/// The layer alone, for clients that lie among the exempt networks and in none of them.
pub(crate) async fn many_networks(plan: Plan, report: &mut Report) -> Result<()> {
    let with_networks = |count: u32| {
        let spread = (0..count).map(|number| Ipv4Addr::from_bits(u32::MAX / count * number));
        let networks =
            spread.filter(|address| address.octets()[0] != plain::address(0).octets()[0]);
        let limit = Limit::new("api", Quota::per_second(1).burst(BURST.into()));
        let policy =
            Policy::builder().limit(limit).exempt_ips(networks.map(|at| format!("{at}/24")));
        let layer = RateLimitLayer::new(Limiter::in_memory(), policy.build()?);
        anyhow::Ok(Served(layer.layer(service_fn(empty))))
    };
    let title = "30,000 exempt networks";
    let rounds = race(title, plan, with_networks(30_000)?, with_networks(30)?).await?;
    report.compare(title, "30 networks", Target::AtLeast(0.8), rounds);
    Ok(())
}

/// Neither ever waits, so there is one caller a core.
pub(crate) async fn race(
    title: &str,
    plan: Plan,
    ours: impl Contender,
    theirs: impl Contender,
) -> Result<Vec<[load::Turn; 2]>> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let (ours, theirs) = (
        || load::run(&ours, cores, CLIENTS, plan.turn),
        || load::run(&theirs, cores, CLIENTS, plan.turn),
    );
    load::interleave(title, plan, ours, theirs).await
}
