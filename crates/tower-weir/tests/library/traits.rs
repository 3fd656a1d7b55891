//! What a program needs of the types to use them across threads. These tests fail by not compiling.

use std::{convert::Infallible, fmt::Debug, future::Ready, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tower::util::ServiceFn;
use tower_weir::{
    Bucket, Decision, Health, Limiter, LimiterBuilder, Policy, Quota, RateLimitLayer,
    RateLimitService, Reservation, ResponseBody, ResponseFuture, StoreError,
};

use crate::support::bucket;

type Inner = ServiceFn<fn(Request<()>) -> Ready<Result<Response<Full<Bytes>>, Infallible>>>;

#[test]
fn the_types_can_be_shared_between_threads_and_printed() {
    fn shared<T: Send + Sync + Unpin + Debug + 'static>() {}
    fn sent<T: Send + Unpin + Debug + 'static>() {}
    shared::<(Limiter, LimiterBuilder, Bucket, Decision, Reservation, Health, StoreError)>();
    shared::<(Policy, RateLimitLayer, RateLimitService<Inner>, ResponseBody<Full<Bytes>>)>();
    sent::<ResponseFuture<Inner, ()>>();
}

#[test]
fn the_limiter_can_be_awaited_in_a_spawned_task() {
    fn gives<T>(_: impl Future<Output = T> + Send) {}
    let limiter = Limiter::in_memory();
    let bucket = bucket("a", Quota::per_second(1));
    gives::<Decision>(limiter.check(&bucket, 1));
    gives::<Decision>(limiter.acquire(&bucket, 1, Duration::ZERO));
    gives::<()>(limiter.charge(&bucket, 1));
    gives::<Result<Decision, StoreError>>(limiter.inspect(&bucket));
    gives::<Result<(), StoreError>>(limiter.reset(&bucket));
    gives::<Result<(), StoreError>>(limiter.ready(Duration::ZERO));
    gives::<Health>(limiter.health_changed());
}
