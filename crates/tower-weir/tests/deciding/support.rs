use std::{convert::Infallible, net::SocketAddr, time::Duration};

use http::{Request, Response, request::Builder};
use tokio::sync::{Mutex, MutexGuard};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Bucket, Identity, Limit, Limiter, LimiterBuilder, Policy, Quota, RateLimitLayer};
use weir_testkit::{Fault, Links, eventually};

/// So long that a noisy machine causes no fallback in a test that wants none.
pub(crate) const PATIENT: Duration = Duration::from_secs(5);

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Keeps apart the tests that need the processor on time, and those that hog it.
pub(crate) async fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}

/// A quota that gives no token back while a test runs.
pub(crate) fn stock(tokens: u64) -> Quota {
    Quota::per_day(1).burst(tokens)
}

pub(crate) fn bucket(client: &str, quota: Quota) -> Bucket {
    Bucket::new("api", Identity::new(client), quota).unwrap()
}

pub(crate) fn global(name: &str, quota: Quota) -> Bucket {
    Bucket::new(name, Identity::global(), quota).unwrap()
}

pub(crate) fn policy(limits: impl IntoIterator<Item = Limit>) -> Policy {
    limits.into_iter().fold(Policy::builder(), |policy, limit| policy.limit(limit)).build().unwrap()
}

/// With the default timeout.
pub(crate) fn on(url: String) -> LimiterBuilder {
    Limiter::builder().redis([url])
}

pub(crate) fn patient(url: String) -> LimiterBuilder {
    on(url).timeout(PATIENT)
}

pub(crate) async fn ready(limiter: LimiterBuilder) -> Limiter {
    let limiter = limiter.build().unwrap();
    limiter.ready(Duration::from_secs(30)).await.unwrap();
    limiter
}

/// How many of `tries` checks, one after another, are allowed.
pub(crate) async fn admitted(limiter: &Limiter, bucket: &Bucket, tries: u64) -> u64 {
    let mut admitted = 0;
    for _ in 0..tries {
        admitted += u64::from(limiter.check(bucket, 1).await.is_allowed());
    }
    admitted
}

/// The tokens missing from a smooth bucket in the store, debt included.
pub(crate) async fn used(limiter: &Limiter, bucket: &Bucket) -> u64 {
    let (quota, found) = (bucket.quota(), limiter.inspect(bucket).await.unwrap());
    // The time is rounded up to a microsecond, which must not count as a token.
    let full_after = found.full_after().as_micros().saturating_sub(1);
    let used = (full_after * u128::from(quota.tokens())).div_ceil(quota.period().as_micros());
    used.try_into().unwrap()
}

/// The most whole tokens that come back in `time`.
pub(crate) fn refill(quota: Quota, time: Duration) -> u64 {
    (time.div_duration_f64(quota.period()) * quota.tokens() as f64).ceil() as u64
}

/// Waits for the breakers too, so that no later call is sent with its fate unknown.
pub(crate) async fn sever(links: &Links, limiter: &Limiter) {
    links.set(Fault::Severed);
    let all_open = async || limiter.health().nodes().iter().all(|node| node.error().is_some());
    eventually("every breaker is open", all_open).await;
}

/// Waits until the limiter is healthy again, and sends no request to find out.
pub(crate) async fn mend(links: &Links, limiter: &Limiter) {
    links.set(Fault::None);
    eventually("the limiter is healthy", async || limiter.health().is_healthy()).await;
}

/// The number of instances that each limiter counts, while it limits with a share of a quota.
pub(crate) async fn counts(limiters: &[Limiter]) -> Vec<u32> {
    let mut counts = Vec::new();
    for limiter in limiters {
        assert!(limiter.check(&global("busy", Quota::per_second(100_000)), 1).await.is_allowed());
        counts.push(limiter.health().instances());
    }
    counts
}

pub(crate) async fn until_all_are_counted(limiters: &[Limiter]) {
    let all = vec![u32::try_from(limiters.len()).unwrap(); limiters.len()];
    eventually("the instances count each other", async || counts(limiters).await == all).await;
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs `main` on a runtime of its own, whose tasks end with it as a process's do.
pub(crate) async fn as_a_process<T: Send + 'static>(
    main: impl AsyncFnOnce() -> T + Send + 'static,
) -> T {
    tokio::task::spawn_blocking(|| runtime().block_on(main())).await.unwrap()
}

fn address(client: u32) -> SocketAddr {
    (std::net::Ipv4Addr::from_bits(0x0A00_0000 + client), 40_000).into()
}

/// What an IP limit knows the client with this number by.
pub(crate) fn ip(client: u32) -> Identity {
    Identity::ip(address(client).ip())
}

pub(crate) fn from(client: u32) -> Builder {
    Request::builder().extension(address(client))
}

/// The future borrows nothing, so it can be spawned.
pub(crate) fn send(
    layer: &RateLimitLayer,
    request: Builder,
) -> impl Future<Output = Response<()>> + use<> {
    let inner = service_fn(|_| std::future::ready(Ok::<_, Infallible>(Response::new(()))));
    let response = layer.layer(inner).oneshot(request.body(()).unwrap());
    async { response.await.unwrap().map(drop) }
}

pub(crate) fn status(
    layer: &RateLimitLayer,
    request: Builder,
) -> impl Future<Output = u16> + use<> {
    let response = send(layer, request);
    async { response.await.status().as_u16() }
}

/// How many of `tries` requests of one client, one after another, get a 200.
pub(crate) async fn passed(layer: &RateLimitLayer, client: u32, tries: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..tries {
        passed += u64::from(status(layer, from(client)).await == 200);
    }
    passed
}
